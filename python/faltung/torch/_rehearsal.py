"""In a rehearsal, a thread's calls compute nothing, and only start to compile their kernels."""

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _C
from ._binding import RefusedError
from ._watchers import nobody_watches

threads: set[int] = set()  # that are rehearsing

_MOST_KNOWN = 4096
_known: set[Any] = set()

atexit.register(_C.prefetch_cancel)  # before the compiler's library is torn down


@contextlib.contextmanager
def rehearsing() -> Iterator[None]:
    threads.add(threading.get_ident())
    try:
        yield
    finally:
        threads.discard(threading.get_ident())


def is_on(tensor: Tensor) -> bool:
    return threading.get_ident() in threads and not _is_kept(tensor)


def _is_kept(tensor: Tensor) -> bool:
    """Whether a call may become part of a CUDA graph, or its result a constant of the compiler."""
    return torch._guards.TracingContext.try_get() is not None or (
        tensor.is_cuda and torch.cuda.is_current_stream_capturing()
    )


def is_new(result: Tensor, *facts: Any) -> bool:
    """Whether a forward call is the first of its kind, and so its gradients are worth a rehearsal.

    Sizes count only roughly, or a model with changing ones would rehearse in every step.
    """
    key = result.dtype, result.shape[1], result.numel().bit_length(), facts
    if key in _known:
        return False
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    _known.add(key)
    return may_compile_ahead(result)


def may_compile_ahead(tensor: Tensor) -> bool:
    return not (
        threads
        or torch.backends.cudnn.benchmark  # compiling would disturb the tuner's clock
        or forward_ad._current_level >= 0
        or not nobody_watches()
        or _is_kept(tensor)
    )


def rehearse(function: Callable[..., object], *args: Any) -> None:
    with rehearsing(), contextlib.suppress(torch.OutOfMemoryError, RefusedError):
        function(*args)
