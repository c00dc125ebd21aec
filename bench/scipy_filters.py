"""Times faltung.scipy beside SciPy and OpenCV on one CPU thread, or beside cupyx.scipy on a GPU.

Times are those of whole calls, with the host's work and the result's allocation. Each result is
checked against the rival's. A ratio is the rival's time over Faltung's.
"""

import argparse
import importlib
import multiprocessing
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # SciPy's direct sums in 1D are the BLAS's

import numpy as np

import faltung

Call = Callable[[], Any]

# The side of a signal, an image and a volume.
SIDES = {"large": (10_000_000, 4096, 256), "medium": (250_000, 500, 63), "small": (10_000, 100, 22)}

# For each rank: a function, and its sigma or the sides of its filters.
FILTERS = (
    {
        "ndimage.correlate1d": (5, 101),
        "ndimage.gaussian_filter": (2, 25),
        "ndimage.uniform_filter": (5, 1001),
        "signal.convolve": (9, 1001),
        "signal.oaconvolve": (4097,),
    },
    {
        "ndimage.correlate": (3, 15),
        "ndimage.gaussian_filter": (1, 8),
        "ndimage.uniform_filter": (3, 31),
        "signal.convolve2d": (5,),
        "signal.fftconvolve": (9, 63),
    },
    {
        "ndimage.correlate": (3, 7),
        "ndimage.gaussian_filter": (1, 4),
        "ndimage.uniform_filter": (3, 15),
        "signal.fftconvolve": (15,),
    },
)

# The small size also has the calls that cost SciPy least: few taps, few outputs, and short rows.
EXTREMES = {
    ((10_000,), "signal.convolve", ("full", "direct")): (1, 2, 5, 10_000),
    ((10_000,), "signal.correlate", ("valid", "direct")): (1, 3, 9900, 9998, 10_000),
    ((10_000,), "signal.convolve", ("valid",)): (2, 9998, 10_000),
    ((10_000,), "signal.oaconvolve", ()): (1,),
    ((10_000,), "ndimage.uniform_filter", ()): (31,),
    ((100, 100), "signal.convolve2d", ("valid",)): (100,),
    ((100, 100), "ndimage.uniform_filter1d", ()): (31,),
    ((2500, 4), "ndimage.uniform_filter1d", (0,)): (3, 100),
    ((22, 22, 22), "ndimage.uniform_filter1d", ()): (31, 100),
}

TOLERANCES = {"float32": 2e-5, "float64": 1e-11}  # of the largest result; for integers it is 1
SECONDS = 0.1  # spent on repeating a call
COMPILE_SECONDS = 20  # after which the rest is compiled as it is needed


class Cell(NamedTuple):
    shape: tuple[int, ...]
    function: str
    size: int
    dtype: str
    more: tuple[Any, ...] = ()  # further arguments

    def __str__(self) -> str:
        shape, call = (
            "x".join(map(str, self.shape)),
            " ".join(map(str, (self.function, *self.more))),
        )
        return f"{shape:12} {call:29} {self.size:5} {self.dtype}"


@cache
def random(xp: Any, shape: tuple[int, ...], dtype: str) -> Any:
    values = np.random.default_rng(shape).random(shape)
    return xp.asarray((values - 0.5 if dtype in TOLERANCES else values * 100).astype(dtype))


def arguments(cell: Cell, xp: Any) -> tuple[Any, Any]:
    x = random(xp, cell.shape, cell.dtype)
    if "_filter" in cell.function:
        return x, cell.size
    return x, random(xp, (cell.size,) * len(cell.shape), cell.dtype)


def call_in(package: str, cell: Cell, xp: Any) -> Call:
    module, name = cell.function.split(".")
    function = getattr(importlib.import_module(f"{package}.{module}"), name)
    return partial(function, *arguments(cell, xp), *cell.more)


def call_in_opencv(cell: Cell) -> Call | None:
    try:
        import cv2
    except ImportError:
        return None
    cv2.setNumThreads(1)
    x, second = arguments(cell, np)
    border = {"borderType": cv2.BORDER_REFLECT}
    if x.ndim != 2 or cell.dtype not in TOLERANCES:
        return None
    if cell.function == "ndimage.correlate":
        return partial(cv2.filter2D, x, -1, second, **border)
    if cell.function == "ndimage.gaussian_filter":
        return partial(cv2.GaussianBlur, x, (8 * second + 1,) * 2, second, **border)
    if cell.function == "ndimage.uniform_filter":
        return partial(cv2.blur, x, (second, second), **border)
    return None


def on_cpu(call: Call) -> tuple[Any, float]:
    """The result, and the least processor time. A call of over half a second runs only once."""
    times: list[float] = []
    while sum(times) < (5 * SECONDS if len(times) < 3 else SECONDS):
        result = None  # its memory serves again, as in a program's loop
        start = time.process_time()
        result = call()
        times.append(time.process_time() - start)
    return result, min(times)


def on_gpu(call: Call, runs: int = 5) -> tuple[Any, float]:
    """The result, and the time of one call among several that are queued in a row."""
    wait = sys.modules["cupy"].cuda.Device().synchronize
    result, times = call(), []
    while len(times) < 4 and sum(times) * runs < SECONDS:
        wait()
        start = time.perf_counter()
        for _ in range(runs):
            call()
        wait()
        times.append((time.perf_counter() - start) / runs)
    return result, min(times)


def agree(got: Any, expected: Any) -> bool:
    tolerance = TOLERANCES.get(got.dtype.name)
    limit = tolerance * float(abs(expected).max()) if tolerance else 1
    return got.shape == expected.shape and float(abs(got - expected.astype(float)).max()) <= limit


def run_once(cell: Cell) -> None:
    cupy = importlib.import_module("cupy")
    agree(*(call_in(package, cell, cupy)() for package in ("faltung.scipy", "cupyx.scipy")))


def compile_kernels(cells: list[Cell]) -> None:
    """Fills both libraries' caches on disk from many processes. CuPy needs some 100 kernels."""
    start = time.perf_counter()
    with multiprocessing.get_context("spawn").Pool(min(len(os.sched_getaffinity(0)), 16)) as pool:
        work = pool.map_async(run_once, cells, chunksize=1)
        importlib.import_module("cupyx.scipy.signal")  # slow, so meanwhile
        work.wait(COMPILE_SECONDS)
    outcome = "Compiled" if work.ready() else "Compiled in part"
    print(f"{outcome} in {time.perf_counter() - start:.0f} s", flush=True)


def measure(cells: list[Cell], gpu: bool) -> bool:
    """Prints a line for each cell and a summary, and tells whether all results were right."""
    xp = importlib.import_module("cupy") if gpu else np
    rival, timed = ("cupyx.scipy", on_gpu) if gpu else ("scipy", on_cpu)
    if gpu:
        compile_kernels(cells)
    print(f"{'':56} {'faltung':>9} {rival:>11} {'ratio':>6}" + ("" if gpu else "    OpenCV  ratio"))
    ratios, right = [], True
    for cell in cells:
        got, ours = timed(call_in("faltung.scipy", cell, xp))
        expected, theirs = timed(call_in(rival, cell, xp))
        ratios.append(theirs / ours)
        line = f"{cell!s:56} {ours * 1e3:9.4f} {theirs * 1e3:11.4f} {ratios[-1]:6.2f}"
        if not gpu and (call := call_in_opencv(cell)):
            other, seconds = timed(call)
            line += f" {seconds * 1e3:9.3f} {seconds / ours:6.2f}"
            line += "" if agree(other, expected) else " (OpenCV's result differs)"
        if not agree(got, expected):
            line, right = f"{line} WRONG", False
        print(line, flush=True)
    mean = statistics.geometric_mean(ratios)
    print(f"Times in ms. Geometric mean {mean:.2f}, from {min(ratios):.2f} to {max(ratios):.1f}\n")
    return right


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gpu", action="store_true", help="on CuPy's arrays")
    parser.add_argument("--sizes", nargs="+", choices=SIDES, help="default: all; on a GPU, large")
    parser.add_argument("--types", nargs="+", default=list(TOLERANCES), help="uint8, for example")
    parser.add_argument("--only", default="", help="a regular expression that a line must match")
    options = parser.parse_args()
    faltung.set_num_threads(1)
    right = True
    for size in options.sizes or (["large"] if options.gpu else SIDES):
        cells = [
            Cell((side,) * rank, function, each, dtype)
            for rank, (side, filters) in enumerate(zip(SIDES[size], FILTERS, strict=True), 1)
            for function, filter_sizes in filters.items()
            for each in filter_sizes
            for dtype in options.types
        ]
        if size == "small":
            cells += [
                Cell(shape, function, each, dtype, more)
                for (shape, function, more), filter_sizes in EXTREMES.items()
                for each in filter_sizes
                for dtype in options.types
            ]
        if chosen := [cell for cell in cells if re.search(options.only, str(cell))]:
            right &= measure(chosen, options.gpu)
    return 0 if right else 1


if __name__ == "__main__":
    sys.exit(main())
