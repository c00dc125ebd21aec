"""Runs the passes of an ndimage filter, with the types and the rounding that SciPy gives them."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._C import UnsupportedError
from ._arrays import NUMPY, Array, Library, Shape, Type, library_of
from ._correlate import (
    COMPLEX64,
    COMPLEX128,
    FLOAT32,
    FLOAT64,
    INT64,
    Padding,
    correlate,
    is_supported,
    largest,
    store_integers,
)
from ._fallback import ArgumentError

# Up to this magnitude, a sum in float64 is off by far less than 1.
MAX_INTEGER_SUM = 2.0**44
# Weights and fill values of these magnitudes are well within the range of float32.
FLOAT32_RANGE = 1e-30, 1e30
# The most values that a table of ties may have: all those of 16 bits.
MAX_TIES = 2**16


class Pass(NamedTuple):
    weights: Array | None  # NumPy's or the input's kind of array; None for a mean
    taps: Shape  # for each axis of the input
    padding: Padding
    options: dict[str, Any]  # of faltung.conv
    fits_float32: bool = False  # known beforehand
    # SciPy's own pass along the rows of a matrix, if the weights are symmetric and add up to 1.
    smooth: Callable[[Array], Array] | None = None


def run(library: Library, x: Array, passes: Sequence[Pass], output: Any, cval: Any) -> Array:
    """Filters `x`, with SciPy's meanings of `output` and `cval`."""
    given = library.type_of(x)
    weights = passes[0].weights if passes else None
    weight_type = FLOAT64 if weights is None else library_of(weights).type_of(weights)
    is_complex = "c" in (given.kind, weight_type.kind)
    if output is None:
        out = library.empty(x.shape, np.promote_types(given, COMPLEX64) if is_complex else given)
    else:
        out = _output(library, output, x.shape)
    wanted = library.type_of(out)
    for dtype in given, wanted:
        if not is_supported(dtype) or dtype.char == "e":
            raise UnsupportedError(f"the filters of ndimage take no {dtype}")
    if not is_supported(weight_type):
        raise UnsupportedError(f"the weights are of {weight_type}")
    if is_complex and wanted.kind != "c":
        raise ArgumentError(f"output is of {wanted}; it must be complex, as an operand is")
    if not is_complex and wanted.kind == "c":
        raise ArgumentError(f"output is of {wanted}; it must be real, as the operands are")
    fill = _fill_value(cval, given.kind == "c")

    if not passes or 0 in x.shape:
        out[...] = _copy(library, x, given) if library.may_overlap(x, out) else x
    elif wanted.kind in "biu":
        out[...] = _run_for_integers(library, library.dense(x, FLOAT64), passes, wanted, fill)
    else:
        single = wanted.char in "fF" and _fits_float32(given, passes, weight_type, fill)
        reals = (FLOAT32, COMPLEX64) if single else (FLOAT64, COMPLEX128)
        x = library.dense(x, reals[given.kind == "c"])
        _run_for_reals(
            library, x, passes, out, reals[is_complex], reals[weight_type.kind == "c"], fill
        )
    return out


def _output(library: Library, output: Any, shape: Shape) -> Array:
    if (
        isinstance(output, type | str)
        or not hasattr(output, "ndim")
        or isinstance(output, np.dtype)
    ):
        try:
            return library.empty(shape, library.type_named(output))
        except (TypeError, ValueError, KeyError):
            raise ArgumentError(f"output is {output!r}; it must be a type or an array") from None
    if library_of(output) is not library:
        raise ArgumentError("output must be of the input's kind of array, and on its device")
    out = library.asarray("output", output)
    if out.shape != shape:
        raise ArgumentError(f"output has the shape {tuple(out.shape)}; it must be {tuple(shape)}")
    if not library.is_writable(out):
        raise ArgumentError("output is read-only")
    return out


def _fill_value(cval: Any, is_complex: bool) -> Any:
    if type(cval) is float:
        return cval
    value = cval.item() if getattr(cval, "ndim", None) == 0 else cval
    if not isinstance(value, numbers.Complex if is_complex else numbers.Real):
        raise ArgumentError(f"cval is {cval!r}; it must be a number, and real if the input is")
    return value if isinstance(value, complex) else float(value)  # type: ignore[arg-type]


def _fits_float32(given: Type, passes: Sequence[Pass], weight_type: Type, fill: Any) -> bool:
    if not (given.char in "fF" or given.itemsize <= 2) or FLOAT32_RANGE[1] < abs(fill) < math.inf:
        return False
    return weight_type.char not in "dD" or all(
        each.fits_float32 or fits_float32(each.weights) for each in passes
    )


def fits_float32(weights: Array) -> bool:
    return FLOAT32_RANGE[0] < float(abs(weights).max()) < FLOAT32_RANGE[1]


def _copy(library: Library, array: Array, dtype: Type) -> Array:
    copy = library.empty(array.shape, dtype)
    copy[...] = array
    return copy


def _options(each: Pass, fill: Any) -> dict[str, Any]:
    if fill and each.options["padding_mode"] == "zeros":
        return each.options | {"padding_value": fill}
    return each.options


def _weights(library: Library, each: Pass, dtype: Type, mean: float) -> Array:
    """A mean's weights are one value, broadcast, by which Faltung knows to keep running sums."""
    if each.weights is None:
        one = library.empty((), dtype)
        one[...] = mean
        return library.xp.broadcast_to(one, each.taps)
    return library.dense(each.weights, dtype).reshape(each.taps)


def _run_for_reals(
    library: Library,
    x: Array,
    passes: Sequence[Pass],
    out: Array,
    work: Type,
    weight_type: Type,
    fill: Any,
) -> None:
    """The passes alternate between two arrays, so that the last one writes to `out`."""
    weights = [_weights(library, each, weight_type, 1 / max(each.taps)) for each in passes]
    in_place = library.is_dense(out, work) and not library.may_overlap(weights[0], out)
    targets = [out if in_place else library.empty(x.shape, work)]
    if len(passes) > 1:
        targets.insert(len(passes) % 2, library.empty(x.shape, work))
    if library.may_overlap(x, targets[0]):
        x = _copy(library, x, library.type_of(x))
    for index, each in enumerate(passes):
        target = targets[index % 2]
        correlate(library, x, weights[index], target, each.padding, _options(each, fill))
        x = target
    if not in_place:
        out[...] = x


def _run_for_integers(
    library: Library, x: Array, passes: Sequence[Pass], wanted: Type, fill: float
) -> Array:
    """Each pass sums in float64, and truncates to the output's type. SciPy's bool is a byte."""
    stored = library.empty(x.shape, np.dtype(np.uint8) if wanted.kind == "b" else wanted)
    sums = library.empty(x.shape, FLOAT64)
    for index, each in enumerate(passes):
        x = library.dense(stored, FLOAT64) if index else x
        w, options = _weights(library, each, FLOAT64, 1), _options(each, fill)
        gain = max(each.taps) if each.weights is None else float(abs(w).sum())
        if not (largest(x) + abs(options.get("padding_value", 0))) * gain < MAX_INTEGER_SUM:
            raise UnsupportedError("sums for an integer output must be finite and below 2^44")
        # Elsewhere a difference of 1 from SciPy's result is allowed.
        must_agree = wanted.kind == "b" or index < len(passes) - 1
        if each.weights is None:  # rounded up, so that a whole mean is never truncated
            options = options | {"alpha": math.nextafter(1 / gain, 1)}
        elif each.smooth and (ties := _break_ties(library, x, each)) is not None:
            options = options | {"addend": ties}
        elif must_agree and (each.smooth or (wanted.kind == "b" and bool((w != w.round()).any()))):
            raise UnsupportedError("the result would hang on SciPy's rounding; use a float output")
        correlate(library, x, w, sums, each.padding, options)
        store_integers(library, sums, stored)
    return stored


def _break_ties(library: Library, x: Array, each: Pass) -> Array | None:
    """An addend that makes the sums over flat areas and even slopes truncate as SciPy's do.

    Such a sum is the central value, give or take rounding, so SciPy stores that or the next lower
    one, and the loss adds up over the passes. Which it is depends on the value alone.
    """
    assert each.smooth is not None
    low, high = int(x.min()), int(x.max())
    noise = 4 * max(each.taps) * np.finfo(np.float64).eps * max(high, -low)
    if high - low >= MAX_TIES or noise >= NUMPY.dense(each.weights, FLOAT64).min():
        return None
    values = np.arange(low, high + 1, dtype=np.float64)
    keeps = abs(each.smooth(values[:, None])[:, 0]) >= abs(values)
    table = np.where(keeps, noise, -noise) * np.sign(values)
    places = library.dense(x, INT64)
    places -= low
    return library.dense(table, FLOAT64).take(places)
