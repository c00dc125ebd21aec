"""The kernels of older GPUs, which FALTUNG_CUDA_ARCH brings to a newer one."""

import functools

import pytest

from . import native
from .case import Case
from .families import fused, in_turn, varied
from .harness import check
from .test_floats import KINDS, LAYERS, in_orders
from .trial import Trial


@pytest.fixture
def plan_for(monkeypatch):
    """Contexts read the setting when they open."""
    monkeypatch.setattr(native, "context", functools.cache(native.context.__wrapped__))
    return functools.partial(monkeypatch.setenv, "FALTUNG_CUDA_ARCH")


@pytest.mark.in_full("halo", "implicit", "portable", "tiled")
@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_89"])
def test_every_type(device, architecture, plan_for):
    if device == "cpu":
        pytest.skip("the setting is for GPUs")
    plan_for(architecture)
    kinds = [*KINDS.values(), {"dtype": "bfloat16"}, {"dtype": "float16", "wide": True}]
    cases = in_orders(in_turn(LAYERS), architecture == "sm_80")
    cases = [case.but(**kinds[index % len(kinds)]) for index, case in enumerate(cases)]
    check(varied(cases, via="plan"), device, engines=["halo", "implicit", "portable", "tiled"])


@pytest.mark.in_full("tiled")
def test_weight_gradients_from_channels_last_copies(device, plan_for):
    if device == "cpu":
        pytest.skip("the setting is for GPUs")
    plan_for("sm_80")
    lines = {
        1: "n=2 cin=100 cout=64 size=5x9 taps=3 padding=1 padding_mode=reflect",
        4: "cin=64 cout=72 size=3x4x6 taps=2 stride=1x2x1",
        5: "n=2 cin=70 cout=66 size=7x15 taps=1x3 stride=2x1 padding=0:0x1:1",
    }
    cases = [Case.parse(f"weight_grad dtype=bfloat16 via=plan {line}") for line in lines.values()]
    cases = fused(cases, "integers")
    named = {}
    for case, staged in zip(cases, lines, strict=True):
        listed = (f"{name}:{config}" for name, config in Trial(case, device).candidates())
        named[case] = next(each for each in listed if each.startswith(f"tiled:staged={staged},"))
    check(cases, device, engines=["tiled"], named=named)


def test_an_unknown_architecture_is_refused(plan_for):
    plan_for("sm_70")
    with pytest.raises(native.StatusError, match='FALTUNG_CUDA_ARCH is "sm_70", but must be sm_75'):
        native.context("sm_90")
