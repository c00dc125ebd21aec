"""Runs the passes of an ndimage filter, with the types and the rounding that SciPy gives them."""

import functools
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._C import UnsupportedError, break_ties
from ._arguments import ArgumentError
from ._arrays import COMPLEX64, FLOAT64, INT64, Array, Library, Shape, Type, library_of
from ._correlate import Layer, Work, correlate, is_supported, work_of

# Up to this magnitude, a sum in float64 is off by far less than 1.
MAX_INTEGER_SUM = 2.0**44
# Weights and fill values of these magnitudes are well within the range of float32.
FLOAT32_RANGE = 1e-30, 1e30
# The most values that a table of ties may have: all those of 16 bits.
MAX_TIES = 2**16


class Pass(NamedTuple):
    weights: Array | None  # NumPy's or the input's kind of array; None for a mean
    layer: Layer
    options: dict[str, Any]  # of faltung.conv
    fits_float32: bool = False  # known beforehand
    # SciPy's own pass along the rows of a matrix, if the weights are symmetric and add up to 1.
    smooth: Callable[[Array], Array] | None = None


def run(library: Library, x: Array, passes: Sequence[Pass], output: Any, cval: Any) -> Array:
    """Filters `x`, with SciPy's meanings of `output` and `cval`."""
    given = library.type_of(x)
    weights = passes[0].weights if passes else None
    weight_type = FLOAT64 if weights is None else library_of(weights).type_of(weights)
    out = None if output is None else _output(library, output, x.shape)
    wanted, single = _result_type(given, weight_type, None if out is None else library.type_of(out))
    fill = cval if type(cval) is float else _fill_value(cval, given.kind == "c")

    if not passes or 0 in x.shape:
        result = _copy(library, x, wanted)
    elif wanted.kind in "biu":
        result = _run_for_integers(library, x, passes, wanted, fill)
    else:
        work = work_of(given, weight_type, single and _fit_float32(passes, weight_type, fill))
        result = _run_for_reals(library, library.dense(x, work.x), passes, out, work, fill)
    if out is None:
        return library.dense(result, wanted)
    if result is not out:
        out[...] = result
    return out


@functools.cache
def _result_type(given: Type, weights: Type, output: Type | None) -> tuple[Type, bool]:
    """And whether float32 is precise enough for the input and the result."""
    for dtype in given, weights, output:
        if dtype is not None and not is_supported(dtype):
            raise UnsupportedError(f"an array is of {dtype}")
    is_complex = "c" in (given.kind, weights.kind)
    if output is None:
        output = np.promote_types(given, COMPLEX64) if is_complex else given
    if "e" in (given.char, output.char):
        raise UnsupportedError("SciPy's ndimage has no float16; convert to float32")
    if is_complex != (output.kind == "c"):
        raise ArgumentError(f"output is of {output}; it must be complex just if an operand is")
    return output, output.char in "fF" and np.can_cast(given, COMPLEX64)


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
    value = cval.item() if getattr(cval, "ndim", None) == 0 else cval
    if not isinstance(value, numbers.Complex if is_complex else numbers.Real):
        raise ArgumentError(f"cval is {cval!r}; it must be a number, and real if the input is")
    return value if isinstance(value, complex) else float(value)  # type: ignore[arg-type]


def _fit_float32(passes: Sequence[Pass], weight_type: Type, fill: Any) -> bool:
    if weight_type.char in "dD":
        for each in passes:
            if not (each.fits_float32 or fits_float32(each.weights, each.options)):
                return False
    return not FLOAT32_RANGE[1] < abs(fill) < math.inf


def fits_float32(weights: Array, options: dict[str, Any]) -> bool:
    """No tap that counts may round to 0 either, which would make a NaN of an infinity."""
    sizes, (least, most) = abs(weights), FLOAT32_RANGE
    if not least < float(sizes.max()) < most:
        return False
    if options["skip_zero_taps"] or least < float(sizes.min()):
        return True
    return not ((sizes > 0) & (sizes <= least)).any()


def _copy(library: Library, array: Array, dtype: Type) -> Array:
    copy = library.empty(array.shape, dtype)
    copy[...] = array
    return copy


def _options(each: Pass, fill: Any) -> dict[str, Any]:
    if fill and each.options["padding_mode"] == "zeros":
        return each.options | {"padding_value": fill}
    return each.options


def _run_for_reals(
    library: Library, x: Array, passes: Sequence[Pass], out: Array | None, work: Work, fill: Any
) -> Array:
    """The passes alternate between two arrays. The last one writes to `out` if that suits."""
    weights: list[Array] = []
    for index, each in enumerate(passes):
        if index and _same_weights(each, passes[index - 1]):
            weights.append(weights[-1])
        elif each.weights is None:  # broadcast, by which Faltung knows to keep running sums
            size = max(each.layer.taps)
            weights.append(library.constant(1 / size, (size,), work.w))
        else:
            weights.append(library.dense(each.weights, work.w))
    suits = (
        out is not None
        and library.is_dense(out, work.out)
        and not library.may_overlap(weights[0], out)
    )
    targets = [out if suits else library.empty(x.shape, work.out)]
    if len(passes) > 1:
        targets.insert(len(passes) % 2, library.empty(x.shape, work.out))
    if targets[0] is out and library.may_overlap(x, out):
        x = _copy(library, x, work.x)
    for index, each in enumerate(passes):
        target = targets[index % 2]
        work.correlate(library, x, weights[index], target, each.layer, _options(each, fill))
        x = target
    return x


def _same_weights(first: Pass, second: Pass) -> bool:
    return first.weights is second.weights and max(first.layer.taps) == max(second.layer.taps)


def _run_for_integers(
    library: Library, x: Array, passes: Sequence[Pass], wanted: Type, fill: float
) -> Array:
    """Each pass sums in float64, and truncates to the output's type. SciPy's bool is a byte."""
    stored = library.empty(x.shape, np.dtype(np.uint8) if wanted.kind == "b" else wanted)
    reals, sums = library.empty((2, *x.shape), FLOAT64)
    for index, each in enumerate(passes):
        options, taps = _options(each, fill), math.prod(each.layer.taps)
        if each.weights is None:
            w, gain = library.constant(1, (taps,), FLOAT64), float(taps)
        else:
            w = library.dense(each.weights, FLOAT64)
            gain = float(abs(w).sum())
        low, high = library.bounds(x)
        if not (max(high, -low) + abs(options.get("padding_value", 0))) * gain < MAX_INTEGER_SUM:
            raise UnsupportedError("sums for an integer output must be finite and below 2^44")

        # Elsewhere a difference of 1 from SciPy's result is allowed.
        must_agree = wanted.kind == "b" or index < len(passes) - 1
        if each.weights is None:  # rounded up, so that a whole mean is never truncated
            options = options | {"alpha": math.nextafter(1 / taps, 1)}
        elif (table := _tie_breakers(each, int(low), int(high))) is not None:
            if table.min() == table.max():  # as for most values of sigma
                sums[...] = float(table[0])
            else:
                places = library.view(reals, INT64)
                places[...] = x
                places -= int(low)
                library.look_up(table, places, sums)
            options = options | {"beta": 1}
        elif must_agree and (each.smooth or (wanted.kind == "b" and bool((w != w.round()).any()))):
            raise UnsupportedError("the result would hang on SciPy's rounding; use a float output")

        reals[...] = x
        correlate(library, reals, w, sums, each.layer, options)
        library.truncate(sums, stored)
        x = stored
    return stored


def _tie_breakers(each: Pass, low: int, high: int) -> Array | None:
    """For each value from `low` to `high`, an addend that makes a smoothing truncate as SciPy's.

    Over flat areas and even slopes, a sum is the central value but for rounding. So SciPy stores
    either that or the next one towards 0, and the loss adds up over the passes. Which of them it
    stores depends on the value alone, and on the last bits of SciPy's weights, so SciPy is asked.
    """
    if each.smooth is None or each.weights is None or high - low >= MAX_TIES:
        return None
    table = each.smooth(np.arange(low, high + 1, dtype=FLOAT64)[:, None]).reshape(-1)
    return table if break_ties(table, low, each.weights) else None
