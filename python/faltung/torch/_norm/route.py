"""The route of PyTorch's own norm calls. Faltung takes those on plain tensors in eager mode."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._binding import RefusedError, signature
from .._kernel import warn_of_device
from .._route import autocast_type
from .._watchers import (
    declines,
    has_handler,
    nobody_watches,
    only_idle_modes,
    watches_saved_tensors,
)
from . import kernel, probe
from .derivative import differentiate
from .description import Norm, Operands, Request, dense_strides, has_channels_innermost
from .reorder import reordered

_native: Any = torch._C

# PyTorch's layer norm gives each row a block of threads, which long rows keep busy. And on a small
# tensor, the views that make it rows would cost the host more than the kernel saves.
LONGEST_ROW = 512
_LONGEST_LAYER_NORM_ON_CPU = 64  # measured
FEWEST_IN_ROWS = 1 << 16
_AS_FAST = "PyTorch is as fast"


class _Way(NamedTuple):
    norm: Norm
    reorders: bool  # x has another layout than the result
    casts: bool  # PyTorch saves a float32 copy of x


_MOST_KNOWN = 4096
_known: dict[Any, _Way | str] = {}


def normalise(
    operands: Operands,
    request: Request,
    counter: Tensor | None = None,
    moments: Tensor | None = None,
    private: bool = False,
) -> Tensor | str:
    """The result, or the reason to leave the call to PyTorch. Only a result counts in `counter`.

    Nobody else holds a `private` x, so it may be overwritten, and nobody will overwrite it.
    """
    x, weight, bias, _, slope, mean, variance = operands
    plain = nobody_watches() and signature(x, x, weight, bias, slope, mean, variance)
    if not plain:
        if only_idle_modes() and not has_handler(*operands):
            with _native.DisableTorchFunction():
                return normalise(operands, request, counter, moments, private)
        return _why_not_plain(operands)
    settings = (
        _native._is_any_autocast_enabled() and autocast_type(x),
        _native._get_cudnn_enabled(),
    )
    way = _known.get((plain, request, settings))
    if way is None:
        if len(_known) >= _MOST_KNOWN:
            _known.clear()
        way = _known[plain, request, settings] = _find_way(operands, request, settings)
    if isinstance(way, str):
        return way
    if forward_ad._current_level >= 0:
        return "forward mode is on"
    norm, reorders, casts = way
    differentiated = torch.is_grad_enabled() and _native._any_requires_grad(*operands)
    if differentiated:
        if watches_saved_tensors():
            return "a checkpoint or a hook is watching the saved tensors"
        if mean is not None and _native._any_requires_grad(mean, variance):
            return "the running statistics require gradients"
        if reorders and norm.kind == "batch":
            return "PyTorch needs no copy of this layout"
    try:
        # Where PyTorch saves a copy, a program may overwrite x before the backward pass.
        if reorders or (differentiated and casts and not private):
            x, private = reordered(x, norm.channels_last) if reorders else x.clone(), True
            operands = x, *operands[1:]
        if differentiated:
            rest = mean, variance, counter, norm, moments, kernel.forward
            return differentiate(x, weight, bias, None, slope, rest)
        reuses = private and x.dtype is norm.dtype and x.stride() == norm.strides
        return kernel.forward(operands, norm, moments, x if reuses else None, False, counter)[0]
    except RefusedError as error:
        warn_of_device(x, error)
        return str(error)


def normalise_rows(operands: Operands, request: Request, shape: Any) -> Tensor | str:
    """A layer or RMS norm over the last axis, as the channels of (rows, channels)."""
    x, weight, bias = operands[:3]
    if not (nobody_watches() and signature(x, x, weight, bias)):
        if only_idle_modes() and not has_handler(*operands):
            with _native.DisableTorchFunction():
                return normalise_rows(operands, request, shape)
        return _why_not_plain(operands)
    if not isinstance(shape, (tuple, list)) or len(shape) != 1 or (*shape,) != x.shape[-1:]:
        return "it is not over the last axis alone"
    if type(shape[0]) is not int or not 1 < shape[0] <= LONGEST_ROW or x.numel() < FEWEST_IN_ROWS:
        return _AS_FAST
    if request.kind == "layer" and x.is_cpu and shape[0] > _LONGEST_LAYER_NORM_ON_CPU:
        return _AS_FAST
    if not x.is_contiguous():
        return "the input is not contiguous"
    if request.kind == "rms" and weight is not None and weight.dtype is not x.dtype:
        return "PyTorch warns of these types"
    y = normalise((x.view(-1, shape[0]), *operands[1:]), request)
    return y if isinstance(y, str) else _unsafe_view(y, x.shape)


_unsafe_view = torch.ops.aten._unsafe_view.default  # autograd does not take its result for a view


def _why_not_plain(operands: Operands) -> str:
    return declines(operands) or "it is being traced or transformed, or an operand is not plain"


def _find_way(operands: Operands, request: Request, settings: Any) -> _Way | str:
    """A bad call that gets past this is refused by the library."""
    x = operands[0]
    if not 2 <= x.dim() <= 5:
        return "the input does not have 2 to 5 axes"
    if not request.epsilon > 0 or (request.kind == "group" and x.numel() == request.groups):
        return "PyTorch may refuse these arguments"
    last = has_channels_innermost(x) and not x.is_contiguous()
    if not _agree(x.stride(), dense_strides(x.shape, last), x.shape):
        return "the input is not dense, with its channels first or last"
    outcome = probe.outcome(operands, request, settings)
    if outcome is None:
        return "PyTorch refuses these types or sizes"
    dtype, strides, casts = outcome
    if request.narrows and settings[0] and dtype is torch.float32:
        dtype = settings[0]
    reorders = not _agree(x.stride(), strides, x.shape)
    return _Way(Norm(*request[:7], dtype, strides, last != reorders), reorders, casts)


def _agree(first: Any, second: Any, shape: Any) -> bool:
    return all(a == b or size == 1 for a, b, size in zip(first, second, shape, strict=True))
