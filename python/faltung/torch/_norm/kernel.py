"""The passes of a norm on tensors that have memory. They raise RefusedError."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch._C import _increment_version
from torch.autograd import profiler

from .. import _binding, _record
from .._kernel import settings_for, watching
from .description import Gradients, Norm, Operands, accumulator_type
from .reorder import reordered


def forward(
    operands: Operands,
    norm: Norm,
    moments: Tensor | None,
    out: Tensor | None = None,
    for_backward: bool = True,
    counter: Tensor | None = None,
) -> tuple[Tensor, Tensor | None]:
    """The result, and the statistics if the backward pass needs any. It adds 1 to `counter`."""
    x = operands[0]
    settings = settings_for(x)
    empty, shape = settings[1], tuple(x.shape)
    y = empty(shape, norm.strides, norm.dtype) if out is None else out
    statistics = None
    if for_backward and (sizes := norm.statistics_shape(shape)):
        strides = (sizes[1], 1) if len(sizes) == 2 else (sizes[1] * sizes[2], sizes[2], 1)
        statistics = empty(sizes, strides, accumulator_type(norm.dtype))
    launch = _watched if _record.listeners or profiler._is_profiler_enabled else _binding.norm
    launch(settings, norm, counter, *operands, moments, statistics, y)
    if counter is not None:
        _increment_version((counter,))
    return y, statistics


def backward(
    operands: Operands, norm: Norm, statistics: Tensor | None, dy: Tensor, needed: Sequence[bool]
) -> Gradients:
    x, weight, bias, _, activation_weight, _, _ = operands
    settings = settings_for(x)
    empty, shape = settings[1], tuple(x.shape)
    if dy.stride() != norm.strides and dy.stride(1 if norm.channels_last else -1) != 1:
        dy = reordered(dy, norm.channels_last)
    gradients: Gradients = [None] * 5
    if needed[0]:
        gradients[0] = empty(shape, norm.strides, x.dtype)
    if needed[3]:
        gradients[3] = empty(shape, norm.strides, dy.dtype)
    for index, parameter in (1, weight), (2, bias), (4, activation_weight):
        if needed[index]:
            gradients[index] = empty(tuple(parameter.shape), (1,), parameter.dtype)
    launch = _watched if _record.listeners or profiler._is_profiler_enabled else _binding.norm
    launch(settings, norm, None, *operands, None, statistics, dy, *gradients)
    return gradients


def _watched(settings: "_binding.Settings", norm: Norm, counter: Any, *tensors: Any) -> None:
    with watching("norm" if len(tensors) == 10 else "norm_backward", tensors[:1]):
        _binding.norm(settings, norm, counter, *tensors)
