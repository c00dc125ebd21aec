"""The gemm engine's ways to stage and slice a pass, which small problems need a limit to reach."""

import random

import pytest

import faltung

from .case import TYPES, Case
from .families import fused, in_passes, in_turn, small, varied
from .harness import check, complaint_about
from .trial import Trial

pytestmark = pytest.mark.real_device

EXACT = {"data": "integers", "precision": "strict"}
CUBLAS_BYTES = 16_640  # the least workspace that it gets

# Pointwise and patch layers, whose tensors are matrices as they are.
MATRIX_LAYERS = [
    "n=3 cin=16 cout=24 size=8x8",
    "n=3 cin=16 cout=24 size=5x7 x=last w=last y=last",
    "n=2 cin=16 cout=32 groups=2 size=24 x=last y=last",
    "n=5 cin=12 cout=9 groups=3 size=7",
    "n=9 cin=3 cout=16 size=2x4x4 taps=2x4x4 stride=2x4x4",
    "n=2 cin=8 cout=16 size=48 taps=4 stride=4 x=last w=last y=last",
    "n=2 cin=8 cout=16 size=6x8 taps=2 stride=2 transposed=True",
    "n=2 cin=6 cout=8 groups=2 size=4x6x10 taps=2x3x5 stride=2x3x5",
]


@pytest.fixture(autouse=True)
def blas(device):
    if "gemm" not in faltung.algorithms(device):
        pytest.skip(f"{device} has no BLAS")


def parsed(lines):
    return [Case.parse(f"forward {line}") for line in lines]


def configs(trial):
    return [f"gemm:{config}" for _, config in trial.candidates(["gemm"])]


def workspace(case, device, algorithm):
    call = Trial(case, device).call(algorithm)
    return faltung.explain(call.func, *call.args, **call.keywords).workspace


def check_configs(cases, device):
    """Runs every config of each case."""
    found, runs = [], 0
    for case in cases:
        trial = Trial(case, device)
        trial.fill()
        for algorithm in configs(trial):
            runs += 1
            if complaint := complaint_about(trial, algorithm):
                found.append(f"{device} {algorithm} {case}  # {complaint}")
    assert runs >= len(cases) // 2
    if found:
        pytest.fail("\n".join(found), pytrace=False)


def squeezed(cases, device):
    """The cases with less workspace than their largest config would take."""
    rng = random.Random(1)
    floor = 0 if device == "cpu" else CUBLAS_BYTES
    for case in cases:
        if listed := configs(Trial(case, device)):
            most = max(workspace(case, device, algorithm) for algorithm in listed)
            limit = floor + 800 + (most - floor) // rng.choice([2, 3, 7, 20])
            yield case.but(workspace_limit=limit)


@pytest.mark.parametrize("dtype", TYPES)
def test_matrices_in_place_and_staged(device, dtype):
    cases = varied(in_passes(parsed(MATRIX_LAYERS)), dtype=dtype, **EXACT)
    check_configs([*cases, *squeezed(cases, device)], device)


@pytest.mark.parametrize("seed", range(3))
def test_slices_of_any_geometry(device, seed):
    cases = varied(fused(in_turn(small(60, seed=f"gemm {seed}")), "integers"), precision="strict")
    check_configs(list(squeezed(cases, device)), device)


def test_partial_sums_of_a_weight_gradient(device):
    layers = ["n=3 cin=2 cout=3 size=70001", "n=2 cin=8 cout=8 size=41x43 taps=3 padding=1 x=last"]
    cases = varied(parsed(layers), compute="weight_grad", **EXACT)
    check_configs([*cases, *varied(cases, dtype="bfloat16")], device)


def test_pointwise_layers_stage_nothing(device):
    for case in in_passes(parsed(MATRIX_LAYERS[1:3])):
        listed = configs(Trial(case, device))
        assert any("columns=0,weights=0,pixels=0" in algorithm for algorithm in listed), listed


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_circular_borders_on_two_axes(device, dtype):
    case = Case.parse(
        "input_grad cin=9 cout=51 size=9x1x3 taps=4x3x3 stride=1x3x3 padding=same groups=3"
        " padding_mode=circular alpha=0.5 seed=3650"
    )
    floor = 0 if device == "cpu" else CUBLAS_BYTES
    limits = [floor + extra for extra in (1 << 20, 16_000, 8000, 5000, 3000)]
    cases = [case.but(dtype=dtype, workspace_limit=limit, **EXACT) for limit in limits]
    check(cases[:1], device)
    check_configs(cases, device)
