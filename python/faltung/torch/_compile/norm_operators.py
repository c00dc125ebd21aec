"""The norms of compiled graphs. They have no derivatives: steps.py has those.

`call` is JSON, with the fields of a Norm but for `frozen` and the strides. The operands have the
layout that it names.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._norm import kernel, operators
from .._norm.description import Norm, accumulator_type, dense_strides
from .define import INTO, Place, define, maker, nothing, part, skip_dispatcher


def _parse(call: str, shape: Sequence[int]) -> Norm:
    fields = json.loads(call)
    fields["dtype"] = getattr(torch, fields["dtype"])
    return Norm(**fields, frozen=False, strides=dense_strides(shape, fields["channels_last"]))


# The sizes of a traced tensor may have no hash.
_known: Callable[..., Norm] = functools.lru_cache(maxsize=4096)(_parse)


def _norm(*args: Any) -> list[Tensor]:
    *operands, moments, for_backward, call = args
    norm = _known(call, args[0].shape)
    y, statistics = kernel.forward((*operands, None, None), norm, moments, None, for_backward)
    return [y] if statistics is None else [y, statistics]


def _fake_norm(x: Tensor, *args: Any) -> list[Tensor]:
    norm = _parse(args[-1], x.shape)
    y, shape = maker(x)(x.shape, norm.strides, norm.dtype), norm.statistics_shape(x.shape)
    return [y, x.new_empty(shape, dtype=accumulator_type(y.dtype))] if args[-2] and shape else [y]


def _norm_into(buffer: Tensor, place: Place, *args: Any) -> None:
    *operands, moments, call = args
    norm = _known(call, args[0].shape)
    kernel.forward((*operands, None, None), norm, moments, part(buffer, place), False)


def _tracking(mean: Tensor, variance: Tensor, *args: Any) -> tuple[Any, Any]:
    """A batch norm that updates its running statistics."""
    *operands, moments, call = args
    return kernel.forward((*operands, mean, variance), _known(call, args[0].shape), moments)


def _fake_tracking(_mean: Tensor, _variance: Tensor, x: Tensor, *args: Any) -> tuple[Tensor, ...]:
    return tuple(_fake_norm(x, True, args[-1]))


def _backward(dy: Tensor, *args: Any) -> list[Tensor]:
    """Those gradients that are wanted."""
    *operands, statistics, wanted, call = args
    found = kernel.backward((*operands, None, None), _known(call, dy.shape), statistics, dy, wanted)
    return [each for each in found if each is not None]


def _fake_backward(dy: Tensor, *args: Any) -> list[Tensor]:
    x, weight, bias, _, activation_weight, _, wanted, call = args
    strides = _parse(call, x.shape).strides
    pairs = zip((x, weight, bias, dy, activation_weight), wanted, strict=True)
    likes = [like for like, is_wanted in pairs if is_wanted]
    return [
        each.new_empty_strided(each.shape, strides if each.dim() > 1 else (1,)) for each in likes
    ]


_OPERANDS = "Tensor x, Tensor? weight, Tensor? bias, Tensor? addend, Tensor? activation_weight"

define(
    "fused_norm",
    f"({_OPERANDS}, Tensor? moments, bool for_backward, str call) -> Tensor[]",
    _norm,
    _fake_norm,
)
define(
    "fused_norm_into",
    f"({INTO}, {_OPERANDS}, Tensor? moments, str call) -> ()",
    _norm_into,
    nothing,
)
define(
    "fused_norm_tracking",
    f"(Tensor(a!) running_mean, Tensor(b!) running_variance, {_OPERANDS}, Tensor? moments, "
    "str call) -> (Tensor y, Tensor statistics)",
    _tracking,
    _fake_tracking,
)
define(
    "fused_norm_backward",
    f"(Tensor dy, {_OPERANDS}, Tensor? statistics, bool[5] wanted, str call) -> Tensor[]",
    _backward,
    _fake_backward,
)

# Those of faltung.torch.norm.
skip_dispatcher("norm", operators._forward)
skip_dispatcher("norm_backward", operators._backward)
