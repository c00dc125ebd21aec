"""The library's calls for a layer and its input, on sketches. They follow _route.py, _fusion/ and
_norm/, and the tests hold them together."""

import functools
import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from ... import _conv, _norm
from ..._frameworks.sketch import Sketch
from .._fusion import children as child
from .._fusion import sequence
from .._fusion.convolution import FEWEST_FOR_MOMENTS, FEWEST_TO_FOLD
from .._layout import is_channels_last
from .._norm import stock as norms
from .._norm.description import Norm, accumulator_type, dense_strides
from .inputs import Image, layer_of, result_of, weight_of, weight_shape

Call = functools.partial[Any]
Calls = tuple[list[Call], list[Call]]  # of the forward pass, and of the backward pass


class Mode(NamedTuple):
    """What all layers of a step have in common."""

    device: str
    dtype: torch.dtype  # of the convolutions
    widens_norms: bool  # autocast runs a group norm in float32
    records: bool  # autograd does
    tf32: bool
    deterministic: bool

    def sketch(self, shape: Iterable[int], dtype: torch.dtype, last: bool = False) -> Sketch:
        shape = tuple(shape)
        strides = dense_strides(shape, last) if len(shape) > 1 else (1,)
        return Sketch(self.device, str(dtype).removeprefix("torch."), shape, strides)

    def image(self, image: Image, dtype: torch.dtype | None = None) -> Sketch:
        return self.sketch(image.shape, dtype or self.dtype, image.channels_last)

    def like(self, vector: Tensor | None) -> Sketch | None:
        return None if vector is None else self.sketch(vector.shape, vector.dtype)


class Followers(NamedTuple):
    """What a Sequential may fuse with one of its children."""

    norm: nn.Module | None = None
    activation: child.Activation | None = None
    feeds_convolution: bool = False


def followers_in(modules: Iterable[nn.Module], rank: int) -> dict[int, Followers]:
    """By the id of each convolution and norm that starts a run."""
    found: dict[int, Followers] = {}
    for module in modules:
        if child.MARK not in vars(module) or not child.is_plain_sequence(module):
            continue
        children: list[Any] = [*module._modules.values()]
        for index, starter in enumerate(children):  # the list may grow behind the index
            norm, end = None, index + 1
            if child.is_convolution(starter):
                place = child.next_at_work(children, end, rank)
                if place < len(children) and child.is_norm(children[place]):
                    norm, end = children[place], place + 1
            elif not child.is_norm(starter):
                continue
            activation, end = sequence.activation_at(children, end, rank)
            if index + 1 < len(children):
                feeds = end < len(children) and child.is_convolution(children[end])
                found.setdefault(id(starter), Followers(norm, activation, feeds))
    return found


def of_convolution(module: _ConvNd, x: Image, after: Followers, mode: Mode) -> Calls:
    """With those of the norm that follows it."""
    y, weight, bias = (
        result_of(module, x, mode.records),
        weight_of(module),
        module._parameters.get("bias"),
    )
    x = x._replace(channels_last=y.channels_last) if module.groups > 1 else x
    norm = None if after.norm is None else norms.describe(after.norm, len(y.shape), y.channels)
    is_fused = not sequence.is_small(module, math.prod(x.shape))

    # Under autocast, the library takes float32 parameters, unless autograd saves a rounded weight.
    is_wide = weight.dtype is torch.float32 and mode.dtype.itemsize == 2
    is_wide = is_wide and (not y.requires_grad or "weight" in module._parameters)
    wide_type = torch.float32 if is_wide else mode.dtype
    w_type = mode.dtype if y.requires_grad else wide_type
    w = mode.sketch(weight_shape(module), w_type, is_channels_last(weight))
    per_channel = mode.sketch([y.channels], wide_type)
    options: dict[str, Any] = layer_of(module).keywords(len(x.sizes)) | {
        "precision": "tf32" if mode.tf32 else "default",
        "fast_transforms": vars(module)[child.MARK].fast_transforms,
        "deterministic": mode.deterministic,
    }

    epilogue = _epilogue(y, norm, after.activation, mode) if is_fused else {}
    keywords = options | {"bias": None if bias is None else per_channel} | epilogue
    function: Any = _conv.conv_transpose if keywords.pop("transposed") else _conv.conv
    if not module.transposed:
        del keywords["output_padding"]
    source, result = mode.image(x), mode.image(y)
    forward = [Call(function, source, w, out=result, **keywords)]
    backward: list[Call] = []
    if norm and "scale" not in epilogue:
        later, backward = _of_norm(after.norm, norm, y, after, mode, epilogue.get("moments"))
        forward += later

    if mode.records and x.requires_grad:
        backward.append(Call(_conv.conv_input_grad, result, w, out=source, **options))
    if mode.records and weight.requires_grad:
        out = mode.sketch(w.shape, wide_type, y.channels_last)
        backward.append(Call(_conv.conv_weight_grad, source, result, out=out, **options))
    is_cancelled = is_fused and norm and sequence.cancels_bias(norm, y.channels)
    if mode.records and bias is not None and bias.requires_grad and not is_cancelled:
        backward.append(Call(_conv.bias_grad, result, out=per_channel))
    return forward, backward


def _epilogue(
    y: Image, norm: norms.Call | None, activation: child.Activation | None, mode: Mode
) -> dict[str, Any]:
    elements, accumulators = math.prod(y.shape), accumulator_type(mode.dtype)
    if norm and not norm.request.frozen:
        samples = 1 if norm.request.kind == "batch" else y.batch
        moments = mode.sketch((2, samples, y.channels), accumulators)
        return {"moments": moments} if elements >= FEWEST_FOR_MOMENTS else {}
    if y.requires_grad or (norm and elements < FEWEST_TO_FOLD):
        return {}
    folded = mode.sketch([y.channels], accumulators)
    return _activated(activation, mode) | ({"scale": folded, "bias": folded} if norm else {})


def _activated(activation: child.Activation | None, mode: Mode) -> dict[str, Any]:
    if activation is None:
        return {}
    name, slope, weight, _ = activation
    return {"activation": name, "negative_slope": slope, "activation_weight": mode.like(weight)}


def of_norm(module: nn.Module, x: Image, after: Followers, mode: Mode) -> Calls:
    call = norms.describe(module, len(x.shape), x.channels)
    return _of_norm(module, call, x, after, mode) if call else ([], [])


def _of_norm(
    module: Any,
    call: norms.Call,
    x: Image,
    after: Followers,
    mode: Mode,
    moments: Sketch | None = None,
) -> Calls:
    request, y = call.request, result_of(module, x, mode.records)
    widens = mode.widens_norms and request.kind == "group" and not after.feeds_convolution
    source, result = mode.image(y), mode.image(y, torch.float32 if widens else None)
    sizes = Norm(*request[:7], mode.dtype, (), False).statistics_shape(y.shape)
    keywords: dict[str, Any] = _activated(after.activation, mode) | {
        "kind": request.kind,
        "weight": mode.like(call.weight),
        "bias": mode.like(call.bias),
        "groups": request.groups,
        "frozen": request.frozen,
        "running_mean": mode.like(call.mean),
        "running_variance": mode.like(call.variance),
    }
    if y.requires_grad and sizes:
        keywords["statistics"] = mode.sketch(sizes, accumulator_type(mode.dtype))
    forward = [Call(_norm.norm, source, moments=moments, out=result, **keywords)]
    if not y.requires_grad:
        return forward, []
    if not request.frozen:
        keywords |= {"running_mean": None, "running_variance": None}
    parameters = call.weight, call.bias, after.activation and after.activation.weight
    wanted = (
        mode.like(each) if each is not None and each.requires_grad else None for each in parameters
    )
    out = _norm.NormGrads(source if x.requires_grad else None, None, *wanted)
    return forward, [Call(_norm.norm_grad, source, result, out=out, **keywords)]


def of_step(
    inputs: Iterable[tuple[Any, Image]], followers: dict[int, Followers], mode: Mode
) -> Iterator[Calls]:
    """For each converted layer, but for norms that their convolutions have covered."""
    covered = {id(each.norm) for each in followers.values()}
    for module, x in inputs:
        if child.MARK in vars(module) and id(module) not in covered:
            of_layer: Any = of_convolution if isinstance(module, _ConvNd) else of_norm
            yield of_layer(module, x, followers.get(id(module), Followers()), mode)
