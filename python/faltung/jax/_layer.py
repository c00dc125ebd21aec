"""A layer as the static parameter of JAX's primitive.

A layer relates three arrays, whose roles are "x", "w" and "y". Each pass computes one of them, or
its gradient, from the other two, and is linear in both.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from .. import _shapes

Integers: TypeAlias = tuple[int, ...]

# By the role of the result, and in the order of fal_pass.
OPERANDS = {"y": "xw", "x": "yw", "w": "xy"}


class Layout(NamedTuple):
    """Where each array has Faltung's axes, like lax.ConvDimensionNumbers.

    (0, 3, 1, 2) is NHWC: the batch is axis 0, the channels are axis 3, and so on.
    """

    x: Integers
    w: Integers
    y: Integers

    def of(self, role: str) -> Integers:
        return self["xwy".index(role)]


class Layer(NamedTuple):
    """After the layout come keywords of faltung.conv_input_grad."""

    layout: Layout
    stride: Integers
    dilation: Integers
    padding: str | tuple[Integers, ...]  # a name, or (before, after) for each axis
    output_padding: Integers
    groups: int
    transposed: bool
    flip: bool
    padding_mode: str
    precision: str
    tune: bool
    fast_transforms: bool
    deterministic: bool


def describe(layout: Layout, options: Mapping[str, Any]) -> Layer:
    """From arguments in any of the forms that faltung.conv takes."""
    axes = len(layout.x) - 2
    fields: dict[str, Any] = dict(options, groups=int(options["groups"]))
    for name in "stride", "dilation", "output_padding":
        fields[name] = tuple(map(int, _shapes.per_axis(name, options[name], axes)))
    if not isinstance(options["padding"], str):
        pairs = _shapes.pairs(options["padding"], axes)
        fields["padding"] = tuple((int(before), int(after)) for before, after in pairs)
    for name in "transposed", "flip", "tune", "fast_transforms", "deterministic":
        fields[name] = bool(options[name])
    return Layer(layout, **fields)


def in_faltung_order(values: Sequence[int], axes: Integers) -> Integers:
    return tuple(values[axis] for axis in axes)


def in_array_order(values: Sequence[int], axes: Integers) -> Integers:
    return tuple(values[axes.index(axis)] for axis in range(len(axes)))
