"""The fused convolution, for people who write the model themselves."""

import numbers
from collections.abc import Sequence
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd import forward_ad

from ... import _shapes
from ..._conv import Padding, PerAxis
from .. import _activations, _kernel, _layout, _route
from .._binding import RefusedError, signature
from .._functional import convolve
from .._layer import INPUT_GRAD, WEIGHT_GRAD, Fusion, Layer, describe
from .._norm.functional import norm
from .._watchers import nobody_watches, watches_saved_tensors
from .convolution import after_upsampling

_PADDING_MODES = "zeros", "reflect", "replicate", "circular"


def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    upsample: PerAxis = 1,
    activation: str | None = None,
    negative_slope: float = 0.01,
    activation_weight: Tensor | None = None,
    addend: Tensor | None = None,
    fast_transforms: bool = False,
) -> Tensor:
    """Returns activation(conv(x, w) + bias + addend), as faltung.conv does.

    Autocast casts the addend as it casts the other operands.
    """
    axes = _count_axes(w)
    factors = tuple(_shapes.per_axis("upsample", upsample, axes))
    if any(each not in (1, 2) for each in factors):
        raise ValueError(f"upsample is {upsample}; it must be 1 or 2 for each axis")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(f"padding_mode is {padding_mode!r}; it must be one of {_PADDING_MODES}")
    layer = describe(axes, stride, padding, dilation, groups, fast_transforms)
    if any(side < 0 for side in layer.sides):
        raise ValueError(f"padding is {padding}; no side may be negative")
    fusion = _fusion(addend, activation, negative_slope, activation_weight)
    fusion = fusion._replace(upsample=factors) if 2 in factors else fusion
    return _convolve(x, w, bias, layer._replace(padding_mode=padding_mode), fusion)


def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    activation: str | None = None,
    negative_slope: float = 0.01,
    activation_weight: Tensor | None = None,
    addend: Tensor | None = None,
    fast_transforms: bool = False,
) -> Tensor:
    """The same for a transposed layer."""
    geometry = _count_axes(w), stride, padding, dilation, groups
    layer = describe(*geometry, fast_transforms, True, output_padding)
    fusion = _fusion(addend, activation, negative_slope, activation_weight)
    return _convolve(x, w, bias, layer, fusion)


def _count_axes(w: Tensor) -> int:
    if not 3 <= w.dim() <= 5:
        raise ValueError(f"w has the shape {tuple(w.shape)}; it must have 1 to 3 axes of taps")
    return w.dim() - 2


def _fusion(addend: Any, activation: str | None, slope: float, weight: Tensor | None) -> Fusion:
    for name, tensor in ("addend", addend), ("activation_weight", weight):
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(f"{name} is a {type(tensor).__name__}; it must be a tensor or None")
    if not isinstance(slope, numbers.Real):
        raise TypeError(f"negative_slope is a {type(slope).__name__}; it must be a number")
    _activations.check(activation, weight is not None)
    return Fusion(
        addend=addend, activation=activation, negative_slope=slope, activation_weight=weight
    )


def _convolve(x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer, fusion: Fusion) -> Tensor:
    x, w, bias, addend = map(_route.autocast, (x, w, bias, fusion.addend))
    if x.dim() + 1 == w.dim():
        batched = fusion._replace(addend=addend if addend is None else addend[None])
        return _convolve(x[None], w, bias, layer, batched)[0]
    fusion = fusion._replace(addend=addend)
    operands = x, w, bias, addend, fusion.activation_weight
    # A checkpoint may recompute the call under a mode, and then expects the same saved tensors.
    alone = nobody_watches() and forward_ad._current_level < 0 and not watches_saved_tensors()
    if alone and signature(*operands):
        try:
            return _directly(x, w, bias, layer, fusion)
        except RefusedError:
            pass  # the plain steps have PyTorch compute it, or tell what is wrong
    y = convolve(w.dim() - 2, _upsampled(x, fusion.upsample), w, bias, layer)
    if addend is not None and (addend.shape != y.shape or addend.dtype != y.dtype):
        raise ValueError("addend must have the result's shape and type")
    y = y if addend is None else y + addend
    if fusion.activation_weight is not None:
        return _activated(y, fusion)
    # As PyTorch's own functions, which torch.compile fuses again.
    return _activations.apply(y, fusion.activation, fusion.negative_slope)


def _directly(x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer, fusion: Fusion) -> Tensor:
    """One call, or two where the backward pass needs what the activation was given."""
    if fusion.upsample:
        layer = after_upsampling(x, w, bias, layer, fusion.upsample)
    else:
        layer = _layout.with_known_layout(signature(x, w, bias), x, w, bias, layer)
    if fusion.addend is not None and fusion.addend.dim() == x.dim():
        fusion = fusion._replace(addend=_layout.in_layout(fusion.addend, layer.channels_last))
    operands = x, w, bias, fusion.addend
    if not (
        torch.is_grad_enabled() and torch._C._any_requires_grad(*operands, fusion.activation_weight)
    ):
        return _kernel.run_fused(x, w, bias, layer, fusion)
    apply = cast(Any, _FusedConvolution).apply
    if _activations.is_known_by_result(fusion.activation, fusion.negative_slope):
        return cast(Tensor, apply(*operands, layer, fusion))
    linear = Fusion(addend=fusion.addend, upsample=fusion.upsample)
    return _activated(apply(*operands, layer, linear), fusion)


def _activated(y: Tensor, fusion: Fusion) -> Tensor:
    return norm(
        y,
        None,
        activation=fusion.activation,
        negative_slope=fusion.negative_slope,
        activation_weight=fusion.activation_weight,
    )


def _upsampled(x: Tensor, factors: Sequence[int] | None) -> Tensor:
    if not factors:
        return x
    larger: Tensor = F.interpolate(x, scale_factor=[float(each) for each in factors])
    return larger.to(x.dtype)  # autocast may have widened it


class _FusedConvolution(torch.autograd.Function):
    """It takes x, w, the bias, the addend, the layer and the fusion."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        x, w, bias, _, ctx.layer, fusion = inputs
        y = _kernel.run_fused(x, w, bias, ctx.layer, fusion)
        ctx.activation, ctx.upsample = (fusion.activation, fusion.negative_slope), fusion.upsample
        ctx.save_for_backward(x, w, y if fusion.activation else None)
        return y

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        x, w, y = ctx.saved_tensors
        dy = _activations.backward_by_result(incoming[0], y, *ctx.activation)
        needed, found = ctx.needs_input_grad, None
        if _route.may_skip_operators(x, w, dy):
            found = _kernel.gradients(
                x, w, dy, ctx.layer, needed, False, Fusion(upsample=ctx.upsample)
            )
        found = found or _gradients_in_steps(x, w, dy, ctx.layer, ctx.upsample, needed)
        return *found, dy if needed[3] else None, None, None


def _gradients_in_steps(
    x: Tensor, w: Tensor, dy: Tensor, layer: Layer, factors: Any, needed: Sequence[bool]
) -> tuple[Any, Any, Any]:
    """These can be watched, and differentiated again."""
    larger, dx = _upsampled(x, factors), None
    if needed[0]:
        dx = _route.apply(INPUT_GRAD, dy, w, larger.shape, layer)
        for axis, factor in enumerate(factors or (), 2):
            dx = dx.reshape(*dx.shape[:axis], -1, factor, *dx.shape[axis + 1 :]).sum(axis + 1)
    dw = _route.apply(WEIGHT_GRAD, larger, dy, w.shape, layer) if needed[1] else None
    return dx, dw, dy.sum([0, *range(2, dy.dim())]) if needed[2] else None
