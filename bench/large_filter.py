"""Times large filters on one channel, on one CPU thread. Needs SciPy, and `cc` for the peak rate.

Under the defaults they are plain sums, so they are judged against the core's multiply-add rate.
With `fast_transforms` the peer is SciPy's `fftconvolve`.
"""

import argparse
import ctypes
import functools
import math
import statistics
import subprocess
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy.signal import fftconvolve

import faltung

Shape = tuple[int, ...]

# The output's size, and the filter's. There is no padding, so every product is needed.
FILTERS: list[tuple[Shape, Shape]] = [
    ((1_000_000,), (64,)),
    ((1_000_000,), (255,)),
    ((200_000,), (1000,)),
    ((50_000,), (4096,)),
    ((20_000,), (20_000,)),
    ((500,), (200_000,)),
    ((1000, 1000), (11, 11)),
    ((1000, 1000), (15, 15)),
    ((500, 500), (31, 31)),
    ((250, 250), (64, 64)),
    ((200, 200), (101, 101)),
    ((100, 100), (200, 200)),
    ((1000, 1000), (1, 101)),
    ((1000, 1000), (101, 1)),
    ((100, 100, 100), (7, 7, 7)),
    ((60, 60, 60), (11, 11, 11)),
    ((30, 40, 60), (25, 25, 25)),
]
ROUNDS = 15

# Twelve independent chains of multiply-adds in registers. Returns how many it did, in float32.
PEAK_SOURCE = """
#if defined(__AVX512F__)
enum { LANES = 16 };
#elif defined(__AVX2__)
enum { LANES = 8 };
#else
enum { LANES = 4 };
#endif
typedef float Vector __attribute__((vector_size(4 * LANES)));
volatile Vector factor, sink;
int multiply_adds(void)
{
    enum { CHAINS = 12, STEPS = 1 << 20 };
    Vector a = factor, sums[CHAINS];
    for (int i = 0; i < CHAINS; i++)
        sums[i] = sink;
    for (int step = 0; step < STEPS; step++)
        for (int i = 0; i < CHAINS; i++)
            sums[i] = sums[i] * a + a;
    for (int i = 0; i < CHAINS; i++)
        sink = sums[i];
    return CHAINS * STEPS * LANES;
}
"""


def peak_loop() -> Callable[[], int]:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "peak.so")
        options = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        command = ["cc", *options, "-xc", "-", "-o", str(library)]
        subprocess.run(command, input=PEAK_SOURCE, text=True, check=True)
        return ctypes.CDLL(str(library)).multiply_adds


def best_seconds(*calls: Callable[[], Any]) -> list[float]:
    """By processor time. The calls take turns, so that they meet the same clock rate."""
    rounds = [
        [timeit.timeit(call, timer=time.thread_time, number=1) for call in calls]
        for _ in range(ROUNDS)
    ]
    return [min(times) for times in zip(*rounds, strict=True)]


def rates(size: Shape, taps: Shape, dtype: str, peak: Callable[[], int]) -> tuple[float, float]:
    """Multiply-adds in a second: the filter's, and those of the loop beside it."""
    generator = np.random.default_rng(0)
    padded = tuple(length + reach - 1 for length, reach in zip(size, taps, strict=True))
    x, w = (generator.standard_normal((1, 1, *shape)).astype(dtype) for shape in (padded, taps))
    out = faltung.conv(x, w, flip=True)
    expected = fftconvolve(x[0, 0].astype(float), w[0, 0].astype(float), "valid")
    assert np.linalg.norm(out[0, 0] - expected) < 2e-5 * np.linalg.norm(expected)

    ours, loop = best_seconds(functools.partial(faltung.conv, x, w, flip=True, out=out), peak)
    rate, peak_rate = math.prod(size + taps) / ours, peak() * 4 / x.itemsize / loop
    plan = faltung.explain(faltung.conv, x, w, flip=True, out=out)
    print(
        f"{dtype} {'x'.join(map(str, size)):>12} {'x'.join(map(str, taps)):>9} "
        f"{rate / 1e9:5.1f} G/s  {plan.algorithm}:{plan.config}"
    )
    return rate, peak_rate


def with_transforms() -> None:
    x, w = np.random.default_rng(0).standard_normal((2, 1, 1, 300, 300))
    ours = functools.partial(faltung.conv, x, w, padding="full", flip=True, fast_transforms=True)
    theirs = functools.partial(fftconvolve, x[0, 0], w[0, 0])
    np.testing.assert_allclose(ours()[0, 0], theirs(), atol=1e-9)
    seconds, peer = best_seconds(ours, theirs)
    print(f"300x300 twice, fast_transforms: {seconds * 1e3:.2f} ms, SciPy {peer * 1e3:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--type", nargs="+", default=["float32", "float64"])
    faltung.set_num_threads(1)
    peak = peak_loop()
    for dtype in parser.parse_args().type:
        ours, loops = zip(*(rates(*each, dtype, peak) for each in FILTERS), strict=True)
        most = max(loops)  # a busy moment must not flatter a filter
        mean, least = statistics.geometric_mean(ours) / most, min(ours) / most
        print(f"{dtype}: {mean:.0%} of {most / 1e9:.1f} G/s, and at least {least:.0%}")
    with_transforms()


if __name__ == "__main__":
    main()
