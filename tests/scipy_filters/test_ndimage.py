import inspect
import itertools

import numpy as np
import pytest
import scipy.ndimage

import faltung
from faltung.scipy import ndimage

from .support import assert_same, pick, sample, sizes

MODES = "reflect", "constant", "nearest", "mirror", "wrap"
TYPES = "f4", "f4", "f8", "f8", "c8", "c16", "u1", "i2", "u2", "i4", "i8", "?"


def draw_input(rng, most_axes):
    """An array of up to five axes, and some of them, in any order and counted from either end."""
    rank = pick(rng, 1, 2, 2, 3, 3, 4, 5)
    x = sample(rng, sizes(rng, rank, (40, 20, 10, 6, 4)[rank - 1]), pick(rng, *TYPES))
    axes = rng.permutation(rank)[: rng.integers(1, min(rank, most_axes) + 1)]
    return x, [int(axis) - pick(rng, 0, rank) for axis in axes]


def draw_output(rng, *operands):
    if any(operand.dtype.kind == "c" for operand in operands):
        # SciPy computes half of a product of complex64 values in float32, whatever the output.
        narrow = all(operand.dtype == np.complex64 for operand in operands)
        return pick(rng, None, np.complex64 if narrow else np.complex128)
    return pick(rng, None, None, np.float32, "float64", np.dtype("int16"))


def draw_origin(rng, taps):
    return int(rng.integers(-(taps // 2), (taps + 1) // 2))


def draw_weights(rng, shape, x):
    return sample(rng, shape, "i8" if x.dtype == bool else pick(rng, "f4", "f8", "i8", "c8"))


def test_random_filters(place, rng):
    for _ in place.cases(300):
        x, axes = draw_input(rng, 3)
        w = draw_weights(rng, sizes(rng, len(axes), 4), x)
        order = [sorted(a % x.ndim for a in axes).index(a % x.ndim) for a in axes]
        origin = [
            draw_origin(rng, w.shape[i]) for i in (order if w.ndim < x.ndim else range(w.ndim))
        ]
        exact = w.dtype.kind == "i" and x.dtype.kind in "biu"
        place.check(
            *(ndimage, pick(rng, "correlate", "convolve"), x, w, draw_output(rng, x, w)),
            *(pick(rng, *MODES), pick(rng, 0, 3), origin),
            axes=axes,
            off_by=0 if exact else 1,
        )


def test_random_filters_along_an_axis(place, rng):
    for _ in place.cases(200):
        x, (axis,) = draw_input(rng, 1)
        w = draw_weights(rng, sizes(rng, 1, 30), x)
        exact = w.dtype.kind == "i" and x.dtype.kind in "biu"
        place.check(
            *(ndimage, pick(rng, "correlate1d", "convolve1d"), x, w, axis, draw_output(rng, x, w)),
            *(pick(rng, *MODES), pick(rng, 0, 3), draw_origin(rng, len(w))),
            off_by=0 if exact else 1,
        )


def test_random_gaussians(place, rng):
    for _ in place.cases(150):
        x, axes = draw_input(rng, 5)
        output, orders = draw_output(rng, x), (0, 0, 0, 1, 2, 3)
        place.check(
            *(ndimage, "gaussian_filter", x, [pick(rng, 0, 0.5, 1, 2.5) for _ in axes]),
            *([pick(rng, *orders) for _ in axes], output, [pick(rng, *MODES) for _ in axes]),
            *(pick(rng, 0, 1), pick(rng, 4.0, 2.2)),
            radius=pick(rng, None, [pick(rng, None, 0, 2) for _ in axes]),
            axes=axes,
        )


def test_random_means(place, rng):
    for _ in place.cases(150):
        x, axes = draw_input(rng, 5)
        size = sizes(rng, len(axes), pick(rng, 4, 50))
        place.check(
            *(ndimage, "uniform_filter", x, size, draw_output(rng, x)),
            *([pick(rng, *MODES) for _ in axes], pick(rng, 0, 1)),
            [draw_origin(rng, taps) for taps in size],
            axes=axes,
        )


@pytest.mark.parametrize("shape", [(3, 4, 2, 9), (3, 2, 4, 2, 5, 2, 3)])
def test_every_choice_of_axes(rng, shape):
    x = sample(rng, shape)
    for count in range(1, 4):
        for axes in itertools.combinations(range(x.ndim), count):
            w = sample(rng, (2, 3, 2)[:count])
            expected = scipy.ndimage.correlate(x, w, axes=axes)
            assert_same(ndimage.correlate(x, w, axes=axes), expected, case=str(axes))


def test_axes_with_one_tap_do_not_count(place, rng):
    place.check(ndimage, "convolve", sample(rng, (3, 4, 5, 6)), sample(rng, (3, 1, 2, 3)))


@pytest.mark.parametrize("mode", [*MODES, "grid-mirror", "grid-constant", "grid-wrap"])
def test_filters_far_larger_than_the_array(rng, mode):
    """Against NumPy's padding, since SciPy itself reads stray memory in some of these."""
    names = {"reflect": "symmetric", "nearest": "edge", "mirror": "reflect"}
    name = "symmetric" if mode == "grid-mirror" else names.get(mode, mode.removeprefix("grid-"))
    for size in 1, 2, 3:
        x, w = sample(rng, size), sample(rng, 41)
        expected = np.correlate(np.pad(x, 20, name), w)
        assert_same(ndimage.correlate(x, w, mode=mode), expected)
        assert_same(ndimage.correlate1d(x, w, mode=mode), expected)


@pytest.mark.parametrize("dtype", ["u1", "i2", "i8"])
def test_flat_areas_and_slopes_truncate_as_in_scipy(place, dtype):
    """With a sigma of 2.5, SciPy loses 1 in each pass for most values, and with 2 for none."""
    levels = np.arange(-100, 140) + 100 * (dtype == "u1")
    flat = np.broadcast_to(levels[:, None, None, None], (240, 2, 2, 2)).astype(dtype)
    slope = np.add.outer(levels[:120], np.arange(100)).astype(dtype)
    for sigma in (2.5,) if place.on_gpu else (0.5, 2, 2.5, np.float32(1.3), 10):
        place.check(ndimage, "gaussian_filter", flat, sigma, axes=(1, 2, 3))
        place.check(ndimage, "gaussian_filter", slope, sigma)
    for size in (49,) if place.on_gpu else (3, 7, 49, 103):
        np.testing.assert_array_equal(
            place.call(ndimage.uniform_filter, flat, (1, size, 3, 1)), flat
        )


def test_integers_wrap_around(place):
    x = np.array([[0, 200, 10, 255]], "u1")
    assert place.check(ndimage, "correlate1d", x, [-1, 0, 2]).tolist() == [[144, 20, 54, 244]]


def test_a_nan_under_a_negligible_tap_has_no_effect(place):
    x = np.array([1, 2, np.nan, 4, np.inf, 6, 7], "f4")
    for weight in 0, 1e-17:
        assert place.check(ndimage, "correlate", x, np.array([1, weight, 2]))[2] == 10
    assert np.isnan(place.check(ndimage, "correlate1d", x, [1, 0, 2])[2])  # SciPy's doesn't skip
    place.check(ndimage, "correlate", x, [0, 1, 1], mode="constant", cval=np.nan)
    place.check(ndimage, "correlate", x, [0])


def test_a_nan_stays_in_the_windows_of_a_mean(place, rng):
    x = sample(rng, (40, 50), "f4")
    x[5, 7], x[20, 30], x[33, 3] = np.nan, np.inf, 1e30
    expected = scipy.ndimage.correlate(x, np.full((9, 9), 1 / 81))
    got = place.call(ndimage.uniform_filter, x, 9)
    np.testing.assert_allclose(got, expected, rtol=1e-5, atol=1e-6)


def test_a_mean_of_huge_values_does_not_overflow(place):
    x = np.full(100, -3e38, "f4")
    place.check(ndimage, "uniform_filter", x, 9)


def test_weights_and_fill_values_beyond_float32(place):
    x = np.array([1e30, 2e30, 3e30], "f4")
    got = place.call(ndimage.correlate1d, x, np.array([1e-50, 0, 0]))
    np.testing.assert_allclose(got, [1e-20, 1e-20, 2e-20], rtol=1e-6)
    place.check(ndimage, "correlate1d", 1 / x, np.array([1e50, 0, 0]))
    place.check(ndimage, "correlate1d", x, [1e-10, 0, 0], mode="constant", cval=1e40)


def test_a_weight_below_float32_still_meets_an_infinity(place):
    x = np.ones(30, "f4")
    x[15] = np.inf
    assert np.isinf(place.check(ndimage, "gaussian_filter", x, 0.5, radius=8)).sum() == 17
    place.check(ndimage, "correlate1d", x, np.array([1e-50, 0.5, 1]))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [("reflect", 4), ("wrap", 4), ("mirror", 3.25), ("nearest", 5.5), ("constant", -2)],
)
def test_a_mean_over_a_trillion_taps(place, mode, expected):
    x = np.array([1.0, 1, 10])
    got = place.call(ndimage.uniform_filter, x, 10**12, mode=mode, cval=-2)
    np.testing.assert_allclose(got, expected, rtol=1e-10)


def test_complex_weights_without_axes(place, rng):
    x, w = sample(rng, (3, 4)), np.array(1 + 2j)
    assert_same(place.get(ndimage.correlate(place.put(x), w, axes=())), x * (1 - 2j))


def test_a_complex_fill_value(place, rng):
    x, w = sample(rng, 9, "c16"), sample(rng, 3, "c16")
    place.check(ndimage, "correlate", x, w, mode="constant", cval=1 - 2j)


FILTERS = [
    ("correlate", np.arange(6.0).reshape(2, 3)),
    ("gaussian_filter1d", 1.0),
    ("gaussian_filter", 0),
    ("gaussian_filter", 1.0),
    ("uniform_filter", 3),
]


@pytest.mark.parametrize(("name", "argument"), FILTERS)
@pytest.mark.parametrize("dtype", ["f8", "i4"])
def test_outputs_that_overlap_the_input(place, rng, name, argument, dtype):
    memory = sample(rng, (13, 12), dtype)
    expected = getattr(scipy.ndimage, name)(memory[:12], argument)
    for view in lambda m: m[:12], lambda m: m[1:], lambda m: m[:12].T:
        shared = place.put(memory)
        output = view(shared)
        assert getattr(ndimage, name)(shared[:12], argument, output=output) is output
        assert_same(place.get(output).copy(), expected)


def test_an_output_that_is_the_weights(place, rng):
    x, w = sample(rng, 5), sample(rng, 5)
    shared = place.put(w)
    ndimage.correlate1d(place.put(x), shared, output=shared)
    assert_same(place.get(shared), scipy.ndimage.correlate1d(x, w))


def test_numpy_arrays_of_every_layout_and_class(rng):
    x = sample(rng, (6, 7), "f4")
    unaligned = np.frombuffer(b"\0" + x.tobytes(), "f4", offset=1).reshape(x.shape)
    views = x[::-1, ::2], x.T, np.broadcast_to(x[0], x.shape), x.astype(">f4"), unaligned
    for given in *views, x.tolist(), np.ma.masked_less(x, 0), x.view(np.recarray):
        got = ndimage.convolve(given, x[:3, :2].astype(">f8"))
        assert type(got) is np.ndarray
        assert_same(got, scipy.ndimage.convolve(given, x[:3, :2]))
    output = np.empty(x.shape, ">f8")
    assert ndimage.gaussian_filter(x, 1, output=output) is output
    assert_same(output.astype("f8"), scipy.ndimage.gaussian_filter(x, 1, output="f8"))
    assert ndimage.gaussian_filter(x, 1, output=">f8").dtype == ">f8"


def test_empty_arrays(place):
    for name, argument in FILTERS:
        place.check(ndimage, name, np.zeros((0, 3), "f4"), argument)


DECLINED = {
    "four axes": ("correlate", np.arange(81.0).reshape(3, 3, 3, 3), np.ones((2, 2, 2, 2))),
    "beyond 2^53": ("correlate1d", 2**60 + np.arange(5) * 999, [0.3, 0.3, 0.4]),
    "a wide range": ("gaussian_filter", np.arange(9).reshape(3, 3) * 10**6, 2.5),
    "a mask's mean": ("correlate", np.ones(12, bool), np.full(10, 0.1)),
}


@pytest.mark.parametrize("case", DECLINED)
def test_what_faltung_cannot_do(place, falls_back, case):
    name, *arguments = DECLINED[case]
    if place.name == "numpy":
        place.check(ndimage, name, *arguments)
    else:
        with pytest.raises(faltung.UnsupportedError, match=f"{name} cannot take these"):
            place.call(getattr(ndimage, name), *arguments)


@pytest.mark.parametrize(
    "bad",
    [
        {"mode": "symmetric"},
        {"mode": ["wrap"]},
        {"origin": (0, 2)},
        {"origin": 0.5},
        {"axes": (0, -2)},
        {"axes": 2},
        {"cval": "one"},
    ],
    ids=str,
)
def test_a_bad_argument_changes_nothing(place, falls_back, bad):
    """With NumPy's arrays the error is SciPy's."""
    x, output = np.ones((4, 4)), place.put(np.zeros((4, 4)))
    with pytest.raises((ValueError, RuntimeError, TypeError)) as theirs:
        scipy.ndimage.correlate(x, x[1:, 1:], **bad)
    kind, words = (theirs.type, None) if place.name == "numpy" else (ValueError, "must")
    with pytest.raises(kind, match=words):
        ndimage.correlate(place.put(x), x[1:, 1:], output, **bad)
    assert not place.get(output).any()


def test_an_output_of_another_library_is_refused(foreign):
    with pytest.raises(ValueError, match="input's kind of array"):
        ndimage.uniform_filter(foreign.put(np.ones(4)), output=np.ones(4))


def test_tensors():
    torch = pytest.importorskip("torch")
    x = torch.arange(5.0, requires_grad=True)
    for name, arguments in {"input": (x, [1]), "weights": (x.detach(), x)}.items():
        with pytest.raises(ValueError, match=f"{name} requires grad"):
            ndimage.correlate(*arguments)
    with torch.no_grad():
        got = ndimage.correlate1d(x, [0.1], output=torch.float64)
        assert got.tolist() == [0.1 * value for value in range(5)]
        with pytest.raises(faltung.UnsupportedError, match="bfloat16"):
            ndimage.uniform_filter(x.bfloat16())
    z = torch.tensor([1 + 2j, 3 - 1j])
    assert ndimage.correlate1d(z.conj(), [2]).tolist() == [2 - 4j, 6 + 2j]
    assert ndimage.correlate1d(z.conj().imag, [2]).tolist() == [-4, 2]
    assert ndimage.correlate1d(z, [2], output=torch.empty_like(z).conj()).tolist() == [
        2 + 4j,
        6 - 2j,
    ]


def test_one_import_serves_a_whole_program():
    assert ndimage.label is scipy.ndimage.label
    assert not hasattr(ndimage, "no_such_filter")
    for name in ndimage.__all__:
        ours, theirs = (inspect.signature(getattr(m, name)) for m in (ndimage, scipy.ndimage))
        unannotated = [p.replace(annotation=p.empty) for p in ours.parameters.values()]
        assert unannotated == list(theirs.parameters.values())
