"""The operators that only compiled graphs hold. They have no derivatives: steps.py has those.

`call` is JSON, with the keywords of faltung.conv and those of `_Call`. One string costs the host
less than a dozen arguments would, and is the key to all that can be worked out ahead.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ... import _shapes
from .._binding import NoMemoryError
from .._eager import never_compiled
from .._kernel import launcher, settings_for
from .._layer import BIAS_GRAD, FORWARD, INPUT_GRAD, WEIGHT_GRAD, Fusion, Layer, describe
from .._norm import kernel as norm_kernel
from .._norm import operators as norm_operators
from .._norm.description import Norm, accumulator_type, dense_strides
from .._operators import library
from .._watchers import nobody_watches

Place = Sequence[int]  # in a buffer: the axis, the start, the size, and the buffer's own size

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


def part(buffer: Tensor, place: Place) -> Tensor:
    return buffer.narrow(*place[:3])


def _moments(make: Callable[..., Tensor], x: Tensor, w: Tensor, call: _Call) -> Tensor:
    """Room for those of the result, from make(shape, strides, dtype)."""
    samples, channels = 1 if call.moments_across_batch else x.shape[0], call.layer.channels(w)
    layout = (2, samples, channels), (samples * channels, channels, 1)
    return make(*layout, accumulator_type(x.dtype))


def _maker(like: Tensor) -> Callable[..., Tensor]:
    return lambda shape, strides, dtype: like.new_empty_strided(shape, strides, dtype=dtype)


def _conv(x: Tensor, w: Tensor, *args: Any, out: Tensor | None = None) -> list[Tensor]:
    """The tensors among `args` are the first fields of a Fusion."""
    settings, call = settings_for(x), _parse(args[-1], w.dim() - 2)
    moments = None if call.moments_across_batch is None else _moments(settings[1], x, w, call)
    fusion = *args[:-1], moments, out, *call.options
    y = launcher()(settings, FORWARD, x, w, None, call.layer, False, fusion)
    return [y] if moments is None else [y, moments]


def _fake_conv(x: Tensor, w: Tensor, *args: Any) -> list[Tensor]:
    call = _parse(args[-1], w.dim() - 2)
    shape = describe_result(args[-1], x.shape, w.shape)
    y = empty(x, shape, x.dtype, bool(call.layer.channels_last))
    return [y] if call.moments_across_batch is None else [y, _moments(_maker(x), x, w, call)]


def _conv_into(buffer: Tensor, place: Place, *args: Any) -> None:
    _conv(*args, out=part(buffer, place))


def _backward(dy: Tensor, x: Tensor, w: Tensor, *args: Any) -> list[Tensor]:
    """Those gradients that have a type. The weight is dense, and its gradient has its strides."""
    for_x, for_w, for_bias, text = args
    launch, settings, call = launcher(), settings_for(dy), _parse(text, w.dim() - 2)
    layer, upsample, found = call.layer, call.fusion.upsample, []
    if for_x:
        fusion = Fusion(upsample=upsample) if upsample else None
        found.append(launch(settings, INPUT_GRAD, dy, w, x.shape, layer, False, fusion))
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
    return [_maker(dy)(*each) for each in zip(shapes, strides, args[:3], strict=True) if each[2]]


_NORM = (
    "Tensor x, str? kind, Tensor? weight, Tensor? bias, Tensor? addend, Tensor? activation_weight, "
    "Tensor? moments, int groups, float epsilon, str? activation, float negative_slope"
)


def _norm_into(buffer: Tensor, place: Place, x: Tensor, kind: str | None, *args: Any) -> None:
    *tensors, moments, groups, epsilon, activation, slope = args
    norm = Norm(kind, groups, epsilon, activation, slope, False, 0.0, buffer.dtype, (), False)
    norm_kernel.forward((x, *tensors, None, None), norm, moments, part(buffer, place), False)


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


def _nothing(*_: Any) -> None:
    """An operator that only writes has no result to describe."""


def _skip_dispatcher(name: str, kernel: Callable[..., Any]) -> None:
    """Inductor's code calls each operator through the dispatcher, whose round trips from Python
    take longer than a small layer. Where it would only come to the kernel, go there at once."""
    operator = getattr(torch.ops.faltung, name).default
    dispatch, count = operator._op, len(operator._schema.arguments)

    @never_compiled
    def call(*args: Any, **kwargs: Any) -> Any:
        direct = (
            len(args) == count
            and type(args[0]) is Tensor
            and not (kwargs or torch.is_grad_enabled() or forward_ad._current_level >= 0)
            and nobody_watches()
        )
        try:
            return kernel(*args) if direct else dispatch(*args, **kwargs)
        except NoMemoryError as error:
            raise torch.OutOfMemoryError(str(error)) from None

    operator._op = call


def _define(name: str, schema: str, kernel: Callable[..., Any], fake: Callable[..., Any]) -> None:
    tags = [torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides]
    torch.library.define(f"faltung::{name}", schema, lib=library, tags=tags)
    library.impl(name, never_compiled(kernel), "CompositeExplicitAutograd")
    torch.library.register_fake(f"faltung::{name}", fake, lib=library)


_CONV = (
    "Tensor x, Tensor w, Tensor? bias, Tensor? addend, Tensor? scale, Tensor? activation_weight, "
    "Tensor? input_moments, Tensor? input_weight, Tensor? input_bias, str call"
)
_INTO = "Tensor(a!) buffer, int[] place"

_define("fused_conv", f"({_CONV}) -> Tensor[]", _conv, _fake_conv)
_define("fused_conv_into", f"({_INTO}, {_CONV}) -> ()", _conv_into, _nothing)
_define(
    "fused_conv_backward",
    "(Tensor dy, Tensor x, Tensor w, ScalarType? dx, ScalarType? dw, ScalarType? dbias, str call) "
    "-> Tensor[]",
    _backward,
    _fake_backward,
)
_define("norm_into", f"({_INTO}, {_NORM}) -> ()", _norm_into, _nothing)
_define(
    "fold_batch_norms",
    "(Tensor[] tensors, bool[] given, float epsilon, bool double) -> (Tensor scale, Tensor shift)",
    _fold,
    _fold,
)

_skip_dispatcher("fused_conv", _conv)
_skip_dispatcher("fused_conv_into", _conv_into)
_skip_dispatcher("fused_conv_backward", _backward)
_skip_dispatcher("norm", norm_operators._forward)
_skip_dispatcher("norm_into", _norm_into)
_skip_dispatcher("norm_backward", norm_operators._backward)
