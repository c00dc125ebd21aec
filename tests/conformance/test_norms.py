"""Norms, their gradients and moments, in every config. The last argument of `check` is how many
cases a GPU takes."""

import functools
import itertools

import pytest
import torch

from . import native
from .case import TYPES
from .memory import VIEWS
from .norms import families, pytorch
from .norms.case import KINDS, PASSES, NormCase
from .norms.data import KINDS as DATA
from .norms.families import cases, lopsided, ordinary, small
from .norms.harness import check, share
from .norms.reference import ACTIVATIONS, ROUNDING
from .norms.soak import soak
from .norms.trial import NormTrial
from .test_cpu import instruction_set  # noqa: F401
from .test_engines import ARCHITECTURES

BOTH = PASSES[:2]
WITH_STATISTICS = ("group", "batch", "instance")


def crossed(**choices):
    """The same choices, such that taking them in turn gives every combination."""
    return dict(zip(choices, zip(*itertools.product(*choices.values()), strict=True), strict=True))


@pytest.mark.parametrize("compute", BOTH)
def test_every_kind_in_both_layouts(device, compute):
    kinds = crossed(kind=KINDS, x=["first", "last"])
    options = {"compute": [compute], "activation": list(ACTIVATIONS), **kinds}
    check([*cases(12, compute, ordinary, **options), *cases(72, compute, **options)], device, 12)


def test_every_activation_in_every_type(device):
    options = crossed(dtype=TYPES[::-1], compute=BOTH, activation=list(ACTIVATIONS))
    check(cases(64, 1, **options)[::-1], device, 4)


def test_moments(device):
    options = {"compute": ["moments"], **crossed(moments=["sample", "batch"], x=["first", "last"])}
    check([*cases(8, 2, ordinary, **options), *cases(32, 2, **options)], device, 4)


def test_many_blocks_along_each_axis(device):
    check(cases(10, 3, lopsided, compute=[*BOTH, *BOTH, "moments"]), device, 8)


def test_running_and_frozen_statistics(device):
    options = crossed(frozen=[False, True], compute=BOTH)
    check(cases(24, 4, kind=["batch"], running=[True], **options), device, 4)


def test_batches_of_small_images(device):
    """With channels first, a GPU may flatten each sample into one row."""
    batch = NormCase("norm_forward", "batch", 40, 24, (7, 7), activation="prelu", dtype="bfloat16")
    backward = batch.but(compute="norm_backward")
    forward = batch.but(running=True), batch.but(moments="sample"), batch.but(moments="batch")
    others = backward.but(addend="same"), backward.but(frozen=True, running=True, shared=True)
    check([*forward, *others], device)


def test_every_kernel_of_a_gpu(device):
    """Some sets are so large that many blocks share them."""
    if device == "cpu":
        pytest.skip("these cases are chosen for a GPU")
    check(families.for_every_kernel(), device)


def test_given_moments(device):
    options = {"compute": BOTH[:1], "kind": WITH_STATISTICS, "frozen": [False]}
    check(cases(24, 5, change=families.given_moments, **options), device, 3)


@pytest.mark.parametrize("change", ["mixed_types", "mixed_layouts", "in_place", "fewer_tensors"])
def test_variations(device, change):
    options = {
        "change": getattr(families, change),
        "compute": BOTH,
        "addend": ["same"] * 2 + [None],
    }
    drawn = zip(cases(4, change, ordinary, **options), cases(4, change, **options), strict=True)
    check([*itertools.chain(*drawn), *cases(30, 6, **options)], device, 4)


@pytest.mark.parametrize("view", [*VIEWS, "fenced"])
def test_views(device, view):
    change = functools.partial(families.viewed, view=view)
    check([*cases(3, view, ordinary, change), *cases(30, view, small, change)][1:], device, 3)


def test_plain_layer_norms_with_channels_last(device):
    """The gradients of these have a kernel of their own on a CPU."""
    options = {"kind": ["layer", "layer", "rms"], "compute": BOTH[1:], "x": ["last"]}
    options |= {"activation": [None], "addend": [None], "data": DATA}
    changes = None, families.in_place, families.viewed, families.mixed_types
    drawn = [
        case for seed, how in enumerate(changes) for case in cases(14, seed, change=how, **options)
    ]
    check([*cases(4, 0, ordinary, **options), *drawn], device, 2)


def test_no_workspace(device):
    options = {"workspace_limit": [0], "compute": [*BOTH, "moments"]}
    check([*cases(6, 7, ordinary, **options), *cases(30, 7, **options)], device, 3)


# These differ only in their data, so they share their kernels.
HARD = [
    NormCase(
        compute, kind, 2, 32, (40, 48), 4 if kind == "group" else 1, activation="silu", x=layout
    )
    for compute in BOTH
    for kind in KINDS[1:]
    for layout in ["first", "last"]
]
HARD.sort(key=lambda case: case.kind not in ("group", "layer"))
HARD_ON_GPU = 8


@pytest.mark.parametrize("data", ["offset", "constant", "corner", "nan", "inf"])
def test_hard_data(device, data):
    check([case.but(data=data, seed=seed) for seed, case in enumerate(HARD)], device, HARD_ON_GPU)


def test_squares_that_overflow_float16(device):
    forward = [case for case in HARD if case.compute == "norm_forward"]
    check([case.but(data="large", dtype="float16") for case in forward], device, 4)


def test_hard_data_in_small_cases(device):
    check(cases(140, 8, data=DATA[:0:-1]), device, 4)


def test_a_constant_set_has_exactly_its_value_and_no_variance(device):
    for case in HARD[:2]:
        trial = NormTrial(case.but(data="constant"), device)
        trial.fill()
        for algorithm in trial.algorithms():
            got, _ = trial.runs(algorithm)
            mean, variance = got["statistics"][..., ::2]
            assert (mean == trial.values["x"][0, 0, 0, 0]).all() and not variance.any(), algorithm


@pytest.mark.parametrize(
    ("dtype", "data"), [("float32", "normal"), ("float32", "offset"), ("float16", "large")]
)
def test_the_error_is_no_worse_than_pytorchs(device, dtype, data):
    """Results that are both within a few roundings of the truth are equally good."""
    chosen = [case for case in HARD if data != "large" or case.compute == "norm_forward"]
    for case in share(chosen, device, 4 if data == "large" else HARD_ON_GPU):
        trial = NormTrial(case.but(dtype=dtype, data=data), device)
        trial.fill()
        theirs = pytorch.results(case, {role: trial.tensors[role].view for role in case.inputs})
        for algorithm in trial.algorithms():
            ours, _ = trial.runs(algorithm)
            for role in ours.keys() & theirs.keys():
                right = torch.from_numpy(trial.expected[role][0])
                error, bar = (
                    (of[role].cpu() - right).norm() / right.norm() for of in (ours, theirs)
                )
                floor = 4 * ROUNDING["float32"]
                assert error <= 1.1 * bar + floor, f"{role} of {algorithm} {trial.case}"


@pytest.mark.real_device
def test_random_cases_and_configs(device):
    outcomes = list(soak(device, range(100 if device == "cpu" else 8), 0))
    assert outcomes and list(filter(None, outcomes)) == []


def test_each_instruction_set(instruction_set):  # noqa: F811
    plain = cases(6, 9, kind=["layer"], activation=[None], x=["last"], compute=BOTH[1:])
    drawn = [*cases(3, 9, ordinary), *cases(40, 9), *plain]
    check([case.but(via="plan") for case in drawn], "cpu")


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_thread_counts(own_context, threads):
    native.check(native.library.fal_context_set_threads(native.context("cpu"), threads))
    check([*cases(2, threads, lopsided, via=["plan"]), *cases(4, 0, ordinary, via=["plan"])], "cpu")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_kernels_compile_without_a_gpu(architecture, nvrtc):
    trials = [NormTrial(case, "cpu") for case in cases(2, architecture, ordinary, compute=BOTH)]
    native.prepare(architecture, [trial.request("auto") for trial in trials])


def test_a_line_reproduces_its_case():
    for case in cases(200, 0, change=families.mixed_types):
        assert NormCase.parse(str(case)) == case


def test_the_reference_agrees_with_pytorch():
    for case in cases(
        120, 10, compute=BOTH, dtype=["float64"], data=["normal", "normal", "sparse"]
    ):
        trial = NormTrial(case, "cpu")
        trial.fill()
        theirs = pytorch.results(case, {r: torch.from_numpy(v) for r, v in trial.values.items()})
        for role in theirs.keys() & case.results:
            right = torch.from_numpy(trial.expected[role][0])
            torch.testing.assert_close(theirs[role], right, rtol=1e-9, atol=1e-9, msg=str(case))


def test_the_oracle_sees_a_plain_sum_of_squares_and_one_wrong_element():
    trial = NormTrial(HARD[0].but(data="offset"), "cpu")
    trial.fill()
    x = torch.from_numpy(trial.values["x"]).float().reshape(2, 4, -1)
    plain = torch.stack([x.mean(2), x.square().mean(2) - x.mean(2).square()])
    assert trial.inaccuracy("statistics", plain.double())
    y = torch.from_numpy(trial.expected["y"][0]).float().double()
    assert trial.inaccuracy("y", y) is None
    y[1, 31, 39, 47] += 0.01
    assert trial.inaccuracy("y", y).startswith("1 wrong")
