"""Who is watching a call, and so which way it may take.

With nobody, it goes straight to the kernel. PyTorch's own tracers and transforms get Faltung's
operators. Anyone else may look for PyTorch's convolution, and so gets that.
"""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling

_native: Any = torch._C

_TYPES = torch.float64, torch.float32, torch.float16, torch.bfloat16
_DEVICES = ("cpu",) if torch.version.hip else ("cpu", "cuda")

# By the start of their modules' names: the modes that mind no operator, and PyTorch's tracers.
_IDLE = "faltung.torch._intercept", "torch.utils._device"
_TRACERS = "torch._", "torch.fx.", "torch.export"
_TRACED_TENSORS = "FakeTensor", "FunctionalTensor"


def nobody_watches() -> bool:
    """Whether no mode, tracer or transform is at work. Tensors may still be subclasses."""
    return not (
        is_dynamo_compiling()
        or _native._len_torch_dispatch_stack()
        or _native._are_functorch_transforms_active()
        or _native._is_tracing()
        or _native._is_torch_function_mode_enabled()
    )


def only_idle_modes() -> bool:
    """Whether there are function modes, but only such as torch.device and Faltung's own."""
    if is_dynamo_compiling() or not _native._is_torch_function_mode_enabled():
        return False
    return all(type(mode).__module__.startswith(_IDLE) for mode in _function_modes())


def watches_saved_tensors() -> bool:
    """Whether hooks get them, as a checkpoint's do. It may recompute a call with PyTorch, and then
    expects the same tensors."""
    return _native._autograd._top_saved_tensors_default_hooks(True) is not None


def has_handler(*operands: Any) -> bool:
    """Whether one of them is of a class with a __torch_function__ of its own, yet to be called."""
    if not _native._is_torch_function_enabled():
        return False
    for operand in operands:
        kind = type(operand)
        if kind is not Tensor and kind is not nn.Parameter and operand is not None:
            handler = getattr(kind, "__torch_function__", None)
            if handler is not None and handler is not _native._disabled_torch_function_impl:
                return kind.__name__ not in _TRACED_TENSORS
    return False


def defeats_dynamo(*operands: Any) -> bool:
    """Under a function mode, Dynamo never finishes reading such a tensor's attribute."""
    return is_dynamo_compiling() and has_handler(*operands)


def declines(operands: Sequence[Any]) -> str | None:
    """Why a call on these tensors is left to PyTorch, or None."""
    for tensor in operands:
        reason = None if tensor is None else _declines_tensor(tensor)
        if reason:
            return reason
    modes = _function_modes()
    if not is_dynamo_compiling():
        if _native._is_tracing():
            return "a TorchScript trace should run without Faltung"
        depth = _native._len_torch_dispatch_stack()
        below = [_native._get_dispatch_stack_at(index) for index in range(depth)]
        if any(mode.is_infra_mode() for mode in below):  # in a graph, a checkpoint only tags nodes
            below = [mode for mode in below if type(mode).__module__ != "torch.utils.checkpoint"]
        modes += below
    for mode in modes:
        if not type(mode).__module__.startswith(_IDLE + _TRACERS):
            return f"{type(mode).__name__} is watching"
    return "ONNX has its own operator" if _exports_onnx() else None


def needs_plain_steps(operands: Sequence[Any]) -> bool:
    """For a fused call, which has no operator of PyTorch's that a mode could look for."""
    if any(tensor is not None and _declines_tensor(tensor) for tensor in operands):
        return True
    if _native._are_functorch_transforms_active() or _exports_onnx():
        return True
    return not is_dynamo_compiling() and bool(_native._is_tracing())


def _declines_tensor(tensor: Any) -> str | None:
    kind = type(tensor)
    if kind is not Tensor and kind is not nn.Parameter and not _is_transparent(kind):
        return f"an operand is a {kind.__name__}"
    if tensor.dtype not in _TYPES:
        return f"an operand holds {tensor.dtype}"
    if tensor.device.type not in _DEVICES:
        return f"an operand is on {tensor.device}"
    if tensor.layout is not torch.strided or tensor.is_nested:
        return "an operand is not dense"
    return None


def _is_transparent(kind: Any) -> bool:
    return issubclass(kind, Tensor) and (
        kind.__torch_dispatch__ is Tensor.__torch_dispatch__ or kind.__name__ in _TRACED_TENSORS
    )


def _function_modes() -> list[Any]:
    depth = _native._len_torch_function_stack()
    return [_native._get_function_stack_at(index) for index in range(depth)]


def _exports_onnx() -> bool:
    onnx = sys.modules.get("torch.onnx")  # importing it takes long
    return bool(onnx and onnx.is_in_onnx_export())


# As torch.compiler.assume_constant_result, which would load the compiler.
_exports_onnx._dynamo_marked_constant = True  # type: ignore[attr-defined]
