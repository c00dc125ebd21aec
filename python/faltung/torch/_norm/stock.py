"""A shortcut for PyTorch's own norm layers, as long as nothing in one has been changed."""

from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from .. import _record
from .._eager import never_compiled
from . import calls
from .description import Request, new_request
from .route import LONGEST_ROW, normalise

BASES = nn.modules.batchnorm._NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm

# The kind of norm, and the ranks of an input with a batch axis.
_LAYERS: dict[Any, tuple[str, tuple[int, ...]]] = {
    nn.BatchNorm1d: ("batch", (2, 3)),
    nn.BatchNorm2d: ("batch", (4,)),
    nn.BatchNorm3d: ("batch", (5,)),
    nn.InstanceNorm1d: ("instance", (3,)),
    nn.InstanceNorm2d: ("instance", (4,)),
    nn.InstanceNorm3d: ("instance", (5,)),
    nn.GroupNorm: ("group", (2, 3, 4, 5)),
    nn.LayerNorm: ("layer", ()),
    nn.RMSNorm: ("rms", ()),
}


def is_pytorchs(function: Any) -> bool:
    """Whether it was written in torch.nn, and is no wrapper of that."""
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith("torch.nn.")


_FUNCTIONAL = vars(F)
_STOCK = {
    layer: (kind, ranks, layer.forward, f"{kind}_norm", function)
    for layer, (kind, ranks) in _LAYERS.items()
    if is_pytorchs(layer.forward) and is_pytorchs(function := _FUNCTIONAL[f"{kind}_norm"])
}
FORWARDS = {layer.forward for layer in _STOCK}
OVER_PIXELS = {layer for layer, (_, ranks) in _LAYERS.items() if ranks}
_apply_instance_norm = nn.InstanceNorm1d._apply_instance_norm


def is_worth_marking(module: nn.Module) -> bool:
    if isinstance(module, nn.LayerNorm | nn.RMSNorm):
        return len(module.normalized_shape) == 1 and module.normalized_shape[0] <= LONGEST_ROW
    return isinstance(module, BASES) and not isinstance(module, nn.SyncBatchNorm)


class Call(NamedTuple):
    """What the layer's `forward` would do."""

    request: Request
    weight: Tensor | None
    bias: Tensor | None
    mean: Tensor | None
    variance: Tensor | None
    counter: Tensor | None  # of batches, if it is to count this one


def _is_unchanged(module: Any, stock: tuple[Any, ...]) -> bool:
    _, _, forward, name, function = stock
    own = module.__dict__
    return (
        type(module).forward is forward
        and _FUNCTIONAL[name] is function
        and not ("forward" in own or "weight" in own or "bias" in own)
    )


def describe(module: Any, rank: int, channels: int) -> Call | None:
    """The call of a batch, instance or group norm, or None if its `forward` must make it."""
    stock, own = _STOCK.get(type(module)), module.__dict__
    if stock is None or rank not in stock[1] or not _is_unchanged(module, stock):
        return None
    kind, groups, frozen, momentum = stock[0], 1, False, 0.0
    mean = variance = counter = None
    try:
        parameters, buffers, epsilon = own["_parameters"], own["_buffers"], own["eps"]
        weight, bias = parameters["weight"], parameters["bias"]
        if kind == "group":
            groups = own["num_groups"]
        else:
            mean, variance = buffers["running_mean"], buffers["running_var"]
            tracks = own["track_running_stats"]
            if "running_mean" in own or "running_var" in own:
                return None
        if kind == "instance":
            method = getattr(module._apply_instance_norm, "__func__", None)
            if tracks or mean is not None or variance is not None:
                return None
            if channels != own["num_features"] or method is not _apply_instance_norm:
                return None
        elif kind == "batch" and not own["training"]:
            frozen = mean is not None or variance is not None
        elif kind == "batch" and tracks:
            momentum, counter = own["momentum"], buffers["num_batches_tracked"]
        else:
            mean = variance = None
    except KeyError:
        return None
    if type(epsilon) is not float or type(momentum) is not float or type(groups) is not int:
        return None
    request = new_request((kind, groups, epsilon, None, 0.0, frozen, momentum, False, False))
    return tuple.__new__(Call, (request, weight, bias, mean, variance, counter))


@never_compiled
def shortcut(module: Any, x: Any, _fast_transforms: bool) -> Any:
    """The result of the module's `forward`, or None if that must be called."""
    if type(x) is not Tensor:  # a subclass is to get PyTorch's call
        return None
    if type(module) in OVER_PIXELS:
        shape = () if x.is_nested else x.shape
        call = describe(module, len(shape), shape[1]) if len(shape) > 1 else None
        if call is None:
            return None
        request, weight, bias, mean, variance, counter = call
        y = normalise((x, weight, bias, None, None, mean, variance), request, counter)
    else:
        stock = _STOCK.get(type(module))
        if stock is None or not _is_unchanged(module, stock):
            return None
        parameters = (module.weight, module.bias) if stock[0] == "layer" else (module.weight,)
        y = calls.offer(stock[4], (x, module.normalized_shape, *parameters, module.eps), None)
    if isinstance(y, str):
        _record.note("norm", y)
        return module.forward(x)
    return y
