"""Runs a Sequential. Nothing is kept between calls, so each sees the children and hooks of now.

A run is a norm and its activation, or a convolution with any upsampling before it and any norm and
activation after it. No tensor inside a run is visible to the program.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad

from .. import _record, _route, _stock
from .._binding import signature
from .._eager import never_compiled
from .._intercept import intercepting
from .._norm import stock as norms
from .._norm.description import new_request
from .._norm.route import normalise
from .._watchers import nobody_watches, watches_saved_tensors
from . import children as child
from .children import Activation
from .convolution import Fused

_native: Any = torch._C

# Elements of a convolution's result. A smaller one stays in the cache for the next layer.
FEWEST_TO_FUSE = 1 << 19

_STARTERS = nn.modules.conv._ConvNd, nn.Upsample, *norms.OVER_PIXELS

# The result of a run, and the place of the first child that it has not covered.
_Step = tuple[Tensor, int]


@never_compiled
def is_fusable(sequence: nn.Module) -> bool:
    return child.is_plain_sequence(sequence) and "forward" not in sequence.__dict__


def forward(sequence: nn.Module, x: Any) -> Any:
    children, index = [*sequence._modules.values()], 0
    while index < len(children):
        module: Any = children[index]
        starts = type(x) is Tensor and isinstance(module, _STARTERS) and index + 1 < len(children)
        step = starts and intercepting(None, _run, (children, index, x), {})
        x, index = step or (module(x), index + 1)
    return x


def _run(children: list[Any], index: int, x: Tensor) -> _Step | None:
    """None if the child at `index` starts no run."""
    if not nobody_watches() or is_small(children[index], x.numel()):
        return None
    if forward_ad._current_level >= 0 or _stock.has_global_hooks() or not signature(x, x):
        return None
    if (torch.is_grad_enabled() and watches_saved_tensors()) or x.ndim < 2:
        return None
    if child.is_norm(children[index]):
        call = norms.describe(children[index], x.ndim, x.shape[1])
        if call is None:
            return None
        return _normalise(children, index, call, *activation_at(children, index + 1, x.ndim), x)
    upsample = child.doubles(children[index], x.ndim - 2)
    if child.is_convolution(children[index + bool(upsample)]):
        return _convolve(children, index, upsample, x)
    return None


def is_small(module: nn.Module, elements: int) -> bool:
    """Whether it is a convolution whose fusion would cost the host more than it saves."""
    own = module.__dict__
    if own.get("transposed", True):
        return False
    return bool(elements * own["out_channels"] < FEWEST_TO_FUSE * own["in_channels"])


def activation_at(children: list[Any], index: int, rank: int) -> tuple[Activation | None, int]:
    """The activation that comes next, if one does, and the place after it."""
    place = child.next_at_work(children, index, rank)
    found = child.activation(children[place]) if place < len(children) else None
    return found, place + 1 if found else index


def _normalise(
    children: list[Any],
    index: int,
    call: norms.Call,
    activation: Activation | None,
    end: int,
    x: Tensor,
    fused: Fused | None = None,
    names: tuple[str, ...] = (),
) -> _Step | None:
    request, weight, bias, mean, variance, counter = call
    name, slope, activation_weight, renews = activation or (None, 0.0, None, False)
    narrows = (
        end < len(children)
        and _native._is_any_autocast_enabled()
        and type(children[end]) in _stock.LAYERS
        and child.is_convolution(children[end])
        and _stock.describe(children[end], False) is not None
    )
    request = new_request((*request[:3], name, slope, *request[5:7], renews, narrows))
    operands = x, weight, bias, None, activation_weight, mean, variance
    arguments = operands, request, counter, fused and fused.moments, fused is not None
    y = _record.as_call_of(children[index], normalise, *arguments)
    if isinstance(y, str):
        return None
    _record.note_fusion([*names, "norm", name])
    return y, end


def _convolve(
    children: list[Any], index: int, upsample: tuple[int, ...] | None, x: Tensor
) -> _Step | None:
    place = index + bool(upsample)
    module = children[place]
    mark = module.__dict__[child.MARK]
    if mark.on_call and not upsample:
        mark.on_call(x)
    call = _stock.describe(module, mark.fast_transforms)
    if call is None:
        return None
    axes, w, bias, layer = call  # a parametrisation has now run, and must not run again
    rank, plain = x.ndim, signature(x, w, bias)
    if not (plain and rank == w.ndim == axes + 2 and _counts_in_ints(layer)):
        return _stock.compute(module, children[index](x) if upsample else x, *call), place + 1
    differentiated = _route.is_differentiated(x, w, bias)
    if upsample and (differentiated or not _upsamples_well(x, layer)):
        x, upsample = children[index](x), None
        plain = signature(x, w, bias)

    at_norm = child.next_at_work(children, place + 1, rank)
    norm = None
    if at_norm < len(children) and child.is_norm(children[at_norm]):
        norm = norms.describe(children[at_norm], rank, layer.channels(w))
    activation, end = activation_at(children, at_norm + 1 if norm else place + 1, rank)
    fused = Fused(upsample, norm, activation, not (differentiated or _learns(norm, activation)))
    y = _record.as_call_of(module, _route.convolve_plain, plain, x, w, bias, layer, fused)

    names = ("upsample", "conv") if upsample else ("conv",)
    if fused.finished:
        _record.note_fusion([*names, norm and "norm", activation and activation.name])
        if (norm or (activation and activation.renews)) and y.stride(1) == 1 and y.is_contiguous():
            y = y.clone(memory_format=torch.contiguous_format)  # as they restride axes of size 1
        return y, end
    step = norm and _normalise(children, at_norm, norm, activation, end, y, fused, names)
    if norm and step and differentiated and cancels_bias(norm, y.shape[1]):
        y.grad_fn.cancels_bias = True
    if upsample and not step:
        _record.note_fusion(names)
    return step or (y, place + 1)


def _counts_in_ints(layer: Any) -> bool:
    return {type(layer.groups), *map(type, layer.stride)} == {int}


def _learns(norm: norms.Call | None, activation: Activation | None) -> bool:
    return torch.is_grad_enabled() and bool(
        _native._any_requires_grad(*(norm[1:5] if norm else ()), activation and activation.weight)
    )


def _upsamples_well(x: Tensor, layer: Any) -> bool:
    """Whether the library turns it into a smaller layer. One channel has no certain layout."""
    steps = *layer.stride, *layer.dilation, layer.groups
    simple = layer.padding_mode == "zeros" and not layer.transposed and {*steps} == {1}
    return simple and x.shape[1] > 1


def cancels_bias(norm: norms.Call, channels: int) -> bool:
    """Whether each channel loses its own mean, so that the bias before has a gradient of zero."""
    request = norm.request
    return not request.frozen and (request.kind != "group" or request.groups == channels)
