"""The convolutions of compiled graphs. They have no derivatives: steps.py has those.

A weight may be float32 beside a 16-bit input. `call` is JSON, with the keywords of faltung.conv and
those of `_Call`. One string costs the host less than a dozen arguments would, and is the key to all
that can be worked out ahead.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import _shapes
from .._kernel import launcher, settings_for
from .._layer import BIAS_GRAD, FORWARD, INPUT_GRAD, WEIGHT_GRAD, Fusion, Layer, describe
from .._norm.description import accumulator_type, dense_strides
from .define import INTO, Place, define, maker, nothing, part

_OPTIONS = Fusion._fields.index("activation")  # the fields before it are tensors


class _Call(NamedTuple):
    layer: Layer
    fusion: Fusion  # without its tensors
    options: tuple[Any, ...]  # that fusion's other fields
    moments_across_batch: bool | None  # None without moments


@functools.cache
def _parse(call: str, axes: int) -> _Call:
    keywords = json.loads(call)
    across = keywords.pop("moments_across_batch", None)
    fusion = Fusion(**{name: keywords.pop(name) for name in Fusion._fields if name in keywords})
    own = {name: keywords.pop(name) for name in ("channels_last", "allow_tf32") if name in keywords}
    return _Call(describe(axes, **keywords)._replace(**own), fusion, fusion[_OPTIONS:], across)


def describe_result(call: str, x: Sequence[int], w: Sequence[int]) -> list[int]:
    axes = len(x) - 2
    layer, fusion, *_ = _parse(call, axes)
    sizes = [size * n for size, n in zip(x[2:], fusion.upsample or [1] * axes, strict=True)]
    return _shapes.output_shape(layer.keywords(axes), [*x[:2], *sizes], w)


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype, channels_last: bool) -> Tensor:
    return like.new_empty_strided(shape, dense_strides(shape, channels_last), dtype=dtype)


def _moments(make: Callable[..., Tensor], x: Tensor, w: Tensor, call: _Call) -> Tensor:
    """Room for those of the result, from make(shape, strides, dtype)."""
    samples, channels = 1 if call.moments_across_batch else x.shape[0], call.layer.channels(w)
    layout = (2, samples, channels), (samples * channels, channels, 1)
    return make(*layout, accumulator_type(x.dtype))


def _conv(x: Tensor, w: Tensor, *args: Any, out: Tensor | None = None) -> list[Tensor]:
    """The tensors among `args` are the first fields of a Fusion."""
    settings, call = settings_for(x), _parse(args[-1], w.dim() - 2)
    moments = None if call.moments_across_batch is None else _moments(settings[1], x, w, call)
    fusion = *args[:-1], moments, out, *call.options
    y = launcher()(settings, FORWARD, x, w, None, call.layer, True, fusion)
    return [y] if moments is None else [y, moments]


def _fake_conv(x: Tensor, w: Tensor, *args: Any) -> list[Tensor]:
    call = _parse(args[-1], w.dim() - 2)
    shape = describe_result(args[-1], x.shape, w.shape)
    y = empty(x, shape, x.dtype, bool(call.layer.channels_last))
    return [y] if call.moments_across_batch is None else [y, _moments(maker(x), x, w, call)]


def _conv_into(buffer: Tensor, place: Place, *args: Any) -> None:
    _conv(*args, out=part(buffer, place))


def _backward(dy: Tensor, x: Tensor, w: Tensor, *args: Any) -> list[Tensor]:
    """Those gradients that have a type. The weight is dense, and its gradient has its strides."""
    for_x, for_w, for_bias, text = args
    launch, settings, call = launcher(), settings_for(dy), _parse(text, w.dim() - 2)
    layer, upsample, found = call.layer, call.fusion.upsample, []
    if for_x:
        fusion = Fusion(upsample=upsample) if upsample else None
        found.append(launch(settings, INPUT_GRAD, dy, w, x.shape, layer, True, fusion))
    if for_w:
        shape = tuple(w.shape)
        fusion = Fusion(out=settings[1](shape, w.stride(), for_w), upsample=upsample)
        found.append(launch(settings, WEIGHT_GRAD, x, dy, shape, layer, False, fusion))
    if for_bias:
        found.append(launch(settings, BIAS_GRAD, dy, None, None, layer, for_bias is torch.float32))
    return found


def _fake_backward(dy: Tensor, x: Tensor, w: Tensor, *args: Any) -> list[Tensor]:
    layer = _parse(args[3], w.dim() - 2).layer
    shapes = x.shape, w.shape, (layer.channels(w),)
    strides = dense_strides(x.shape, bool(layer.channels_last)), w.stride(), (1,)
    return [maker(dy)(*each) for each in zip(shapes, strides, args[:3], strict=True) if each[2]]


def _fold(
    tensors: list[Tensor], given: Sequence[bool], epsilon: float, double: bool
) -> tuple[Tensor, Tensor]:
    """A few of PyTorch's kernels serve all layers, where Inductor would launch one for each."""
    with torch._C._DisableAutocast():  # its cat refuses the other 16-bit type
        table = torch.cat(tensors).to(torch.float64 if double else torch.float32)
    rows = iter(table.view(sum(given), -1).unbind())
    mean, variance, weight, bias, conv_bias = (next(rows) if each else None for each in given)
    assert mean is not None
    assert variance is not None
    scale = (variance + epsilon).rsqrt_()
    scale = scale if weight is None else scale.mul_(weight)
    shift = (-mean if conv_bias is None else conv_bias - mean).mul_(scale)
    return scale, shift if bias is None else shift.add_(bias)


def _round_all(weights: list[Tensor], dtype: torch.dtype) -> Tensor:
    with torch._C._DisableAutocast():
        return torch.cat(weights).to(dtype)


_CONV = (
    "Tensor x, Tensor w, Tensor? bias, Tensor? addend, Tensor? scale, Tensor? activation_weight, "
    "Tensor? input_moments, Tensor? input_weight, Tensor? input_bias, str call"
)

define("fused_conv", f"({_CONV}) -> Tensor[]", _conv, _fake_conv)
define("fused_conv_into", f"({INTO}, {_CONV}) -> ()", _conv_into, nothing)
define(
    "fused_conv_backward",
    "(Tensor dy, Tensor x, Tensor w, ScalarType? dx, ScalarType? dw, ScalarType? dbias, str call) "
    "-> Tensor[]",
    _backward,
    _fake_backward,
)
define(
    "fold_batch_norms",
    "(Tensor[] tensors, bool[] given, float epsilon, bool double) -> (Tensor scale, Tensor shift)",
    _fold,
)
define("round_all", "(Tensor[] weights, ScalarType dtype) -> Tensor", _round_all)
