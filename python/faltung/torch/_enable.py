"""Takes every convolution and norm of the process, by standing in for PyTorch's kernels.

All above a kernel stays PyTorch's own: autograd, autocast, torch.func, tensor subclasses and the
compiler. That holds for all threads, and costs other operators nothing.

A norm is taken one level up, where PyTorch would split it into its native operators. The backward
pass then gets Faltung's own statistics, and an instance norm is not yet a batch norm of copies.
"""

import contextlib
import functools
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _intercept, _kernel, _record
from ._binding import RefusedError
from ._eager import never_compiled
from ._layer import FORWARD, INPUT_GRAD, WEIGHT_GRAD, Layer
from ._layout import with_known_layout
from ._norm import calls, probe
from ._watchers import declines

_lock = threading.Lock()
_overrides: list[torch.library.Library] = []  # one while enabled
_fast_transforms = False


def enable(*, fast_transforms: bool = False) -> None:
    """Makes Faltung compute the convolutions and norms of the whole process, until `disable`.

    Args:
        fast_transforms: As for `convert`. Converted models and Faltung's layers keep their own.
    """
    global _fast_transforms
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        _fast_transforms = bool(fast_transforms)
        if _overrides:
            return
        library: Any = torch.library.Library("aten", "IMPL")
        for name, key, kernel in _kernels():
            if original := _original(name, key):
                ours = functools.partial(_ours_or, original, kernel)
                library.impl(name, ours, key, with_keyset=True)
        _overrides.append(library)
        _forget_routes()


def disable() -> None:
    """Undoes `enable`. Converted models stay converted."""
    with _lock:
        if _overrides:
            _overrides.pop()._destroy()
            _forget_routes()


def _forget_routes() -> None:
    """The compiler's Python dispatcher remembers at which key it found an operator's kernel. With
    ours gone from there, it would trace autograd's fallback, which drops the gradient."""
    for name in *_KERNELS, *_NORMS:
        getattr(torch.ops.aten, name).default._dispatch_cache.clear()


@contextlib.contextmanager
def disabled() -> Iterator[None]:
    was_enabled = bool(_overrides)
    disable()
    try:
        yield
    finally:
        if was_enabled:
            enable(fast_transforms=_fast_transforms)


class _Thread(threading.local):
    in_original = False  # PyTorch's kernels call each other, and a call is offered only once


_thread = _Thread()


@never_compiled
def _ours_or(original: Any, kernel: Callable[..., Any], keys: Any, *args: Any) -> Any:
    if _thread.in_original:
        return original(keys, *args)
    result = kernel(*args)
    if result is not None:
        return result
    try:
        _thread.in_original = True
        return original(keys, *args)
    finally:
        _thread.in_original = False


def _prepared(
    operation: str, call: _intercept.Parsed, dy: Tensor | None = None
) -> tuple[Sequence[Any], Layer] | None:
    """The plain x, w, bias and dy, and the layer with the layout that compiled code relies on."""
    if call is None:
        _record.note(operation, "Faltung does not take these arguments")
        return None
    _, x, w, bias, layer = call
    signature, plain = _kernel.as_plain(x, w, bias, dy)
    if signature is None:
        _record.note(operation, declines((x, w, bias, dy)) or "an operand is empty")
        return None
    return plain, with_known_layout(signature, plain[0], plain[1], plain[2], layer)


def _forward(parse: Callable[..., _intercept.Parsed], *args: Any) -> Tensor | None:
    prepared = _prepared(FORWARD.name, parse(0, _fast_transforms, *args))
    if prepared is None:
        return None
    (x, w, bias, _), layer = prepared
    try:
        y = _kernel.run(FORWARD, x, w, bias, layer, or_pytorch=False)
    except RefusedError:
        return None
    if y.is_cuda and torch.is_grad_enabled():
        needed = [each is not None and each.requires_grad for each in (x, w, bias)]
        _kernel.foresee_gradients(x, w, y, layer, needed)
    return y


def _backward(dy: Tensor, x: Tensor, w: Tensor, _: Any, *rest: Any) -> tuple[Any, ...] | None:
    *geometry, needed = rest
    call = _intercept.lower(0, _fast_transforms, x, w, None, *geometry)
    prepared = _prepared(INPUT_GRAD.name if needed[0] else WEIGHT_GRAD.name, call, dy)
    if prepared is None:
        return None
    (x, w, _, dy), layer = prepared
    return _kernel.gradients(x, w, dy, layer, needed)


_KERNELS: dict[str, Callable[..., Any]] = {
    "convolution": functools.partial(_forward, _intercept.lower),
    "_convolution": functools.partial(_forward, _intercept.lower),
    "convolution_backward": _backward,
    "cudnn_convolution": functools.partial(_forward, _intercept.cudnn),
    "cudnn_convolution_transpose": functools.partial(_forward, _intercept.cudnn_transpose),
}


def _normalise(function: Any, *args: Any) -> Tensor | None:
    if probe.thread.is_asking:
        return None
    outcome = calls.offer(function, args, None)
    if isinstance(outcome, str):
        _record.note("norm", outcome)
        return None
    return outcome


def _normalise_below_autograd(function: Any, *args: Any) -> Tensor | None:
    with torch.no_grad():
        return _normalise(function, *args)


_NORMS = "batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm"


def _kernels() -> Iterator[tuple[str, str, Callable[..., Any]]]:
    """Inference mode skips autograd's keys. A device's key would not do there: tracers no longer
    decompose an operator that has such a kernel."""
    for device in "CPU", "CUDA":
        for name, kernel in _KERNELS.items():
            yield name, device, kernel
        for name in _NORMS:
            yield name, f"Autograd{device}", functools.partial(_normalise, getattr(torch, name))
    for name in _NORMS:
        below = functools.partial(_normalise_below_autograd, getattr(torch, name))
        yield name, "BackendSelect", below


def _original(name: str, key: str) -> Callable[..., Any] | None:
    """What PyTorch does at that key, if anything, as a function of the keys and the arguments."""
    if key == "BackendSelect":  # it passes the call on
        operator, here = getattr(torch.ops.aten, name).default, torch._C.DispatchKey.BackendSelect
        return lambda keys, *args: operator.redispatch(keys.remove(here), *args)
    if not torch._C._dispatch_has_computed_kernel_for_dispatch_key(f"aten::{name}", key):
        return None
    return torch.library.get_kernel(f"aten::{name}", key).call_boxed
