import inspect
import itertools

import numpy as np
import pytest
import scipy.signal

import faltung
from faltung.scipy import signal

from .support import assert_same, pick, sample, sizes

MODES = "full", "same", "valid"
TYPES = "f4", "f4", "f8", "f8", "c8", "c16", "u1", "i2", "i8"


def draw_operands(rng, rank, mode):
    """Either may be the larger, and outside "valid" that may differ from axis to axis."""
    shapes = [sizes(rng, rank, (40, 9, 5)[rank - 1]) for _ in range(2)]
    if mode == "valid":
        shapes = [np.minimum(*shapes), np.maximum(*shapes)][:: pick(rng, 1, -1)]
    first = pick(rng, *TYPES)
    return sample(rng, shapes[0], first), sample(
        rng, shapes[1], pick(rng, first, pick(rng, *TYPES))
    )


def test_random_convolutions(place, rng):
    for _ in place.cases(400):
        mode, name = pick(rng, *MODES), pick(rng, "convolve", "correlate")
        a, b = draw_operands(rng, pick(rng, 1, 2, 3), mode)
        got = place.call(getattr(signal, name), a, b, mode, pick(rng, "auto", "direct", "fft"))
        # SciPy's FFT transforms each operand in its own precision.
        expected = getattr(scipy.signal, name)(a, b, mode, "direct").copy()
        assert_same(got, expected, case=f"{name} {a.dtype}{a.shape} {b.dtype}{b.shape} {mode}")


@pytest.mark.parametrize("shapes", [((5005,), (5000,)), ((70, 71), (73, 75)), ((70, 71), (70, 71))])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i2"])
def test_few_outputs_of_many_taps(place, rng, shapes, dtype):
    a, b = (sample(rng, shape, dtype) for shape in shapes)
    for name in "convolve", "correlate":
        got = place.call(getattr(signal, name), a, b, "valid", "direct")
        assert_same(got, getattr(scipy.signal, name)(a, b, "valid", "direct").copy(), case=name)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_arrays_of_one_shape_in_other_layouts(rng, dtype):
    """What is remembered for a shape must not take for granted how its elements lie."""

    def layouts(array):
        unaligned = np.frombuffer(b" " + array.tobytes(), dtype, offset=1).reshape(array.shape)
        others = np.asfortranarray(array), array[::-1], np.broadcast_to(array[0], array.shape)
        return array, unaligned, array.astype(f">{dtype}"), *others

    for shapes in ((40,), (7,)), ((7,), (40,)), ((6, 5), (3, 2)):
        operands = (layouts(sample(rng, shape, dtype)) for shape in shapes)
        for a, b, mode, name in itertools.product(*operands, MODES, ("convolve", "correlate")):
            expected = getattr(scipy.signal, name)(a.astype(dtype), b.astype(dtype), mode)
            assert_same(getattr(signal, name)(a, b, mode), expected.copy(), case=f"{name} {mode}")


def test_random_boundaries(place, rng):
    for _ in place.cases(400):
        mode, name = pick(rng, *MODES), pick(rng, "convolve2d", "correlate2d")
        a, b = draw_operands(rng, 2, mode)
        if (name, mode) == ("correlate2d", "valid") and a.size < b.size:
            a, b = a.real, b.real
        place.check(signal, name, a, b, mode, pick(rng, "fill", "wrap", "symm"), pick(rng, 0, 2.5))


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
@pytest.mark.parametrize("types", [("f8", "c16"), ("i2", "c8"), ("c8", "f4")], ids=str)
def test_a_complex_fill_value(place, rng, name, types):
    a, b = sample(rng, (5, 4), types[0]), sample(rng, (3, 2), types[1])
    place.check(signal, name, a, b, fillvalue=1 + 2j)


def test_random_axes(place, rng):
    for _ in place.cases(400):
        rank, mode = pick(rng, 1, 2, 3, 4, 5), pick(rng, *MODES)
        axes = [int(axis) for axis in rng.permutation(rank)[: pick(rng, 1, 2, 3)]]
        large, small = [], []
        for axis, size in enumerate(sizes(rng, rank, 6)):
            shared = pick(rng, (size, size), (size, 1), (1, size))
            pair = (size, int(rng.integers(1, size + 1))) if axis in axes else shared
            large.append(pair[0])
            small.append(pair[1])
        dtype = pick(rng, *TYPES)
        a, b = [sample(rng, shape, dtype) for shape in (large, small)][:: pick(rng, 1, -1)]
        place.check(signal, pick(rng, "fftconvolve", "oaconvolve"), a, b, mode, axes)


@pytest.mark.parametrize("types", [("f2", "f2"), ("f4", "i1"), ("?", "?"), ("f4", "c8")], ids=str)
def test_the_types_of_transforms(place, rng, types):
    a, b = sample(rng, 30, types[0]), sample(rng, 5, types[1])
    expected = scipy.signal.convolve(a + np.float64(0), b + np.float64(0))
    dtype = scipy.signal.fftconvolve(a, b).dtype
    assert_same(place.call(signal.fftconvolve, a, b), expected.astype(dtype))


def test_half_precision(place, rng):
    place.check(signal, "convolve", sample(rng, 30, "f2"), sample(rng, 5, "f2"))


@pytest.mark.parametrize("method", ["direct", "fft"])
def test_long_sums_of_integers_are_exact(place, rng, method):
    a, b = rng.integers(-(2**15), 2**15, 20_000), rng.integers(-(2**15), 2**15, 3000)
    np.testing.assert_array_equal(
        place.call(signal.convolve, a, b, "full", method), np.convolve(a, b)
    )


def test_no_transform_unless_scipy_takes_one(place, rng):
    x, w = sample(rng, (70, 70)), sample(rng, (31, 31))
    x[0, 0] = np.nan
    for got in (
        place.call(signal.convolve2d, x, w),
        place.call(signal.correlate, x, w, method="direct"),
    ):
        assert np.isnan(got).sum() == w.size
    x, w = sample(rng, 3000), sample(rng, 1000)
    x[0] = np.nan
    assert scipy.signal.choose_conv_method(x, w) == "direct"
    assert np.isnan(place.call(signal.convolve, x, w)).sum() == w.size
    assert np.isnan(place.call(signal.convolve, w, x)).sum() == w.size


@pytest.mark.parametrize("types", [("i8", "f8"), ("f8", "u1")], ids=str)
def test_no_transform_of_large_values_beside_integers(place, rng, types):
    """An FFT would spread the rounding error of the outlier over the other windows."""
    x, w = (rng.integers(1, 9, n).astype(t) for n, t in zip((8000, 4000), types, strict=True))
    assert scipy.signal.choose_conv_method(x, w) == "fft"
    x[0] = 2**60
    assert scipy.signal.choose_conv_method(x, w) == "direct"
    for name in "convolve", "correlate":
        got, expected = place.call(getattr(signal, name), x, w), getattr(scipy.signal, name)(x, w)
        np.testing.assert_array_equal(got[w.size :], expected[w.size :])


def test_a_transform_warns_of_a_nan_anywhere(rng):
    x = sample(rng, 50_000)
    x[-1] = np.nan
    with pytest.warns(RuntimeWarning, match="method='direct'") as caught:
        signal.convolve(x, x[:500], method="fft")
    assert caught[0].filename == __file__


DECLINED = {
    "four axes": ("fftconvolve", np.ones((2, 2, 2, 2)), np.ones((2, 2, 2, 2))),
    "beyond 2^53": ("convolve", 2**60 + np.arange(5), np.array([1, 2])),
    "bool": ("convolve", np.ones(3, bool), np.ones(2, bool)),
    "empty": ("fftconvolve", np.ones(0), np.ones(2)),
    "conjugated": ("correlate2d", np.full((1, 1), 1j), np.ones((2, 2)), "valid"),
}


@pytest.mark.parametrize("case", DECLINED)
def test_what_faltung_cannot_do(place, falls_back, case):
    name, *arguments = DECLINED[case]
    if place.name == "numpy":
        place.check(signal, name, *arguments)
    else:
        with pytest.raises(faltung.UnsupportedError, match=f"{name} cannot take these"):
            place.call(getattr(signal, name), *arguments)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_nan_in_the_smaller_operand(falls_back, dtype, value):
    for tap in range(3):
        a, b = np.arange(1, 5, dtype=dtype), np.ones(3, dtype)
        b[tap] = value
        assert_same(signal.convolve(a, b), np.convolve(a, b))


def test_a_nan_in_the_smaller_one_of_other_arrays_is_refused(foreign):
    a, b = np.ones((4, 5)), np.array([[1, np.nan]])
    for function, *operands in (signal.correlate, a, b), (signal.convolve2d, b, a):
        with pytest.raises(faltung.UnsupportedError, match="holds a NaN"):
            foreign.call(function, *operands)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_nan_in_a_2d_filter_meets_the_padding_as_in_scipy(place, rng, value):
    a, b = sample(rng, (6, 7)), sample(rng, (2, 3))
    b[0, 1] = value
    place.check(signal, "convolve2d", a, b)
    place.check(signal, "correlate2d", a, b, "same", "symm")


def test_bad_arguments(place, falls_back):
    for shape, mode in ((3,), "full"), ((3, 2), "valid"), ((2, 3), "half"):
        for function in signal.convolve, signal.correlate2d, signal.fftconvolve:
            with pytest.raises(ValueError, match=r"must|should|mode"):
                place.call(function, np.ones((2, 3)), np.ones(shape), mode)


def test_one_import_serves_a_whole_program():
    assert signal.butter is scipy.signal.butter
    assert signal.windows is scipy.signal.windows
    for name in signal.__all__:
        ours, theirs = (inspect.signature(getattr(m, name)) for m in (signal, scipy.signal))
        unannotated = [p.replace(annotation=p.empty) for p in ours.parameters.values()]
        assert unannotated == list(theirs.parameters.values())
