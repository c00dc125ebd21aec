"""The values of a case's tensors. The kinds of data differ in x:

normal     each sample and channel has its own mean and deviation, and drifts along its pixels
offset     the mean is 1,000 times the deviation
large      the squares overflow in float16
constant   every other set of statistics has a single value
corner     the first element of each channel and sample is far from all others
sparse     half of x, the addend and the bias are zeros, where ReLU and its kin have their corner
nan, inf   one element is that
"""

import numpy as np

from . import reference
from .case import BY_PIXEL

KINDS = ("normal", "offset", "large", "constant", "corner", "sparse", "nan", "inf")


def draw(case, role, rng, x=None):
    """`x` is as it was stored, for the roles that follow from it."""
    shape = case.shape(role)
    if role == "x":
        return _source(case, rng).reshape(shape)
    if role == "statistics":
        return reference.statistics(case, x)
    if role == "moments":  # not quite those of x, as where other ranks have added theirs
        ((mean, variance), _) = reference.results(case.but(compute=role), {"x": x})[role]
        return np.stack([mean + np.sqrt(variance) / 4, variance * rng.uniform(1, 2, mean.shape)])
    if role == "running_mean":
        return rng.normal(1000 if case.data == "offset" else 0, 1, shape)
    if role == "running_variance":
        return rng.uniform(0.5, 2, shape)
    if role in ("weight", "activation_weight"):
        return rng.uniform(0.25, 1.5, shape) * rng.choice([1, 1, 1, -1], shape)
    values = rng.normal(0.25, 1, shape)
    return values * rng.integers(0, 2, shape) if case.data == "sparse" and role != "y" else values


def _source(case, rng):
    x = rng.standard_normal(case.shape("x")).reshape(case.n, case.channels, -1)
    if case.data == "offset":
        return x + 1000
    if case.data == "large":
        return np.clip(x * 1e4, -6e4, 6e4)
    if case.data == "corner":
        x[:, 0 if case.kind in BY_PIXEL else slice(None), 0] = 100
        return x
    lanes = (case.n, case.channels, 1)
    x = x * rng.uniform(0.5, 2, lanes) + rng.normal(0, 1, lanes) + np.linspace(0, 1, x.shape[2])
    if case.data == "constant":
        by_pixel = case.kind in BY_PIXEL
        sets = x[..., ::2] if by_pixel else x.reshape(case.n, case.group_count, -1)[:, ::2]
        sets[...] = rng.uniform(-10, 10)
    elif case.data == "sparse":
        x *= rng.integers(0, 2, x.shape)
    elif case.data in ("nan", "inf"):
        x.flat[rng.choice([0, x.size - 1, rng.integers(x.size)])] = float(case.data)
    return x
