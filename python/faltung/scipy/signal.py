"""The convolutions of `scipy.signal`, with its signatures. All its other names are here too."""

import math
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.signal

from .. import _C
from .._C import UnsupportedError, is_finite, run_bound
from .._devices import context_of
from ._arguments import ArgumentError, axes_of, choice, plain, remember
from ._arrays import FLOAT32, FLOAT64, NUMPY, Array, Shape, Type, library_of
from ._correlate import Work, bind, is_supported, work_of
from ._fallback import stands_in
from ._geometry import Geometry, geometry_of

__all__ = ["convolve", "convolve2d", "correlate", "correlate2d", "fftconvolve", "oaconvolve"]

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
# With an operand of integers, SciPy chooses plain sums if they could reach this.
_MAX_AUTO_FFT_SUM = 2.0**52

_stands_in = stands_in(scipy.signal)


def __getattr__(name: str) -> Any:
    if name in scipy.signal.__all__:
        return getattr(scipy.signal, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@_stands_in
def convolve(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    """As `scipy.signal.convolve`. An FFT may run only where SciPy would take one."""
    return _run(_by_method, in1, in2, True, plain(mode), plain(method))


@_stands_in
def correlate(in1: Array, in2: Array, mode: str = "full", method: str = "auto") -> Array:
    """As `scipy.signal.correlate`. An FFT may run only where SciPy would take one."""
    return _run(_by_method, in1, in2, False, plain(mode), plain(method))


@_stands_in
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    """As `scipy.signal.convolve2d`. No FFT runs."""
    return _run(_in_2d, in1, in2, True, plain(mode), plain(boundary), plain(fillvalue))


@_stands_in
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: Any = 0
) -> Array:
    """As `scipy.signal.correlate2d`. No FFT runs."""
    return _run(_in_2d, in1, in2, False, plain(mode), plain(boundary), plain(fillvalue))


@_stands_in
def fftconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    """As `scipy.signal.fftconvolve`. An FFT runs where it is faster than plain sums."""
    return _run(_by_fft, in1, in2, True, plain(mode), plain(axes))


@_stands_in
def oaconvolve(in1: Array, in2: Array, mode: str = "full", axes: Any = None) -> Array:
    """As `scipy.signal.oaconvolve`, and the same as `fftconvolve` here, which also cuts tiles."""
    return _run(_by_fft, in1, in2, True, plain(mode), plain(axes))


class _Recipe(NamedTuple):
    """What a function makes of its operands' shapes and types, and of its other arguments."""

    geometry: Geometry
    dtype: Type  # of the result
    options: dict[str, Any]  # of faltung.conv
    warns: bool = False  # of a result that is not finite
    fft_if_small: bool = False  # the operands' values decide too
    pads_as_scipy: bool = False  # which then also multiplies a NaN in w with the padding


def _by_method(
    first: Shape, second: Shape, types: tuple[Type, Type], flip: bool, mode: Any, method: Any
) -> _Recipe:
    geometry = geometry_of(first, second, mode, tuple(range(len(first))))
    fft = choice("method", method, _METHODS)
    fft_if_small = False
    if fft is None:
        operands = (np.broadcast_to(0.0, shape) for shape in (first, second))
        fft = scipy.signal.choose_conv_method(*operands, mode) == "fft"
        fft_if_small = fft and any(each.kind in "iu" for each in types)
    return _Recipe(geometry, np.promote_types(*types), {"fast_transforms": fft}, fft, fft_if_small)


def _in_2d(
    first: Shape,
    second: Shape,
    types: tuple[Type, Type],
    flip: bool,
    mode: Any,
    boundary: Any,
    fillvalue: Any,
) -> _Recipe:
    if len(first) != 2:
        raise ArgumentError(f"in1 and in2 have {len(first)} axes; they must have 2")
    dtype, padding_mode = np.promote_types(*types), choice("boundary", boundary, _BOUNDARIES)
    fill = _fill_value(fillvalue, dtype) if padding_mode == "zeros" else 0
    if mode == "valid":
        padding_mode, fill = "zeros", 0
    zeros = padding_mode == "zeros" and fill == 0
    geometry = geometry_of(first, second, mode, (0, 1), zeros, late=not flip)
    if mode == "valid" and geometry.swapped and not flip and dtype.kind == "c":
        raise UnsupportedError("SciPy conjugates this result, unlike in `correlate`; use that")
    options = {"padding_mode": padding_mode, "padding_value": fill}
    return _Recipe(geometry, dtype, options, pads_as_scipy=not geometry.swapped)


def _fill_value(fillvalue: Any, dtype: Type) -> Any:
    value = fillvalue.item() if isinstance(fillvalue, np.generic) else fillvalue
    if dtype.kind in "iu" and isinstance(value, int | float):
        if np.iinfo(dtype).min <= value <= np.iinfo(dtype).max:
            return math.trunc(value)
    elif isinstance(value, int | float) or (dtype.kind == "c" and isinstance(value, complex)):
        return value
    raise ArgumentError(f"fillvalue is {fillvalue!r}; it must be one number that fits {dtype}")


def _by_fft(
    first: Shape, second: Shape, types: tuple[Type, Type], flip: bool, mode: Any, axes: Any
) -> _Recipe:
    axes = axes_of(axes, len(first))
    if not axes:
        raise ArgumentError("axes is empty; it must name at least one axis")
    axes = tuple(axis for axis in axes if first[axis] > 1 and second[axis] > 1)
    transformed = np.result_type(FLOAT32, *(t if t.kind in "fc" else FLOAT64 for t in types))
    dtype = transformed if axes else np.promote_types(*types)  # SciPy then only multiplies
    return _Recipe(geometry_of(first, second, mode, axes), dtype, {"fast_transforms": True})


@remember
def _prepare(
    read: Callable[..., _Recipe],
    first: Shape,
    second: Shape,
    types: tuple[Type, Type],
    flip: bool,
    *arguments: Any,
) -> tuple[_Recipe, Work]:
    if len(first) != len(second):
        raise ArgumentError(
            f"in1 has {len(first)} axes and in2 {len(second)}; they must have as many"
        )
    if not first or 0 in first or 0 in second:
        raise UnsupportedError("an operand is empty, or has no axes")
    if not all(map(is_supported, types)):
        raise UnsupportedError(f"the operands are of {types[0]} and {types[1]}")
    recipe = read(first, second, types, flip, *arguments)
    if recipe.dtype.kind == "b":
        raise UnsupportedError("both operands are of bool")
    swapped = recipe.geometry.swapped
    recipe.options["flip"] = flip or swapped
    # The padding is part of x, so a complex fill value makes that complex.
    x = recipe.dtype if recipe.options.get("padding_value", 0).imag else types[swapped]
    return recipe, work_of(x, types[not swapped], recipe.dtype.char in "efF")


class _Shortcut(NamedTuple):
    """A call on NumPy's real arrays that is one call of the library."""

    bound: "_C.Bound"
    dtype: Type
    shape: Shape
    swapped: bool
    padded: bool
    warns: bool


@remember
def _shortcut(
    read: Callable[..., _Recipe],
    first: Shape,
    second: Shape,
    types: tuple[Type, Type],
    flip: bool,
    *arguments: Any,
) -> _Shortcut | None:
    if not all(each in (FLOAT32, FLOAT64) for each in types):
        return None
    recipe, _ = _prepare(read, first, second, types, flip, *arguments)
    swapped, crops, layer, shape = recipe.geometry
    backward = swapped and not flip
    if crops or (backward and len(shape) > 1):
        return None
    bound = bind(layer, recipe.dtype, False, backward=backward, **recipe.options)
    padded = any(map(any, layer.padding))
    return bound and _Shortcut(bound, recipe.dtype, shape, swapped, padded, recipe.warns)


def _run(read: Callable[..., _Recipe], in1: Any, in2: Any, flip: bool, *arguments: Any) -> Array:
    """Convolves, or without `flip` correlates. `read` makes the recipe from the `arguments`."""
    if type(in1) is type(in2) is np.ndarray:
        shortcut = _shortcut(read, in1.shape, in2.shape, (in1.dtype, in2.dtype), flip, *arguments)
        if shortcut:
            bound, dtype, shape, swapped, padded, warns = shortcut
            a, b = np.ascontiguousarray(in1, dtype), np.ascontiguousarray(in2, dtype)
            x, w = (b, a) if swapped else (a, b)
            out = np.empty(shape, dtype)
            if (not padded or is_finite(w)) and run_bound(bound, context_of("cpu"), x, w, out):
                if warns:
                    _warn_unless_finite(out)
                return out

    library = library_of(in1)
    a, b = library.asarray("in1", in1), library.asarray("in2", in2)
    types = library.type_of(a), library.type_of(b)
    (geometry, dtype, options, warns, fft_if_small, pads_as_scipy), work = _prepare(
        read, a.shape, b.shape, types, flip, *arguments
    )
    if not flip and types[1].kind == "c":
        b = b.conj()
    if not flip and geometry.swapped:  # only convolution commutes
        b = library.xp.flip(b, tuple(range(b.ndim)))
    x, w = (b, a) if geometry.swapped else (a, b)
    if geometry.crops:
        x, w = x[geometry.crops[0]], w[geometry.crops[1]]
    x, w = library.dense(x, work.x), library.dense(w, work.w)

    if fft_if_small and not _are_small(x, w, min(math.prod(a.shape), math.prod(b.shape))):
        options, warns = options | {"fast_transforms": False}, False
    if dtype.kind in "iu":
        limit = _MAX_FFT_SUM if options.get("fast_transforms") else _MAX_DIRECT_SUM
        largest = max(map(abs, (*library.bounds(x), options.get("padding_value", 0))))
        if largest * float(abs(w).sum()) >= limit:
            raise UnsupportedError(f"sums of integers could pass 2^{math.log2(limit):.0f}")
    elif any(map(any, geometry.layer.padding)) and not pads_as_scipy:
        may_spread = library is not NUMPY and options.get("fast_transforms")
        if not (may_spread or library.is_finite(w)):
            raise UnsupportedError("the smaller operand holds a NaN or an infinity")

    sums = library.empty(geometry.shape, work.out)
    work.correlate(library, x, w, sums, geometry.layer, options)
    if dtype.kind in "iu":
        out = library.empty(geometry.shape, dtype)
        library.truncate(sums.round() if options.get("fast_transforms") else sums, out)
        return out
    if warns and library is NUMPY:
        _warn_unless_finite(sums)
    return sums if dtype == work.out else library.dense(sums, dtype)


def _are_small(x: Array, w: Array, terms: int) -> bool:
    """What `choose_conv_method` asks of the values before it takes an FFT of integers."""
    x_peak, w_peak = (float(abs(each).max()) // 1 for each in (x, w))
    return x_peak * w_peak * terms < _MAX_AUTO_FFT_SUM


def _warn_unless_finite(result: Array) -> None:
    if not is_finite(result):
        warnings.warn(
            "Use of fft convolution may have spread a NaN or an infinity beyond its windows; "
            "method='direct' keeps it there",
            RuntimeWarning,
            stacklevel=5,
        )
