"""The end of the route: passes on tensors that have memory, under PyTorch's settings."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import profiler

from .. import _C
from .._frameworks.torch import FRAMEWORK
from . import _binding, _pytorch, _record, _rehearsal
from ._binding import DeviceError, RefusedError
from ._layer import BIAS_GRAD, FORWARD, INPUT_GRAD, WEIGHT_GRAD, Fusion, Layer, Pass
from ._layout import in_layout, narrowed
from ._units import UNITS, outdone

_native: Any = torch._C

# Inductor's ways to allocate, which skip the dispatcher and so take a third of the time.
_empty_on_cpu = _native._dynamo.guards._empty_strided_cpu
_empty_on_current_gpu = _native._dynamo.guards._empty_strided_cuda

# By Tensor.get_device. A GPU that cannot be used has the reason in the place of its context.
_contexts: "dict[int, _C.Context | str]" = {}
_warned: set[int] = set()


def run(
    compute: Pass,
    first: Tensor,
    second: Tensor,
    extra: Any,
    layer: Layer,
    wide: bool = False,
    or_pytorch: bool = True,
) -> Tensor:
    """One pass, for plain tensors and a layer with its layout.

    A `wide` forward pass may have float32 parameters beside a 16-bit input.
    Where Faltung cannot compute it, the result is PyTorch's, or else it raises RefusedError.
    """
    launch = launcher()
    last = layer.channels_last
    try:
        if UNITS and first.dtype in UNITS:
            _yield_to_units(
                compute, first, extra if compute is WEIGHT_GRAD else second.shape, layer
            )
        one = _readable(first, layer) if last or not first.is_contiguous() else first
        other = _readable(second, layer) if compute is WEIGHT_GRAD else second
        return launch(settings_for(first), compute, one, other, extra, layer, wide)
    except RefusedError as error:
        report(compute.name, first, error)
        if not or_pytorch:
            raise
    if wide:
        second, extra = narrowed(first, second, extra)
    return _pytorch.run(compute, first, second, extra, layer)


def run_fused(
    x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer, fusion: Fusion, wide: bool = False
) -> Tensor:
    """A forward pass that does more. It raises RefusedError."""
    launch = launcher()
    if UNITS and x.dtype in UNITS:
        _yield_to_units(FORWARD, x, w.shape, layer)
    if layer.channels_last or not x.is_contiguous():
        x = _readable(x, layer)
    return launch(settings_for(x), FORWARD, x, w, bias, layer, wide, fusion)


def gradients(
    x: Tensor,
    w: Tensor,
    dy: Tensor,
    layer: Layer,
    needed: Sequence[bool],
    wide: bool = False,
    fusion: Fusion | None = None,
) -> tuple[Tensor | None, Tensor | None, Tensor | None] | None:
    """Those of x, w and the bias, or None where Faltung cannot compute them.

    With `wide`, the last two are float32 beside 16-bit operands.
    """
    launch = launcher()
    dx = dw = dbias = None
    last = layer.channels_last
    try:
        if UNITS and dy.dtype in UNITS:
            _yield_to_units(INPUT_GRAD if needed[0] else WEIGHT_GRAD, dy, w.shape, layer)
        settings = settings_for(dy)
        if last or not dy.is_contiguous():  # a single channel is in both layouts
            dy = _readable(dy, layer, x.shape[1] == 1)
        if needed[0]:
            dx = launch(settings, INPUT_GRAD, dy, w, x.shape, layer, wide, fusion)
        if needed[1]:
            x = _readable(x, layer) if last or not x.is_contiguous() else x
            dw = launch(settings, WEIGHT_GRAD, x, dy, w.shape, layer, wide, fusion)
        if needed[2]:
            dbias = launch(settings, BIAS_GRAD, dy, None, None, layer, wide)
    except RefusedError as error:
        report((INPUT_GRAD if needed[0] else WEIGHT_GRAD).name, dy, error)
        return None
    return dx, dw, dbias


def foresee_gradients(
    x: Tensor, w: Tensor, y: Tensor, layer: Layer, needed: Sequence[bool], wide: bool = False
) -> None:
    """Starts to compile the kernels of a forward call's gradients."""
    if _rehearsal.is_new(y, w.shape, x.numel().bit_length()) and _binding.signature(x, w, y):
        _rehearsal.rehearse(gradients, x, w, y, layer, needed, wide)


def _yield_to_units(compute: Pass, image: Tensor, weight: Sequence[int], layer: Layer) -> None:
    if image.is_cpu and (reason := outdone(compute, image.dtype, weight, layer)):
        raise RefusedError(reason)


def _readable(tensor: Tensor, layer: Layer, in_either: bool = False) -> Tensor:
    """The tensor, or a copy in the layer's layout. On a GPU, the engines of a layer without groups
    read the other layout in place, or else copy it several times as fast as PyTorch."""
    if in_either or (tensor.is_cuda and layer.groups == 1):
        strides = tensor.stride()
        if strides[1] == 1 or strides[-1] == 1:
            return tensor
    return in_layout(tensor, layer.channels_last)


def as_plain(*tensors: Any) -> tuple[bytes | None, Sequence[Any]]:
    """The operands of a kernel in PyTorch's dispatcher as plain tensors, after their signature if
    they can be made so. A subclass gets this far if it only wraps functions."""
    found = _binding.signature(*tensors)
    if found:
        return found, tensors
    with _native.DisableTorchFunction():
        plain = [tensor if tensor is None else Tensor.detach(tensor) for tensor in tensors]
        return _binding.signature(*plain), plain


def uses_tf32(tensor: Tensor) -> bool:
    """On a GPU. The older `allow_tf32` sets this too, but cannot be read once both were used."""
    if tensor.dtype is not torch.float32:
        return False
    return bool(_native._get_fp32_precision_getter("cuda", "conv") == "tf32")


def settings_for(tensor: Tensor) -> "_binding.Settings":
    index = tensor.get_device()
    context = _contexts.get(index) or _open(index)
    if isinstance(context, str):
        raise DeviceError(context)
    deterministic = _native._get_cudnn_deterministic() or _native._get_deterministic_algorithms()
    empty, tune, tf32 = _empty_on_cpu, False, False
    if index >= 0:
        here = index == _native._cuda_getDevice()
        empty = _empty_on_current_gpu if here else functools.partial(_empty_on_gpu, index)
        tune, tf32 = _native._get_cudnn_benchmark(), uses_tf32(tensor)
    if _rehearsal.threads and _rehearsal.is_on(tensor):
        return context, lambda *layout: empty(*layout).zero_(), deterministic, False, tf32, True
    return context, empty, deterministic, tune, tf32, False


def _empty_on_gpu(index: int, shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
    return torch.empty_strided(shape, strides, dtype=dtype, device=torch.device("cuda", index))


def _open(index: int) -> "_C.Context | str":
    try:
        _contexts[index] = FRAMEWORK.context("cpu" if index < 0 else f"cuda:{index}")
    except (RuntimeError, ValueError) as error:
        _contexts[index] = str(error)
    return _contexts[index]


def launcher() -> Callable[..., Tensor]:
    """`_binding.run`, in a form that the profiler and `record` see if they are on."""
    return _watched if _record.listeners or profiler._is_profiler_enabled else _binding.run


def _watched(settings: "_binding.Settings", compute: Pass, *arguments: Any) -> Tensor:
    with watching(compute.name, arguments[:2]):
        return _binding.run(settings, compute, *arguments)


@contextlib.contextmanager
def watching(operation: str, operands: Sequence[Any]) -> Iterator[None]:
    """Shows a call of the library to the profiler and to `record`."""
    event = _native._profiler._RecordFunctionFast(f"faltung::{operation}", list(operands))
    with event if profiler._is_profiler_enabled else contextlib.nullcontext():
        yield
    _record.note(operation, None)


def report(operation: str, tensor: Tensor, error: RefusedError) -> None:
    _record.note(operation, str(error))
    warn_of_device(tensor, error)


def warn_of_device(tensor: Tensor, error: RefusedError) -> None:
    if isinstance(error, DeviceError) and tensor.get_device() not in _warned:
        _warned.add(tensor.get_device())
        message = f"Faltung leaves convolutions on {tensor.device} to PyTorch: {error}"
        warnings.warn(message, stacklevel=1)
