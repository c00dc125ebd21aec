"""Checks seeded random problems against float64, each on a random config of a random engine.

A mismatch prints the command that runs it again.
"""

import argparse
import itertools
import random
import sys
import time

import torch

from faltung._frameworks.base import Framework
from faltung._frameworks.torch import PyTorch

from . import families, harness
from .case import PASSES, TYPES
from .data import FOR_LOCAL_ENGINES
from .memory import VIEWS
from .norms.soak import soak as soak_norms
from .trial import NORM, DeviceLostError, Trial, engines_of

BATCH = 100  # problems whose kernels compile together
NORM_SHARE = 0.2  # of the problems, where other engines run too

AS_USERS_HAVE_IT = sorted(FOR_LOCAL_ENGINES)

# Each with its weight. Most are small, since corners cost nothing there.
FAMILIES = {families.small: 16, families.grouped: 1, families.dense: 3, families.filters: 3}


def draw_case(rng, products, weights=FAMILIES):
    while True:
        (family,) = rng.choices(list(weights), list(weights.values()))
        case = families.one(family, rng)
        if case.products < products:
            break
    case = case.but(
        compute=rng.choices([*PASSES, "bias_grad"], [8, 8, 8, 1])[0],
        dtype=rng.choice([case.dtype, rng.choice(TYPES)]),
        precision=rng.choice(["default", "default", "tf32", "strict"]),
        workspace_limit=rng.choice([None] * 6 + [0, 1 << rng.randrange(10, 24)]),
        via=rng.choice(["python", "plan"]),
        data=rng.choice(["normal"] * 5 + ["integers"] * 3 + ["nan", "inf", *AS_USERS_HAVE_IT]),
    )
    if case.result == "w":  # a result cannot repeat its elements
        case = case.but(w=case.w.removesuffix("+uniform"))
    if case.compute == "bias_grad":
        return case.but(
            n=case.n or 1, data="normal" if case.data in AS_USERS_HAVE_IT else case.data
        )
    if case.data in ("normal", "integers") and rng.random() < 0.4:
        case = families.fuse(case, rng.randrange(1000), case.data)
    if case.compute == "forward" and case.n and rng.random() < 0.3:
        case = case.but(moments=rng.choice(["sample", "batch"]))
    if rng.random() < 0.35:
        (case,) = families.viewed([case], rng.choice(VIEWS))
    if rng.random() < 0.15:
        (layer,) = families.upsampled([case])
        case = layer if layer.products < products else case
    if rng.random() < (0.8 if family is families.filters else 0.2):
        (case,) = families.repadded([case])
    if case.compute == "forward" and case.data in ("normal", "integers") and rng.random() < 0.2:
        case = next(iter(families.normalising([case])), case)
    if case.workspace_limit is None and rng.random() < 0.25:
        case = case.but(wide_weight=True)
    return case


def draw_algorithm(trial, engines):
    """Any engine that serves the case, and any of its configs. No choice depends on the others."""
    listed = trial.candidates(engines)
    if not listed:
        return None
    engine = max(dict(listed), key=lambda name: random.Random(f"{trial.case} {name}").random())
    configs = [config for name, config in listed if name == engine]
    return f"{engine}:{random.Random(str(trial.case)).choice(configs)}"


def soak(device, numbers, seed, engines, products=None):
    """Gives the algorithm and the complaint, or None, of each problem that some engine serves."""
    products = products or (1e9 if device == "cuda" else 4e6)
    for first in range(0, len(numbers), BATCH):
        rngs = [random.Random(f"{seed} {number}") for number in numbers[first : first + BATCH]]
        trials = [Trial(draw_case(rng, products), device) for rng in rngs]
        jobs = [(trial, [name]) for trial in trials if (name := draw_algorithm(trial, engines))]
        if device != "cpu":
            harness.compile_all(jobs, device)
        for trial, (algorithm,) in jobs:
            trial.fill()
            try:
                complaint = harness.complaint_about(trial, algorithm)
            except DeviceLostError as error:
                yield algorithm, harness.report(trial, algorithm, f"THE DEVICE IS LOST: {error}")
                return
            yield algorithm, complaint and harness.report(trial, algorithm, complaint)


def summary(mismatches, runs, seconds):
    shares = ", ".join(f"{engine} {count}" for engine, count in runs.items())
    return f"{mismatches} mismatches in {sum(runs.values())} runs, {seconds:.0f} s: {shares}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda", "sim"])
    parser.add_argument("count", type=int)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--first", type=int, default=0, help="to share a run between processes")
    parser.add_argument("--engines", nargs="+", help="only these")
    parser.add_argument("--products", type=float, help="the most that a problem may have")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    PyTorch.context = Framework.context  # the engines keep their threads, from the library's pool
    engines = arguments.engines or [*engines_of(arguments.device), NORM]
    numbers = range(arguments.first, arguments.first + arguments.count)
    others = [engine for engine in engines if engine != NORM]
    norms = round(len(numbers) * (NORM_SHARE if others else 1)) if NORM in engines else 0

    start, runs, mismatches = time.monotonic(), dict.fromkeys(engines, 0), 0
    outcomes = itertools.chain(
        soak(arguments.device, numbers[norms:], arguments.seed, others, arguments.products),
        zip(itertools.repeat(NORM), soak_norms(arguments.device, numbers[:norms], arguments.seed)),
    )
    for algorithm, complaint in outcomes:
        runs[algorithm.partition(":")[0]] += 1
        if complaint:
            mismatches += 1
            print(f"python -m tests.conformance {complaint}", flush=True)
    print(summary(mismatches, runs, time.monotonic() - start))
    return mismatches > 0


if __name__ == "__main__":
    sys.exit(main())
