"""The norms' part of the soak: seeded random cases, each on a random config."""

import random

from . import families, harness
from .trial import NormTrial

BATCH = 100  # cases whose kernels compile together


def soak(device, numbers, seed):
    """Gives the complaint, or None, of each case."""
    elements = harness.SIMULATED_ELEMENTS if device == "sim" else 1e6
    for first in range(0, len(numbers), BATCH):
        rngs = [random.Random(f"{seed} {number}") for number in numbers[first : first + BATCH]]
        trials = [NormTrial(families.anything(rng, elements), device) for rng in rngs]
        jobs = [(t, [rng.choice(t.algorithms())]) for t, rng in zip(trials, rngs, strict=True)]
        harness.compile_all(jobs, device)
        yield from harness.complaints(jobs)
