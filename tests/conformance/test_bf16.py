"""The CPU's engine for bfloat16 units: on their models, and on those that are here."""

import pytest

from . import data, native, trial
from .case import OPERANDS, PASSES, Case
from .families import ORDERS, fused, in_passes, in_turn, small, varied
from .harness import check

LINES = [
    # Channels that end within a slab and a panel, and rows that end within a tile.
    "n=2 cin=40 cout=49 size=3x5x20 taps=1x3x3 padding=half",
    "n=5 cin=70 cout=20 size=7x7 taps=3 padding=1 flip=True",
    "n=2 cin=21 cout=33 size=150 taps=4 dilation=3 padding=causal",
    # Few channels on either side.
    "n=1 cin=3 cout=40 size=21x38 taps=7 stride=2 padding=3",
    "n=1 cin=33 cout=3 size=4x5x18 taps=3",
    # Phases with the same taps, with different ones, and with none.
    "n=1 cin=24 cout=16 size=3x4x8 taps=2 stride=2 transposed=True",
    "n=2 cin=16 cout=32 size=5x8x15 taps=3 stride=2 padding=1",
    "n=1 cin=16 cout=24 size=40 taps=16 stride=8 padding=4 transposed=True",
    "n=2 cin=32 cout=16 size=14x23 taps=2x1 stride=3x2 dilation=2",
    # A long filter, a wide dilation, groups, patches, a pointwise layer and other padding.
    "n=1 cin=16 cout=16 size=40 taps=130 padding=same",
    "n=1 cin=16 cout=16 size=17x17 taps=3 dilation=12 padding=12",
    "n=1 cin=36 cout=54 groups=3 size=9x12 taps=3 padding=1",
    "n=40 cin=3 cout=40 size=2x6x6 taps=2x6x6 stride=2x6x6",
    "n=3 cin=100 cout=60 size=6x7 taps=1",
    "n=1 cin=16 cout=16 size=10x20 taps=3 padding=1 padding_mode=reflect",
]
LAYERS = [Case.parse(f"forward {line}").but(seed=seed) for seed, line in enumerate(LINES)]

# The units share all but the microkernel, so the model of vdpbf16ps takes only a few tests.
UNITS = ("amx_model", "amx", "avx512_bf16")


@pytest.fixture(params=UNITS)
def unit(request, use_instructions):
    use_instructions(request.param)


@pytest.fixture(params=[*UNITS, "avx512_bf16_model"])
def any_unit(request, use_instructions):
    use_instructions(request.param)


def in_orders(cases, first=0):
    orders = [ORDERS[(first + index) % 2] for index in range(len(cases))]
    return [case.but(x=o, w=o, y=o) for case, o in zip(cases, orders, strict=True)]


def check_engine(cases, configs=1, **changes):
    cases = varied(cases, dtype="bfloat16", via="plan", **changes)
    check(cases, "cpu", configs, engines=["bf16"])


@pytest.mark.parametrize("compute", PASSES)
def test_layers(unit, compute):
    cases = in_orders(varied(LAYERS, compute=compute), PASSES.index(compute))
    check_engine(cases, configs=3, data="integers")


def test_epilogue_and_moments(any_unit):
    cases = fused(in_orders(in_turn(LAYERS)))
    check_engine(
        [case.but(moments="sample") if case.compute == "forward" else case for case in cases]
    )


def test_bias_and_alpha_alone(unit):
    check_engine(in_orders(LAYERS[:4]), bias="first", alpha=-0.5, data="integers")


def test_pointwise_layers_that_are_read_in_place(any_unit):
    lines = ["cin=32 cout=3 size=8x8", "n=3 cin=96 cout=64 size=1500"]
    cases = in_passes([Case.parse(f"forward {line} taps=1") for line in lines], PASSES[:2])
    check_engine(cases, configs=2, x="last", y="last", data="integers")


def test_small_layers_with_any_strides(unit):
    check_engine(fused(in_turn(small(45, seed=21)), data="integers"), configs=2)


@pytest.mark.parametrize("threads", [3, 16])
def test_blocks_and_split_k(unit, threads):
    native.check(native.library.fal_context_set_threads(native.context("cpu"), threads))
    lines = ["n=2 cin=34 cout=34 size=19x23 taps=3 padding=1", "cin=300 cout=17 size=9x9 taps=5"]
    cases = in_passes([Case.parse(f"forward {line}") for line in lines])
    check_engine(in_orders(cases, threads), data="integers", wide=True)


@pytest.mark.parametrize("kind", ["non_finite", "fill"])
def test_padded_channels_and_halos_spread_nothing(unit, kind):
    check_engine(in_orders(in_turn(LAYERS[:7], PASSES[kind == "fill" :])), configs=3, data=kind)


@pytest.mark.parametrize(
    ("kind", "exponents"),
    [
        ("integers", (-133, 100)),  # subnormal factors
        ("integers", (100, -133)),
        ("integers", (-66, -66)),  # subnormal products and results
        ("non_finite", (100, -129)),  # an infinity times a subnormal is no NaN
        ("step", (-100, -18)),  # what is worked out again does not depend on other windows
    ],
)
def test_subnormals_are_not_flushed(any_unit, monkeypatch, kind, exponents):
    def draw(case, role, generator):
        exponent = exponents[OPERANDS[case.compute].index(role)]
        return data.draw(case, role, generator).double() * 2.0**exponent

    monkeypatch.setattr(trial, "draw", draw)
    layer = Case.parse("forward cin=18 cout=19 size=4x6 taps=3 padding=1")
    check_engine(in_orders(in_passes([layer])), data=kind)


def test_the_planner_takes_it_for_dense_layers(use_instructions):
    use_instructions("amx_model")
    case = Case.parse("forward cin=64 cout=64 size=56x56 taps=3 dtype=bfloat16 via=plan")
    for each in in_passes([case]):
        assert trial.Trial(each, "cpu").candidates()[0][0] == "bf16"
    assert "bf16" not in dict(trial.Trial(case.but(dtype="float16"), "cpu").candidates())
