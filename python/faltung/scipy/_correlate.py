"""Presents arrays of any rank, real or complex, to `faltung.conv`."""

import functools
import itertools
import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._C import UnsupportedError
from .._conv import conv
from ._arrays import Array, Library, Shape, Type

# For each axis of an array: the padding before and after it, or None if it is not filtered.
Padding: TypeAlias = tuple[tuple[int, int] | None, ...]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
INT64 = np.dtype(np.int64)

MAX_AXES = 3
# A last axis that is not filtered, and is shorter than this, is too short for a row of vectors.
SHORT_ROW = 8
# scipy.ndimage leaves a tap out of the window unless its magnitude is above this.
NEGLIGIBLE = float(np.finfo(np.float64).eps)


class Layer(NamedTuple):
    """A filter as a layer. The arrays' axes are put in `order`, and merged into these shapes."""

    broadcast: Shape | None  # the shape that x takes first, if several filters share it
    order: Shape | None  # None if they are in order
    x: Shape
    w: Shape
    out: Shape
    channels_last: bool  # the shapes end in the channels
    padding: tuple[tuple[int, int], ...]
    groups: int


@functools.lru_cache(maxsize=1024)
def layer_of(x: Shape, w: Shape, out: Shape, padding: Padding) -> Layer:
    """Of the axes that are not filtered, those on which `w` varies are groups, and the others a
    batch. Where that would need a transposed copy, they become channels or axes with one tap."""
    filtered = [axis for axis, pair in enumerate(padding) if pair is not None]
    if len(filtered) > MAX_AXES:
        raise UnsupportedError(f"the filter spans {len(filtered)} axes, and {MAX_AXES} is the most")
    others = [axis for axis, pair in enumerate(padding) if pair is None and out[axis] > 1]
    channels = [axis for axis in others if w[axis] > 1]
    batch = [axis for axis in others if w[axis] == 1]
    spatial = [[axis] for axis in filtered]
    given, x = x, tuple(out[axis] if axis in channels else n for axis, n in enumerate(x))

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
        None if x == given else x,
        None if order == sorted(order) else (*single, *order),
        tuple(size(x, axes) for axes in merged),
        tuple(size(w, axes) for axes in merged),
        tuple(size(out, axes) for axes in merged),
        channels_last,
        tuple((axes and padding[axes[0]]) or (0, 0) for axes in spatial),
        size(out, channels),
    )


def correlate(
    library: Library, x: Array, w: Array, out: Array, padding: Padding, options: dict[str, Any]
) -> None:
    """Writes `faltung.conv(x, w, **options)` to the dense `out`, whose precision all three have.

    They have one rank, as an `addend` has, and are broadcast along axes that are not filtered.
    """
    if library.type_of(out).kind != "c":
        _correlate_real(library, x, w, out, padding, options)
        return
    real = library.type_of(out.real)
    fill = complex(options.get("padding_value", 0))
    xs, ws = _parts(library, x, real), _parts(library, w, real)
    sums: dict[int, Array] = {}
    for (i, x_part), (j, w_part) in itertools.product(enumerate(xs), enumerate(ws)):
        term = options | {"padding_value": fill.imag if i else fill.real}
        term["alpha"] = options.get("alpha", 1) * (-1 if i and j else 1)
        if i ^ j in sums:
            term["addend"] = sums[i ^ j]
        else:
            sums[i ^ j] = library.empty(out.shape, real)
        _correlate_real(library, x_part, w_part, sums[i ^ j], padding, term)
    out.real[...] = sums[0]
    out.imag[...] = sums.get(1, 0)


def _parts(library: Library, array: Array, real: Type) -> list[Array]:
    if library.type_of(array).kind != "c":
        return [array]
    return [library.dense(array.real, real), library.dense(array.imag, real)]


def _correlate_real(
    library: Library, x: Array, w: Array, out: Array, padding: Padding, options: dict[str, Any]
) -> None:
    layer = layer_of(x.shape, w.shape, out.shape, padding)
    if options.get("skip_zero_taps"):
        w = library.xp.where(abs(w) > NEGLIGIBLE, w, 0)
    target = _fold(library, layer, out, layer.out)
    if "addend" in options:
        options = options | {"addend": _fold(library, layer, options["addend"], layer.out)}
    if layer.broadcast:
        x = library.xp.broadcast_to(x, layer.broadcast)
    x, w = _fold(library, layer, x, layer.x), _fold(library, layer, w, layer.w)
    if layer.groups > 1:
        w = library.xp.broadcast_to(w[0][:, None], (layer.groups, 1, *w.shape[2:]))
    conv(x, w, padding=layer.padding, groups=layer.groups, out=target, **options)
    if layer.order is not None and not library.may_overlap(target, out):  # folding made a copy
        if layer.channels_last:
            target = library.xp.moveaxis(target, 1, -1)
        out = library.permute(out, layer.order)
        out[...] = target.reshape(out.shape)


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


def largest(array: Array) -> float:
    """The greatest magnitude in a real array, or NaN if it has one. This waits for a GPU."""
    return max(float(array.max()), -float(array.min()))


def store_integers(library: Library, sums: Array, out: Array) -> None:
    """Truncates, and wraps around as SciPy does. A direct cast would saturate on a GPU."""
    out[...] = library.dense(sums, INT64)
