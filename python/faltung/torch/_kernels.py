"""The passes on tensors that have memory, under PyTorch's settings and with its exceptions."""

import functools
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

from .. import _C, _dispatch
from .._frameworks.torch import FRAMEWORK
from ._layout import in_layout

# The geometry's arguments of faltung.conv_input_grad, and two of PyTorch's: `channels_last` for the
# results, and `allow_tf32`, which is false where a single call overrules the setting.
Layer: TypeAlias = dict[str, Any]


class Pass(NamedTuple):
    """Computes one of the tensors x, w and dy from the other two.

    Each takes an extra argument after those: the bias, or the shape of the gradient.
    """

    name: str
    operation: int
    first: str
    second: str
    extra: str
    result: str


FORWARD = Pass("conv", _C.CONV, "x", "w", "bias", "dy")
INPUT_GRAD = Pass("conv_input_grad", _C.CONV_INPUT_GRAD, "dy", "w", "input_shape", "x")
WEIGHT_GRAD = Pass("conv_weight_grad", _C.CONV_WEIGHT_GRAD, "x", "dy", "weight_shape", "w")
PASSES = {each.result: each for each in (FORWARD, INPUT_GRAD, WEIGHT_GRAD)}


class RefusedError(RuntimeError):
    """The arguments are wrong, or at least nothing that Faltung takes."""


def run(compute: Pass, first: Tensor, second: Tensor, extra: Any, layer: Layer) -> Tensor:
    last = layer["channels_last"]
    arguments = layer.copy()
    arguments[compute.first] = first = in_layout(first, last)
    arguments[compute.second] = second = (
        second if compute.second == "w" else in_layout(second, last)
    )
    arguments[compute.extra] = extra
    if first.is_cuda:
        arguments["tune"] = torch._C._get_cudnn_benchmark()
        if first.dtype is torch.float32 and layer["allow_tf32"] and _tf32_is_on():
            arguments["precision"] = "tf32"
    if compute is FORWARD and extra is not None:
        return _run(compute.operation, arguments, first, second, extra)
    return _run(compute.operation, arguments, first, second)


def bias_grad(dy: Tensor, dtype: torch.dtype) -> Tensor:
    return _run(_C.BIAS_GRAD, {"dy": dy, "dtype": str(dtype).removeprefix("torch.")}, dy)


def _tf32_is_on() -> bool:
    """The older `allow_tf32` sets this too, but cannot be read once both have been used."""
    cudnn: Any = torch.backends.cudnn
    return bool(cudnn.conv.fp32_precision == "tf32")


@functools.cache
def _context(device: torch.device) -> "_C.Context":
    return FRAMEWORK.context(str(device))


def _run(operation: int, arguments: Layer, *operands: Tensor) -> Tensor:
    """Small layers wait for the host, so plain operands skip the checks that any array needs."""
    first = operands[0]
    device = first.device
    try:
        for tensor in operands:
            if (tensor is not first and tensor.device != device) or tensor.is_neg():
                checked: Tensor = _dispatch.run(operation, arguments)
                return checked
        result: Tensor = _C.run(_context(device), operation, arguments, FRAMEWORK, None)
    except MemoryError as error:
        raise torch.OutOfMemoryError(str(error)) from None
    except (TypeError, ValueError) as error:
        raise RefusedError(str(error)) from None
    return result
