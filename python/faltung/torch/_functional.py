"""The six functions, with PyTorch's conventions for arguments, autocast and memory formats."""

from typing import Any

import torch
from torch import Tensor

from .._conv import Padding, PerAxis
from . import _autocast, _passes
from ._kernels import FORWARD, Layer, RefusedError
from ._layout import is_channels_last


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv1d."""
    layer = describe(stride, padding, dilation, groups)
    return convolve(1, input, weight, bias, layer)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv2d."""
    layer = describe(stride, padding, dilation, groups)
    return convolve(2, input, weight, bias, layer)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """As torch.nn.functional.conv3d."""
    layer = describe(stride, padding, dilation, groups)
    return convolve(3, input, weight, bias, layer)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose1d."""
    layer = describe(stride, padding, dilation, groups, True, output_padding)
    return convolve(1, input, weight, bias, layer)


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose2d."""
    layer = describe(stride, padding, dilation, groups, True, output_padding)
    return convolve(2, input, weight, bias, layer)


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """As torch.nn.functional.conv_transpose3d."""
    layer = describe(stride, padding, dilation, groups, True, output_padding)
    return convolve(3, input, weight, bias, layer)


def _per_axis(value: Any) -> Any:
    """In PyTorch a list of one int serves all axes. Lists are copied, to last until backward."""
    if (type(value) is tuple and len(value) > 1) or not isinstance(value, (list, tuple)):
        return value
    return value[0] if len(value) == 1 and not isinstance(value[0], list | tuple) else tuple(value)


def describe(
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    transposed: bool = False,
    output_padding: PerAxis = 0,
) -> Layer:
    return {
        "stride": _per_axis(stride),
        "padding": _per_axis(padding),
        "dilation": _per_axis(dilation),
        "output_padding": _per_axis(output_padding) if transposed else 0,
        "groups": groups,
        "transposed": transposed,
        "padding_mode": "zeros",
        "allow_tf32": True,
    }


def convolve(axes: int, x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer) -> Tensor:
    for name, value in ("input", x), ("weight", w), ("bias", x if bias is None else bias):
        if not isinstance(value, Tensor):
            raise TypeError(f"{name} is a {type(value).__name__}; it must be a Tensor")
    batched = x.dim() == axes + 2
    if w.dim() != axes + 2 or not (batched or x.dim() == axes + 1):
        raise RefusedError(
            f"input has rank {x.dim()} and weight has rank {w.dim()}; in {axes}D both must have "
            f"rank {axes + 2}, or input {axes + 1} without its batch axis"
        )
    if not batched:
        x = x.unsqueeze(0)
    layer = layer | {"channels_last": is_channels_last(x) or is_channels_last(w)}
    device = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(device):
        y = _autocast.apply(x, w, bias, layer, torch.get_autocast_dtype(device))
    else:
        y = _passes.apply(FORWARD, x, w, bias, layer)
    return y if batched else y.squeeze(0)
