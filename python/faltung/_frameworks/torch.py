"""PyTorch tensors, through DLPack's C exchange API or, before PyTorch 2.10, its capsules."""

from typing import Any

import torch
from torch.autograd import forward_ad

from .. import _C
from .._arrays import ARRAYS, written
from .._devices import context_of, cpu_on_torch_threads
from .base import Arguments, Framework, Integers, first_array

_device_names: dict[torch.device, str] = {}


class PyTorch(Framework):
    name = "PyTorch"
    exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)

    def declines(self, kind: Any) -> str | None:
        if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return "which may have no memory of its own; pass a plain tensor"
        return None

    def device(self, array: Any) -> str:
        device = array.device
        return _device_names.get(device) or _name_of(device)

    def context(self, device: str) -> "_C.Context":
        return cpu_on_torch_threads() if device == "cpu" else context_of(device)

    def export(self, name: str, array: Any) -> object:
        if array.layout is not torch.strided or array.is_nested:
            raise TypeError(f"{name} must be a dense array")
        return torch.to_dlpack(array.detach())  # type: ignore[attr-defined]

    def empty(self, like: Any, shape: Integers, strides: Integers, dtype: str) -> Any:
        try:
            kind = getattr(torch, dtype)
            if type(like) is torch.Tensor and like.dtype is kind:  # the quickest way
                return like.new_empty_strided(shape, strides)
            return torch.empty_strided(shape, strides, dtype=kind, device=like.device)
        except RuntimeError as error:
            # The CPU's allocator has no exception of its own.
            if isinstance(error, torch.cuda.OutOfMemoryError) or "CPUAllocator" in str(error):
                raise MemoryError(str(error)) from None
            raise

    def current_stream(self, array: Any) -> int:
        return int(torch.cuda.current_stream(array.device).cuda_stream) if array.is_cuda else 0

    def run(self, context: "_C.Context", operation: int, arguments: Arguments) -> Any:
        handle = arguments.get("stream")
        if handle is not None:
            with torch.cuda.stream(_stream(handle, first_array(arguments).device)):
                return self.run(context, operation, arguments | {"stream": None})
        tensors = {
            name: tensor
            for name in ARRAYS[operation]
            if (tensor := arguments.get(name)) is not None
        }
        _check_nothing_records(tensors)
        results = written(operation, arguments)
        changed = []
        for name, tensor in tensors.items():
            # DLPack can't say that a view is negated, or is one of autograd's zeros without memory.
            # The conjugate bit comes only with complex types.
            lazy = tensor.is_neg() or tensor._is_zerotensor()
            if name in results:
                if lazy:
                    kind = "negated view" if tensor.is_neg() else "zeroed tensor"
                    raise ValueError(f"{name} is a lazily {kind}; it must hold its values itself")
                changed.append(tensor)
            elif lazy:
                arguments[name] = tensor.detach().clone()
        result = _C.run(context, operation, arguments, self, None)
        if changed:
            torch._C._increment_version(changed)
        return result


def _check_nothing_records(tensors: Arguments) -> None:
    """These calls bypass PyTorch's dispatcher, so autograd and the tracer would miss them."""
    if torch._C._is_tracing():
        raise ValueError("torch.jit.trace cannot record this call; use faltung.torch")
    backward, forward = torch.is_grad_enabled(), forward_ad._current_level >= 0
    for name, tensor in tensors.items() if backward or forward else ():
        if backward and tensor.requires_grad:
            raise ValueError(
                f"{name} requires grad, but this call records no gradients; use faltung.torch, "
                f"which does, or else pass {name}.detach() or call under torch.no_grad()"
            )
        if forward and forward_ad.unpack_dual(tensor).tangent is not None:
            raise ValueError(
                f"{name} has a forward-mode tangent, but this call computes none; use "
                f"faltung.torch, which does, or else pass {name}.detach()"
            )


def _name_of(device: torch.device) -> str:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"a tensor is on {device}; all must be on the CPU, or on one CUDA device")
    return _device_names.setdefault(device, str(device))


def _stream(handle: int, device: torch.device) -> torch.cuda.Stream:
    # ExternalStream would mistake either handle of the default stream for another stream.
    if handle in (0, 1):
        return torch.cuda.default_stream(device)
    return torch.cuda.ExternalStream(handle, device)


FRAMEWORK = PyTorch()
