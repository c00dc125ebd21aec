"""Tells what a child of a Sequential does, if that is certain and nobody is to see its call."""

from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from .. import _stock
from .._norm import stock as norms

MARK = "_faltung"


class Activation(NamedTuple):
    name: str
    negative_slope: float
    weight: Tensor | None
    renews: bool  # PyTorch's writes a new tensor


# Each is named as its function is.
_ACTIVATIONS: dict[Any, str] = {
    nn.ReLU: "relu",
    nn.LeakyReLU: "leaky_relu",
    nn.SiLU: "silu",
    nn.GELU: "gelu",
    nn.PReLU: "prelu",
}
_DROPOUTS: dict[Any, str] = {
    nn.Dropout: "dropout",
    nn.Dropout1d: "dropout1d",
    nn.Dropout2d: "dropout2d",
    nn.Dropout3d: "dropout3d",
}
_FUNCTIONAL = vars(F)
# nn.Identity calls none, and gets an entry that never changes.
_FUNCTIONS: dict[Any, str] = {nn.Upsample: "interpolate", nn.Identity: "__name__"}
_FUNCTIONS |= _ACTIVATIONS | _DROPOUTS


def _is_original(function: Any) -> bool:
    return not hasattr(function, "__globals__") or norms.is_pytorchs(function)


_STOCK = {
    kind: (kind.forward, name, _FUNCTIONAL[name])
    for kind, name in _FUNCTIONS.items()
    if _is_original(kind.forward) and _is_original(_FUNCTIONAL[name])
}
_AT_WORK = {*_ACTIVATIONS, *norms.OVER_PIXELS, *_stock.LAYERS}
_call = nn.Module._wrapped_call_impl
_sequence = nn.Sequential.forward, nn.Sequential.__iter__
_own_hooks = _stock.own_hooks


def is_quiet(module: Any) -> bool:
    """Whether calling it does nothing but run its class's `forward`, global hooks aside."""
    own, kind = module.__dict__, type(module)
    if kind.__call__ is not _call or own.get("_compiled_call_impl") or "forward" in own:
        return False
    method = kind._call_impl
    expected = method is _stock.call_impl or hasattr(method, "looks_for_marks")
    return expected and "_call_impl" not in own and not any(_own_hooks(own))


def is_plain_sequence(module: Any) -> bool:
    kind = type(module)
    return isinstance(module, nn.Sequential) and (kind.forward, kind.__iter__) == _sequence


def is_convolution(module: Any) -> bool:
    return isinstance(module, nn.modules.conv._ConvNd) and _is_converted(module)


def is_norm(module: Any) -> bool:
    return type(module) in norms.OVER_PIXELS and _is_converted(module)


def _is_converted(module: Any) -> bool:
    return MARK in module.__dict__ and is_quiet(module)


def _is_stock(module: Any) -> bool:
    stock = _STOCK.get(type(module))
    if stock is None:
        return False
    forward, name, function = stock
    return type(module).forward is forward and _FUNCTIONAL[name] is function and is_quiet(module)


def activation(module: Any) -> Activation | None:
    name = _ACTIVATIONS.get(type(module))
    if name is None or not _is_stock(module):
        return None
    if name == "prelu":
        return Activation(name, 0.0, module.weight, True)
    if name == "gelu":
        name = {"none": "gelu", "tanh": "gelu_tanh"}.get(module.approximate)
        return None if name is None else Activation(name, 0.0, None, True)
    slope = module.negative_slope if name == "leaky_relu" else 0.0
    if type(slope) not in (float, int):
        return None
    return Activation(name, float(slope), None, not module.inplace)


def doubles(module: Any, axes: int) -> tuple[int, ...] | None:
    """The factors of an nn.Upsample that repeats each pixel once or twice along each axis."""
    if type(module) is not nn.Upsample or not _is_stock(module):
        return None
    if module.mode not in ("nearest", "nearest-exact"):
        return None
    if module.size is not None or module.align_corners is not None:
        return None
    factor: Any = module.scale_factor
    factors = factor if isinstance(factor, tuple) else (factor,) * axes
    if len(factors) != axes or not all(each in (1, 2) for each in factors):
        return None
    return tuple(map(int, factors))


def next_at_work(children: list[Any], index: int, rank: int) -> int:
    """The place of the next child that does anything to a tensor of this rank.

    On the way, a Sequential of norms and activations is replaced in the list by its children.
    """
    while index < len(children):
        child = children[index]
        if type(child) in _AT_WORK:
            break
        if _is_idle(child, rank):
            index += 1
        elif is_plain_sequence(child) and _holds_pointwise(child) and is_quiet(child):
            children[index : index + 1] = child
        else:
            break
    return index


def _is_idle(module: Any, rank: int) -> bool:
    name = _DROPOUTS.get(type(module))
    if name is None:
        return type(module) is nn.Identity and _is_stock(module)
    fits = name in ("dropout", f"dropout{rank - 2}d")  # or it warns
    return (
        fits
        and (module.p == 0 or (not module.training and 0 < module.p <= 1))
        and _is_stock(module)
    )


def _holds_pointwise(sequence: nn.Sequential) -> bool:
    return all(is_norm(child) or _is_stock(child) for child in sequence)


def may_fuse(module: nn.Module) -> bool:
    """Whether it is a Sequential with neighbours that a call might fuse."""
    if not is_plain_sequence(module):
        return False
    starters = nn.modules.conv._ConvNd, nn.Upsample, *norms.BASES
    return any(isinstance(child, starters) for child in [*module._modules.values()][:-1])
