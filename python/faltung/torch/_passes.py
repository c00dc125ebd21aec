"""The passes under autograd and torch.func.

A convolution is linear in its input and in its weight. So the gradients of each of its three passes
are the other two, and a pass is its own derivative in forward mode.
"""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import Function, forward_ad

from . import _batching, _kernels, _operators
from ._kernels import FORWARD, PASSES, Layer, Pass
from ._layout import in_layout

PLAIN_TYPES = Tensor, torch.nn.Parameter

Gradients = tuple[Tensor | None, ...]


def apply(compute: Pass, first: Tensor, second: Tensor, extra: Any, layer: Layer) -> Tensor:
    """Takes the shortest way that all who watch can follow: the operator costs the host most."""
    operands = (first, second, extra) if isinstance(extra, Tensor) else (first, second)
    if not torch._C._are_functorch_transforms_active():
        if not unobserved(operands):
            return _operators.call(compute, first, second, extra, layer)
        if not _differentiated(operands):
            return _kernels.run(compute, first, second, extra, layer)
        return _record(first, second, extra, compute, layer)
    if torch.compiler.is_dynamo_compiling():
        from . import _in_graph

        values = _operators.encode(layer, first.dim() - 2)
        return cast(Tensor, _in_graph.apply(compute.result, first, second, extra, *values))
    return cast(Tensor, Convolution.apply(first, second, extra, compute.result, layer))


def unobserved(tensors: Sequence[Tensor]) -> bool:
    """Whether these are plain tensors with memory, and nothing traces what is done to them."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return False
    for tensor in tensors:
        if type(tensor) not in PLAIN_TYPES or not torch._C._has_storage(tensor):
            return False
        if tensor._is_zerotensor():  # such as the gradient of sgn; an operator gets real zeros
            return False
    return not (tensors[0].is_meta or torch._C._is_tracing())


def _differentiated(tensors: Sequence[Tensor]) -> bool:
    if torch.is_grad_enabled() and torch._C._any_requires_grad(*tensors):
        return True
    return forward_ad._current_level >= 0 or torch._C._are_functorch_transforms_active()


def remember(ctx: Any, compute: Pass, operands: Sequence[Any], layer: Layer) -> None:
    """Saves what PyTorch's own operator does, so that a checkpoint may recompute with either."""
    first, second, extra = operands
    ctx.save_for_backward(first, second)
    ctx.compute, ctx.layer = compute, layer
    ctx.bias_type = extra.dtype if isinstance(extra, Tensor) else None


def _backward(ctx: Any, gradient: Tensor) -> Gradients:
    first, second = ctx.saved_tensors
    return gradients(ctx, first, second, gradient, _kernels.run)


def gradients(
    ctx: Any, first: Tensor, second: Tensor, gradient: Tensor, run: Callable[..., Tensor]
) -> Gradients:
    """`run` computes the passes that nothing watches."""
    compute, layer, needed = ctx.compute, ctx.layer, ctx.needs_input_grad
    if compute.result != "w":
        gradient = in_layout(gradient, layer["channels_last"])
    known = {compute.first: first, compute.second: second, compute.result: gradient}

    tensors = first, second, gradient
    if not unobserved(tensors) or _differentiated(tensors):
        run = apply

    def gradient_of(role: str) -> Tensor:
        other = PASSES[role]
        extra = None if other is FORWARD else known[role].shape
        return run(other, known[other.first], known[other.second], extra, layer)

    return (
        gradient_of(compute.first) if needed[0] else None,
        gradient_of(compute.second) if needed[1] else None,
        _bias_grad(gradient, ctx.bias_type) if ctx.bias_type and needed[2] else None,
        *[None] * (len(needed) - 3),
    )


def _bias_grad(dy: Tensor, dtype: torch.dtype) -> Tensor:
    """PyTorch's sum is slower, but can be differentiated, and a compiler can fuse it."""
    if unobserved([dy]) and not _differentiated([dy]):
        return _kernels.bias_grad(dy, dtype)
    return dy.sum([0, *range(2, dy.dim())], dtype=dtype)


def _vmap(
    compute: Pass, count: int, dims: Sequence[Any], operands: Sequence[Any], layer: Layer
) -> tuple[Tensor, int]:
    folded, unfold = _batching.fold(compute, count, dims, operands, layer)
    return unfold(apply(compute, *folded))


class Differentiable(Function):
    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> Gradients:
        return _backward(ctx, *incoming)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        first, second = ctx.saved_tensors
        bias, shape = (tangents[2], None) if ctx.compute is FORWARD else (ctx.shape, ctx.shape)
        along_first = apply(ctx.compute, tangents[0], second, bias, ctx.layer)
        return along_first + apply(ctx.compute, first, tangents[1], shape, ctx.layer)


class Eager(Differentiable):
    """For plain tensors. With a setup_context, PyTorch would inspect the signature in each call."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        first, second, extra, compute, layer = inputs
        result = _kernels.run(compute, first, second, extra, layer)
        remember(ctx, compute, inputs[:3], layer)
        if forward_ad._current_level >= 0:
            ctx.save_for_forward(first, second)
            ctx.shape = result.shape
        return result


# Function.apply would only repeat the checks that lead here.
_record: Callable[..., Tensor] = cast(Any, super(Function, Eager)).apply


class Convolution(Differentiable):
    """For torch.func. Takes the operands, the name of the result, and the layer."""

    @staticmethod
    def forward(*inputs: Any) -> Tensor:
        first, second, extra, result, layer = inputs
        run = _kernels.run if unobserved((first, second)) else _operators.call
        return run(PASSES[result], first, second, extra, layer)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        remember(ctx, PASSES[inputs[3]], inputs[:3], inputs[4])
        ctx.save_for_forward(*inputs[:2])
        ctx.shape = output.shape

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[Any], *inputs: Any) -> tuple[Tensor, int]:
        return _vmap(PASSES[inputs[3]], info.batch_size, in_dims[:3], inputs[:3], inputs[4])


def _register(compute: Pass) -> None:
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        remember(ctx, compute, inputs[:3], _operators.decode(inputs[3:]))

    def vmap(info: Any, in_dims: Sequence[Any], *inputs: Any) -> tuple[Tensor, int]:
        layer = _operators.decode(inputs[3:])
        return _vmap(compute, info.batch_size, in_dims[:3], inputs[:3], layer)

    name, library = f"faltung::{compute.name}", _operators.library
    torch.library.register_autograd(name, _backward, setup_context=setup_context, lib=library)
    torch.library.register_vmap(name, vmap, lib=library)


for _each in PASSES.values():
    _register(_each)
