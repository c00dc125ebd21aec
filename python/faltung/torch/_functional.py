"""The six functions, with PyTorch's signatures and Faltung's forms of padding."""

from typing import Any

from torch import Tensor
from torch.jit._builtins import _register_builtin

from .._conv import Padding, PerAxis
from . import _pytorch, _route
from ._intercept import intercepting
from ._layer import Layer, describe
from ._watchers import defeats_dynamo, nobody_watches, watches_saved_tensors


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    fast_transforms: bool = False,
) -> Tensor:
    """As torch.nn.functional.conv1d."""
    layer = describe(1, stride, padding, dilation, groups, fast_transforms)
    return convolve(1, input, weight, bias, layer)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    fast_transforms: bool = False,
) -> Tensor:
    """As torch.nn.functional.conv2d."""
    layer = describe(2, stride, padding, dilation, groups, fast_transforms)
    return convolve(2, input, weight, bias, layer)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    fast_transforms: bool = False,
) -> Tensor:
    """As torch.nn.functional.conv3d."""
    layer = describe(3, stride, padding, dilation, groups, fast_transforms)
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
    *,
    fast_transforms: bool = False,
) -> Tensor:
    """As torch.nn.functional.conv_transpose1d."""
    layer = describe(1, stride, padding, dilation, groups, fast_transforms, True, output_padding)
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
    *,
    fast_transforms: bool = False,
) -> Tensor:
    """As torch.nn.functional.conv_transpose2d."""
    layer = describe(2, stride, padding, dilation, groups, fast_transforms, True, output_padding)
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
    *,
    fast_transforms: bool = False,
) -> Tensor:
    """As torch.nn.functional.conv_transpose3d."""
    layer = describe(3, stride, padding, dilation, groups, fast_transforms, True, output_padding)
    return convolve(3, input, weight, bias, layer)


# TorchScript gets PyTorch's operators in their place.
for _each in conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d:
    _register_builtin(_each, f"aten::{_each.__name__}")


def convolve(axes: int, x: Any, w: Any, bias: Any, layer: Layer) -> Tensor:
    if layer.padding_mode != "zeros" and nobody_watches() and watches_saved_tensors():
        return leave_to_pytorch(axes, x, w, bias, layer)  # which saves what a recomputation may
    outcome = _route.convolve(axes, x, w, bias, layer)
    return leave_to_pytorch(axes, x, w, bias, layer) if isinstance(outcome, str) else outcome


def leave_to_pytorch(axes: int, x: Any, w: Any, bias: Any, layer: Layer) -> Tensor:
    if defeats_dynamo(x, w, bias) and not layer.is_pytorchs(axes):  # padding reads the shapes
        return _pytorch.forward(axes, x, w, bias, layer)
    # The interceptor reports the reason, or lets a subclass go first.
    y: Tensor = intercepting(layer.fast_transforms, _pytorch.forward, (axes, x, w, bias, layer), {})
    return y
