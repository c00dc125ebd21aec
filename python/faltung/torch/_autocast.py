"""The forward pass under autocast.

Casting a float32 parameter would add a node to the graph, which in the backward pass launches a
kernel to cast the gradient back. So parameters are cast inside the convolution's own node, and
their gradients are computed in float32.
"""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from . import _kernels, _passes
from ._kernels import FORWARD, WEIGHT_GRAD, Layer, Pass


def apply(x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer, dtype: torch.dtype) -> Tensor:
    x = _cast(x, dtype)
    if _trains_eagerly(x, w, bias) and x.dtype is dtype:
        return _record(x, w, bias, layer)
    return _passes.apply(FORWARD, x, _cast(w, dtype), _cast(bias, dtype), layer)


def _cast(tensor: Any, dtype: torch.dtype) -> Any:
    if tensor is None or tensor.dtype in (dtype, torch.float64) or not tensor.is_floating_point():
        return tensor
    return tensor.to(dtype=dtype)


def _trains_eagerly(x: Tensor, w: Tensor, bias: Tensor | None) -> bool:
    return (
        not torch._C._are_functorch_transforms_active()
        and _passes.unobserved((x, w) if bias is None else (x, w, bias))
        and forward_ad._current_level < 0
        and torch.is_grad_enabled()
        and w.is_leaf  # the node keeps it alive
        and w.requires_grad
        and w.dtype is torch.float32
    )


class Mixed(Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        x, parameter, bias, layer = inputs
        w = parameter.to(dtype=x.dtype)
        result = _kernels.run(FORWARD, x, w, _cast(bias, x.dtype), layer)
        _passes.remember(ctx, FORWARD, (x, w, bias), layer)
        ctx.parameter = parameter
        return result

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> _passes.Gradients:
        x, w = ctx.saved_tensors
        if torch.is_grad_enabled():  # a higher order must find its way from w to the parameter
            w = w + (ctx.parameter - ctx.parameter.detach()).to(w.dtype)
        return _passes.gradients(ctx, x, w, incoming[0], _run_widely)


def _run_widely(compute: Pass, first: Tensor, second: Tensor, shape: Any, layer: Layer) -> Tensor:
    layer = layer | {"dtype": "float32"} if compute is WEIGHT_GRAD else layer
    return _kernels.run(compute, first, second, shape, layer)


_record: Callable[..., Tensor] = cast(Any, super(Function, Mixed)).apply
