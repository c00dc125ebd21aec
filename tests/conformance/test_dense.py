"""Aligned dense layers in the half types, from part of one tile to hundreds of tiles.

Here an engine may compile a kernel for every case, so the tests share their layers.
"""

import pytest

from .case import PASSES, Case
from .families import ORDERS, dense, fused, in_passes, in_turn, usual, varied, viewed
from .harness import check

pytestmark = pytest.mark.in_full("halo")

LAYERS = [*dense(38, seed=1), *usual()]


@pytest.mark.parametrize("part", range(2))
@pytest.mark.parametrize("compute", PASSES)
def test_layers(device, compute, part):
    cases = in_passes(LAYERS[part * 21 : (part + 1) * 21], [compute])
    check([*varied(cases, data="integers"), *varied(cases, via="plan")], device, configs=2)


@pytest.mark.parametrize("order", ORDERS)
def test_few_result_channels(device, order):
    lines = [
        "input_grad n=2 cin=1 cout=32 size=5x17x24 taps=3 padding=1 dtype=bfloat16",
        "forward cin=48 cout=3 size=4x12x40 taps=3 dtype=float16",
        "forward cin=16 cout=8 size=520 taps=7 padding=3 dtype=bfloat16",
        "forward cin=16 cout=6 size=20x24 taps=3 padding=1 precision=tf32",
    ]
    cases = [Case.parse(f"{line} x={order} y={order}") for line in lines]
    check([*varied(cases, data="integers"), *fused(cases, "normal")], device, configs=2)


def test_weight_gradients_of_long_signals(device):
    lines = [
        "n=2 cin=32 cout=32 size=20008 taps=11 dilation=5 padding=25",
        "n=2 cin=16 cout=16 size=2008 taps=5 dilation=3 padding=6",
        "n=3 cin=16 cout=48 size=9000 taps=4 padding=3:0",
        "cin=64 cout=16 size=3x1x6400 taps=3x1x3 padding=1:1x0:0x1:1",
    ]
    cases = [Case.parse(f"weight_grad {line} dtype=bfloat16 wide=True") for line in lines]
    cases += varied(cases, x="last", y="last")
    check(varied(cases, data="integers"), device, configs=2)


@pytest.mark.in_full("tiled")
def test_channels_that_end_within_a_packed_fragment(device):
    lines = [
        "forward cin=131 cout=150 size=4x5 taps=3 padding=1",
        "input_grad cin=136 cout=150 size=6x6 taps=3 stride=2 padding=1 x=last w=last",
        "forward cin=96 cout=96 groups=2 size=40 taps=32 flip=True",
    ]
    cases = varied([Case.parse(line) for line in lines], dtype="float16", data="integers")
    check(cases, device, configs=2, engines=["tiled"])


def test_small_integers_are_exact_under_strict(device):
    check(varied(in_turn(LAYERS[:18]), data="integers", precision="strict"), device)


@pytest.mark.parametrize(
    ("passes", "count", "data"),
    [(PASSES[:1], 21, "normal"), (PASSES[:1], 9, "integers"), (PASSES[1:], 14, "integers")],
    ids=["forward", "forward-integers", "gradients-integers"],
)
def test_fused_result(device, passes, count, data):
    check(fused(in_turn(dense(count, seed=count), passes), data), device)


@pytest.mark.in_full("implicit")
def test_a_copy_leaves_out_what_a_stride_skips(device):
    lines = ["size=9x14 stride=2", "size=5x9x14 taps=1x3x1 stride=2x2x3 padding=0:0x1:1x0:0"]
    layer = "forward n=2 cin=40 cout=32 dtype=bfloat16 data=integers"
    cases = in_passes([Case.parse(f"{layer} {line}") for line in lines], ["forward", "weight_grad"])
    check(cases, device, engines=["implicit"])


def test_crops_with_odd_sizes_and_aligned_strides(device):
    cases = [
        case.but(
            cin=case.cin - 3,
            cout=case.cout - 5,
            size=(*case.size[:-1], case.size[-1] + 3),
            x=f"{case.x}+cropped",
            y=f"{case.y}+cropped",
        )
        for case in in_turn(dense(18, seed=2))
    ]
    check(varied(cases, data="integers"), device)


@pytest.mark.parametrize("view", ["sliced", "misaligned", "reversed"])
def test_results_and_weights_may_be_views(device, view):
    cases = in_turn(dense(6, seed=view))
    cases = [viewed([case], view, sorted({"w", case.result}))[0] for case in cases]
    check(varied(cases, data="integers"), device)


def test_inputs_may_be_views(device):
    cases = in_turn(dense(6, seed=3))
    views = ("sliced", "misaligned", "reversed", "broadcast")
    check([c for view in views for c in viewed(varied(cases, data="integers"), view, "xy")], device)


@pytest.mark.parametrize("precision", ["default", "strict"])
def test_nan_and_infinity_are_confined(device, precision):
    cases = varied(in_turn(LAYERS[:18]), precision=precision)
    check([*varied(cases, data="nan"), *varied(cases, data="inf", seed=1)], device)


def test_no_workspace(device):
    check(varied(in_turn(LAYERS[:18]), data="integers", workspace_limit=0), device)


ODD = [
    "n=2 cin=21 cout=40 size=19x35 taps=3 padding=1",
    "n=1 cin=40 cout=19 size=3x10x42 taps=3",
    "n=2 cin=33 cout=35 size=9x13 taps=3 padding=1 x=last y=last",
    "n=3 cin=32 cout=72 size=1001 taps=11 dilation=5 padding=same",
    "n=2 cin=72 cout=32 size=1200 taps=3 dilation=130 padding=causal",
    "n=2 cin=64 cout=40 size=777 taps=7 dilation=3 padding=9 x=last y=last",
]


def test_odd_rows_and_channel_counts(device):
    cases = in_passes([Case.parse(f"forward dtype=bfloat16 {line}") for line in ODD])
    check([*varied(cases, data="integers"), *fused(cases[::3])], device, configs=2)
