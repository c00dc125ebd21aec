"""Which of PyTorch's own calls Faltung takes, and a mode that catches them."""

import functools
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from . import _functional
from ._kernels import RefusedError
from ._passes import PLAIN_TYPES

_TYPES = torch.float64, torch.float32, torch.float16, torch.bfloat16

# What PyTorch's own tracers put in the place of plain tensors.
_TRACERS = "FakeTensor", "FunctionalTensor"

_IS_NVIDIA = torch.version.hip is None


def _is_transparent(kind: Any) -> bool:
    return issubclass(kind, Tensor) and (
        kind.__torch_dispatch__ is Tensor.__torch_dispatch__ or kind.__name__ in _TRACERS
    )


def declines(operands: Sequence[Any]) -> str | None:
    """Why a call on these tensors is left to PyTorch, or None."""
    for tensor in operands:
        if tensor is None:
            continue
        kind = type(tensor)
        if kind not in PLAIN_TYPES and not _is_transparent(kind):
            return f"an operand is a {kind.__name__}"
        if tensor.dtype not in _TYPES:
            return f"an operand holds {tensor.dtype}"
        if not ((tensor.is_cuda and _IS_NVIDIA) or tensor.is_cpu):
            return f"an operand is on {tensor.device}"
        if tensor.layout is not torch.strided or tensor.is_nested:
            return "an operand is not dense"
        if tensor.numel() == 0:
            return "an operand is empty"
    return None


def report(call: str, reason: str) -> None:
    if not torch.compiler.is_compiling() and os.environ.get("FALTUNG_LOG", "") not in ("", "0"):
        _log_once(f"{call} is left to PyTorch: {reason}")


@functools.lru_cache(maxsize=1024)
def _log_once(line: str) -> None:
    print(f"faltung: torch: {line}", file=sys.stderr)


# PyTorch's lower calls take the rank from the weight. Like them, these follow cudnn.benchmark.


def _convolution(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    benchmark: bool = False,
    deterministic: bool = False,
    cudnn_enabled: bool = True,
    allow_tf32: bool = True,
) -> Tensor:
    layer = _functional.describe(stride, padding, dilation, groups, transposed, output_padding)
    layer["allow_tf32"] = allow_tf32
    return _functional.convolve(weight.dim() - 2, input, weight, bias, layer)


def _cudnn_convolution(
    input: Tensor,
    weight: Tensor,
    padding: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    benchmark: bool,
    deterministic: bool,
    allow_tf32: bool,
) -> Tensor:
    geometry = stride, padding, dilation, False, (), groups
    return _convolution(input, weight, None, *geometry, allow_tf32=allow_tf32)


def _cudnn_convolution_transpose(
    input: Tensor,
    weight: Tensor,
    padding: Sequence[int],
    output_padding: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    benchmark: bool,
    deterministic: bool,
    allow_tf32: bool,
) -> Tensor:
    geometry = stride, padding, dilation, True, output_padding, groups
    return _convolution(input, weight, None, *geometry, allow_tf32=allow_tf32)


STAND_INS: dict[Callable[..., Any], Callable[..., Tensor]] = {
    torch.conv1d: _functional.conv1d,
    torch.conv2d: _functional.conv2d,
    torch.conv3d: _functional.conv3d,
    torch.conv_transpose1d: _functional.conv_transpose1d,
    torch.conv_transpose2d: _functional.conv_transpose2d,
    torch.conv_transpose3d: _functional.conv_transpose3d,
    torch.convolution: _convolution,
    torch._convolution: _convolution,
    torch.cudnn_convolution: _cudnn_convolution,
    torch.cudnn_convolution_transpose: _cudnn_convolution_transpose,
}
_WITHOUT_BIAS = torch.cudnn_convolution, torch.cudnn_convolution_transpose


def attempt(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The result of a call in STAND_INS, or the reason why it is left to PyTorch."""
    reason = declines(args[: 2 if function in _WITHOUT_BIAS else 3])
    if reason is None and kwargs:
        reason = declines([kwargs.get(name) for name in ("input", "weight", "bias")])
    if reason is None and not torch.compiler.is_compiling() and torch._C._is_tracing():
        reason = "a TorchScript trace should run without Faltung"
    try:
        return reason or STAND_INS[function](*args, **kwargs)
    except RefusedError as error:
        return str(error)


class Interceptor(TorchFunctionMode):
    """While it is active, a thread's convolutions go to Faltung."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in STAND_INS:
            outcome = attempt(func, args, kwargs)
            if not isinstance(outcome, str):
                return outcome
            report(func.__name__, outcome)
        return func(*args, **kwargs)
