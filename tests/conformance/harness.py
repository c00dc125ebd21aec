"""Forces every engine on a list of cases, and reports all that went wrong."""

import contextlib
import math
import os
import random
import re
import shlex

import pytest

import faltung

from . import native
from .trial import DeviceLostError, Trial, engines_of, wait

# A CPU leaves out larger cases, which are there to fill a GPU.
CPU_PRODUCTS = 2e7

# So does the simulator, on which a kernel without tensor cores takes seconds for this many.
SIMULATED_PRODUCTS = float(os.environ.get("FALTUNG_SIM_PRODUCTS", "2e7"))

# These engines compile a kernel for nearly every case. So that a GPU is done in minutes, each takes
# a seeded share of the cases, except in the tests that name it with the marker `in_full`.
COMPILING = {
    "halo",
    "implicit",
    "portable",
    "tiled",
    "banded",
    "depthwise",
    "winograd",
    "filter",
    "box",
}
SHARE = 0.2

# Where these decline, their names mostly run `portable`.
WITH_STAND_IN = {"halo", "implicit"}

in_full = set()
lost_devices = set()


def check(cases, device, configs=1, cpu_products=CPU_PRODUCTS, named=None, engines=None):
    """Runs each engine's best config on each case, and `configs - 1` of its others.

    `named` gives cases an "engine:config" that runs in place of that engine's best, on a GPU
    whose kernels have such configs. `engines` leaves out all others.
    """
    if device in lost_devices:
        pytest.fail(f"an earlier test left {device} unusable", pytrace=False)
    only = engines is not None
    engines = [name for name in _engines(device) if not only or name in engines]
    if not engines:
        pytest.skip(f"{device} has none of the engines of this test")
    cases = [case for case in cases if affordable(case, device, cpu_products)]
    if device == "sim" and not cases:
        pytest.skip("all cases are above FALTUNG_SIM_PRODUCTS")
    assert cases
    failures, jobs = [], []
    for case in cases:
        trial = Trial(case, device)
        try:
            jobs.append((trial, _algorithms(trial, engines, configs, (named or {}).get(case, ""))))
        except Exception as error:
            failures.append(report(trial, "auto", _describe(error)))
    if only or device == "sim":  # left to itself, the planner may choose a vendor's library
        jobs = [(trial, algorithms) for trial, algorithms in jobs if algorithms != ["auto"]]
        if not jobs and not failures:
            pytest.skip(f"no case is served by {' or '.join(engines)}")
    compile_all(jobs, device)

    runs = 0
    while jobs and device not in lost_devices:
        trial, algorithms = jobs.pop(0)
        runs += len(algorithms)
        failures += _run(trial, algorithms, engines)
    if failures:
        title = f"{len(failures)} failures in {runs} runs; {len(jobs)} cases were not reached"
        pytest.fail("\n".join([title, *failures]), pytrace=False)


def affordable(case, device, cpu_products=CPU_PRODUCTS):
    return case.products <= {"cpu": cpu_products, "sim": SIMULATED_PRODUCTS}.get(device, math.inf)


def _engines(device):
    """All, or those that FALTUNG_TEST_ENGINES lists with commas."""
    wanted = os.environ.get("FALTUNG_TEST_ENGINES")
    return [name for name in engines_of(device) if not wanted or name in wanted.split(",")]


def _takes_all(trial, engine):
    sampled = trial.device != "cpu" and "FALTUNG_TEST_ENGINES" not in os.environ
    return not sampled or engine not in COMPILING - in_full


def _form(algorithm):
    return re.sub(r"=-?\d+", "", algorithm)


def _algorithms(trial, engines, configs, name):
    rng = random.Random(trial.case.seed)
    candidates = trial.candidates()
    chosen = []
    for engine in engines:
        listed = [f"{name}:{config}" for name, config in candidates if name == engine]
        best = name if listed and _form(name) == _form(listed[0]) else engine
        if listed and _takes_all(trial, engine):
            chosen += [best, *rng.sample(listed[1:], min(configs, len(listed)) - 1)]
        elif listed and random.Random(f"{trial.case} {engine}").random() < SHARE:
            chosen.append(best)
    return chosen or ["auto"]  # an empty result needs no engine, and any other must find one


def compile_all(jobs, device):
    """A kernel that does not compile is left for its own case to report."""
    pairs = [(trial, algorithm) for trial, algorithms in jobs for algorithm in algorithms]
    with contextlib.suppress(Exception):
        faltung.prepare([t.call(name) for t, name in pairs if t.case.via == "python"])
    with contextlib.suppress(Exception):
        native.prepare(device, [t.request(name) for t, name in pairs if t.case.via == "plan"])


def _run(trial, algorithms, engines):
    try:
        trial.fill()
    except Exception as error:
        return [report(trial, "auto", f"no reference: {_describe(error)}")]
    failures = []
    unlisted = [engine for engine in engines if _takes_all(trial, engine) and trial.suits(engine)]
    unlisted = [engine for engine in unlisted if engine not in WITH_STAND_IN]
    for algorithm in dict.fromkeys([*algorithms, *unlisted]):
        try:
            complaint = complaint_about(trial, algorithm, listed=algorithm in algorithms)
        except DeviceLostError as error:
            lost_devices.add(trial.device)
            return [*failures, report(trial, algorithm, f"THE DEVICE IS LOST: {error}")]
        if complaint:
            failures.append(report(trial, algorithm, complaint))
    return failures


def complaint_about(trial, algorithm, listed=True):
    """An engine that was not `listed` may decline, provided that it then changes nothing."""
    try:
        return trial.complaint(algorithm)
    except faltung.UnsupportedError as error:
        if listed:
            return f"declined: {error}"
        return "declined, but changed memory" if trial.changed(trial.tensors) else None
    except DeviceLostError:
        raise
    except Exception as error:
        wait(trial.device)
        return _describe(error)


def _describe(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())[:600]}"


def report(trial, algorithm, complaint):
    return f"{trial.device} {shlex.quote(algorithm)} {trial.case}  # {complaint}"
