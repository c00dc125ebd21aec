"""What describes a call: the layer, and which of its passes to compute."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from .. import _shapes
from .._conv import Padding, PerAxis
from . import _binding


class Layer(NamedTuple):
    """These are the operators' arguments too, and csrc/layer.c reads them by their places.

    As in PyTorch, a list with one value serves all axes.
    """

    stride: Sequence[int]
    padding: str  # a name, or empty
    sides: Sequence[int]  # without a name: one value for each axis, or its two sides
    dilation: Sequence[int]
    output_padding: Sequence[int]
    groups: int
    transposed: bool
    padding_mode: str = "zeros"
    channels_last: bool | None = None  # of the results; None is PyTorch's choice
    allow_tf32: bool = True  # false where a single call overrules the setting
    fast_transforms: bool = False

    def is_pytorchs(self, axes: int) -> bool:
        """Whether it pads as aten::convolution does: with zeros, and both sides alike."""
        return not self.padding and self.padding_mode == "zeros" and len(self.sides) != 2 * axes

    def is_copied_by_pytorch(self, w: Tensor) -> bool:
        """Whether PyTorch's layer has this padding, and convolves a padded copy for it."""
        if self.padding != "same" or self.padding_mode != "zeros":
            return self.padding_mode != "zeros"
        if self.transposed or any(each != 1 for each in self.stride):
            return False
        steps = zip(itertools.cycle(self.dilation), w.shape[2:])
        return any(step * (count - 1) % 2 for step, count in steps)

    def channels(self, w: Tensor) -> int:
        """Of the result."""
        return w.shape[1] * self.groups if self.transposed else w.shape[0]

    def in_layout(self, channels_last: bool) -> "Layer":
        return new_layer((*self[:8], channels_last, *self[9:]))

    def keywords(self, axes: int) -> dict[str, Any]:
        """The geometry as faltung.conv_input_grad takes it."""
        sides: Any = self.sides
        paired = len(sides) == 2 * axes
        return {
            "stride": _one_or_all(self.stride),
            "padding": self.padding
            or ([sides[2 * i : 2 * i + 2] for i in range(axes)] if paired else _one_or_all(sides)),
            "dilation": _one_or_all(self.dilation),
            "output_padding": _one_or_all(self.output_padding) if self.transposed else 0,
            "groups": self.groups,
            "transposed": self.transposed,
            "padding_mode": self.padding_mode,
        }

    def pairs(self, sizes: Sequence[int], taps: Sequence[int]) -> list[list[int]]:
        """The padding as [before, after] for each axis."""
        return _shapes.sides(self.keywords(len(taps)), sizes, taps)


# From a tuple of all fields. It takes a third of the constructor's time.
new_layer: Callable[[tuple[Any, ...]], Layer] = functools.partial(tuple.__new__, Layer)


class Fusion(NamedTuple):
    """What else a pass does. csrc/fusion.c reads these by their places.

    A gradient takes only `out` and `upsample`.
    """

    shift: Tensor | None = None  # in the place of the bias, and may be float32
    addend: Tensor | None = None
    scale: Tensor | None = None
    activation_weight: Tensor | None = None
    input_moments: Tensor | None = None  # with them, the input is normalised first
    input_weight: Tensor | None = None
    input_bias: Tensor | None = None
    moments: Tensor | None = None  # is written
    out: Tensor | None = None
    activation: str | None = None
    negative_slope: float = 0.0
    upsample: Sequence[int] | None = None
    input_groups: int = 0
    input_epsilon: float = 0.0
    input_activation: str | None = None
    input_negative_slope: float = 0.0


class Pass(NamedTuple):
    """Computes one of the tensors x, w and dy from the other two.

    Each takes an extra argument after those: the bias, or the shape of the gradient.
    """

    code: int
    name: str
    first: str
    second: str
    extra: str
    result: str


FORWARD = Pass(_binding.FAL_FORWARD, "conv", "x", "w", "bias", "dy")
INPUT_GRAD = Pass(_binding.FAL_INPUT_GRAD, "conv_input_grad", "dy", "w", "input_shape", "x")
WEIGHT_GRAD = Pass(_binding.FAL_WEIGHT_GRAD, "conv_weight_grad", "x", "dy", "weight_shape", "w")
PASSES = {each.result: each for each in (FORWARD, INPUT_GRAD, WEIGHT_GRAD)}

# It has one operand and no operator: whoever watches sees PyTorch's sum in its place.
BIAS_GRAD = Pass(_binding.FAL_BIAS_GRAD, "bias_grad", "dy", "", "", "bias")


def describe(
    axes: int,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    fast_transforms: bool = False,
    transposed: bool = False,
    output_padding: PerAxis = 0,
    padding_mode: str = "zeros",
) -> Layer:
    """The layer for the arguments of one of Faltung's functions."""
    name, sides = (padding, ()) if isinstance(padding, str) else ("", _sides(padding, axes))
    geometry = listed(stride), name, sides, listed(dilation), listed(output_padding), groups
    return Layer(*geometry, transposed, padding_mode, None, True, bool(fast_transforms))


def listed(value: Any) -> tuple[Any, ...]:
    """Lists are copied, since a layer must last until the backward pass."""
    return tuple(value) if isinstance(value, (tuple, list)) else (value,)


def _sides(padding: Any, axes: int) -> tuple[int, ...]:
    values = listed(padding)
    for value in values:
        if isinstance(value, (tuple, list)):
            break
    else:
        if len(values) != 2 * axes:  # or it would pass for pairs
            return values
    try:
        return tuple(side for pair in _shapes.pairs(values, axes) for side in pair)
    except ValueError as error:
        raise RuntimeError(str(error)) from None


def _one_or_all(values: Sequence[int]) -> PerAxis:
    return values[0] if len(values) == 1 else list(values)
