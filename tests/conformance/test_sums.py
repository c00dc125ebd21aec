"""Sums that are very long, empty, or hold a NaN or an infinity."""

import pytest
import torch

import faltung

from .case import RESULT, TYPES, Case
from .families import ORDERS, in_passes, in_turn, small, varied
from .harness import check

# Millions of terms each. Positive terms are the worst case for a serial float32 sum.
LONG_SUMS = [
    Case("weight_grad", n=4, size=(1024, 1024), taps=(1, 2)),
    Case("weight_grad", n=1 << 21, size=(2,), cout=2),
    Case("bias_grad", n=4, size=(1024, 1024)),
    Case("forward", cin=1 << 21, size=(2,), taps=2),
    Case("input_grad", cout=1 << 21, size=(2,)),
]


@pytest.mark.parametrize("limit", [None, 0])
def test_long_sums_are_added_in_blocks(device, limit):
    check(varied(LONG_SUMS, data="positive", workspace_limit=limit), device)


def test_a_gradient_of_one_sign_is_within_two_roundings_on_the_cpu():
    generator = torch.Generator().manual_seed(0)
    x, dy = (torch.rand(1, 8, n, n, n, generator=generator) + 1 for n in (12, 10))
    exact = faltung.conv_weight_grad(x.double(), dy.double())
    error = faltung.conv_weight_grad(x, dy, algorithm="direct") - exact
    assert error.norm() <= 2 * 2.0**-24 * exact.norm()


@pytest.mark.parametrize("limit", [None, 0])
@pytest.mark.parametrize("order", ORDERS)
def test_bias_gradient_of_any_size_and_alignment(device, order, limit):
    shapes = [(3, 21, (33, 35)), (37, 700, (7, 7)), (1, 3, (70001,)), (2, 64, (5, 8, 16))]
    shapes += [(300, 2, (1,)), (1, 1, (1,)), (5, 1030, (3,)), (2, 12, (9, 11, 13))]
    views = ("", "+misaligned", "+cropped", "+sliced", "+reversed")
    cases = [
        Case("bias_grad", n=n, cout=cout, size=size, y=order + view, dtype=TYPES[(i + j) % 4])
        for i, (n, cout, size) in enumerate(shapes)
        for j, view in enumerate(views)
    ]
    cases = varied(cases, data="integers", wide=True, via="plan", workspace_limit=limit)
    check(cases, device, configs=2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_types_are_rounded_once(device, dtype):
    layers = [Case(n=2, size=(90, 90), taps=2), Case(cin=5000, cout=3, size=(3,), taps=3)]
    cases = in_passes([*layers, Case(cout=5000, size=(3,))], RESULT)
    check(varied(cases, dtype=dtype, data="ones", precision="strict"), device, configs=2)


@pytest.mark.parametrize("via", ["python", "plan"])
@pytest.mark.parametrize("empty", ["n", "cin", "cout"])
def test_empty_sums_are_zero(device, empty, via):
    layer = Case(n=2, cin=8, cout=8, size=(5, 8), taps=3, padding=1, via=via).but(**{empty: 0})
    layers = [layer.but(dtype=t, transposed=kind) for t in TYPES for kind in (False, True)]
    cases = varied(in_passes(layers, RESULT), data="integers", precision="strict")
    check([*cases, *varied(cases, bias="first", beta=-2, addend="out")], device)


@pytest.mark.parametrize("precision", ["default", "strict"])
@pytest.mark.parametrize("data", ["nan", "inf"])
def test_nan_and_infinity_are_confined(device, data, precision):
    check(varied(in_turn(small(60, seed=data)), n=3, data=data, precision=precision), device)
