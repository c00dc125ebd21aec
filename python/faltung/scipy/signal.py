"""The convolutions of `scipy.signal`, with its signatures. All its other names are here too."""

import functools
import math
import warnings
from typing import Any, NamedTuple

import numpy as np
import scipy.signal

from .._C import UnsupportedError
from ._arrays import NUMPY, Array, Library, Shape, Type, library_of
from ._correlate import (
    FLOAT32,
    FLOAT64,
    Layer,
    is_supported,
    largest,
    layer_of,
    store_integers,
    work_of,
)
from ._fallback import ArgumentError, axes_of, choice, plain, stands_in

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve", "oaconvolve"]

_MODES = {name: name for name in ("full", "valid", "same")}
_METHODS = {"auto": None, "direct": False, "fft": True}
_BOUNDARIES = {
    "fill": "zeros",
    "pad": "zeros",
    "wrap": "circular",
    "circular": "circular",
    "symm": "symmetric",
    "symmetric": "symmetric",
}

# Sums of integers are exact in float64 up to the first; an FFT's round to that up to the second.
_MAX_DIRECT_SUM, _MAX_FFT_SUM = 2.0**53, 2.0**44

_stands_in = stands_in(scipy.signal)


def __getattr__(name: str) -> Any:
    if name in scipy.signal.__all__:
        return getattr(scipy.signal, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@_stands_in
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    """As `scipy.signal.convolve`. An FFT may run only where SciPy would take one."""
    return _by_method(in1, in2, mode, method, flip=True)


@_stands_in
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    """As `scipy.signal.correlate`. An FFT may run only where SciPy would take one."""
    return _by_method(in1, in2, mode, method, flip=False)


@_stands_in
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    """As `scipy.signal.convolve2d`. No FFT runs."""
    return _in_2d(in1, in2, mode, boundary, fillvalue, flip=True)


@_stands_in
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    """As `scipy.signal.correlate2d`. No FFT runs."""
    return _in_2d(in1, in2, mode, boundary, fillvalue, flip=False)


@_stands_in
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    """As `scipy.signal.fftconvolve`. An FFT runs where it is faster than plain sums."""
    return _by_fft(in1, in2, mode, axes)


@_stands_in
def oaconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    """As `scipy.signal.oaconvolve`, and the same as `fftconvolve` here, which also cuts tiles."""
    return _by_fft(in1, in2, mode, axes)


class _Geometry(NamedTuple):
    """A convolution as a filter `w` that slides over `x`."""

    swapped: bool  # x is in2, and w is in1
    crops: tuple[tuple[slice, ...], tuple[slice, ...]] | None  # the parts of x and w that count
    layer: Layer
    shape: Shape  # of the result


@functools.lru_cache(maxsize=1024)
def _geometry(
    first: Shape, second: Shape, mode: str, axes: Shape, zeros: bool = True, late: bool = False
) -> _Geometry:
    """Convolves along `axes`, and broadcasts along the others.

    Only with `zeros` as the padding may the larger operand be taken as x. With `late`, "same" takes
    the later of two equally central parts of the full result.
    """
    larger = {first[axis] > second[axis] for axis in axes if first[axis] != second[axis]}
    if mode == "valid" and len(larger) > 1:
        raise ArgumentError(
            f"in1 has the shape {tuple(first)} and in2 {tuple(second)}; "
            "in the mode 'valid', one must fit into the other"
        )
    swapped = zeros and math.prod(first[a] for a in axes) < math.prod(second[a] for a in axes)
    x_crop, w_crop, shape = [slice(None)] * len(first), [slice(None)] * len(first), []
    padding: list[tuple[int, int] | None] = [None] * len(first)
    for axis, (m, n) in enumerate(zip(first, second, strict=True)):
        size, taps = (n, m) if swapped else (m, n)
        if axis not in axes and m != n and 1 not in (m, n):
            raise ArgumentError(f"in1 has {m} and in2 {n} elements on axis {axis}, not in axes")
        full = m + n - 1 if axis in axes else max(m, n)
        valid = abs(m - n) + 1 if axis in axes else full
        length = {"full": full, "same": m, "valid": valid}[mode]
        start = (full - length + late) // 2
        shape.append(length)
        if axis in axes and taps > 1:
            before, after = taps - 1 - start, start + length - size
            padding[axis] = max(before, 0), max(after, 0)
            if before < 0 or after < 0:
                x_crop[axis] = slice(max(-before, 0), size + min(after, 0))
        elif length < full:
            (x_crop if size > 1 else w_crop)[axis] = slice(start, start + length)
    whole = all(crop == slice(None) for crop in x_crop + w_crop)
    crops = None if whole else (tuple(x_crop), tuple(w_crop))
    x, w = (second, first) if swapped else (first, second)
    layer = layer_of(_cropped(x, x_crop), _cropped(w, w_crop), tuple(shape), tuple(padding))
    return _Geometry(swapped, crops, layer, tuple(shape))


def _cropped(shape: Shape, crops: list[slice]) -> Shape:
    return tuple(len(range(size)[crop]) for size, crop in zip(shape, crops, strict=True))


def _operands(in1: Any, in2: Any) -> tuple[Library, Array, Array, Type]:
    """The first argument's library, both as its arrays, and their common type."""
    library = library_of(in1)
    a, b = library.asarray("in1", in1), library.asarray("in2", in2)
    if a.ndim != b.ndim:
        raise ArgumentError(f"in1 has {a.ndim} axes and in2 {b.ndim}; they must have as many")
    if a.ndim == 0 or 0 in a.shape or 0 in b.shape:
        raise UnsupportedError("an operand is empty, or has no axes")
    return library, a, b, _common_type(library.type_of(a), library.type_of(b))


@functools.cache
def _common_type(first: Type, second: Type) -> Type:
    if not (is_supported(first) and is_supported(second)):
        raise UnsupportedError(f"the operands are of {first} and {second}")
    return np.promote_types(first, second)


@functools.lru_cache(maxsize=1024)
def _scipy_takes_fft(first: Shape, second: Shape, mode: str) -> bool:
    operands = (np.broadcast_to(0.0, shape) for shape in (first, second))
    return bool(scipy.signal.choose_conv_method(*operands, mode) == "fft")


def _by_method(in1: Any, in2: Any, mode: Any, method: Any, flip: bool) -> Array:
    library, a, b, dtype = _operands(in1, in2)
    mode = choice("mode", mode, _MODES)
    geometry = _geometry(a.shape, b.shape, mode, tuple(range(a.ndim)))
    fft = choice("method", method, _METHODS)
    if fft is None:
        fft = _scipy_takes_fft(a.shape, b.shape, mode)
    out = _run(library, a, b, dtype, geometry, {"flip": flip, "fast_transforms": fft})
    if fft and library is NUMPY and dtype.kind in "fc" and not np.isfinite(out).all():
        warnings.warn(
            "Use of fft convolution may have spread a NaN or an infinity beyond its windows; "
            "method='direct' keeps it there",
            RuntimeWarning,
            stacklevel=4,
        )
    return out


def _in_2d(in1: Any, in2: Any, mode: Any, boundary: Any, fillvalue: Any, flip: bool) -> Array:
    library, a, b, dtype = _operands(in1, in2)
    if a.ndim != 2:
        raise ArgumentError(f"in1 and in2 have {a.ndim} axes; they must have 2")
    mode, padding_mode = choice("mode", mode, _MODES), choice("boundary", boundary, _BOUNDARIES)
    fill = _fill_value(fillvalue, dtype) if padding_mode == "zeros" else 0
    if mode == "valid":
        padding_mode, fill = "zeros", 0
    zeros = padding_mode == "zeros" and fill == 0
    geometry = _geometry(a.shape, b.shape, mode, (0, 1), zeros, not flip)
    if mode == "valid" and geometry.swapped and not flip and dtype.kind == "c":
        raise UnsupportedError("SciPy conjugates this result, unlike in `correlate`; use that")
    options = {"flip": flip, "padding_mode": padding_mode, "padding_value": fill}
    return _run(library, a, b, dtype, geometry, options)


def _fill_value(fillvalue: Any, dtype: Type) -> Any:
    value = fillvalue.item() if getattr(fillvalue, "ndim", None) == 0 else fillvalue
    if dtype.kind in "iu" and isinstance(value, int | float):
        if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            return math.trunc(value)
    elif isinstance(value, int | float) or (dtype.kind == "c" and isinstance(value, complex)):
        return value
    raise ArgumentError(f"fillvalue is {fillvalue!r}; it must be one number that fits {dtype}")


def _by_fft(in1: Any, in2: Any, mode: Any, axes: Any) -> Array:
    library, a, b, dtype = _operands(in1, in2)
    axes = axes_of(plain(axes), a.ndim)
    if not axes:
        raise ArgumentError("axes is empty; it must name at least one axis")
    axes = tuple(axis for axis in axes if a.shape[axis] > 1 and b.shape[axis] > 1)
    if axes:  # otherwise SciPy only multiplies
        types = library.type_of(a), library.type_of(b)
        dtype = np.result_type(FLOAT32, *(t if t.kind in "fc" else FLOAT64 for t in types))
    geometry = _geometry(a.shape, b.shape, choice("mode", mode, _MODES), axes)
    return _run(library, a, b, dtype, geometry, {"flip": True, "fast_transforms": True})


def _run(
    library: Library, a: Array, b: Array, dtype: Type, geometry: _Geometry, options: dict[str, Any]
) -> Array:
    """Convolves, or without the option `flip` correlates. The result has the type `dtype`."""
    if dtype.kind == "b":
        raise UnsupportedError("both operands are of bool")
    if not options["flip"] and library.type_of(b).kind == "c":
        b = b.conj()
    if not options["flip"] and geometry.swapped:  # only convolution commutes
        b, options = library.xp.flip(b, tuple(range(b.ndim))), options | {"flip": True}
    x, w = (b, a) if geometry.swapped else (a, b)
    if geometry.crops:
        x, w = x[geometry.crops[0]], w[geometry.crops[1]]
    work = work_of(library.type_of(x), library.type_of(w), dtype.char in "efF")
    x, w = library.dense(x, work.x), library.dense(w, work.w)

    if dtype.kind in "iu":
        limit = _MAX_FFT_SUM if options.get("fast_transforms") else _MAX_DIRECT_SUM
        if max(largest(x), abs(options.get("padding_value", 0))) * float(abs(w).sum()) >= limit:
            raise UnsupportedError(f"sums of integers could pass 2^{math.log2(limit):.0f}")
    elif library is NUMPY and not np.isfinite(w).all():
        raise UnsupportedError("SciPy may not multiply the padding by a NaN or an infinity")

    sums = library.empty(geometry.shape, work.out)
    work.correlate(library, x, w, sums, geometry.layer, options)
    if dtype.kind not in "iu":
        return library.dense(sums, dtype)
    out = library.empty(geometry.shape, dtype)
    store_integers(library, sums.round() if options.get("fast_transforms") else sums, out)
    return out
