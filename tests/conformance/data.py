"""The kinds of values that a case's operands may hold.

normal, integers, ones
positive       so that rounding errors of one sign add up
nan, inf       normal, but for one element
positive_inf   positive, but for one infinity
spread         normal, and from 2^-100 to 2^100 along the summed channels or samples; the other
               operand has the inverse scales, so every term counts
unrounded      just below a value of TF32, so that cutting off loses most
"""

import random

import torch

from .case import OPERANDS

TAINTS = {"nan": torch.nan, "inf": torch.inf, "positive_inf": torch.inf}


def draw(case, role, generator):
    shape, where = case.shape(role), {"generator": generator, "device": generator.device}
    if case.data in ("ones", "unrounded"):
        value = 1 if case.data == "ones" else 1 + 2**-10 - 2**-20
        return torch.full(shape, value, device=generator.device)
    if case.data == "integers":
        return torch.randint(-2, 3, shape, **where)
    values = torch.randn(shape, dtype=torch.float64, **where)
    if case.data.startswith("positive"):
        values = values.abs() / 16  # so that a long sum stays within float16's range
    if case.data in TAINTS and role == tainted_role(case):
        rng = random.Random(case.seed)
        place = tuple(rng.choice([0, size - 1, rng.randrange(size)]) for size in shape)
        values[place] = TAINTS[case.data]
    return values * _scales(case, role).to(values) if case.data == "spread" else values


def _scales(case, role):
    """For a layer with one group that is not transposed."""
    axis = 0 if case.compute == "weight_grad" or (case.compute, role) == ("input_grad", "w") else 1
    shape = case.shape(role)
    exponents = torch.linspace(-100, 100, shape[axis]).round()
    sign = 1 if role == OPERANDS[case.compute][0] else -1
    return torch.exp2(sign * exponents.double()).reshape(-1, *[1] * (len(shape) - axis - 1))


def tainted_role(case):
    """The operand that gets the NaN or infinity: one that is never multiplied by padding."""
    if case.compute == "weight_grad" and case.transposed:
        return "y"
    return OPERANDS[case.compute][0]
