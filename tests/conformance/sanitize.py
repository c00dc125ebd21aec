"""Runs every GPU engine for compute-sanitizer to watch, and checks the results.

Each tensor and workspace has an allocation of its own with no guards, so that memcheck reports the
first byte past it. PyTorch stays on the host, where the sanitizer does not slow it down.
"""

import argparse
import collections
import contextlib
import ctypes
import functools
import itertools
import random
import sys
import time
from ctypes import byref, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace

import torch

from . import families, harness, native, soak
from .case import HALF_TYPES
from .memory import POISON
from .norms import families as norm_families
from .norms import native as norm_native
from .norms.trial import NormTrial
from .trial import NORM, VENDORS, DeviceLostError, Trial, engines_of

BATCH = 10  # cases whose kernels compile together
ALIGNMENT = 16  # the most that a request promises

# More dense layers than in the soak, since only those reach Hopper's own kernels.
FAMILIES = {families.small: 2, families.grouped: 1, families.dense: 3}
PRODUCTS = 2e8
NORM_ELEMENTS = 1e6


@functools.cache
def _driver():
    native.context("cuda")
    driver, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    assert driver.cuDevicePrimaryCtxRetain(byref(context), 0) == 0
    assert driver.cuCtxSetCurrent(context) == 0
    return driver


def _call(name, *arguments):
    if result := getattr(_driver(), name)(*arguments):
        raise DeviceLostError(f"{name} gave error {result}")


@contextlib.contextmanager
def _allocated(count):
    """Poisoned bytes on the GPU."""
    address = c_uint64()
    _call("cuMemAlloc_v2", byref(address), c_size_t(max(count, 1)))
    try:
        _call("cuMemsetD8_v2", address, POISON, c_size_t(count))
        yield SimpleNamespace(pointer=address.value, count=count)
    finally:
        _driver().cuMemFree_v2(address)


@contextlib.contextmanager
def _mirrored(placed):
    """A copy of a host tensor on the GPU, which is copied back at the end."""
    start, count = placed.span
    skipped = start % ALIGNMENT
    with _allocated(skipped + count) as block:
        copy = block.pointer + skipped
        _call("cuMemcpyHtoD_v2", c_uint64(copy), c_void_p(start), c_size_t(count))
        yield SimpleNamespace(pointer=copy + placed.pointer - start if count else 0)
        _call("cuMemcpyDtoH_v2", c_void_p(start), c_uint64(copy), c_size_t(count))


class MirroredTrial(Trial):
    """Keeps its tensors on the host, and copies them to the GPU for a single run."""

    def __init__(self, case):
        super().__init__(case.but(via="plan"), "cpu")
        self.device = "cuda"

    def _plan_runs(self, algorithm):
        self.restore()
        with contextlib.ExitStack() as stack:
            hold = stack.enter_context
            plan = hold(native.Plan(self.device, self.request(algorithm)))
            copies = {role: hold(_mirrored(placed)) for role, placed in self.tensors.items()}
            plan.run(native.buffers(copies, hold(_allocated(plan.workspace))))
            _call("cuCtxSynchronize")
        yield "the run", self.out.read()


class MirroredNormTrial(NormTrial):
    """The same for a norm, whose results may lie on its inputs."""

    def __init__(self, case):
        super().__init__(case.but(via="plan"), "cpu")
        self.device = "cuda"

    def runs(self, algorithm):
        for role, placed in self.tensors.items():
            placed.block.copy_(self.originals[role])
        with contextlib.ExitStack() as stack:
            hold = stack.enter_context
            plan = hold(native.Plan(self.device, self.request(algorithm)))
            distinct = dict.fromkeys(self.tensors.values())
            mirrors = {placed: hold(_mirrored(placed)) for placed in distinct}
            copies = {role: mirrors[placed] for role, placed in self.tensors.items()}
            plan.run(norm_native.buffers(self.case, copies, hold(_allocated(plan.workspace))))
            _call("cuCtxSynchronize")
        yield {role: self.tensors[role].read().clone() for role in self.case.results}


def draw_cases(count, seed):
    rng = random.Random(seed)
    layers = families.in_passes(families.for_every_engine() + families.ragged())
    layers += families.repadded(families.filters(12, seed=1))
    return layers + [soak.draw_case(rng, PRODUCTS, FAMILIES) for _ in range(count)]


def draw_jobs(cases, engines):
    """Each engine runs its best config, and the one with most settings that it has not yet run."""
    seen = collections.defaultdict(set)
    for case in cases:
        trial, algorithms = MirroredTrial(case), []
        candidates = trial.candidates(engines)
        for engine in dict(candidates):
            tried = seen[engine, case.compute, case.dtype in HALF_TYPES]
            listed = [config for name, config in candidates if name == engine]
            tried.update(listed[0].split(","))
            newest = max(listed, key=lambda config: len(set(config.split(",")) - tried))
            tried.update(newest.split(","))
            algorithms += [f"{engine}:{config}" for config in dict.fromkeys([listed[0], newest])]
        if algorithms:
            yield trial, algorithms


def draw_norm_jobs(count, seed):
    """The set cases run in every config, and each random one in one."""
    for case in norm_families.for_every_kernel():
        trial = MirroredNormTrial(case)
        yield trial, trial.algorithms()
    rng = random.Random(seed)
    for _ in range(count):
        trial = MirroredNormTrial(norm_families.anything(rng, NORM_ELEMENTS))
        yield trial, [rng.choice(trial.algorithms())]


def compiled(jobs):
    """Not the vendors' engines: the sanitizer hangs if cuFFT plans beside other threads."""
    while batch := list(itertools.islice(jobs, BATCH)):
        own = [(t, [a for a in names if a.partition(":")[0] not in VENDORS]) for t, names in batch]
        harness.compile_all(own, "cuda")
        yield from batch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="random problems, after the set layers")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engines", nargs="+", help="only these")
    parser.add_argument("--without", nargs="+", default=[], help="all engines but these")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    engines = arguments.engines or [*engines_of("cuda"), NORM]
    engines = [engine for engine in engines if engine not in arguments.without]

    start, runs, mismatches = time.monotonic(), dict.fromkeys(engines, 0), 0
    convolving = [engine for engine in engines if engine != NORM]
    cases = draw_cases(arguments.count, arguments.seed) if convolving else []
    jobs = draw_jobs(cases, convolving)
    if NORM in engines:
        jobs = itertools.chain(jobs, draw_norm_jobs(arguments.count // 4, arguments.seed))
    for trial, algorithms in compiled(jobs):
        trial.fill()
        for algorithm in algorithms:
            print(harness.report(trial, algorithm, "runs"), flush=True)  # above what is found
            runs[algorithm.partition(":")[0]] += 1
            if complaint := trial.complaint(algorithm):
                mismatches += 1
                print(f"MISMATCH: {complaint}", flush=True)
    print(soak.summary(mismatches, runs, time.monotonic() - start))
    return mismatches > 0


if __name__ == "__main__":
    sys.exit(main())
