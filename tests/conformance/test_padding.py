"""Symmetric padding, padding wider than the input, padding values, and skipped zero taps."""

import pytest

from .case import PASSES, TYPES, Case
from .families import REPEATING_MODES, fused, grouped, in_passes, in_turn, repadded, small, varied
from .harness import check
from .trial import Trial

WIDE = [
    Case.parse(f"forward {line}")
    for line in [
        "size=1 taps=6 padding=same",
        "n=2 cin=2 cout=3 size=2 taps=3 padding=9:14",
        "cin=3 cout=3 groups=3 size=5x1 taps=12x3 stride=2x1 padding=17:6x2:4",
        "n=2 cin=18 cout=2 size=3x4x2 taps=2x3x4 dilation=5x1x3 stride=1x3x2 padding=8",
    ]
]
LAYERS = [
    Case.parse(f"forward {line} taps=3 padding=2")
    for line in [
        "size=9x40",
        "cin=16 cout=16 groups=16 size=9x11 x=last y=last",
        "cin=16 cout=16 groups=16 size=4x5x6 x=last y=last",
        "cin=18 cout=9 size=4x5x6",
    ]
]


@pytest.mark.parametrize("compute", PASSES)
def test_any_padding(device, compute):
    check(repadded(in_passes(small(60, seed=21), [compute])), device, configs=2)


def test_any_padding_of_depthwise_layers(device):
    check(repadded(fused(in_turn(grouped(12, seed=22)))), device, configs=2, cpu_products=4e6)


BORDERED = [
    Case.parse(f"input_grad {line}")
    for line in [
        "n=2 cin=3 cout=3 groups=3 size=300 taps=7 padding=6:0",
        "n=2 cin=8 cout=8 groups=8 size=40x56 taps=3 padding=1 x=last y=last",
        "cin=4 cout=8 groups=4 size=37x45 taps=5x4 stride=2x1 dilation=1x2 padding=3:1x2:4",
        "cin=8 cout=8 groups=2 size=18x4x26 taps=3x3x3 padding=1:1x2:2x1:1 x=last y=last",
    ]
]


@pytest.mark.in_full("depthwise")
@pytest.mark.parametrize("mode", REPEATING_MODES)
def test_borders_are_mended_after_a_pass_with_zeros(device, mode):
    if device == "cpu":
        pytest.skip("only the GPU's engine has such configs")

    def mending(case):
        found = Trial(case, device).candidates(["depthwise"])
        return next(f"depthwise:{config}" for _, config in found if config.endswith("mends=1"))

    cases = [case.but(dtype=dtype) for case, dtype in zip(BORDERED, TYPES, strict=True)]
    cases = varied(cases, padding_mode=mode, data="integers")
    check(cases, device, named={case: mending(case) for case in cases}, engines=["depthwise"])


@pytest.mark.parametrize("mode", REPEATING_MODES)
def test_wide_padding_needs_no_workspace(device, mode):
    cases = varied(in_passes(WIDE), padding_mode=mode, data="integers")
    check([*cases, *varied(cases, workspace_limit=0)], device)


@pytest.mark.parametrize("value", [0.3, "nan", "-inf"])
def test_padding_values(device, value):
    cases = [case.but(dtype=dtype) for case, dtype in zip(LAYERS, TYPES, strict=True)]
    cases = in_passes(varied(cases, padding_value=value), ["forward", "weight_grad"])
    check([*cases, *varied(cases, precision="strict", workspace_limit=0)], device, configs=2)


@pytest.mark.parametrize("hazard", [{"data": "non_finite"}, {"padding_value": "nan"}], ids=str)
def test_zero_taps_are_not_in_the_window(device, hazard):
    cases = varied(LAYERS, skip_zero_taps=True, **hazard)
    check([*cases, *varied(cases, workspace_limit=0)], device, configs=4)
