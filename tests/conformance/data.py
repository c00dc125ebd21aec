"""The kinds of values that a case's operands may hold.

normal, integers, ones
positive       so that rounding errors of one sign add up
spread         normal, and from 2^-100 to 2^100 along the summed channels or samples; the other
               operand has the inverse scales, so every term counts
unrounded      just below a value of TF32, so that cutting off loses most

As users have them, for engines that are local:

mask           boxes of ones among zeros, and a filter of zeros and ones
counts         integers as large as the contract keeps exact, and such a filter
silence        squares with boxes of zeros in them, and a positive filter
offset         noise on top of 1,000

With a disturbance in the source, which `disturb` adds:

nan, inf       normal, but for one element
positive_inf   positive, but for one infinity
non_finite     boxes of NaNs and of both infinities, and a filter with some zeros
step, fill     boxes of 1e8 and of 1e36, or as near as float16 gets
"""

import math
import random

import torch

from . import reference
from .case import OPERANDS

TAINTS = {"nan": torch.nan, "inf": torch.inf, "positive_inf": torch.inf}
NON_FINITE = {*TAINTS, "non_finite"}
OUTLIERS = {"step": 1e8, "fill": 1e36}
EXACT = {"integers", "ones", "mask", "counts"}
UNEVEN = {"silence", "offset", *OUTLIERS}  # an error must be small beside its own window's terms
FOR_LOCAL_ENGINES = {"mask", "counts", "non_finite", *UNEVEN}

EXACT_SUMS = 2**18
EXACT_BITS = {"float64": 53, "float32": 24, "tf32": 11, "float16": 11, "bfloat16": 8}
FLOAT16_OUTLIER = 6e4


def draw(case, role, generator):
    values = _draw(case, role, generator)
    if case.skip_zero_taps and role == "w":
        return values * (torch.rand(values.shape, generator=generator, device=values.device) > 0.4)
    return values


def _draw(case, role, generator):
    shape, where = case.shape(role), {"generator": generator, "device": generator.device}
    if case.data in ("ones", "unrounded"):
        value = 1 if case.data == "ones" else 1 + 2**-10 - 2**-20
        return torch.full(shape, value, device=generator.device)
    if case.data == "integers":
        return torch.randint(-2, 3, shape, **where)
    values = torch.randn(shape, dtype=torch.float64, **where)
    if case.data in FOR_LOCAL_ENGINES and role in OPERANDS[case.compute]:
        return (_source if role == source_role(case) else _filter)(case, values)
    if case.data.startswith("positive"):
        values = values.abs() / 16  # so that a long sum stays within float16's range
    return values * _scales(case, role).to(values) if case.data == "spread" else values


def _source(case, normal):
    if case.data == "mask":
        return _with_boxes(case, torch.zeros_like(normal), [1, 1, 1])
    if case.data == "counts":
        products = "tf32" if (case.dtype, case.precision) == ("float32", "tf32") else case.dtype
        most = min(2 ** EXACT_BITS[products], (EXACT_SUMS - 1) // _most_terms(case))
        return (normal.abs() / 2 * most).round().clamp(max=most)
    if case.data == "silence":
        return _with_boxes(case, normal.square(), [0, 0, 0])
    return normal + 1000 if case.data == "offset" else normal


def _filter(case, normal):
    if case.data in ("mask", "counts"):
        return (normal > -0.5).double()
    if case.data == "non_finite":  # mostly of one sign, so that some infinities stay
        return torch.where(normal.abs() < 0.02, 0 * normal, normal + 2)
    small = normal.tanh() / _most_terms(case)  # no sum is larger than the largest input
    return small.abs() if case.data == "silence" else small


def _most_terms(case):
    ones = {role: torch.ones(case.shape(role)).double() for role in OPERANDS[case.compute]}
    return max(int(reference.sums(case, ones).max()), 1)


def _with_boxes(case, values, fills):
    """The boxes are from one element to most of an axis long, and often touch an end."""
    rng = random.Random(case.seed)
    values = values.clone()
    for fill in fills:
        box = []
        for size in values.shape:
            length = rng.choice([1, rng.randint(1, math.ceil(0.7 * size))])
            first = rng.choice([0, size - length, rng.randint(0, size - length)])
            box.append(slice(first, first + length))
        if case.data == "silence":
            box[1] = slice(None)
        values[tuple(box)] = fill
    return values


def disturb(case, source):
    """The source with the NaNs, infinities or outliers that its kind of data has."""
    if case.data in OUTLIERS:
        outlier = FLOAT16_OUTLIER if case.dtype == "float16" else OUTLIERS[case.data]
        return _with_boxes(case, source, [outlier, -outlier])
    if case.data == "non_finite":
        return _with_boxes(case, source, [torch.inf, -torch.inf, torch.nan])
    rng = random.Random(case.seed)
    source = source.clone()
    place = tuple(rng.choice([0, size - 1, rng.randrange(size)]) for size in source.shape)
    source[place] = TAINTS[case.data]
    return source


def outside_windows(case, disturbed, gradient):
    """A weight gradient's other operand, with zeros wherever a window holds a disturbed input."""
    layer = case.but(compute="input_grad" if case.transposed else "forward")
    marks = {source_role(case): disturbed.double(), "w": gradient.new_ones(case.shape("w"))}
    return gradient * (reference.sums(layer, marks) == 0)


def _scales(case, role):
    """For a layer with one group that is not transposed."""
    axis = 0 if case.compute == "weight_grad" or (case.compute, role) == ("input_grad", "w") else 1
    shape = case.shape(role)
    exponents = torch.linspace(-100, 100, shape[axis]).round()
    sign = 1 if role == OPERANDS[case.compute][0] else -1
    return torch.exp2(sign * exponents.double()).reshape(-1, *[1] * (len(shape) - axis - 1))


def source_role(case):
    """The operand that windows slide over, which is never multiplied by padding."""
    if case.compute == "weight_grad" and case.transposed:
        return "y"
    return OPERANDS[case.compute][0]
