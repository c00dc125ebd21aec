"""A shortcut for PyTorch's six layers, as long as nothing in or around one has been changed.

Such a layer does nothing but convolve, so it needs no interceptor. That makes it cheaper for the
host than it is in PyTorch, whose own steps are skipped as well.
"""

import math
from operator import itemgetter
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import _route
from ._binding import signature
from ._eager import never_compiled
from ._functional import leave_to_pytorch
from ._layer import Layer, new_layer
from ._watchers import nobody_watches, only_idle_modes, watches_saved_tensors

LAYERS: dict[Any, str] = {
    nn.Conv1d: "conv1d",
    nn.Conv2d: "conv2d",
    nn.Conv3d: "conv3d",
    nn.ConvTranspose1d: "conv_transpose1d",
    nn.ConvTranspose2d: "conv_transpose2d",
    nn.ConvTranspose3d: "conv_transpose3d",
}


def _is_pytorchs(method: Any) -> bool:
    return getattr(method, "__globals__", None) is vars(nn.modules.conv)


def _describe(kind: Any, name: str) -> tuple[Any, ...]:
    """The method that `forward` calls and the function, each after its name; then the axes."""
    helper = "_output_padding" if "transpose" in name else "_conv_forward"
    return helper, getattr(kind, helper), name, getattr(torch, name), int(name[-2])


_STOCK = {
    kind.forward: described
    for kind, name in LAYERS.items()
    if _is_pytorchs(kind.forward) and _is_pytorchs((described := _describe(kind, name))[1])
}
call_impl = nn.Module._call_impl

# A module's own dictionary is several times as quick to read as its attributes.
_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
own_hooks = itemgetter(*_HOOKS)
_global_hooks = itemgetter(*(f"_global{name}" for name in _HOOKS))
_GEOMETRY = "stride", "padding", "dilation", "output_padding", "groups", "padding_mode"
_geometry = itemgetter(*_GEOMETRY)
_GLOBALS, _FUNCTIONAL = vars(nn.modules.module), vars(F)
_pad = F.pad

# A subclass that defines one of these, say as a property, is not served by that dictionary.
_BYPASSED = {*_GEOMETRY, "_reversed_padding_repeated_twice", "__getattribute__"}
_PYTORCHS = {base for kind in LAYERS for base in kind.__mro__}


def only_convolves(module: nn.Module) -> bool:
    """A rougher test than the shortcut's, which Dynamo can trace."""
    return type(module) in LAYERS and not (module._forward_hooks or module._forward_pre_hooks)


def has_global_hooks() -> bool:
    return any(_global_hooks(_GLOBALS))


@never_compiled
def only_calls_forward(module: nn.Module, call: Any) -> bool:
    """Whether `call`, a bound `_call_impl`, would do nothing else."""
    return not (
        getattr(call, "__func__", None) is not call_impl
        or any(own_hooks(module.__dict__))
        or any(_global_hooks(_GLOBALS))
        or torch._C._is_tracing()
    )


@never_compiled
def shortcut(module: Any, x: Any, fast_transforms: bool) -> Tensor | None:
    """The result of the module's `forward`, or None if that must be called."""
    if type(x) is not Tensor:  # a subclass is to get PyTorch's call
        return None
    call = describe(module, fast_transforms)
    return None if call is None else compute(module, x, *call)


def compute(module: Any, x: Tensor, axes: int, w: Any, bias: Any, layer: Layer) -> Tensor:
    if layer.padding_mode != "zeros" and not _may_skip_padded_copy(x, w, bias):
        x = F.pad(x, module._reversed_padding_repeated_twice, mode=layer.padding_mode)
        layer = layer._replace(sides=(0,), padding_mode="zeros")
    y = _route.convolve(axes, x, w, bias, layer)
    return leave_to_pytorch(axes, x, w, bias, layer) if isinstance(y, str) else y


def _may_skip_padded_copy(x: Tensor, w: Any, bias: Any) -> bool:
    if only_idle_modes():
        with torch._C.DisableTorchFunction():
            return _may_skip_padded_copy(x, w, bias)
    plain = nobody_watches() and signature(x, w, bias)
    return bool(plain) and x.ndim == w.ndim and not watches_saved_tensors()


def describe(module: Any, fast_transforms: bool) -> tuple[int, Any, Any, Layer] | None:
    """The axes, weight, bias and layer of the module's call, or None if `forward` must make it."""
    kind, own = type(module), module.__dict__
    stock = _STOCK.get(kind.forward)
    if stock is None:
        return None
    helper, method, name, function, axes = stock
    try:
        stride, sides, dilation, extra, groups, mode = _geometry(own)
    except KeyError:
        return None
    padding, transposed = "", helper == "_output_padding"
    if mode != "zeros":
        sides = _pairs(own.get("_reversed_padding_repeated_twice"), mode, axes)
    elif type(sides) is str and sides == "same" and not transposed and _pads_evenly(own):
        padding, sides = sides, ()
    if (
        "forward" in own
        or helper in own
        or getattr(kind, helper) is not method
        or _FUNCTIONAL[name] is not function
        or (transposed and mode != "zeros")
        or not tuple is type(stride) is type(sides) is type(dilation) is type(extra)
        or (len(sides) > axes and mode == "zeros")
    ):
        return None
    parameters = own["_parameters"]
    if kind not in LAYERS:  # such as with a parametrisation
        if any(_BYPASSED & vars(base).keys() for base in kind.__mro__ if base not in _PYTORCHS):
            return None
        w, bias = module.weight, module.bias
    elif "weight" in own or "bias" in own or "weight" not in parameters or "bias" not in parameters:
        w, bias = module.weight, module.bias
    else:
        w, bias = parameters["weight"], parameters["bias"]
    fields = stride, padding, sides, dilation, extra, groups, transposed
    return axes, w, bias, new_layer((*fields, mode, None, True, fast_transforms))


def _pairs(flat: Any, mode: str, axes: int) -> tuple[int, ...] | None:
    """The two sides of each axis, from the list that the layer would give to F.pad."""
    if mode not in ("reflect", "replicate", "circular") or _FUNCTIONAL["pad"] is not _pad:
        return None
    if type(flat) not in (list, tuple) or len(flat) != 2 * axes:
        return None
    if not all(type(side) is int and side >= 0 for side in flat):
        return None
    return tuple(side for end in range(len(flat), 0, -2) for side in flat[end - 2 : end])


def _pads_evenly(own: dict[str, Any]) -> bool:
    """Whether "same" is allowed, and puts as much before each axis as after it."""
    taps = own["kernel_size"]
    return bool(own["stride"] == (1,) * len(taps) and math.prod(taps) % 2)
