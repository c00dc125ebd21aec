"""The linear filters of `scipy.ndimage`, with its signatures. All its other names are here too."""

import functools
import math
import numbers
from typing import Any

import numpy as np
import scipy.ndimage
from numpy.polynomial.hermite_e import hermeval

from ._arrays import NUMPY, Array, Library, Shape, library_of
from ._fallback import ArgumentError, axes_of, choice, integer, is_sequence, stands_in
from ._passes import Pass, fits_float32, run

__all__ = [
    "convolve",
    "convolve1d",
    "correlate",
    "correlate1d",
    "gaussian_filter",
    "gaussian_filter1d",
    "uniform_filter",
    "uniform_filter1d",
]

_PADDING_MODES = {
    "reflect": "symmetric",
    "constant": "zeros",
    "nearest": "replicate",
    "mirror": "reflect",
    "wrap": "circular",
    "grid-mirror": "symmetric",
    "grid-constant": "zeros",
    "grid-wrap": "circular",
}

# gaussian_filter leaves an axis alone unless its sigma is above this.
_LEAST_SIGMA = 1e-15

_stands_in = stands_in(scipy.ndimage)
_scipy_gaussian = scipy.ndimage.gaussian_filter1d


def __getattr__(name: str) -> Any:
    if name in scipy.ndimage.__all__:
        return getattr(scipy.ndimage, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


@_stands_in
def correlate(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """As `scipy.ndimage.correlate`. A tap whose weight is 0 is not in the window."""
    return _filter(input, weights, output, mode, cval, origin, axes, flip=False)


@_stands_in
def convolve(
    input: Array,
    weights: Array,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """As `scipy.ndimage.convolve`. A tap whose weight is 0 is not in the window."""
    return _filter(input, weights, output, mode, cval, origin, axes, flip=True)


@_stands_in
def correlate1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """As `scipy.ndimage.correlate1d`."""
    return _filter1d(input, weights, axis, output, mode, cval, origin, flip=False)


@_stands_in
def convolve1d(
    input: Array,
    weights: Array,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """As `scipy.ndimage.convolve1d`."""
    return _filter1d(input, weights, axis, output, mode, cval, origin, flip=True)


@_stands_in
def gaussian_filter(
    input: Array,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: Any = None,
    axes: Any = None,
) -> Array:
    """As `scipy.ndimage.gaussian_filter`."""
    library, x = _input(input)
    rows = _per_axis(axes_of(axes, x.ndim), sigma=sigma, order=order, mode=mode, radius=radius)
    passes = [
        _gaussian(x.ndim, axis, sigma, order, mode, truncate, radius)
        for axis, sigma, order, mode, radius in rows
        if _real("sigma", sigma) > _LEAST_SIGMA
    ]
    return run(library, x, passes, output, cval)


@_stands_in
def gaussian_filter1d(
    input: Array,
    sigma: float,
    axis: int = -1,
    order: int = 0,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    truncate: float = 4.0,
    *,
    radius: int | None = None,
) -> Array:
    """As `scipy.ndimage.gaussian_filter1d`."""
    library, x = _input(input)
    only = _gaussian(x.ndim, _axis(axis, x), sigma, order, mode, truncate, radius)
    return run(library, x, [only], output, cval)


@_stands_in
def uniform_filter(
    input: Array,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: complex = 0.0,
    origin: Any = 0,
    *,
    axes: Any = None,
) -> Array:
    """As `scipy.ndimage.uniform_filter`, but a NaN or an infinity stays in its windows."""
    library, x = _input(input)
    rows = _per_axis(axes_of(axes, x.ndim), size=size, mode=mode, origin=origin)
    passes = [
        _mean(x.ndim, axis, int(size), mode, origin)
        for axis, size, mode, origin in rows
        if _real("size", size) > 1
    ]
    return run(library, x, passes, output, cval)


@_stands_in
def uniform_filter1d(
    input: Array,
    size: int,
    axis: int = -1,
    output: Any = None,
    mode: str = "reflect",
    cval: complex = 0.0,
    origin: int = 0,
) -> Array:
    """As `scipy.ndimage.uniform_filter1d`, but a NaN or an infinity stays in its windows."""
    library, x = _input(input)
    only = _mean(x.ndim, _axis(axis, x), integer("size", size, 1), mode, origin)
    return run(library, x, [only], output, cval)


def _input(value: Any) -> tuple[Library, Array]:
    library = library_of(value)
    x = library.asarray("input", value)
    if x.ndim == 0:
        raise ArgumentError("input has no axes; it must have at least one")
    return library, x


def _axis(axis: Any, x: Array) -> int:
    rank: int = x.ndim
    return integer("axis", axis, -rank, rank - 1) % rank


def _real(name: str, value: Any) -> float:
    number = value.item() if getattr(value, "ndim", None) == 0 else value
    if not isinstance(number, float | int | numbers.Real) or not math.isfinite(number):
        raise ArgumentError(f"{name} is {value!r}; it must be a finite real number")
    return float(number)


def _per_axis(axes: Shape, **arguments: Any) -> list[tuple[Any, ...]]:
    """A row for each axis: its number, and its value of each argument."""
    columns = []
    for name, value in arguments.items():
        columns.append(value if is_sequence(value) else [value] * len(axes))
        if len(columns[-1]) != len(axes):
            raise ArgumentError(f"{name} has {len(value)} values; it must have 1 or {len(axes)}")
    return list(zip(axes, *columns, strict=True))


def _padding(taps: int, origin: Any, flip: bool) -> tuple[int, int]:
    """The padding that keeps an axis's size. A convolution's is the mirror image."""
    before = taps // 2 + integer("origin", origin, -(taps // 2), (taps - 1) // 2)
    after = taps - 1 - before
    return (after, before) if flip else (before, after)


def _weights(library: Library, value: Any, rank: int, flip: bool) -> Array:
    """Weights from the host stay there until their type is settled."""
    home = library if library_of(value) is not NUMPY else NUMPY
    w = home.asarray("weights", value)
    if w.ndim != rank or 0 in w.shape:
        shape = tuple(w.shape)
        raise ArgumentError(f"weights has the shape {shape}; it must have {rank} sizes above 0")
    return w.conj() if not flip and home.type_of(w).kind == "c" else w


def _filter(
    input: Any, weights: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any, flip: bool
) -> Array:
    library, x = _input(input)
    axes = axes_of(axes, x.ndim)
    w = _weights(library, weights, len(axes), flip)
    # SciPy takes the weights' axes in the input's order. So it does the origins, given all axes.
    sizes = dict(zip(sorted(axes), w.shape, strict=True))
    taps = tuple(sizes.get(axis, 1) for axis in range(x.ndim))
    padding: list[tuple[int, int] | None] = [None] * x.ndim
    for axis, shift in _per_axis(axes if len(axes) < x.ndim else tuple(sizes), origin=origin):
        pair = _padding(taps[axis], shift, flip)
        padding[axis] = pair if taps[axis] > 1 else None
    padding_mode = choice("mode", mode, _PADDING_MODES)
    options = {"padding_mode": padding_mode, "flip": flip, "skip_zero_taps": True}
    return run(library, x, [Pass(w, taps, tuple(padding), options)], output, cval)


def _filter1d(
    input: Any, weights: Any, axis: Any, output: Any, mode: Any, cval: Any, origin: Any, flip: bool
) -> Array:
    library, x = _input(input)
    w = _weights(library, weights, 1, flip)
    only = Pass(w, *_along(x.ndim, _axis(axis, x), w.shape[0], mode, origin, flip))
    return run(library, x, [only], output, cval)


def _along(
    rank: int, axis: int, taps: int, mode: Any, origin: Any, flip: bool
) -> tuple[Any, Any, dict[str, Any]]:
    """The taps, the padding and the options of a pass along one axis."""
    before, after = axis, rank - 1 - axis
    return (
        (1,) * before + (taps,) + (1,) * after,
        (None,) * before + (_padding(taps, origin, flip),) + (None,) * after,
        {"padding_mode": choice("mode", mode, _PADDING_MODES), "flip": flip},
    )


def _mean(rank: int, axis: int, size: int, mode: Any, origin: Any) -> Pass:
    return Pass(None, *_along(rank, axis, size, mode, origin, False), fits_float32=True)


def _gaussian(
    rank: int, axis: int, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> Pass:
    width, order = _real("sigma", sigma), integer("order", order, 0)
    if width <= _LEAST_SIGMA:
        raise ArgumentError(f"sigma is {sigma!r}; it must be above {_LEAST_SIGMA}")
    if radius is None:
        radius = int(_real("truncate", truncate) * width + 0.5)
    radius = integer("radius", radius, 0)
    weights, fits = _gaussian_weights(width, order, radius)
    typed = sigma if isinstance(sigma, np.generic) else width  # its type affects SciPy's rounding
    smooth = functools.partial(_scipy_gaussian, sigma=typed, radius=radius)
    geometry = _along(rank, axis, 2 * radius + 1, mode, 0, False)
    return Pass(weights, *geometry, fits, smooth if order == 0 else None)


@functools.lru_cache(maxsize=64)
def _gaussian_weights(sigma: float, order: int, radius: int) -> tuple[Array, bool]:
    """The normalized bell's derivative, mirrored for correlation, and whether it fits float32."""
    t = np.arange(-radius, radius + 1) / sigma
    bell = np.exp(-t * t / 2)
    weights = hermeval(t, [0] * order + [sigma**-order]) * bell / bell.sum()
    return weights, fits_float32(weights)
