"""Filters that the CPU's `depthwise` sums in blocks. The conformance suite's reference goes tap by
tap, and would take seconds for each."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import faltung

SHAPES = [((150,), (9000,)), ((21, 10), (97, 101)), ((2, 11, 18), (21, 22, 23))]


def operands(size, taps, draw):
    padded = [length + reach - 1 for length, reach in zip(size, taps, strict=True)]
    return draw(padded).astype("float32"), draw(taps).astype("float32")


def correlate(x, w, **options):
    return faltung.conv(x[None, None], w[None, None], algorithm="depthwise", **options)[0, 0]


def plain_sums(x, w):
    return np.tensordot(sliding_window_view(x.astype(float), w.shape), w, w.ndim)


@pytest.mark.parametrize(("size", "taps"), SHAPES)
def test_integers_are_exact(size, taps):
    generator = np.random.default_rng(0)
    x, w = operands(size, taps, lambda shape: generator.integers(-3, 4, shape))
    np.testing.assert_array_equal(correlate(x, w), plain_sums(x, w))
    np.testing.assert_array_equal(correlate(x, w, flip=True), plain_sums(x, np.flip(w)))


def test_a_long_sum_of_positive_terms_keeps_its_precision():
    x, w = operands((8, 8), (600, 600), np.random.default_rng(0).random)
    np.testing.assert_allclose(correlate(x, w), plain_sums(x, w), rtol=2e-6)


@pytest.mark.parametrize(("size", "taps"), SHAPES)
def test_a_nan_under_zero_taps_changes_no_bit(size, taps):
    x, w = operands(size, taps, np.random.default_rng(0).standard_normal)
    w.flat[0] = 0
    clean = correlate(x, w, skip_zero_taps=True)
    x.flat[0] = np.nan
    np.testing.assert_array_equal(correlate(x, w, skip_zero_taps=True), clean)
