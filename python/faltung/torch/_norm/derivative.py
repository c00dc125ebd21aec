"""A norm under autograd. The library gives the first order in reverse mode, and plain tensor
operations give the rest."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import _SingleLevelFunction

from .._binding import RefusedError, signature
from .._eager import never_compiled
from .._kernel import report
from .._rehearsal import is_new, rehearse
from .._watchers import declines, nobody_watches
from . import kernel, plain
from .description import Gradients, Norm, Operands


class Normalization(_SingleLevelFunction):
    """After the five operands that have gradients, it takes one tuple: the running statistics and
    their counter, the norm, the moments, and what computes it."""

    _compiled_autograd_key = staticmethod(torch.autograd.Function._compiled_autograd_key)

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        x, weight, bias, addend, activation_weight, rest = inputs
        mean, variance, counter, norm, moments, run = rest
        operands = x, weight, bias, addend, activation_weight, mean, variance
        y, statistics = run(operands, norm, moments, None, True, counter)
        if not norm.frozen:
            mean = variance = None
        ctx.call = norm, run is kernel.forward
        ctx.unread_bias = None
        if not norm.activation:  # as in PyTorch, these two may then change before the backward pass
            ctx.unread_bias, bias, addend = bias, None, None
        ctx.to_save = x, weight, bias, addend, activation_weight, mean, variance, statistics
        ctx.materialize_grads = False
        if run is kernel.forward and y.is_cuda and is_new(y, norm.kind, norm.activation):
            operands = x, weight, operands[2], addend, activation_weight, mean, variance
            needed = [*ctx.needs_input_grad[:5]]
            needed[3] &= bool(norm.activation)
            rehearse(kernel.backward, operands, norm, statistics, y, needed)
        return cast(Tensor, y)

    @staticmethod
    @never_compiled
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        (dy,) = incoming
        if dy is None:
            return (None,) * 6
        norm, eager = ctx.call
        *operands, statistics = ctx.saved_tensors
        needed = [*ctx.needs_input_grad[:5]]
        passes_through = needed[3] and not norm.activation
        if not norm.activation:
            operands[2], needed[3] = ctx.unread_bias, False
        gradients = _gradients(operands, norm, statistics, dy, needed, eager)
        if passes_through:
            gradients[3] = dy
        return *gradients, None


def _gradients(
    operands: Operands,
    norm: Norm,
    statistics: Tensor | None,
    dy: Tensor,
    needed: Sequence[bool],
    eager: bool,
) -> Gradients:
    if not any(needed):
        return [None] * 5
    if not torch.is_grad_enabled() and forward_ad._current_level < 0:
        if nobody_watches() and signature(dy, *operands):
            try:
                return kernel.backward(operands, norm, statistics, dy, needed)
            except RefusedError as error:
                report("norm_backward", dy, error)
        elif not (eager or _is_batched(dy) or declines((dy, *operands))):
            x, *others, mean, variance = operands
            arguments = x, norm.kind, *others, statistics, mean, variance, *norm[1:5]
            found = torch.ops.faltung.norm_backward.default(dy, *arguments, needed)
            return [each if wanted else None for each, wanted in zip(found, needed, strict=True)]
    with torch._C.DisableTorchFunction():  # as in PyTorch's own derivatives
        return plain.backward(operands, norm, dy, needed)


def _is_batched(dy: Tensor) -> bool:
    native: Any = torch._C
    return bool(
        native._are_functorch_transforms_active() or native._functorch.is_legacy_batchedtensor(dy)
    )


differentiate: Callable[..., Tensor] = cast(Any, Normalization).apply

# The engine calls this. PyTorch's own would look for `backward` anew in each call.
cast(Any, Normalization)._backward_cls.apply = Normalization.backward
