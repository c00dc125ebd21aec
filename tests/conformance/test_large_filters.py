"""Filters of hundreds of taps, on images of several tiles, in workspaces that force slices."""

import pytest

from .case import TYPES, Case
from .families import REPEATING_MODES, fused, in_passes, varied
from .harness import check

LAYERS = [
    Case.parse(f"forward {line}")
    for line in [
        "n=2 cin=2 cout=3 size=3001 taps=257 padding=causal",
        "size=1250 taps=1000 padding=full flip=True",
        "n=3 cin=4 cout=6 groups=2 size=1500 taps=65 stride=3 dilation=2 padding=70:9",
        "n=2 cin=3 cout=2 size=45x140 taps=9x13 padding=same x=last y=last",
        "size=30x37 taps=30x37 padding=full dtype=float64",
        "cin=3 cout=3 groups=3 size=83x150 taps=11x15 stride=2x3 padding=4",
        "cin=2 size=150x5 taps=70x1 padding=half",
        "n=2 size=19x22x70 taps=5x4x7 padding=2",
        "cout=2 size=25x3x80 taps=6x1x12 dilation=2x1x1 stride=1x2x1",
        "n=2 cin=2 cout=2 size=20x45 taps=10x12 stride=2 padding=3 transposed=True",
    ]
]
PADDED = [
    Case.parse(f"forward {line}")
    for line in [
        "n=3 cin=4 cout=2 groups=2 size=700 taps=129 padding=100:28",
        "size=65 taps=100 padding=64",
        "n=2 cin=3 size=40x90 taps=9x11 stride=1x2 padding=8:3x5:10",
        "size=12x13x70 taps=4x5x6 padding=3",
    ]
]


@pytest.mark.parametrize("data", ["normal", "integers"])
def test_large_filters(device, data):
    check(varied(in_passes(LAYERS), data=data), device, configs=3)


@pytest.mark.parametrize("dtype", TYPES)
def test_large_filters_with_a_fused_result(device, dtype):
    check(fused(in_passes(varied([*LAYERS[2:4], LAYERS[-1]], dtype=dtype))), device)


@pytest.mark.parametrize("mode", REPEATING_MODES)
def test_wide_padding(device, mode):
    check(in_passes(varied(PADDED, padding_mode=mode)), device, configs=2)


@pytest.mark.parametrize("kibibytes", [24, 64, 200, 600])
def test_large_filters_in_a_small_workspace(device, kibibytes):
    layers = [*LAYERS, *varied(PADDED, padding_mode="reflect")]
    check(varied(in_passes(layers), workspace_limit=kibibytes << 10, via="plan"), device)


@pytest.mark.parametrize("data", ["nan", "inf"])
def test_large_filters_keep_samples_apart(device, data):
    check(varied(in_passes([LAYERS[0], LAYERS[3], LAYERS[7]]), n=3, data=data), device)
