"""Norms and moments over more than 2^31 elements, in every config.

Each channel repeats a short run of pixels, so its statistics are those of the run. A few periods of
a result must equal the result for the run alone: the first, the last, and those around 2^31.
"""

import functools

import numpy as np
import pytest
import torch

import faltung

from ..conformance.norms import reference
from ..conformance.norms.case import NormCase
from ..conformance.norms.data import draw
from .test_sizes import empty, require_memory

pytestmark = pytest.mark.separate

CHANNELS = 16
PERIOD = 4099  # a prime, so no offset that wraps finds the same value
PERIODS = 2**31 // CHANNELS // PERIOD + 300


def periods(tensor):
    return tensor.unflatten(2, (PERIODS, PERIOD))


def assert_right(case, got, expected, role):
    right, slack = (torch.from_numpy(part) for part in expected)
    if got.ndim == 3 and role not in ("statistics", "moments"):
        in_last_channel = (2**31 - (CHANNELS - 1) * PERIODS * PERIOD) // PERIOD
        places = [0, 2**31 // CHANNELS // PERIOD, in_last_channel, PERIODS - 1]
        assert got.amax().isfinite()
        got, right, slack = periods(got)[:, :, places], right[:, :, None], slack[:, :, None]
    elif role.endswith("_grad"):
        right, slack = right * PERIODS, slack * PERIODS
    rounding = torch.finfo(got.dtype).eps * right.abs()
    assert ((got.cpu() - right).abs() <= slack + rounding).all(), f"{role} of {case}"


def check(case, values, call, results):
    expected = reference.results(case, values)
    explanation = faltung.explain(call.func, *call.args, **call.keywords)
    for candidate in explanation.candidates:
        for result in results.values():
            result.fill_(torch.nan)
        call(algorithm=f"norm:{candidate.config}")
        for role, result in results.items():
            assert_right(case, result, expected[role], role)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("kind", ["group", "batch", "layer"])
def test_past_two_to_the_31_elements(device, kind, last):
    """The group norm has a single set, and a mean of 1,000 times its deviation."""
    shape = (1, CHANNELS, PERIODS * PERIOD)
    require_memory(3 * 2 * np.prod(shape), device)
    case = NormCase("norm_forward", kind, 1, CHANNELS, (PERIOD,), activation="leaky_relu")
    case = case.but(dtype="float16", data="offset" if kind == "group" else "normal")
    rng = np.random.default_rng(0)
    runs = {role: torch.from_numpy(draw(case, role, rng)).half() for role in ("x", "y")}
    x, dy, out = (empty(shape, torch.float16, device, last) for _ in range(3))
    periods(x).copy_(runs["x"].to(device)[:, :, None])
    periods(dy).copy_(runs["y"].to(device)[:, :, None])
    values = {role: run.double().numpy() for role, run in runs.items()}

    def floats(role):
        return torch.empty(case.shape(role), device=device)

    moments = floats("moments")
    call = functools.partial(faltung.moments, x, out=moments)
    check(case.but(compute="moments", kind="instance"), values, call, {"moments": moments})

    saved = {"statistics": floats("statistics")} if case.has_statistics else {}
    options = {"activation": case.activation, **saved}
    call = functools.partial(faltung.norm, x, kind, out=out, **options)
    check(case, values, call, {"y": out, **saved})

    grads = faltung.NormGrads(x=out, weight=floats("weight"), bias=floats("bias"))
    results = {"input_grad": out, "weight_grad": grads.weight, "bias_grad": grads.bias}
    values |= {role: tensor.double().cpu().numpy() for role, tensor in saved.items()}
    call = functools.partial(faltung.norm_grad, x, dy, kind, out=grads, **options)
    check(case.but(compute="norm_backward"), values, call, results)
