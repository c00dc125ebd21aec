"""Sizes that share a bucket share a search, which must not show in their results."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import faltung

PLANS = """
import hashlib, sys
import numpy as np
import faltung

for length in map(int, sys.argv[1:]):
    generator = np.random.default_rng(length)
    x = generator.standard_normal((1, 40, length), "float32")
    w = generator.standard_normal((40, 40, 5), "float32")
    plan = faltung.explain(faltung.conv, x, w, padding=2)
    y = faltung.conv(x, w, padding=2)
    bits = y.tobytes() + faltung.conv_weight_grad(x, y, w.shape, padding=2).tobytes()
    print(length, plan.algorithm, plan.config, plan.workspace, hashlib.sha256(bits).hexdigest())
"""


def test_plans_and_bits_do_not_depend_on_the_order_of_sizes():
    lengths = ["33", "39", "130", "159", "4097", "5000", "6001", "8192"]
    one, other = (
        subprocess.check_output([sys.executable, "-c", PLANS, *order], text=True).splitlines()
        for order in (lengths, lengths[::-1])
    )
    assert len(one) == len(lengths)
    assert one == other[::-1]


VIEWS = {
    "first": lambda x: x,
    "last": lambda x: np.ascontiguousarray(x.transpose(0, 2, 1)).transpose(0, 2, 1),
    "sliced": lambda x: np.pad(x, [(0, 0), (0, 0), (0, 7)])[..., :-7],
    "reversed": lambda x: x[..., ::-1],
    "broadcast": lambda x: np.broadcast_to(x[..., :1], x.shape),
}


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (3, 1), (4, 4), (10, 5)])
def test_every_length_of_a_bucket_is_exact(view, taps, stride):
    generator = np.random.default_rng(0)
    w = generator.integers(-3, 4, (20, 18, taps)).astype("float32")
    for length in range(64 * stride + taps, 80 * stride + taps, 3):
        x = VIEWS[view](generator.integers(-3, 4, (2, 18, length)).astype("float32"))
        windows = sliding_window_view(x, taps, axis=2)[:, :, ::stride]
        y = np.einsum("ncot,kct->nko", windows, w)
        np.testing.assert_array_equal(faltung.conv(x, w, stride=stride), y)
        np.testing.assert_array_equal(
            faltung.conv_weight_grad(x, y, w.shape, stride=stride),
            np.einsum("ncot,nko->kct", windows, y),
        )


def test_skipping_searches_keeps_the_lowest_estimate():
    """Sizes up to 32 are their own buckets, and `explain` lists its candidates without a cutoff."""
    generator = np.random.default_rng(0)
    for _ in range(40):
        cin, cout = (int(count) for count in generator.choice([3, 24, 64, 200], 2))
        size = generator.integers(4, 20, generator.integers(1, 4))
        taps, stride, dilation = (int(value) for value in generator.integers(1, [6, 3, 4]))
        x = np.empty((2, cin, *size), "float32")
        w = np.empty((cout, cin, *[taps] * len(size)), "float32")
        options = {"stride": stride, "dilation": dilation, "padding": "half", "deterministic": True}
        plan = faltung.explain(faltung.conv, x, w, **options)
        best = plan.candidates[0]
        assert (plan.algorithm, plan.config) == (best.algorithm, best.config)
