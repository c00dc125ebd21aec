"""The operators torch.ops.faltung.norm and norm_backward, which change none of their operands.

Running statistics mean a frozen batch norm. `statistics` and `moments` have no derivatives: that
of `x` covers them. Where there are no statistics, or a gradient is not wanted, the result is empty.
`y` is dense, and by default channels last if `x` is. The gradients have the layout of `x`.
Exported programs name them: a schema may only widen, or gain arguments that have defaults.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .. import _kernel
from .._binding import RefusedError
from .._eager import never_compiled
from .._layout import dense, in_layout
from .._operators import library
from . import kernel, plain
from .derivative import differentiate
from .description import (
    Norm,
    Operands,
    accumulator_type,
    dense_strides,
    has_channels_innermost,
)

_native: Any = torch._C

_OPERANDS = (
    "Tensor x, str? kind, Tensor? weight, Tensor? bias, Tensor? addend, Tensor? activation_weight"
)
_NORM = (
    "Tensor? running_mean, Tensor? running_variance, int groups, float epsilon, str? activation, "
    "float negative_slope"
)
_SCHEMAS = {
    "norm": f"({_OPERANDS}, Tensor? moments, {_NORM}, ScalarType? out_dtype=None, "
    "bool? channels_last=None) -> (Tensor y, Tensor statistics)",
    "norm_backward": f"(Tensor dy, {_OPERANDS}, Tensor? statistics, {_NORM}, bool[5] wanted) -> "
    "(Tensor dx, Tensor dweight, Tensor dbias, Tensor daddend, Tensor dactivation_weight)",
}

# The sizes of a traced tensor may have no hash.
_known_strides: Callable[..., tuple[int, ...]] = functools.lru_cache(maxsize=4096)(dense_strides)


def _parse(
    x: Tensor,
    kind: str | None,
    weight: Tensor | None,
    bias: Tensor | None,
    addend: Tensor | None,
    activation_weight: Tensor | None,
    extra: Tensor | None,
    mean: Tensor | None,
    variance: Tensor | None,
    groups: int,
    epsilon: float,
    activation: str | None,
    negative_slope: float,
    dtype: torch.dtype | None = None,
    channels_last: bool | None = None,
) -> tuple[Operands, Norm, Tensor | None]:
    """`extra` is the moments or the statistics."""
    last = has_channels_innermost(x) if channels_last is None else channels_last
    options = kind or None, groups, epsilon, activation or None, negative_slope, mean is not None
    strides = (_known_strides if type(x) is Tensor else dense_strides)(x.shape, last)
    norm = Norm(*options, 0.0, dtype or x.dtype, strides, last)
    return (x, weight, bias, addend, activation_weight, mean, variance), norm, extra


def _for_kernel(operands: Operands, norm: Norm, *others: Tensor | None) -> list[Any] | None:
    """Plain tensors in one layout, or None."""
    found, tensors = _kernel.as_plain(operands[0], *operands, *others)
    if found is None:
        return None
    _, x, weight, bias, addend, *rest = tensors
    addend = addend if addend is None else in_layout(addend, norm.channels_last)
    return [in_layout(x, norm.channels_last), weight, bias, addend, *rest]


def _in_plain_steps(operands: Operands, norm: Norm) -> tuple[Tensor, Tensor]:
    y, statistics = plain.forward(operands, norm)
    return dense(y, norm.channels_last), _or_empty(statistics, y)


def _or_empty(result: Tensor | None, like: Tensor) -> Tensor:
    return like.new_empty(0, dtype=accumulator_type(like.dtype)) if result is None else result


@never_compiled
def _forward(*args: Any) -> tuple[Tensor, Tensor]:
    operands, norm, moments = _parse(*args)
    tensors = _for_kernel(operands, norm, moments)
    if tensors:
        try:
            moments = moments if moments is None else tensors[7].contiguous()
            y, statistics = kernel.forward(tensors[:7], norm, moments)
            return y, _or_empty(statistics, y)
        except RefusedError as error:
            _kernel.report("norm", operands[0], error)
    return _in_plain_steps(operands, norm)


@never_compiled
def _backward(dy: Tensor, *args: Any) -> tuple[Tensor, ...]:
    of_forward: Any = *args[:-1], dy.dtype
    (operands, norm, statistics), wanted = _parse(*of_forward), args[-1]
    if statistics is not None:
        statistics = statistics.contiguous() if norm.statistics_shape(dy.shape) else None
    tensors = _for_kernel(operands, norm, statistics, dy)
    if tensors and any(wanted):
        try:
            gradients = kernel.backward(tensors[:7], norm, tensors[7], tensors[8], wanted)
            empty, wide = _kernel.settings_for(dy)[1], accumulator_type(dy.dtype)
            return tuple(empty((0,), (1,), wide) if each is None else each for each in gradients)
        except RefusedError as error:
            _kernel.report("norm_backward", dy, error)
    gradients = plain.backward(operands, norm, dy, wanted)
    results = _empty_gradients(operands, norm, dy, wanted)
    return tuple(a if b is None else a.copy_(b) for a, b in zip(results, gradients, strict=True))


@never_compiled
def _autograd(*args: Any) -> tuple[Tensor, Tensor]:
    operands, norm, moments = _parse(*args)
    if forward_ad._current_level >= 0 or _native._are_functorch_transforms_active():
        return _in_plain_steps(operands, norm)
    results: list[Tensor] = []

    def below(*_: Any) -> tuple[Tensor, Tensor | None]:
        with _native._AutoDispatchBelowAutograd():
            results.extend(torch.ops.faltung.norm.default(*args))
        return results.pop(0), results[0] if norm.statistics_shape(args[0].shape) else None

    return differentiate(*operands[:5], (*operands[5:], None, norm, moments, below)), results[0]


def _fake_forward(*args: Any) -> tuple[Tensor, Tensor]:
    (x, *_), norm, _ = _parse(*args)
    shape = norm.statistics_shape(x.shape) or (0,)
    y = x.new_empty_strided(x.shape, norm.strides, dtype=norm.dtype)
    return y, x.new_empty(shape, dtype=accumulator_type(norm.dtype))


def _fake_backward(dy: Tensor, *args: Any) -> tuple[Tensor, ...]:
    operands, norm, _ = _parse(*args[:-1])
    return _empty_gradients(operands, norm, dy, args[-1])


def _empty_gradients(
    operands: Operands, norm: Norm, dy: Tensor, wanted: Sequence[bool]
) -> tuple[Tensor, ...]:
    def empty(like: Tensor) -> Tensor:
        return like.new_empty_strided(like.shape, norm.strides if like.dim() > 1 else (1,))

    pairs = zip((*operands[:3], dy, operands[4]), wanted, strict=True)
    return tuple(empty(like) if is_wanted else _or_empty(None, dy) for like, is_wanted in pairs)


for _name, _device, _fake in (
    ("norm", _forward, _fake_forward),
    ("norm_backward", _backward, _fake_backward),
):
    _tags = [torch.Tag.pt2_compliant_tag]
    torch.library.define(f"faltung::{_name}", _SCHEMAS[_name], lib=library, tags=_tags)
    library.impl(_name, _device, "CompositeExplicitAutograd")
    torch.library.register_fake(f"faltung::{_name}", _fake, lib=library)
library.impl("norm", _autograd, "Autograd")
