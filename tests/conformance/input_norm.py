"""The operands of a layer's input norm, and the input that it leaves for the convolution."""

import torch

from . import reference
from .data import EXACT

ROLES = ("input_moments", "input_weight", "input_bias")
SLOPE = 0.5


def roles_of(case):
    return ROLES[: 3 if case.input_affine else 1] if case.input_norm else ()


def groups_of(case):
    return None if isinstance(case.input_norm, str) else case.input_norm


def epsilon_of(case):
    return 0 if case.data in EXACT else 1e-3


def draw(case, role, generator):
    """For exact data, the channels of a group have the same moments, and a deviation of 1 or 2."""
    shape, where = case.shape(role), {"generator": generator, "device": generator.device}
    if role != "input_moments":
        exact = torch.randint(-2, 3, shape, **where)
        return exact if case.data in EXACT else torch.randn(shape, **where)
    if case.data not in EXACT:
        mean, variance = torch.randn(shape, dtype=torch.float64, **where)
        return torch.stack([mean + 1000 * (case.data == "offset"), 0.25 + variance.square()])
    groups = groups_of(case) or case.cin
    mean, power = torch.randint(0, 2, (*shape[:2], groups), **where)
    return torch.stack([mean, 4**power]).repeat_interleave(case.cin // groups, 2)


def normalised(case, values):
    """The values, with that input in the place of x."""
    if not case.input_norm:
        return values
    x, ones = values["x"], [1] * len(case.size)
    groups = groups_of(case) or case.cin
    means, variances = values["input_moments"].unflatten(2, (groups, -1))
    mean = means.mean(2, keepdim=True)
    variance = (variances + (means - mean).square()).mean(2, keepdim=True)
    mean, variance = (t.expand_as(means).reshape(-1, case.cin, *ones) for t in (mean, variance))
    x = (x - mean) / (variance + epsilon_of(case)).sqrt()
    if case.input_affine:
        x = x * values["input_weight"].reshape(-1, *ones) + values["input_bias"].reshape(-1, *ones)
    alone = case.but(activation=case.input_activation, activation_weight=None, negative_slope=SLOPE)
    return values | {"x": reference.activate(alone, {}, x).to(getattr(torch, case.dtype)).double()}
