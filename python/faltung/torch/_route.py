"""The one route of all convolutions, from a call to the kernel, and its derivatives.

A convolution is linear in its input and in its weight. So the gradients of each of its three passes
are the other two, and a pass is its own derivative in forward mode.
"""

from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from . import _kernel, _pytorch, _record
from ._binding import signature
from ._eager import never_compiled
from ._layer import FORWARD, PASSES, Layer, Pass
from ._layout import is_channels_last, with_known_layout
from ._watchers import declines, has_handler, nobody_watches, only_idle_modes

_native: Any = torch._C

# It is to get PyTorch's call. It usually passes that on, and then Faltung gets it back.
HANDLER_FIRST = "an operand has a __torch_function__ of its own"


def convolve(axes: int, x: Any, w: Any, bias: Any, layer: Layer) -> Tensor | str:
    """The result of a call such as torch.conv2d, or the reason to leave it to PyTorch."""
    plain = nobody_watches() and signature(x, w, bias)
    if not plain:
        if has_handler(x, w, bias):
            return HANDLER_FIRST
        if only_idle_modes():
            with _native.DisableTorchFunction():  # or each look at a tensor would pass through them
                if nobody_watches() and signature(x, w, bias):
                    return convolve(axes, x, w, bias, layer)
        reason = "an operand is None" if x is None or w is None else declines((x, w, bias))
        if reason:
            return reason
    if not x.ndim == w.ndim == axes + 2:
        if not x.ndim + 1 == w.ndim == axes + 2:
            return "the ranks do not fit"
        y = convolve(axes, x.unsqueeze(0), w, bias, layer)
        return y if isinstance(y, str) else y.squeeze(0)
    if not plain:
        return operator(FORWARD)(x, w, bias, *layer)
    return convolve_plain(plain, x, w, bias, layer)


def convolve_plain(
    plain: bytes | None,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    layer: Layer,
    run: Callable[..., Tensor] = _kernel.run,
) -> Tensor:
    """Nobody watches, and the operands are batched and have the signature `plain`.

    `run` may stand in for the kernel. Under autocast, a wide call leaves its float32 parameters to
    the library, and gives them float32 gradients. That saves the casts in both directions.
    """
    given, differentiated, wide = x, is_differentiated(x, w, bias), False
    if _native._is_any_autocast_enabled() and (dtype := autocast_type(x)):
        wide = (
            w.dtype is torch.float32
            and (bias is None or bias.dtype is torch.float32)
            and x.dtype is not torch.float64
            and dtype.itemsize == 2
            # The node would keep a weight alive that is no leaf.
            and (not differentiated or (w.is_leaf and forward_ad._current_level < 0))
        )
        if not wide or x.dtype is not dtype:
            x = autocast(x)
            w, bias = (w, bias) if wide else (autocast(w), autocast(bias))
            plain = signature(x, w, bias)
    layer = with_known_layout(plain, x, w, bias, layer, wide)
    if not differentiated:
        return run(FORWARD, x, w, bias, layer, wide)
    if x is given and (layer.padding or layer.padding_mode != "zeros"):
        x = to_be_saved(x, w, bias, layer)
    return differentiate(x, w, bias, (FORWARD, layer, run, wide))


def to_be_saved(x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer) -> Tensor:
    """Where PyTorch saves a padded copy, a program may overwrite the input before the backward
    pass, as in `x += layer(x)`. A plain copy allows that too, and its derivative is no work."""
    if layer.is_copied_by_pytorch(w) and torch.is_grad_enabled() and is_differentiated(x, w, bias):
        return x.clone()
    return x


def apply(compute: Pass, first: Tensor, second: Tensor, extra: Any, layer: Layer) -> Tensor:
    """A pass as a step of a derivative, which may be watched or differentiated in its turn."""
    reason = declines((first, second, extra if compute is FORWARD else None))
    if reason:
        _record.note(compute.name, reason)
        return _pytorch.run(compute, first, second, extra, layer)
    return operator(compute)(first, second, extra, *layer)


def operator(compute: Pass) -> Callable[..., Tensor]:
    return cast(Callable[..., Tensor], getattr(torch.ops.faltung, compute.name).default)


def is_differentiated(x: Tensor, w: Tensor, bias: Tensor | None) -> bool:
    return forward_ad._current_level >= 0 or (
        torch.is_grad_enabled()
        and (w.requires_grad or x.requires_grad or (bias is not None and bias.requires_grad))
    )


def may_skip_operators(*tensors: Tensor) -> bool:
    """Whether a backward pass on them is neither watched nor differentiated in its turn."""
    return bool(
        not torch.is_grad_enabled()
        and forward_ad._current_level < 0
        and nobody_watches()
        and signature(*tensors)
    )


def autocast(tensor: Any) -> Any:
    """An operand as autocast gives it to a convolution."""
    if tensor is None or tensor.dtype is torch.float64 or not tensor.is_floating_point():
        return tensor
    dtype = autocast_type(tensor)
    return tensor if dtype is None or tensor.dtype is dtype else tensor.to(dtype=dtype)


def autocast_type(tensor: Tensor) -> torch.dtype | None:
    """None where autocast is off for the tensor's device."""
    device = "cuda" if tensor.is_cuda else "cpu"
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None


class Convolution(_SingleLevelFunction):
    """Any pass under autograd, at one level: the dispatcher makes those of torch.func.

    After its three operands it takes the pass, the layer, what computes it, and whether the call
    is wide. It saves what PyTorch's operator does, so that a checkpoint may recompute with either,
    and under autocast the weight may change before the backward pass.
    """

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        first, second, extra, (compute, layer, run, wide) = inputs
        parameter = None
        if wide:
            parameter, second = second, second.to(dtype=first.dtype)
        ctx.call = compute, layer, parameter, None if compute is FORWARD else extra
        ctx.to_save = first, second  # as ctx's methods do, more slowly
        if forward_ad._current_level >= 0 or run is not _kernel.run:
            ctx.saved_for_forward = first, second
        ctx.materialize_grads = False
        result: Tensor = run(compute, first, second, extra, layer, wide)
        if compute is FORWARD and type(result) is Tensor and result.is_cuda:
            needed = ctx.needs_input_grad
            _kernel.foresee_gradients(first, second, result, layer, needed, wide)
        return result

    @staticmethod
    @never_compiled
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        (gradient,) = incoming
        if gradient is None:
            return None, None, None, None
        compute, layer, parameter, _ = ctx.call
        first, second = ctx.saved_tensors
        if compute is FORWARD and may_skip_operators(first, second, gradient):
            needed, wide = ctx.needs_input_grad, parameter is not None
            cancelled = ctx.cancels_bias and needed[2]
            needed = (*needed[:2], False) if cancelled else needed
            found = _kernel.gradients(first, second, gradient, layer, needed, wide)
            if found and cancelled:
                dtype = torch.float32 if wide else gradient.dtype
                return *found[:2], gradient.new_zeros(gradient.shape[1], dtype=dtype), None
            if found:
                return *found, None
        with _native.DisableTorchFunction():  # as in PyTorch's own derivatives
            return *_gradients(ctx, first, second, gradient), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        """PyTorch turns forward mode off here, which would lose the tangents of outer jvps."""
        compute, layer, _, shape = ctx.call
        with forward_ad._set_fwd_grad_enabled(True), _native.DisableTorchFunctionSubclass():
            first, second = (forward_ad.unpack_dual(t, level=0).primal for t in ctx.saved_tensors)
            along_first, along_second, along_bias = tangents[:3]
            if along_second is None and along_bias is None:
                return apply(compute, along_first, second, shape, layer)
            if along_second is None:
                along_second = torch.zeros_like(second)
            extra = along_bias if compute is FORWARD else shape
            tangent = apply(compute, first, along_second, extra, layer)
            if along_first is None:
                return tangent
            return tangent + apply(compute, along_first, second, shape, layer)


class _CastEarlier(torch.autograd.Function):
    """Enters a wide call's cast into the graph. The parameter's data may have changed since."""

    generate_vmap_rule = True

    @staticmethod
    def forward(*inputs: Any) -> Any:
        _, narrow = inputs
        return narrow.detach()

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        """Nothing is saved, but torch.func asks for this method."""

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor, None]:
        return incoming[0], None  # the engine casts it


def _gradients(ctx: Any, first: Tensor, second: Tensor, gradient: Tensor) -> list[Tensor | None]:
    """In steps that can be watched, and differentiated again."""
    compute, layer, parameter, _ = ctx.call
    if parameter is not None and torch.is_grad_enabled():  # a higher order must find its way to it
        second = cast(Any, _CastEarlier).apply(parameter, second)
    if layer.channels_last is None:
        layer = layer.in_layout(is_channels_last(first) or is_channels_last(second))
    known = {compute.first: first, compute.second: second, compute.result: gradient}
    gradients: list[Tensor | None] = [None, None, None]
    for index, role in enumerate((compute.first, compute.second)):
        if ctx.needs_input_grad[index]:
            other = PASSES[role]
            extra = None if other is FORWARD else known[role].shape
            gradients[index] = apply(other, known[other.first], known[other.second], extra, layer)
    if compute is FORWARD and ctx.needs_input_grad[2]:
        gradients[2] = gradient.sum([0, *range(2, gradient.dim())])
    return gradients


differentiate: Callable[..., Tensor] = cast(Any, Convolution).apply

# The engine calls this. PyTorch's own would look for `backward` anew in each call.
cast(Any, Convolution)._backward_cls.apply = Convolution.backward

# A fusion sets this on the node, where only a norm gets the result, and subtracts the bias again.
cast(Any, Convolution)._backward_cls.cancels_bias = False
