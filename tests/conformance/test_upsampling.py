"""Nearest-neighbour upsampling inside the convolution."""

import numpy as np
import pytest

import faltung
from faltung._frameworks.sketch import Sketch
from faltung.bench.cells import strides

from .case import PASSES, Case
from .families import ORDERS, fused, in_passes, in_turn, repadded, small, upsampled, varied, viewed
from .harness import check, compile_all, complaint_about
from .memory import VIEWS
from .trial import Trial

LAYERS = [
    Case.parse(f"forward {line}")
    for line in [
        "cin=24 cout=8 size=8x12 taps=3 padding=1 upsample=2 dtype=bfloat16",
        "n=2 cin=16 cout=8 size=3x6x7 taps=3 padding=1 upsample=1x2x2 dtype=float16 x=last y=last",
        "cin=3 cout=5 size=3x2x4 taps=3 padding=causal upsample=2 w=last",
        "cin=6 cout=6 groups=6 size=150 taps=4 padding=same upsample=2 flip=True dtype=float64",
        "cin=2 cout=1 size=3x170 taps=3x301 padding=same upsample=1x2",
        "cin=150 cout=131 size=1x2 taps=1x2 upsample=2 dtype=bfloat16 wide=True",
    ]
]
RANDOM = upsampled([case for case in small(70, seed=31) if not case.transposed])


@pytest.mark.parametrize("data", ["normal", "integers"])
def test_any_geometry_with_a_fused_result(device, data):
    check(fused(in_turn(RANDOM), data), device, configs=2)


@pytest.mark.parametrize("compute", PASSES)
def test_both_rewrites_on_every_inner_engine(device, compute):
    """The image is so small that they compete."""
    case = LAYERS[0].but(compute=compute, cout=72, size=(5, 8), addend="out", alpha=-2, beta=0.5)
    trial = Trial(case, device)
    configs = [config for _, config in reversed(trial.candidates(["upsample"]))]
    best = {config.partition(",hash")[0]: f"upsample:{config}" for config in configs}
    assert {name.partition(",")[0] for name in best} == {"summed=0", "summed=1"}
    compile_all([(trial, best.values())], device)
    trial.fill()
    assert {name: complaint_about(trial, best[name]) for name in best} == dict.fromkeys(best)


def test_any_padding(device):
    check(repadded(in_turn(RANDOM[:24])), device)


@pytest.mark.parametrize("precision", ["default", "strict"])
def test_moments(device, precision):
    cases = varied(fused(LAYERS[:2]), precision=precision)
    check([*varied(cases, moments="sample"), *varied(cases, moments="batch")], device, configs=2)


@pytest.mark.parametrize("view", VIEWS)
def test_views(device, view):
    check(viewed(fused(in_turn(LAYERS)), view), device)


@pytest.mark.parametrize("option", [{}, {"precision": "strict"}, {"workspace_limit": 0}], ids=str)
def test_prepared_plans(device, option):
    check(fused(in_passes(varied(LAYERS, via="plan", **option))), device, configs=2)


@pytest.mark.parametrize("precision", ["default", "strict"])
@pytest.mark.parametrize("data", ["counts", "non_finite", "step"])
def test_locality(device, data, precision):
    check(in_passes(varied(LAYERS[:3], data=data, precision=precision)), device)


def test_only_strict_turns_an_infinity_under_opposite_weights_into_nan():
    x, w = np.full((1, 1, 50), np.inf), np.array([[[2.0, -1.0]]])
    assert faltung.conv(x, w, upsample=2, algorithm="upsample")[0, 0, 0] == np.inf
    assert np.isnan(faltung.conv(x, w, upsample=2, precision="strict")[0, 0, 0])


def test_summed_weights_are_rounded_once():
    """In float16, 2048 + 1 + 1 + 0 would stay 2048."""
    x, w = np.ones((1, 1, 9, 9), np.float16), np.array([[[[2048, 1], [1, 0]]]], np.float16)
    for weight in (w, w[..., ::-1, ::-1]):
        assert faltung.conv(x, weight, upsample=2, algorithm="upsample")[0, 0, 0, 0] == 2050


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_a_small_image_under_large_weights_is_upsampled_first(target):
    x, w = (
        Sketch(target, "bfloat16", shape, strides(shape, "last"))
        for shape in [(1, 1280, 4, 4), (1280, 1280, 3, 3)]
    )
    assert faltung.explain(faltung.conv, x, w, padding=1, upsample=2).config.startswith("summed=0")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("compute", PASSES)
def test_a_decoders_layer_gets_a_hopper_engine_and_stores_no_upsampled_tensor(compute, order):
    x, w, y = (
        Sketch("sm_90", "bfloat16", shape, strides(shape, order))
        for shape in [(1, 256, 512, 512), (256, 256, 3, 3), (1, 256, 1024, 1024)]
    )
    call = {
        "forward": (faltung.conv, x, w),
        "input_grad": (faltung.conv_input_grad, y, w, x.shape),
        "weight_grad": (faltung.conv_weight_grad, x, y, w.shape),
    }[compute]
    plan = faltung.explain(*call, padding=1, upsample=2)
    assert plan.config.startswith(
        f"summed=1,engine={faltung.algorithms('sm_90').index('implicit')},"
    )
    if order == "last":
        assert plan.workspace < 64e6
