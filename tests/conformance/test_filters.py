"""Filters of single channels, as SciPy has them, and boxes among them."""

import random

import pytest

import faltung
from faltung._frameworks.sketch import Sketch

from .case import Case
from .families import REPEATING_MODES, filters, fused, repadded, varied, viewed
from .harness import check

ENGINES = ["depthwise", "filter", "box", "fir"]

BOXES = [
    Case.parse(f"forward {line} w=first+uniform")
    for line in [
        "size=3001 taps=301 padding=same padding_mode=symmetric",
        "n=3 size=70x40 taps=19x1 padding=same padding_mode=circular dtype=float64",
        "cin=2 cout=4 groups=2 size=5x9x150 taps=1x1x64 padding=valid dtype=bfloat16",
        "size=90x4x33 taps=200x1x1 padding=same padding_mode=reflect",
        "size=300x20 taps=1500x1 padding=same padding_value=-3",
        "n=2 size=290 taps=700 padding=same padding_mode=replicate",
        "size=700 taps=620 padding=valid",
    ]
]
PHOTOS = [
    Case.parse(f"forward {line} padding=same")
    for line in [
        "size=9x150x3 taps=1x17x1 padding_mode=symmetric",
        "size=20x21x4 taps=3x5x1 padding_mode=reflect dtype=float64",
        "size=3x17x2 taps=1x40x1 padding_mode=circular",
        "size=20x30x3 taps=2x2x1 padding_value=2",
    ]
]
# Few taps, few outputs, and several blocks of taps, of which some meet only padding.
SIGNALS = [
    Case.parse(f"forward {line}")
    for line in [
        "size=2200 taps=1 padding=3",
        "n=2 size=2125 taps=3 padding=full flip=True",
        "size=17000 taps=17000 padding=valid",
        "size=1303 taps=1297 padding=valid flip=True",
        "size=1100 taps=1100 padding=full",
        "size=40 taps=3 padding=1200",
        "size=7 taps=1500 padding=same padding_mode=reflect",
        "size=1030 taps=70 padding=same padding_value=-3",
        "size=400x3 taps=500x1 padding=same padding_mode=replicate",
        "size=5x22 taps=1x100 padding=same padding_mode=symmetric w=first+uniform",
    ]
]
# A block of the GPU takes their taps in several stages.
LARGE = [
    Case.parse(f"forward {line} padding_mode=symmetric")
    for line in [
        "size=30x20 taps=75x70 padding=same",
        "size=600 taps=9000 padding=same",
        "size=9x10x16 taps=21x9x6 padding=same dtype=float64",
    ]
]


def test_filters(device):
    cases = repadded(filters(90, seed=1))
    check([*cases, *PHOTOS, *BOXES, *LARGE], device, configs=3, engines=ENGINES)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_signals_on_the_cpu(dtype):
    cases = varied(SIGNALS, dtype=dtype)
    cases = [
        *varied(cases, data="integers"),
        *varied(cases, skip_zero_taps=True, data="non_finite"),
        *viewed(cases, "reversed", "xy"),
    ]
    check(cases, "cpu", configs=8, engines=["fir", "box"])


def test_taps_that_share_their_loads():
    """With every remainder of a tap group, and rows that end inside a microtile."""
    cases = [
        Case.parse(f"forward size={130 + 4 * taps} taps={taps} padding=3:0 flip={taps % 2 == 0}")
        for taps in range(16, 133, 5)
    ]
    cases = [*varied(cases, data="integers"), *varied(cases[::3], dtype="float64", data="fill")]
    check(cases, "cpu", configs=3, engines=["fir", "depthwise"])


@pytest.mark.parametrize("mode", REPEATING_MODES)
def test_boxes_from_any_place_in_the_padding(mode):
    cases = [
        Case.parse(f"forward size={size} taps=23 padding={padding} w=first+uniform")
        for size in (1, 2, 3, 4, 6)
        for padding in range(11, 11 + 2 * size)
    ]
    check(varied(cases, padding_mode=mode, data="integers"), "cpu", engines=["box", "fir"])


@pytest.mark.parametrize("mode", ["zeros", "replicate", *REPEATING_MODES])
def test_boxes_that_are_longer_than_the_output(device, mode):
    """Their core starts and ends anywhere: in the input, beside it, or periods away."""
    draw = random.Random(mode)
    cases = []
    for _ in range(40 if device == "cpu" else 6):
        size, outputs = draw.randint(1, 9), draw.randint(1, 12)
        taps = max(outputs, size) + draw.randint(1, 50)
        before = draw.randint(0, taps + outputs - 1 - size)
        padding = f"{before}:{taps + outputs - 1 - size - before}"
        along = f"size={size} taps={taps} padding={padding}"
        across = f"size={size}x17 taps={taps}x1 padding={padding}x0"
        cases.append(Case.parse(f"forward {draw.choice([along, across])} w=first+uniform"))
    check(varied(cases, padding_mode=mode, data="integers"), device, engines=["box"])


@pytest.mark.parametrize("data", ["non_finite", "fill", "silence", "counts"])
def test_filters_are_local(device, data):
    cases = [*repadded(varied(filters(16, seed=2), data=data)), *varied(BOXES, data=data)]
    check(cases, device, configs=2, engines=ENGINES)


def test_zero_taps_of_large_filters(device):
    cases = varied([*LARGE, *PHOTOS, *BOXES], skip_zero_taps=True, data="non_finite")
    check(cases, device, engines=[*ENGINES, "direct"])


def test_filters_with_a_fused_result(device):
    check(
        [*repadded(fused(filters(24, seed=3))), *fused([*PHOTOS, *BOXES])], device, engines=ENGINES
    )


@pytest.mark.parametrize("view", ["sliced", "misaligned", "reversed", "broadcast"])
def test_filters_of_views(device, view):
    cases = viewed([*repadded(filters(12, seed=4)), *PHOTOS, *BOXES], view, "xy")
    check(cases, device, engines=ENGINES)


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
@pytest.mark.parametrize("taps", [(301, 1), (1, 301)])
def test_long_boxes_get_their_engine(target, taps):
    x = Sketch(target, "float32", (1, 1, 4096, 4096), (0, 0, 4096, 1))
    w = Sketch(target, "float32", (1, 1, *taps), (0, 0, 0, 0))
    assert faltung.explain(faltung.conv, x, w, padding="same").algorithm == "box"
