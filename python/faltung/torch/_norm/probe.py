"""Asks PyTorch what its own norm would give, by running it on a miniature of the input.

The type and strides of that result, and which types go together, depend on the device, on autocast,
on cuDNN and on the version. They do not depend on the sizes, apart from which of them are 1.
"""

import functools
import math
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .description import Operands, Request


class _Thread(threading.local):
    is_asking = False  # so `enable` must leave the call alone


thread = _Thread()


class Outcome(NamedTuple):
    dtype: torch.dtype
    strides: tuple[int, ...]
    casts: bool  # autocast gives the norm a float32 copy of x


def outcome(operands: Operands, request: Request, settings: Any) -> Outcome | None:
    """For a dense x. It is None where PyTorch refuses the types."""
    x = operands[0]
    small = tuple(min(size, 2) for size in x.shape)
    miniature = small, _resized(x.stride(), small, small), x.device
    types = tuple(None if each is None else each.dtype for each in operands)
    found = _run(request.kind, request.frozen, request.renews, *miniature, types, settings)
    return found and found._replace(strides=_resized(found.strides, small, x.shape))


def _resized(strides: Sequence[int], old: Sequence[int], new: Sequence[int]) -> tuple[int, ...]:
    """The dense strides for a new shape, with the axes in the same order."""
    axes = [axis for axis, size in enumerate(old) if size > 1]
    return tuple(
        math.prod(new[axis] for axis in axes if strides[axis] < stride) for stride in strides
    )


@functools.lru_cache(maxsize=1024)
def _run(
    kind: str,
    frozen: bool,
    renews: bool,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    device: torch.device,
    types: tuple[torch.dtype | None, ...],
    _settings: Any,
) -> Outcome | None:
    x = torch.empty_strided(shape, strides, dtype=types[0], device=device).zero_()
    weight, bias, _, slope, mean, variance = (
        None if dtype is None else x.new_ones(shape[1], dtype=dtype) for dtype in types[1:]
    )
    cudnn = torch._C._get_cudnn_enabled()
    try:
        thread.is_asking = True
        if kind in ("batch", "instance"):
            function = torch.batch_norm if kind == "batch" else torch.instance_norm
            y = function(x, weight, bias, mean, variance, not frozen, 0.1, 1e-5, cudnn)
        elif kind == "group":
            y = torch.group_norm(x, 1, weight, bias)
        elif kind == "layer":
            y = torch.layer_norm(x, shape[1:], weight, bias)
        else:
            y = torch.rms_norm(x, shape[1:], weight)
        casts = y.dtype is not x.dtype
        if renews:
            y = y.relu() if slope is None else torch.prelu(y, slope)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        return None
    finally:
        thread.is_asking = False
    return Outcome(y.dtype, y.stride(), casts)
