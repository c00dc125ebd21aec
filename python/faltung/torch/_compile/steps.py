"""The functions that a rewritten graph calls. AOTAutograd traces through them, down to operators.

A call with a `place` writes its result into that part of the buffer `into`, which the first such
call makes, and returns the whole buffer.
"""

import json
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._prims_common import is_non_overlapping_and_dense_or_false

from .._activations import backward_by_result, is_known_by_result
from .._layer import Layer
from .._layout import in_layout
from .._norm.description import accumulator_type, has_channels_innermost
from . import define
from .conv_operators import describe_result, empty
from .define import Place

_ops: Any = torch.ops.faltung


def laid_out(
    x: Tensor, dtype: torch.dtype | None, channels_last: bool | None, copy: bool
) -> Tensor:
    x = x.to(dtype or x.dtype, copy=copy)
    return x if channels_last is None else in_layout(x, channels_last)


def in_order(x: Tensor, order: Sequence[int]) -> Tensor:
    """A dense copy, with these axes from the outermost to the innermost."""
    axes = list(range(x.dim()))
    if list(order) == axes:
        return x.clone(memory_format=torch.contiguous_format)
    copy = x.permute(*order).clone(memory_format=torch.contiguous_format)
    return copy.permute(*map(order.index, axes))


def _buffer(
    like: Tensor, shape: Sequence[int], dtype: torch.dtype, last: bool, place: Place
) -> Any:
    shape = list(shape)
    shape[place[0]] = place[3]
    return empty(like, shape, dtype, last)


def _is_differentiated(*operands: Tensor | None) -> bool:
    return torch.is_grad_enabled() and any(
        each.requires_grad for each in operands if each is not None
    )


# ---- Convolutions ----


def conv(
    *,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    dtype: torch.dtype,
    addend: Tensor | None = None,
    scale: Tensor | None = None,
    activation_weight: Tensor | None = None,
    rounded: Tensor | None = None,
    input_norm: Sequence[Tensor | None] = (),
    bias_cancels: bool = False,
    into: Tensor | None = None,
    place: Place | None = None,
    **keywords: Any,
) -> Any:
    """The other keywords are the `call` of the operators. With moments, it returns those too.

    `rounded` is the weight in the type of the call, where that has been made already.
    `input_norm` is the moments, the weight and the bias, and has no gradients.
    `bias_cancels` says that a norm subtracts the bias again, so that its gradient is zero.
    """
    bias = bias if bias is None else _readable(bias, dtype)
    call = json.dumps(keywords)
    tensors = addend, scale, activation_weight, *(input_norm or [None] * 3)
    if place:
        if into is None:
            shape = describe_result(call, x.shape, w.shape)
            into = _buffer(x, shape, dtype, keywords["channels_last"], place)
        _ops.fused_conv_into(into, place, x, _readable(w, dtype), bias, *tensors, call)
        return into
    if _is_differentiated(x, w, bias, addend):
        results = _Conv.apply(x, w, bias, *tensors, rounded, call, bias_cancels)
    else:
        results = _ops.fused_conv(x, _readable(w, dtype), bias, *tensors, call)
    return results if len(results) > 1 else results[0]


class _Conv(torch.autograd.Function):
    """It casts the weight itself, so that a float32 one gets its gradient without rounding."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, bias: Any, *others: Any) -> tuple[Tensor, ...]:
        *tensors, narrow, ctx.call, ctx.bias_cancels = others
        if narrow is None:
            narrow = (w if is_non_overlapping_and_dense_or_false(w) else w.contiguous()).to(x.dtype)
        y, *moments = _ops.fused_conv(x, narrow, bias, *tensors, ctx.call)
        keywords = json.loads(ctx.call)
        ctx.activation = keywords.get("activation"), keywords.get("negative_slope")
        wide = w.dtype is torch.float32  # autograd casts the gradient to any other type
        ctx.types = x.dtype, w.dtype if wide else x.dtype, None if bias is None else bias.dtype
        ctx.last = keywords["channels_last"]
        ctx.save_for_backward(x, narrow, y if ctx.activation[0] else None)
        ctx.mark_non_differentiable(*moments)
        return y, *moments

    @staticmethod
    def backward(ctx: Any, dy: Tensor, *_: Any) -> tuple[Tensor | None, ...]:
        x, w, y = ctx.saved_tensors
        for_x, for_w, for_bias, for_addend = ctx.needs_input_grad[:4]
        dy = in_layout(backward_by_result(dy, y, *ctx.activation), ctx.last)
        wanted = for_x, for_w, for_bias and not ctx.bias_cancels
        types = [dtype if each else None for dtype, each in zip(ctx.types, wanted, strict=True)]
        found = iter(_ops.fused_conv_backward(dy, x, w, *types, ctx.call) if any(wanted) else ())
        dx, dw, dbias = (next(found) if each else None for each in wanted)
        if for_bias and ctx.bias_cancels:
            dbias = dy.new_zeros(dy.shape[1], dtype=ctx.types[2])
        return dx, dw, dbias, dy if for_addend else None, *[None] * 8


def _readable(parameter: Tensor, dtype: torch.dtype) -> Tensor:
    """The library takes a parameter in the call's type, or in float32 beside 16 bits."""
    return parameter if parameter.dtype is torch.float32 else parameter.to(dtype)


def round_all(
    weights: Sequence[Tensor], orders: Sequence[Sequence[int]], dtype: torch.dtype
) -> list[Tensor]:
    """Copies of dense weights, as views of one buffer. `orders` are as in `in_order`."""
    dense = [w.detach().permute(*order) for w, order in zip(weights, orders, strict=True)]
    rows = _ops.round_all([w.view(-1) for w in dense], dtype).split([w.numel() for w in dense])
    return [
        row.view(w.shape).permute(*map(order.index, range(w.dim())))
        for row, w, order in zip(rows, dense, orders, strict=True)
    ]


def fold(*columns: Sequence[Any], epsilon: float, double: bool) -> list[Tensor]:
    """The scale and then the bias of each convolution that is followed by a frozen batch norm.

    The columns are the means, the variances, the weights, the biases, and the convolutions' biases.
    """
    given = [column[0] is not None for column in columns]
    tensors = [each.detach() for column in columns for each in column if each is not None]
    scale, shift = _ops.fold_batch_norms(tensors, given, epsilon, double)
    sizes = [each.shape[0] for each in columns[0]]
    return [
        each for pair in zip(scale.split(sizes), shift.split(sizes), strict=True) for each in pair
    ]


def linear_upsampling(
    x: Tensor, factors: Sequence[int], dtype: torch.dtype, channels_last: bool
) -> Any:
    """F.interpolate by 1 or 2, which Inductor would gather slowly, and scatter with atomics."""
    return _LinearUpsampling.apply(x.to(dtype), factors, channels_last)


class _LinearUpsampling(torch.autograd.Function):
    """Both passes are depthwise convolutions with a stride, and the taps 1/4, 3/4, 3/4, 1/4."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, factors: Sequence[int], last: bool) -> Any:
        ctx.factors, ctx.last = factors, last
        x = F.pad(x, [n - 1 for n in reversed(factors) for _ in range(2)], "replicate")
        sides = [3 * (n - 1) for n in factors]
        return _blend(x, Layer(factors, "", sides, [1], [0], x.shape[1], True), last)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor | None, ...]:
        sides = [n - 1 for n in ctx.factors]
        layer = Layer(ctx.factors, "", sides, [1], [0], dy.shape[1], False, "replicate")
        return _blend(dy, layer, ctx.last), None, None


def _blend(x: Tensor, layer: Layer, last: bool) -> Any:
    w = x.new_ones(layer.groups, 1)
    taps = 1 - (torch.arange(4, dtype=x.dtype, device=x.device) - 1.5).abs() / 2
    for factor in layer.stride:
        w = w[..., None] * (taps if factor == 2 else 1)
    keywords = layer.keywords(len(layer.stride))
    keywords.update(channels_last=last, allow_tf32=False)
    return conv(x=in_layout(x, last), w=w, bias=None, dtype=x.dtype, **keywords)


# ---- Norms ----


def norm(
    *,
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    dtype: torch.dtype,
    kind: str | None,
    groups: int,
    epsilon: float,
    addend: Tensor | None = None,
    activation: str | None = None,
    negative_slope: float = 0.0,
    activation_weight: Tensor | None = None,
    moments: Tensor | None = None,
    running: Sequence[Tensor] = (),
    momentum: float = 0.0,
    channels_last: bool | None = None,
    into: Tensor | None = None,
    place: Place | None = None,
) -> Any:
    last = has_channels_innermost(x) if channels_last is None else channels_last
    x, addend = in_layout(x, last), addend if addend is None else in_layout(addend, last)
    operands = x, weight, bias, addend, activation_weight
    call = json.dumps(
        {
            "kind": kind,
            "groups": groups,
            "epsilon": epsilon,
            "activation": activation,
            "negative_slope": negative_slope,
            "momentum": momentum,
            "dtype": str(dtype).removeprefix("torch."),
            "channels_last": last,
        }
    )
    if place:
        into = _buffer(x, x.shape, dtype, last, place) if into is None else into
        _ops.fused_norm_into(into, place, *operands, moments, call)
        return into
    if running or _is_differentiated(*operands):
        return _Norm.apply(*operands, (moments, running, call))
    return _ops.fused_norm(*operands, moments, False, call)[0]


def per_channel(
    terms: Sequence[tuple[str, Any]], channels: int, beside: torch.dtype, device: torch.device
) -> Tensor:
    """The first term, multiplied by the others or added to them, for an image of the type given."""
    wide, (_, first) = accumulator_type(beside), terms[0]
    if isinstance(first, Tensor):
        total = first.reshape(-1)
    else:
        total = torch.full((channels,), first, dtype=wide, device=device)
    if len(terms) > 1 or total.dtype != beside:
        total = total.to(wide)
    for name, term in terms[1:]:
        total = getattr(total, name)(term.reshape(-1).to(wide) if torch.is_tensor(term) else term)
    return total


class _Norm(torch.autograd.Function):
    """After a residual, the activation's derivative comes from the result if it can, which the next
    layer keeps anyway. So the addend is not saved, and Inductor applies the derivative where it
    adds up `dy`."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Any:
        *operands, (moments, running, call) = inputs
        x, weight, bias, addend, activation_weight = operands
        fields = json.loads(call)
        if running and fields["kind"] == "batch":
            y, *statistics = _ops.fused_norm_tracking(*running, *operands, moments, call)
        else:
            y, *statistics = _ops.fused_norm(*operands, moments, True, call)
            if running:
                _track_instances(running, statistics[0], fields["momentum"], x[0, 0].numel())

        activation = fields["activation"], fields["negative_slope"]
        ctx.by_result = activation if addend is not None and is_known_by_result(*activation) else ()
        if ctx.by_result:
            addend, call = None, json.dumps(fields | {"activation": None})
        ctx.call, ctx.last = call, fields["channels_last"]
        result = y if ctx.by_result and activation[0] else None
        ctx.save_for_backward(
            result, x, weight, bias, addend, activation_weight, *statistics or [None]
        )
        return y

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        y, *saved = ctx.saved_tensors
        dy = backward_by_result(incoming[0], y, *ctx.by_result) if ctx.by_result else incoming[0]
        dy = in_layout(dy, ctx.last)
        wanted = [*ctx.needs_input_grad[:5]]
        passes_through = wanted[3] and ctx.by_result
        wanted[3] = wanted[3] and not ctx.by_result
        found = iter(_ops.fused_norm_backward(dy, *saved, wanted, ctx.call) if any(wanted) else ())
        gradients = [next(found) if each else None for each in wanted]
        return *gradients[:3], dy if passes_through else gradients[3], gradients[4], None


def _track_instances(
    running: Sequence[Tensor], statistics: Tensor, momentum: float, count: int
) -> None:
    """The statistics are averaged over the batch, and the variance becomes unbiased."""
    mean, variance = statistics.mean(1)
    for old, new in zip(running, (mean, variance + variance / (count - 1)), strict=True):
        old.copy_(old.to(new.dtype) * (1 - momentum) + new * momentum)


# ---- Buffers ----


def part(buffer: Tensor, place: Place) -> Tensor:
    return define.part(buffer, place)


def copy_into(x: Tensor, into: Tensor, place: Place, channels_last: bool) -> Any:
    x = x.to(into.dtype)
    return norm(
        x=x,
        weight=None,
        bias=None,
        dtype=x.dtype,
        kind=None,
        groups=1,
        epsilon=0.0,
        channels_last=channels_last,
        into=into,
        place=place,
    )


ALL = (
    conv,
    linear_upsampling,
    norm,
    per_channel,
    round_all,
    fold,
    copy_into,
    part,
    laid_out,
    in_order,
)
