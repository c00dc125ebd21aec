"""The activations in plain tensor operations. `z` is their input, and `a` their weight."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_SNAKE_EPSILON = 1e-9
_NAMES = None, "relu", "leaky_relu", "silu", "gelu", "gelu_tanh", "prelu", "snake"
WEIGHTED = "prelu", "snake"


def check(name: str | None, has_weight: bool) -> None:
    if name not in _NAMES:
        raise ValueError(f"activation is {name!r}; it must be one of {_NAMES}")
    if (name in WEIGHTED) != has_weight:
        raise ValueError('activation_weight goes with "prelu" and "snake", and only with them')


def apply(z: Tensor, name: str | None, slope: float, a: Any = None) -> Tensor:
    if name == "relu":
        return z.relu()
    if name == "leaky_relu":
        return F.leaky_relu(z, slope)
    if name == "silu":
        return F.silu(z)
    if name in ("gelu", "gelu_tanh"):
        return F.gelu(z, approximate="none" if name == "gelu" else "tanh")
    if name == "prelu":
        return torch.where(z > 0, z, a * z)
    return z + torch.sin(a * z).square() / (a + _SNAKE_EPSILON) if name == "snake" else z


def backward(g: Tensor, z: Tensor, name: str, slope: float, a: Tensor) -> Tensor:
    if name == "relu":
        return g.masked_fill(z <= 0, 0)
    if name in ("leaky_relu", "prelu"):
        return torch.where(z > 0, g, g * (a if name == "prelu" else slope))
    if name == "silu":
        return g * z.sigmoid() * (1 + z * (1 - z.sigmoid()))
    if name == "snake":
        return g * (1 + torch.sin(2 * a * z) * a / (a + _SNAKE_EPSILON))
    form = "none" if name == "gelu" else "tanh"
    dz: Tensor = torch.ops.aten.gelu_backward(g, z, approximate=form)
    return dz


def along_weight(z: Tensor, name: str, a: Tensor) -> Tensor:
    """The activation's derivative in its own weight."""
    if name == "prelu":
        return z.masked_fill(z > 0, 0)
    divisor = a + _SNAKE_EPSILON
    return (z * torch.sin(2 * a * z) - torch.sin(a * z).square() / divisor) / divisor


def is_known_by_result(name: str | None, slope: float) -> bool:
    """Whether the activation's derivative follows from its result."""
    return name in (None, "relu") or (name == "leaky_relu" and slope >= 0)


def backward_by_result(dy: Tensor, y: Tensor, name: str | None, slope: float) -> Any:
    if name == "relu":
        return torch.ops.aten.threshold_backward(dy, y, 0)
    return torch.ops.aten.leaky_relu_backward(dy, y, slope, True) if name else dy
