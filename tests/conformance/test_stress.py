"""Every engine beside other work on the GPU, and at the very end of mapped memory."""

import pytest
import torch

from . import harness, native
from .families import for_every_engine, in_passes, ragged, varied
from .memory import Scratch
from .trial import Trial, wait

RUNS = 200
LAYERS = for_every_engine()


@pytest.mark.real_device
@pytest.mark.in_full(*harness.COMPILING)
@pytest.mark.parametrize(
    "cases", [LAYERS[::2], LAYERS[1::2], ragged()], ids=["first", "last", "ragged"]
)
def test_nothing_is_read_past_a_tensor(device, cases):
    """Such a read would be a fault, since the next page is not mapped."""
    cases = [c.but(**{r: f"{getattr(c, r)}+fenced" for r in "xwy"}) for c in in_passes(cases)]
    harness.check(varied(cases, data="integers"), device)


def repeat_under_load(trial, algorithm):
    """Whether all runs give the first one's bits, while another stream competes for the GPU."""
    other, noise = torch.cuda.Stream(), torch.randn(1024, 1024, device="cuda")
    differs = torch.zeros((), dtype=torch.bool, device="cuda")
    with native.Plan("cuda", trial.request(algorithm)) as plan:
        workspace = Scratch(plan.workspace, "cuda")
        buffers = native.buffers(trial.tensors, workspace)
        plan.run(buffers)
        assert trial.oracle.complaint(trial.out.read()) is None
        first = trial.out.block.clone()
        for run in range(RUNS):
            with torch.cuda.stream(other):
                noise[: 64 << run % 5].mm(noise)
            trial.out.view.fill_(torch.nan)
            plan.run(buffers)
            differs |= (trial.out.block != first).any()
        wait("cuda")
        other.synchronize()
    return not differs


@pytest.mark.gpu
@pytest.mark.parametrize("layer", LAYERS[::2] + LAYERS[1:6:4], ids=str)
def test_a_plan_gives_the_same_bits_under_load(layer):
    trials = [Trial(case, "cuda") for case in in_passes([layer])]
    jobs = [(trial, list(dict(trial.candidates()))) for trial in trials]
    harness.compile_all(jobs, "cuda")
    for trial, engines in jobs:
        trial.fill()
        assert [engine for engine in engines if not repeat_under_load(trial, engine)] == []
