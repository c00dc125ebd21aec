"""Presents arrays of any rank, real or complex, to `faltung.conv`."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .. import _C
from .._C import CONV, CONV_WEIGHT_GRAD, UnsupportedError
from .._devices import context_of
from .._frameworks import Arguments, framework_of, sketch
from ._arguments import remember
from ._arrays import COMPLEX64, COMPLEX128, FLOAT32, FLOAT64, NUMPY, Array, Library, Shape, Type

# For each axis of an array: the padding before and after it, or None if it is not filtered.
Padding: TypeAlias = tuple[tuple[int, int] | None, ...]

MAX_AXES = 3
# A last axis that is not filtered, and is shorter than this, is too short for a row of vectors.
SHORT_ROW = 8
# So few outputs leave most of a vector or a warp idle, unless the taps are shared out instead.
FEW_OUTPUTS, MANY_TAPS = 64, 4096
# scipy.ndimage leaves a tap out of the window unless its magnitude is above this.
NEGLIGIBLE = float(np.finfo(np.float64).eps)


class Layer(NamedTuple):
    """A filter as a layer. The arrays' axes are put in `order`, and merged into these shapes."""

    given: tuple[Shape, Shape, Shape, Padding]  # the arguments of layer_of
    broadcast: Shape | None  # the shape that x takes first, if several filters share it
    order: Shape | None  # None if they are in order
    x: Shape
    w: Shape
    out: Shape
    channels_last: bool  # the shapes end in the channels
    padding: tuple[tuple[int, int], ...]
    groups: int
    has_long_sums: bool  # one sample, no padding, and few outputs of many taps

    @property
    def taps(self) -> Shape:
        return self.given[1]


def layer_of(x: Shape, w: Shape, out: Shape, padding: Padding) -> Layer:
    """Of the axes that are not filtered, those on which `w` varies are groups, and the others a
    batch. Where that would need a transposed copy, they become channels or axes with one tap."""
    filtered = [axis for axis, pair in enumerate(padding) if pair is not None]
    if len(filtered) > MAX_AXES:
        raise UnsupportedError(f"the filter spans {len(filtered)} axes, and {MAX_AXES} is the most")
    others = [axis for axis, pair in enumerate(padding) if pair is None and out[axis] > 1]
    channels = [axis for axis in others if w[axis] > 1]
    batch = [axis for axis in others if w[axis] == 1]
    is_bare = not others and all(padding[axis] == (0, 0) for axis in filtered)
    is_dot_product = is_bare and x == w
    spatial = [filtered] if is_dot_product else [[axis] for axis in filtered]
    given = x, w, out, padding
    x = tuple(out[axis] if axis in channels else n for axis, n in enumerate(x))

    def size(shape: Shape, axes: list[int]) -> int:
        return math.prod(shape[axis] for axis in axes)

    def barriers_before(axis: int) -> int:
        return sum(other < axis for other in filtered + channels)

    last = max(filtered + others, default=0)
    for run in [list(axes) for _, axes in itertools.groupby(batch, barriers_before)]:
        if filtered and run[0] < filtered[0]:
            continue
        is_short = size(x, run) < SHORT_ROW
        if filtered and last in run and not channels and (is_short or len(spatial) == MAX_AXES):
            channels = run
        elif len(spatial) < MAX_AXES:
            spatial.append(run)
        else:
            continue
        batch = [axis for axis in batch if axis not in run]

    spatial = sorted(spatial) or [[]]
    channels_last = last in channels
    merged = [batch, *spatial, channels] if channels_last else [batch, channels, *spatial]
    order = [axis for axes in merged for axis in axes]
    single = [axis for axis in range(len(x)) if axis not in order]
    return Layer(
        given,
        None if x == given[0] else x,
        None if order == sorted(order) else (*single, *order),
        tuple(size(x, axes) for axes in merged),
        tuple(size(w, axes) for axes in merged),
        tuple(size(out, axes) for axes in merged),
        channels_last,
        tuple((axes and padding[axes[0]]) or (0, 0) for axes in spatial),
        size(out, channels),
        is_bare and math.prod(out) <= FEW_OUTPUTS and math.prod(w) >= MANY_TAPS,
    )


def correlate(
    library: Library, x: Array, w: Array, out: Array, layer: Layer, options: Arguments
) -> None:
    """Writes `faltung.conv(x, w, **options)` to `out`. All are dense, and of one real type."""
    if options.get("skip_zero_taps"):
        w = library.xp.where(abs(w) > NEGLIGIBLE, w, 0)
    if library is NUMPY and "addend" not in options:
        bound = bind(layer, x.dtype, w.strides == (0,), **options)
        if bound and _C.run_bound(bound, context_of("cpu"), x, w, out):
            return
    if not (layer.order or layer.groups > 1 or "addend" in options):
        x, w, out = x.reshape(layer.x), w.reshape(layer.w), out.reshape(layer.out)
        if layer.has_long_sums and not options.get("skip_zero_taps"):
            _as_weight_grad(library, x, w, out, options)
        else:
            _conv(x, w, out, layer, options)
        return
    if "addend" in options:
        options = options | {"addend": _fold(library, layer, options["addend"], layer.out)}
    if layer.broadcast:
        x = library.xp.broadcast_to(x, layer.broadcast)
    w = _fold(library, layer, w.reshape(layer.taps), layer.w)
    w = library.xp.broadcast_to(w[0][:, None], (layer.groups, 1, *w.shape[2:]))
    target = _fold(library, layer, out, layer.out)
    _conv(_fold(library, layer, x, layer.x), w, target, layer, options)
    if layer.order and not library.may_overlap(target, out):  # folding made a copy
        if layer.channels_last:
            target = library.xp.moveaxis(target, 1, -1)
        out = library.permute(out, layer.order)
        out[...] = target.reshape(out.shape)


@remember
def bind(
    layer: Layer, dtype: Type, is_box: bool, *, backward: bool = False, **options: Any
) -> "_C.Bound | None":
    """The call of `correlate` for NumPy's arrays, unless their axes must be moved or broadcast.

    A box has one broadcast weight. With `backward`, a signal's result is that of both operands
    reversed, which needs no copy: it is the same sums, in the opposite order.
    """
    if layer.order or layer.broadcast:
        return None
    x, w, out = (_sketch(layer, dtype, shape) for shape in (layer.x, layer.w, layer.out))
    # On the CPU, the forward pass of a signal takes dot products by itself.
    if layer.has_long_sums and len(layer.padding) > 1 and not options.get("skip_zero_taps"):
        dy = _backward(w) if options.get("flip") else w
        arguments = {"x": x, "dy": dy, "out": out, "alpha": options.get("alpha", 1)}
        return _C.bind(CONV_WEIGHT_GRAD, arguments | {"precision": "strict"}, sketch.FRAMEWORK)
    strides = (w.strides[1] if w.shape[1] > 1 else 0, 0, *w.strides[2:])
    shape = (layer.groups, 1, *w.shape[2:])
    w = sketch.Sketch("cpu", dtype.name, shape, (0,) * len(shape) if is_box else strides)
    arguments = {"x": x, "w": w, "out": out, "padding": layer.padding, "groups": layer.groups}
    if backward:
        options |= {"out": _backward(out), "padding": [layer.padding[0][::-1]], "flip": False}
    return _C.bind(CONV, arguments | options, sketch.FRAMEWORK)


def _sketch(layer: Layer, dtype: Type, shape: Shape) -> sketch.Sketch:
    """A dense array of one of the layer's shapes, as (batch, channels, spatial...)."""
    axes = [(size, math.prod(shape[axis + 1 :])) for axis, size in enumerate(shape)]
    if layer.channels_last:
        axes.insert(1, axes.pop())
    return sketch.Sketch("cpu", dtype.name, *zip(*axes, strict=True))


def _backward(array: sketch.Sketch) -> sketch.Sketch:
    return dataclasses.replace(array, strides=tuple(-stride for stride in array.strides))


def correlate_complex(
    library: Library, x: Array, w: Array, out: Array, layer: Layer, options: Arguments
) -> None:
    """The same for a complex `out`, from the real and imaginary parts of `x`, `w` or both."""
    real = library.type_of(out.real)
    fill = complex(options.get("padding_value", 0))
    if library.type_of(w) == real and not fill:
        x, out = (library.view(array.reshape(-1), real) for array in (x, out))
        pairs = _layer_of_pairs(*layer.given)
        x, out = x.reshape(pairs.given[0]), out.reshape(pairs.given[2])
        correlate(library, x, w, out, pairs, options | {"padding_value": 0})
        return
    xs, ws = _parts(library, x, real), _parts(library, w, real)
    sums: dict[int, Array] = {}
    for (i, x_part), (j, w_part) in itertools.product(enumerate(xs), enumerate(ws)):
        term = options | {"padding_value": fill.imag if i else fill.real}
        term["alpha"] = -1 if i and j else 1
        if i ^ j in sums:
            term["addend"] = sums[i ^ j]
        else:
            sums[i ^ j] = library.empty(out.shape, real)
        correlate(library, x_part, w_part, sums[i ^ j], layer, term)
    out.real[...], out.imag[...] = sums[0], sums[1]


@remember
def _layer_of_pairs(x: Shape, w: Shape, out: Shape, padding: Padding) -> Layer:
    """To real weights, the two parts of a complex number are one more axis."""
    return layer_of((*x, 2), (*w, 1), (*out, 2), (*padding, None))


def _parts(library: Library, array: Array, real: Type) -> list[Array]:
    if library.type_of(array).kind != "c":
        return [array]
    return [library.dense(array.real, real), library.dense(array.imag, real)]


def _conv(x: Array, w: Array, out: Array, layer: Layer, options: Arguments) -> None:
    """`faltung.conv` without its search for the arrays' common device, which small calls feel."""
    arguments = {"x": x, "w": w, "out": out, "padding": layer.padding, "groups": layer.groups}
    framework = framework_of("x", x)
    framework.run(framework.context(framework.device(x)), CONV, arguments | options)


def _as_weight_grad(library: Library, x: Array, w: Array, out: Array, options: Arguments) -> None:
    """Without padding, the weight gradient is the same sum, with filter and result exchanged."""
    if options.get("flip"):
        w = library.dense(library.xp.flip(w, tuple(range(2, w.ndim))), library.type_of(w))
    arguments = {
        "x": x,
        "dy": w,
        "out": out,
        "alpha": options.get("alpha", 1),
        "precision": "strict",
    }
    framework = framework_of("x", x)
    framework.run(framework.context(framework.device(x)), CONV_WEIGHT_GRAD, arguments)


def _fold(library: Library, layer: Layer, array: Array, shape: Shape) -> Array:
    """The array as (batch, channels, spatial...)."""
    if layer.order is not None:
        array = library.permute(array, layer.order)
    array = array.reshape(shape)
    if layer.channels_last:
        return library.permute(array, (0, len(shape) - 1, *range(1, len(shape) - 1)))
    return array


def is_supported(dtype: Type) -> bool:
    """Objects, strings, times and extended precision are not."""
    return dtype.kind in "biu" or dtype.char in "efdFD"


class Work(NamedTuple):
    """The types in which a filter is computed, and the function that takes them."""

    x: Type
    w: Type
    out: Type
    correlate: Callable[[Library, Array, Array, Array, Layer, Arguments], None]


@functools.cache
def work_of(x: Type, w: Type, single: bool) -> Work:
    real, both = (FLOAT32, COMPLEX64) if single else (FLOAT64, COMPLEX128)
    if "c" not in (x.kind, w.kind):
        return Work(real, real, real, correlate)
    return Work(
        both if x.kind == "c" else real, both if w.kind == "c" else real, both, correlate_complex
    )
