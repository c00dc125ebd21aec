"""The passes of a norm in plain tensor operations, which anyone can watch and differentiate."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _activations
from .description import Gradients, Norm, Operands, accumulator_type


def forward(operands: Operands, norm: Norm) -> tuple[Tensor, Tensor | None]:
    """The result, in any layout, and the statistics."""
    normalised, _, moments = _normalise(operands, norm)
    z = _affine(normalised, operands)
    y = _activations.apply(
        z, norm.activation, norm.negative_slope, _per_channel(operands[4], z)
    ).to(norm.dtype)
    shape = norm.statistics_shape(y.shape)
    statistics = None if shape is None else torch.stack(moments).detach().reshape(shape)
    return y.clone() if y is operands[0] else y, statistics


def backward(operands: Operands, norm: Norm, dy: Tensor, needed: Sequence[bool]) -> Gradients:
    """It works the statistics out again, since a higher order must see them depend on x."""
    _, weight, _, _, activation_weight = operands[:5]
    normalised, inverse, _ = _normalise(operands, norm)
    g = dy.to(normalised.dtype)
    others = [0, *range(2, g.dim())]
    gradients: Gradients = [None] * 5
    if norm.activation:
        z, a = _affine(normalised, operands), _per_channel(activation_weight, g)
        if needed[4]:
            sums = (g * _activations.along_weight(z, norm.activation, a)).sum(others)
            gradients[4] = sums.sum_to_size(activation_weight.shape)
        g = _activations.backward(g, z, norm.activation, norm.negative_slope, a)
    if needed[0]:
        scaled = g if weight is None else g * _per_channel(weight, g)
        gradients[0] = _through_statistics(scaled, normalised, inverse, norm)
    gradients[1] = (g * normalised).sum(others) if needed[1] else None
    gradients[2] = g.sum(others) if needed[2] else None
    gradients[3] = g if needed[3] else None
    types = [getattr(each, "dtype", dy.dtype) for each in operands[:5]]
    return [g if g is None else g.to(dtype) for g, dtype in zip(gradients, types, strict=True)]


def update_running(operands: Operands, statistics: Tensor, momentum: float) -> None:
    x, *_, mean, variance = operands
    count = x.numel() // x.shape[1]
    if count:
        with torch.no_grad():
            mean.copy_(mean * (1 - momentum) + statistics[0] * momentum)
            unbiased = statistics[1] * count / (count - 1)
            variance.copy_(variance * (1 - momentum) + unbiased * momentum)


def _per_channel(values: Any, like: Tensor) -> Any:
    return None if values is None else values.to(like.dtype).reshape(-1, *[1] * (like.dim() - 2))


def _in_sets(x: Tensor, norm: Norm) -> tuple[Tensor, list[int]]:
    """A view, and the axes along which its elements share their statistics."""
    if norm.kind == "group":
        shape = x.shape[0], norm.groups, x.shape[1] // norm.groups, *x.shape[2:]
        return x.reshape(shape), [*range(2, len(shape))]
    if norm.kind in ("layer", "rms", "l2"):
        return x, [1]
    return x, [*([0] if norm.kind == "batch" else []), *range(2, x.dim())]


def _normalise(operands: Operands, norm: Norm) -> tuple[Tensor, Any, list[Tensor]]:
    """The normalised x; then, shaped for its sets, the inverse deviation, mean and variance."""
    x = operands[0].to(accumulator_type(norm.dtype))
    if not norm.kind:
        return x, 1.0, []
    sets, axes = _in_sets(x, norm)
    if norm.kind == "l2":
        inverse = 1 / torch.linalg.vector_norm(x, dim=1, keepdim=True).clamp_min(norm.epsilon)
        return x * inverse, inverse, []
    if norm.frozen:
        mean, variance = (_per_channel(each, x) for each in operands[5:])
        centred = sets - mean
    else:
        mean = sets.mean(axes, keepdim=True)
        centred = sets if norm.kind == "rms" else sets - mean
        variance = centred.square().mean(axes, keepdim=True)
    inverse = torch.rsqrt(variance + norm.epsilon)
    return (centred * inverse).reshape(x.shape), inverse, [mean, variance]


def _through_statistics(g: Tensor, normalised: Tensor, inverse: Any, norm: Norm) -> Tensor:
    (sets, axes), (unit, _) = _in_sets(g, norm), _in_sets(normalised, norm)
    if norm.kind == "l2":  # a pixel that is shorter than epsilon is only scaled
        is_long = inverse < inverse.new_full((), norm.epsilon).reciprocal()
        sets = sets - unit * (sets * unit).sum(axes, keepdim=True) * is_long
    elif norm.kind and not norm.frozen:
        projected = sets - unit * (sets * unit).mean(axes, keepdim=True)
        sets = projected if norm.kind == "rms" else projected - sets.mean(axes, keepdim=True)
    dx: Tensor = (sets * inverse).reshape(g.shape)
    return dx


def _affine(z: Tensor, operands: Operands) -> Tensor:
    _, weight, bias, addend = operands[:4]
    z = z if weight is None else z * _per_channel(weight, z)
    z = z if bias is None else z + _per_channel(bias, z)
    return z if addend is None else z + addend
