"""No engine passes the suite by declining it, and GPU kernels compile where there is no GPU."""

import re

import pytest

import faltung
from faltung._frameworks.sketch import Sketch

from . import native
from .case import PASSES, RESULT, Case
from .families import fused, in_passes, small, varied
from .harness import affordable
from .test_dense import LAYERS
from .test_filters import BOXES
from .test_floats import KINDS, ORDINARY
from .test_upsampling import LAYERS as UPSAMPLING
from .test_wide_depthwise import SMALL
from .trial import FOR_FILTERS, NORM, OPT_IN, Trial, engines_of

ARCHITECTURES = ("sm_75", "sm_80", "sm_89", "sm_90", "sm_100", "sm_120")
HOPPER_ONLY = {"halo", "implicit"}
SAMPLE = [*LAYERS[:14], *SMALL[:2], *small(24, seed=1), ORDINARY[0], UPSAMPLING[0]]


def passes_of(engines):
    return {(e, p) for e in engines for p in PASSES if p == "forward" or e not in FOR_FILTERS}


@pytest.mark.real_device
def test_every_engine_serves_every_pass(device):
    served = {
        (engine, case.compute)
        for case in [*in_passes(SAMPLE), BOXES[0]]
        if affordable(case, device)
        for engine, _ in Trial(case, device).candidates()
    }
    engines = set(engines_of(device))
    if re.search(r"sm_7\d", faltung.info(device)):
        engines -= {"tiled", "banded"}
    if device != "cpu" and "architecture: sm_90" not in faltung.info(device):
        engines -= HOPPER_ONLY
    if not re.search(r"instruction set: (amx|avx512_bf16)", faltung.info(device)):
        engines -= {"bf16"}
    assert served == passes_of(engines)


def requests_by_engine(architecture):
    """For each engine and pass, requests that force the engine on cases that it serves."""
    found = {}
    for case in fused([*in_passes([case for case in SAMPLE if case.n], RESULT), BOXES[0]]):
        if affordable(case, "cpu"):
            trial = Trial(case, "cpu")
            for engine in dict(
                native.explain(architecture, trial.request("auto", fast_transforms=True))
            ):
                found.setdefault((engine, case.compute), []).append(trial.request(engine))
    return found


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_gpu_engine_serves_every_pass(architecture):
    engines = set(native.algorithms(architecture)) - OPT_IN - {NORM}
    engines -= set() if architecture == "sm_90" else HOPPER_ONLY
    assert set(requests_by_engine(architecture)) >= passes_of(engines)


@pytest.mark.parametrize("name", sorted(HOPPER_ONLY))
def test_portable_stands_in_for_hoppers_engines(name):
    def chosen(architecture, dtype, groups=1):
        x = Sketch(architecture, dtype, (2, 64, 32, 32), (65536, 1024, 32, 1))
        w = Sketch(architecture, dtype, (64, 64 // groups, 3, 3), (576, 9, 3, 1))
        return faltung.explain(faltung.conv, x, w, groups=groups, algorithm=name).algorithm

    assert chosen("sm_90", "bfloat16") == name
    assert chosen("sm_90", "float32") == chosen("sm_80", "bfloat16") == "portable"
    with pytest.raises(faltung.UnsupportedError, match="single group"):
        chosen("sm_90", "bfloat16", groups=2)


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_compile_without_a_gpu(architecture, missing):
    try:
        sample = [requests[0] for requests in requests_by_engine(architecture).values()]
        cases = [case for kind in KINDS.values() for case in varied(ORDINARY[::2], **kind)]
        turn = ARCHITECTURES.index(architecture) % 2  # neighbours take the other half
        sample += [Trial(case, "cpu").request("portable") for case in cases[turn::2]]
        native.prepare(architecture, sample)
    except native.StatusError as error:
        if error.status != native.UNAVAILABLE:
            raise
        missing(str(error))


@pytest.mark.parametrize(
    ("line", "algorithm"),
    [
        (
            "forward cin=64 cout=256 taps=1",
            "implicit:staged=0,block_n=256,block_k=64,consumers=3,subtiles=1,pingpong=0,slide=0,"
            "resident=0,multicast=0,split_k=1",
        ),
        (
            "weight_grad cin=64 cout=16 taps=9x4",
            "halo:staged=0,a_block=64,b_block=16,planes=1,rows=8,columns=16",
        ),
    ],
)
def test_products_that_ptxas_has_no_registers_for_are_not_offered(line, algorithm):
    trial = Trial(Case.parse(f"{line} size=32x32 x=last y=last dtype=bfloat16"), "cpu")
    with pytest.raises(faltung.UnsupportedError, match="not one of its configs"):
        native.prepare("sm_90", [trial.request(algorithm)])
