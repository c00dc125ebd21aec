"""16-bit layers that suit tensor cores badly: few channels, strides, dilation, odd sizes.

An engine may compile a kernel for every case, so each is there for a corner of its own.
"""

import pytest

from .case import HALF_TYPES, PASSES, Case
from .families import ORDERS, fused, in_passes, in_turn, small, varied, viewed
from .harness import check
from .memory import VIEWS

pytestmark = pytest.mark.in_full("tiled")

LINES = [
    # Stems, whose input gradients are heads.
    "n=2 cin=1 cout=32 size=9x10x24 taps=3 padding=1",
    "n=2 cin=3 cout=64 size=38x44 taps=7 stride=2 padding=3",
    "cin=3 cout=24 size=4x17x18 taps=3x5x5 stride=1x2x2 padding=1",
    "n=2 cin=1 cout=136 size=1504 taps=10 stride=5",
    "n=3 cin=2 cout=8 size=700 taps=15 padding=7",
    "n=5 cin=3 cout=40 size=28x28 taps=14 stride=14",
    # Heads, whose input gradients are stems.
    "n=2 cin=32 cout=3 size=4x8x20 taps=1",
    "cin=48 cout=3 size=5x12x26 taps=3",
    # Strides, and their phases.
    "cin=32 cout=40 size=8x10x32 taps=3 stride=2 padding=1",
    "cin=32 cout=16 size=3x6x16 taps=2 stride=2 transposed=True",
    "n=2 cin=16 cout=24 size=70 taps=16 stride=8 padding=4 transposed=True",
    "n=2 cin=8 cout=16 size=19x22 taps=2x1 stride=3x2",
    "cin=16 cout=8 size=23x41 taps=3x4 stride=2 dilation=3x2 padding=2",
    # Dilation, up to more than a tile.
    "cin=21 cout=21 size=9x11x24 taps=3 dilation=4 padding=4",
    "n=2 cin=32 cout=32 size=600 taps=11 dilation=5 padding=25",
    "cin=16 cout=8 size=3x700 taps=1x3 dilation=1x300 padding=0:0x300:300",
    # Long filters and many channels.
    "cin=48 cout=48 groups=2 size=99 taps=128 padding=64",
    "cin=8 cout=8 size=40x9 taps=21x1 padding=10:10x0:0",
    "n=2 cin=200 cout=72 size=5x6x7 taps=3x1x1 padding=1:1x0:0x0:0",
    # Groups: several in a cell, several in a block, and one that ends within a K tile.
    "n=3 cin=72 cout=72 groups=18 size=14x28 taps=3 padding=1",
    "n=2 cin=21 cout=14 groups=7 size=13x15 taps=3 stride=2 padding=1",
    "cin=60 cout=100 groups=5 size=9x20 taps=3 padding=1",
    "cin=300 cout=80 groups=2 size=6x12 taps=2",
    # Other padding than zeros.
    "cin=8 cout=12 size=5x9x16 taps=3 padding=2 padding_mode=reflect",
    "n=2 cin=3 cout=16 size=12x18 taps=5 stride=2 padding=3 padding_mode=replicate",
    "n=2 cin=12 cout=8 size=40 taps=4 dilation=3 padding=7:2 padding_mode=circular",
]

LAYERS = [
    Case.parse(f"forward {line}").but(x=order, y=order, dtype=HALF_TYPES[index % 2], seed=index)
    for order in ORDERS
    for index, line in enumerate(LINES)
]


def in_16_bit_types(cases):
    return [case.but(dtype=HALF_TYPES[index % 2]) for index, case in enumerate(cases)]


@pytest.mark.parametrize("compute", PASSES)
def test_layers(device, compute):
    check(varied(in_passes(LAYERS, [compute]), data="integers"), device, configs=2)


@pytest.mark.parametrize("order", ORDERS)
def test_weight_gradients_that_are_sliced_or_swapped(device, order):
    lines = [
        "n=2 cin=32 cout=2 size=9x16 taps=2x3 dilation=2 padding=4:0x1:5 flip=True",
        "n=3 cin=3 cout=17 size=13x19 taps=3x5 padding=2 padding_mode=reflect",
        "n=2 cin=22 cout=44 groups=11 size=9x10 taps=3 stride=2 padding=1",
        "n=2 cin=21 cout=35 groups=7 size=6x16 taps=3x2 padding=same",
        "n=2 cin=8 cout=16 size=2200 taps=3 dilation=128 padding=causal",
        "cin=16 cout=40 size=144 taps=87 padding=43 padding_mode=reflect",
        "cin=8 cout=24 size=12x16 taps=21x9 padding=half",
    ]
    cases = in_16_bit_types(Case.parse(f"weight_grad {line} x={order} y={order}") for line in lines)
    check(varied(cases, data="integers", wide=True), device, configs=2)


@pytest.mark.parametrize("order", ORDERS)
def test_windows_that_are_read_in_vectors(device, order):
    lines = [
        "forward n=2 cin=3 cout=16 size=9x40 taps=4 stride=4 padding=1",
        "forward cin=2 cout=8 size=7x22 taps=3x5 padding=2",
        "forward cin=4 cout=24 size=6x18 taps=2x3 stride=2 padding=0:1x5:2",
        "forward cin=1 cout=16 size=328 taps=9 stride=4 padding=6",
        "weight_grad cin=16 cout=16 size=6x24 taps=3 padding=1",
        "weight_grad cin=8 cout=24 size=5x44 taps=1x4 dilation=1x3 padding=0:0x2:3",
        "weight_grad cin=16 cout=8 size=7x32 taps=3 stride=2 padding=1",
    ]
    cases = in_16_bit_types(Case.parse(f"{line} x={order} y={order}") for line in lines)
    check(varied(cases, data="integers"), device, configs=3)


def test_depth_taps_that_read_only_padding(device):
    lines = [
        "input_grad n=2 cin=16 cout=3 size=5x10x34 taps=3",
        "input_grad cin=8 cout=264 size=3x10x18 taps=3x3x1",
        "input_grad cin=8 cout=16 size=4x17x33 taps=3 stride=1x2x2",
        "forward cin=8 cout=8 size=2x16x16 taps=3x1x2 stride=2x1x1 padding=7:6x0:0x0:0",
    ]
    cases = in_16_bit_types(map(Case.parse, lines))
    check([*varied(cases, data="integers"), *varied(cases, data="nan")], device, configs=3)


def test_any_geometry(device):
    check(varied(in_turn(in_16_bit_types(small(36, seed=7))), data="integers"), device)


@pytest.mark.parametrize("data", ["normal", "integers"])
def test_fused_result(device, data):
    check(fused(in_turn(LAYERS[data == "normal" :: 3], PASSES[:2]), data), device)


def test_views(device):
    cases = varied(in_turn(LAYERS[1::4]), data="integers")
    views = list(VIEWS) * len(cases)
    check([viewed([case], view)[0] for case, view in zip(cases, views, strict=False)], device)


@pytest.mark.parametrize("precision", ["default", "strict"])
def test_nan_and_infinity_are_confined(device, precision):
    cases = varied(in_turn(LAYERS[::3]), precision=precision)
    check([*varied(cases, data="nan"), *varied(cases, data="inf", seed=1)], device)


@pytest.mark.parametrize("order", ORDERS)
def test_float32_weight_gradient_of_one_long_sum(device, order):
    """Tensor cores truncate as they add, and terms of one sign make that pile up."""
    case = Case("weight_grad", n=2, cin=4, cout=4, size=(264, 512), taps=(1, 3), x=order, y=order)
    check([case.but(dtype="float16", wide=True, data="positive", workspace_limit=256)], device)
