"""What describes a call of a norm."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import torch
from torch import Tensor

# x, weight, bias, addend, activation_weight, running_mean and running_variance. All but x may be
# None, and the first five have gradients.
Operands: TypeAlias = Sequence[Any]
Gradients: TypeAlias = list[Tensor | None]


class Norm(NamedTuple):
    """csrc/norm.c reads the first seven by their places."""

    kind: str | None
    groups: int
    epsilon: float
    activation: str | None
    negative_slope: float
    frozen: bool
    momentum: float
    dtype: torch.dtype  # of the result
    strides: Sequence[int]  # of the result, which is dense
    channels_last: bool

    def statistics_shape(self, shape: Sequence[int]) -> tuple[int, ...] | None:
        if self.kind == "batch":
            return None if self.frozen else (2, shape[1])
        if self.kind == "group":
            return 2, shape[0], self.groups
        return (2, shape[0], shape[1]) if self.kind == "instance" else None


class Request(NamedTuple):
    """A call of PyTorch's, with what is fused into it. It begins as a Norm does."""

    kind: str
    groups: int
    epsilon: float
    activation: str | None = None
    negative_slope: float = 0.0
    frozen: bool = False
    momentum: float = 0.0
    renews: bool = False  # PyTorch's activation writes a new tensor
    narrows: bool = False  # the result is only for a convolution, to which autocast would cast it


# From a tuple of all fields. It takes a third of the constructor's time.
new_request: Callable[[tuple[Any, ...]], Request] = functools.partial(tuple.__new__, Request)


def accumulator_type(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype is torch.float64 else torch.float32


def has_channels_innermost(x: Tensor) -> bool:
    """Unlike PyTorch's rule, it heeds no stride of an axis of size 1: compilers change those."""
    return bool(x.dim() > 2 and x.shape[1] != 1 and x.stride(1) == 1)


def dense_strides(shape: Sequence[int], channels_last: bool) -> tuple[int, ...]:
    axes = range(len(shape) - 1, 1, -1)
    strides, span = [0] * len(shape), 1
    for axis in (1, *axes, 0) if channels_last else (*axes, 1, 0):
        strides[axis] = span
        span = span * shape[axis]
    return tuple(strides)
