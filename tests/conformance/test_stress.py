"""Every engine beside other work on the GPU, and at the very end of mapped memory."""

import pytest
import torch

from . import harness, native
from .case import Case
from .families import ORDERS, in_passes, varied
from .memory import Scratch
from .trial import Trial, engines_of, wait

RUNS = 200

# Between them, every engine serves one. All their tensors are whole multiples of 16 bytes.
LINES = [
    "n=2 cin=40 cout=24 size=5x10x24 taps=3 padding=1 dtype=bfloat16",
    "n=2 cin=24 cout=24 groups=24 size=13x24 taps=7 padding=3 dtype=float16",
    "n=2 cin=24 cout=40 size=13x24 taps=3 padding=1 precision=tf32",
    "n=2 cin=24 cout=40 size=13x24 taps=3 padding=1",
]
LAYERS = [
    Case.parse(f"forward {line}").but(x=order, w=order, y=order, via="plan")
    for line in LINES
    for order in ORDERS
]
# And these end within any vector.
ODD = [
    Case.parse(f"forward {line} via=plan")
    for line in (
        "n=3 cin=21 cout=19 size=7x13 taps=3 padding=1 dtype=bfloat16",
        "n=3 cin=21 cout=19 size=7x13 taps=3 stride=2 dtype=float16 x=last y=last w=last",
        "n=1 cin=7 cout=7 groups=7 size=9x15 taps=5 padding=2 dtype=bfloat16",
        "n=1 cin=3 cout=5 size=3x9x15 taps=3 padding=1",
    )
]


@pytest.mark.real_device
@pytest.mark.in_full(*harness.COMPILING)
@pytest.mark.parametrize("cases", [LAYERS[::2], LAYERS[1::2], ODD], ids=["first", "last", "odd"])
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
    jobs = [(trial, set(dict(trial.candidates())) & set(engines_of("cuda"))) for trial in trials]
    harness.compile_all(jobs, "cuda")
    for trial, engines in jobs:
        trial.fill()
        assert [engine for engine in engines if not repeat_under_load(trial, engine)] == []
