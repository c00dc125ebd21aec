"""Runs every config on a list of cases, and reports all that went wrong."""

import contextlib
import os

import pytest

from .. import harness, native
from ..trial import NORM, DeviceLostError
from .trial import NormTrial

# The simulator leaves out larger cases.
SIMULATED_ELEMENTS = harness.SIMULATED_PRODUCTS / 100


def share(cases, device, on_gpu):
    """A GPU compiles kernels for nearly every case, so it takes only the first few."""
    if device == "sim":
        cases = [case for case in cases if case.elements <= SIMULATED_ELEMENTS]
    in_full = device == "cpu" or NORM in os.environ.get("FALTUNG_TEST_ENGINES", "").split(",")
    return cases if in_full else cases[:on_gpu]


def compile_all(jobs, device):
    """A kernel that does not compile is left for its own case to report."""
    if device != "cpu":
        with contextlib.suppress(Exception):
            native.prepare(device, [t.request(name) for t, names in jobs for name in names])


def complaints(jobs):
    """Gives for each algorithm of each trial what went wrong, or None."""
    for trial, names in jobs:
        trial.fill()
        for name in names:
            try:
                complaint = harness.complaint_about(trial, name)
            except DeviceLostError as error:
                harness.lost_devices.add(trial.device)
                yield harness.report(trial, name, f"THE DEVICE IS LOST: {error}")
                return
            yield complaint and harness.report(trial, name, complaint)


def check(cases, device, on_gpu=None):
    if device in harness.lost_devices:
        pytest.fail(f"an earlier test left {device} unusable", pytrace=False)
    trials = [NormTrial(case, device) for case in share(cases, device, on_gpu)]
    assert trials
    jobs = [(trial, trial.algorithms()) for trial in trials]
    compile_all(jobs, device)
    outcomes = list(complaints(jobs))
    if failures := list(filter(None, outcomes)):
        title = f"{len(failures)} failures in {len(outcomes)} runs"
        pytest.fail("\n".join([title, *failures]), pytrace=False)
