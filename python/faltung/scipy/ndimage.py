"""The linear filters of `scipy.ndimage`, with its signatures. All its other names are here too."""

import functools
import math
import numbers
from typing import Any

import numpy as np
import scipy.ndimage

from .._C import UnsupportedError, fill_gaussian
from ._arguments import ArgumentError, axes_of, choice, integer, plain, remember
from ._arrays import NUMPY, Array, Library, Shape, library_of
from ._correlate import Layer, layer_of
from ._fallback import stands_in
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
# Beyond this the engine `box` declines, and plain sums would take hours.
_LONGEST_MEAN = 1 << 27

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
    passes = _gaussians(x.shape, *map(plain, (axes, sigma, order, mode, truncate, radius)))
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
    only = _gaussian(x.shape, *map(plain, (axis, sigma, order, mode, truncate, radius)))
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
    passes = _means(x.shape, plain(axes), plain(size), plain(mode), plain(origin))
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
    only = _mean(x.shape, plain(axis), plain(size), plain(mode), plain(origin))
    return run(library, x, [only], output, cval)


def _input(value: Any) -> tuple[Library, Array]:
    library = library_of(value)
    x = library.asarray("input", value)
    if x.ndim == 0:
        raise ArgumentError("input has no axes; it must have at least one")
    return library, x


def _real(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not math.isfinite(value):
        raise ArgumentError(f"{name} is {value!r}; it must be a finite real number")
    return float(value)


def _per_axis(axes: Shape, **arguments: Any) -> list[tuple[Any, ...]]:
    """A row for each axis: its number, and its value of each argument."""
    columns = []
    for name, value in arguments.items():
        columns.append(value if isinstance(value, tuple) else [value] * len(axes))
        if len(columns[-1]) != len(axes):
            raise ArgumentError(f"{name} has {len(value)} values; it must have 1 or {len(axes)}")
    return list(zip(axes, *columns, strict=True))


def _padding(taps: int, origin: Any, flip: bool) -> tuple[int, int]:
    """The padding that keeps an axis's size. A convolution's is the mirror image."""
    before = taps // 2 + integer("origin", origin, -(taps // 2), (taps - 1) // 2)
    after = taps - 1 - before
    return (after, before) if flip else (before, after)


def _weights(library: Library, value: Any, flip: bool) -> Array:
    """Weights from the host stay there until their type is settled."""
    home = library if library_of(value) is not NUMPY else NUMPY
    w = home.asarray("weights", value)
    if flip or home.type_of(w).kind != "c":
        return w
    return home.asarray("weights", w.conj())  # NumPy makes a scalar of an array without axes


def _filter(
    input: Any, weights: Any, output: Any, mode: Any, cval: Any, origin: Any, axes: Any, flip: bool
) -> Array:
    library, x = _input(input)
    w = _weights(library, weights, flip)
    layer, options = _window(x.shape, w.shape, plain(axes), plain(mode), plain(origin), flip, True)
    return run(library, x, [Pass(w, layer, options)], output, cval)


def _filter1d(
    input: Any, weights: Any, axis: Any, output: Any, mode: Any, cval: Any, origin: Any, flip: bool
) -> Array:
    library, x = _input(input)
    w = _weights(library, weights, flip)
    layer, options = _window(x.shape, w.shape, (plain(axis),), plain(mode), (plain(origin),), flip)
    return run(library, x, [Pass(w, layer, options)], output, cval)


@remember
def _window(
    shape: Shape, w: Shape, axes: Any, mode: Any, origin: Any, flip: bool, skip: bool = False
) -> tuple[Layer, dict[str, Any]]:
    """The layer and the options for weights of the shape `w` on `axes`."""
    rank = len(shape)
    axes = axes_of(axes, rank)
    if len(w) != len(axes) or 0 in w:
        raise ArgumentError(
            f"weights has the shape {tuple(w)}; it must have {len(axes)} sizes above 0"
        )
    # SciPy takes the weights' axes in the input's order. So it does the origins, given all axes.
    sizes = dict(zip(sorted(axes), w, strict=True))
    taps = tuple(sizes.get(axis, 1) for axis in range(rank))
    padding: list[tuple[int, int] | None] = [None] * rank
    for axis, shift in _per_axis(axes if len(axes) < rank else tuple(sizes), origin=origin):
        pair = _padding(taps[axis], shift, flip)
        padding[axis] = pair if taps[axis] > 1 else None
    padding_mode = choice("mode", mode, _PADDING_MODES)
    options = {"padding_mode": padding_mode, "flip": flip, "skip_zero_taps": skip}
    return layer_of(shape, taps, shape, tuple(padding)), options


@remember
def _means(shape: Shape, axes: Any, size: Any, mode: Any, origin: Any) -> tuple[Pass, ...]:
    rows = _per_axis(axes_of(axes, len(shape)), size=size, mode=mode, origin=origin)
    return tuple(
        _mean(shape, axis, int(size), mode, origin)
        for axis, size, mode, origin in rows
        if _real("size", size) > 1
    )


@remember
def _mean(shape: Shape, axis: Any, size: Any, mode: Any, origin: Any) -> Pass:
    taps = integer("size", size, 1)
    window = _window(shape, (taps,), (axis,), mode, (origin,), False)
    if min(taps, shape[axis]) > _LONGEST_MEAN:
        raise UnsupportedError(f"both size and the axis are above {_LONGEST_MEAN}")
    return Pass(None, *window, fits_float32=True)


@remember
def _gaussians(
    shape: Shape, axes: Any, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> tuple[Pass, ...]:
    rows = _per_axis(axes_of(axes, len(shape)), sigma=sigma, order=order, mode=mode, radius=radius)
    return tuple(
        _gaussian(shape, axis, sigma, order, mode, truncate, radius)
        for axis, sigma, order, mode, radius in rows
        if _real("sigma", sigma) > _LEAST_SIGMA
    )


@remember
def _gaussian(
    shape: Shape, axis: Any, sigma: Any, order: Any, mode: Any, truncate: Any, radius: Any
) -> Pass:
    width, order = _real("sigma", sigma), integer("order", order, 0)
    if width <= _LEAST_SIGMA:
        raise ArgumentError(f"sigma is {sigma!r}; it must be above {_LEAST_SIGMA}")
    if radius is None:
        radius = int(_real("truncate", truncate) * width + 0.5)
    weights = _gaussian_weights(width, order, integer("radius", radius, 0))
    window = _window(shape, weights.shape, (axis,), mode, 0, False)
    smooth = functools.partial(_scipy_gaussian, sigma=sigma, radius=radius) if order == 0 else None
    return Pass(weights, *window, fits_float32(weights, window[1]), smooth)


@remember
def _gaussian_weights(sigma: float, order: int, radius: int) -> Array:
    weights = np.empty(2 * radius + 1)
    fill_gaussian(weights, sigma, order)
    return weights
