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
from torch.autograd import forward_ad, profiler

from ... import _C, _shapes
from ..._frameworks.torch import FRAMEWORK
from .. import _record
from .._eager import never_compiled
from .._kernel import settings_for, watching
from .._norm import operators as norm_operators
from .._norm.description import accumulator_type, dense_strides
from .._operators import library
from .._watchers import nobody_watches

Place = Sequence[int]  # in a buffer: the axis, the start, the size, and the buffer's own size

_EPILOGUE = "activation", "negative_slope"


class _Call(NamedTuple):
    forward: dict[str, Any]  # the library's arguments
    backward: dict[str, Any]
    transposed: bool
    channels_last: bool
    allow_tf32: bool
    moments_across_batch: bool | None  # None without moments


@functools.cache
def _parse(call: str) -> _Call:
    keywords = json.loads(call)
    own = [keywords.pop(name, None) for name in _Call._fields[3:]]
    backward = {name: each for name, each in keywords.items() if name not in _EPILOGUE}
    transposed = keywords.pop("transposed")
    if not transposed:
        del keywords["output_padding"]
    return _Call(keywords, backward, transposed, *own)


def describe_result(call: str, x: Sequence[int], w: Sequence[int]) -> tuple[Any, Any]:
    """The shapes of the result and of its moments, if any."""
    parsed = _parse(call)
    factors = parsed.forward.get("upsample", [1] * (len(x) - 2))
    sizes = [size * factor for size, factor in zip(x[2:], factors, strict=True)]
    shape = tuple(_shapes.output_shape(parsed.backward, [*x[:2], *sizes], w))
    across = parsed.moments_across_batch
    return shape, None if across is None else (2, 1 if across else shape[0], shape[1])


@functools.lru_cache(maxsize=4096)
def _plan(call: str, x: Sequence[int], w: Sequence[int]) -> tuple[_Call, Any, Any, Any]:
    parsed = _parse(call)
    mode = parsed.forward["padding_mode"]
    if mode in ("reflect", "circular"):  # the library would repeat the pattern
        pairs = _shapes.sides(parsed.backward, x[2:], w[2:])
        if any(max(pair) + (mode == "reflect") > n for pair, n in zip(pairs, x[2:], strict=True)):
            raise RuntimeError(f"{mode} padding {pairs} is too wide for the input {list(x)}")
    shape, moments = describe_result(call, x, w)
    return parsed, shape, dense_strides(shape, parsed.channels_last), moments


def empty(like: Tensor, shape: Sequence[int], dtype: torch.dtype, channels_last: bool) -> Tensor:
    return like.new_empty_strided(shape, dense_strides(shape, channels_last), dtype=dtype)


def part(buffer: Tensor, place: Place) -> Tensor:
    return buffer.narrow(*place[:3])


def _run(name: str, operation: int, settings: Any, arguments: dict[str, Any]) -> None:
    arguments["deterministic"], arguments["prefetch"] = settings[2], settings[5]
    try:
        if _record.listeners or profiler._is_profiler_enabled:
            with watching(name, [arguments.get("x", arguments.get("dy"))]):
                _C.run(settings[0], operation, arguments, FRAMEWORK, None)
        else:
            _C.run(settings[0], operation, arguments, FRAMEWORK, None)
    except MemoryError as error:
        raise torch.OutOfMemoryError(str(error)) from None


def _run_pass(
    name: str, operation: int, settings: Any, call: _Call, arguments: dict[str, Any]
) -> None:
    arguments["tune"] = settings[3]
    if settings[4] and call.allow_tf32:
        arguments["precision"] = "tf32"
    _run(name, operation, settings, arguments)


def _forward(settings: Any, call: _Call, args: Sequence[Any], out: Tensor, moments: Any) -> None:
    """`args` are those of the operator."""
    given = call.forward.copy()
    given["x"], given["w"], given["bias"], given["addend"], given["scale"] = args[:5]
    given["activation_weight"], given["out"], given["moments"] = args[5], out, moments
    if args[6] is not None:
        given["input_moments"], given["input_weight"], given["input_bias"] = args[6:9]
    _run_pass("conv", _C.CONV_TRANSPOSE if call.transposed else _C.CONV, settings, call, given)


def _conv(*args: Any) -> list[Tensor]:
    x, settings = args[0], settings_for(args[0])
    call, shape, strides, sizes = _plan(args[-1], x.shape, args[1].shape)
    y = settings[1](shape, strides, x.dtype)
    moments = sizes and settings[1](sizes, dense_strides(sizes, False), accumulator_type(x.dtype))
    _forward(settings, call, args, y, moments)
    return [y, moments] if sizes else [y]


def _fake_conv(x: Tensor, w: Tensor, *args: Any) -> list[Tensor]:
    shape, sizes = describe_result(args[-1], x.shape, w.shape)
    y = empty(x, shape, x.dtype, _parse(args[-1]).channels_last)
    return [y, x.new_empty(sizes, dtype=accumulator_type(x.dtype))] if sizes else [y]


def _conv_into(buffer: Tensor, place: Place, *args: Any) -> None:
    call = _plan(args[-1], args[0].shape, args[1].shape)[0]
    _forward(settings_for(buffer), call, args, part(buffer, place), None)


def _gradients(
    make: Callable[..., Tensor], x: Tensor, w: Tensor, types: Sequence[Any], call: _Call
) -> list[Any]:
    """Room for those that have a type. The weight is dense, and its gradient has its strides."""
    channels = w.shape[1] * call.backward["groups"] if call.transposed else w.shape[0]
    shapes = x.shape, w.shape, (channels,)
    strides = dense_strides(x.shape, call.channels_last), w.stride(), (1,)
    columns = zip(shapes, strides, types, strict=True)
    return [dtype and make(tuple(shape), steps, dtype) for shape, steps, dtype in columns]


def _backward(dy: Tensor, x: Tensor, w: Tensor, *args: Any) -> list[Tensor]:
    settings, call = settings_for(dy), _parse(args[3])
    dx, dw, dbias = _gradients(settings[1], x, w, args[:3], call)
    if dx is not None:
        given = call.backward | {"dy": dy, "w": w, "out": dx}
        _run_pass("conv_input_grad", _C.CONV_INPUT_GRAD, settings, call, given)
    if dw is not None:
        given = call.backward | {"x": x, "dy": dy, "out": dw}
        _run_pass("conv_weight_grad", _C.CONV_WEIGHT_GRAD, settings, call, given)
    if dbias is not None:
        _run("bias_grad", _C.BIAS_GRAD, settings, {"dy": dy, "out": dbias, "batched": True})
    return [each for each in (dx, dw, dbias) if each is not None]


def _fake_backward(dy: Tensor, x: Tensor, w: Tensor, *args: Any) -> list[Tensor]:
    def make(shape: Any, strides: Any, dtype: torch.dtype) -> Tensor:
        return dy.new_empty_strided(shape, strides, dtype=dtype)

    return [each for each in _gradients(make, x, w, args[:3], _parse(args[3])) if each is not None]


_NORM = (
    "Tensor x, str? kind, Tensor? weight, Tensor? bias, Tensor? addend, Tensor? activation_weight, "
    "Tensor? moments, int groups, float epsilon, str? activation, float negative_slope"
)
_NORM_NAMES = [parameter.split()[1] for parameter in _NORM.split(",")]


def _norm_into(buffer: Tensor, place: Place, *args: Any) -> None:
    arguments = dict(zip(_NORM_NAMES, args, strict=True), out=part(buffer, place))
    _run("norm", _C.NORM, settings_for(buffer), arguments)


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
        if (
            len(args) == count
            and type(args[0]) is Tensor
            and not (kwargs or torch.is_grad_enabled() or forward_ad._current_level >= 0)
            and nobody_watches()
        ):
            return kernel(*args)
        return dispatch(*args, **kwargs)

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
