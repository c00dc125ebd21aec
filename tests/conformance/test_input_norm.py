"""Layers that normalise their input, as they load it or by a first plan."""

import functools

import pytest
import torch

import faltung

from .case import Case
from .families import fused, normalising, repadded, small, upsampled, varied, viewed
from .harness import check, compile_all
from .test_epilogue import LAYERS, assert_right
from .trial import Trial

# Layers that an engine normalises as it loads them. Each has several samples or tiles, and borders.
ON_LOAD = [
    ("halo", "n=2 cin=24 cout=32 size=4x11x19 input_norm=3 moments=sample"),
    ("tiled", "n=3 cin=40 cout=3 size=9x21 input_norm=5"),
    ("depthwise", "n=2 cin=12 cout=12 groups=12 size=9x13 stride=2 input_norm=instance"),
    ("halo", "n=3 cin=136 cout=40 size=13x9 input_norm=batch"),
    ("halo", "n=2 cin=16 cout=16 size=300 dilation=5 input_norm=1"),
    ("halo", "n=2 cin=64 cout=72 size=17x18 taps=1 input_norm=instance"),
    ("tiled", "n=2 cin=32 cout=72 size=3x5x12 taps=1 x=first input_norm=instance moments=batch"),
    ("tiled", "n=3 cin=272 cout=8 size=6x7 x=first+sliced input_norm=batch"),
    ("tiled", "n=2 cin=48 cout=24 groups=3 size=9x8 stride=2 padding_mode=reflect input_norm=2"),
    ("depthwise", "n=2 cin=6 cout=12 groups=6 size=3x6x16 x=first y=first input_norm=batch"),
    ("depthwise", "n=3 cin=12 cout=6 groups=3 size=40 padding_value=3 input_norm=2"),
]
ACTIVATIONS = "leaky_relu", "silu", "relu", None, "gelu", "gelu_tanh"


def on_load_jobs(device, rows=ON_LOAD, **changes):
    """Trials of those rows that the device has engines for, each with its algorithm."""
    jobs = []
    for index, (engine, line) in enumerate(rows):
        case = Case.parse(f"forward taps=3 padding=half x=last w=last y=last via=plan {line}").but(
            dtype=("bfloat16", "float16")[index % 2],
            wide=index % 3 == 0,
            input_affine="first",
            input_activation=ACTIVATIONS[index % len(ACTIVATIONS)],
        )
        trial = Trial(case.but(**changes), device)
        if device != "cpu" and (configs := [config for _, config in trial.candidates([engine])]):
            best = next(config for config in configs if "norm_first" not in config)
            jobs.append((trial, [f"{engine}:{best}"]))
    if not jobs:
        pytest.skip(f"{device} has no engine that normalises as it loads")
    compile_all(jobs, device)
    for trial, _ in jobs:
        trial.fill()
    return [(trial, algorithm) for trial, (algorithm,) in jobs]


def test_normalising_on_load(device):
    assert_right(on_load_jobs(device))


def test_on_load_the_padding_stays_zero_and_a_nan_in_its_windows(device):
    for data in "integers", "nan":
        assert_right(on_load_jobs(device, data=data, input_activation="relu"))


def test_on_load_a_large_mean_cancels_no_digits(device):
    assert_right(on_load_jobs(device, ON_LOAD[:3], data="offset", dtype="float16"))


@pytest.mark.parametrize("data", ["normal", "integers"])
def test_every_engine_takes_an_input_norm(device, data):
    cases = [*LAYERS[:2], *LAYERS[4:], *fused(small(10, seed=data), data)]
    check(normalising(varied(cases, data=data)), device)


def test_it_comes_before_upsampling_and_padding_and_goes_with_moments(device):
    cases = [case for case in small(16, seed=1) if case.n and not case.transposed]
    cases = [*upsampled(cases[::3]), *repadded(cases[1::3]), *viewed(cases[2::3], "reversed", "x")]
    check(normalising(varied(cases, moments="sample")), device)


def test_it_gives_the_bits_of_two_calls():
    x, w = torch.randn(2, 8, 9, 7).bfloat16(), torch.randn(4, 8, 3, 3).bfloat16()
    weight, bias = torch.randn(2, 8)
    moments, options = faltung.moments(x), {"groups": 2, "activation": "silu"}
    h = faltung.norm(x, "group", weight, bias, moments=moments, **options)
    norm = faltung.InputNorm(moments, weight, bias, **options)
    assert torch.equal(
        faltung.conv(x, w, padding=1, input_norm=norm), faltung.conv(h, w, padding=1)
    )


def test_it_can_be_tuned_ahead(own_cache):
    case = Case.parse("forward cin=8 cout=8 size=12x12 taps=3 dtype=float16 input_norm=2")
    trial = Trial(case, "cpu")
    call = trial.call("auto")
    faltung.prepare([functools.partial(call, tune=True)])
    assert faltung.explain(call.func, *call.args, **call.keywords).source != "model"
    trial.fill()
    assert not trial.complaint("auto")


def test_the_copy_counts_against_the_workspace_limit():
    case = Case.parse("forward cin=4 cout=4 size=16x16 taps=3 input_norm=instance")
    check([case.but(workspace_limit=4096, via=via) for via in ("python", "plan")], "cpu")
    with pytest.raises(faltung.UnsupportedError, match="needs 4096 bytes of workspace"):
        Trial(case, "cpu").call("auto", workspace_limit=4095)()


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        ({"moments": None}, TypeError, "with moments"),
        ({"moments": torch.ones(2, 3, 4)}, ValueError, r"input_norm.moments has shape \(2, 3, 4\)"),
        ({"moments": torch.ones(2, 1, 4), "groups": 2}, ValueError, "each sample of a group norm"),
        ({"moments": torch.ones(2, 2, 4).half()}, TypeError, "input_norm.moments has type"),
        ({"moments": torch.ones(2, 2, 8)[..., ::2]}, ValueError, "must be dense"),
        ({"weight": torch.ones(3)}, ValueError, "input_norm.weight has shape"),
        ({"bias": torch.ones(4).double()}, TypeError, "input_norm.bias has type"),
        ({"groups": 3}, ValueError, "must divide the 4 channels"),
        ({"epsilon": -1}, ValueError, "input_norm.epsilon is -1"),
        ({"activation": "prelu"}, ValueError, "without a weight"),
    ],
)
def test_refusals(fields, error, message):
    norm = faltung.InputNorm(**{"moments": torch.ones(2, 2, 4)} | fields)
    with pytest.raises(error, match=message):
        faltung.conv(torch.ones(2, 4, 5), torch.ones(3, 4, 1), input_norm=norm)


def test_the_moments_of_the_result_cannot_overwrite_those_of_the_input():
    x, moments = torch.ones(2, 4, 5), torch.ones(2, 2, 4)
    with pytest.raises(ValueError, match=r"moments overlaps input_norm\.moments"):
        faltung.conv(x, torch.ones(4, 4, 1), input_norm=faltung.InputNorm(moments), moments=moments)


@pytest.mark.parametrize("line", ["forward transposed=True", "input_grad", "weight_grad"])
def test_other_passes_refuse_it(line):
    trial = Trial(Case.parse(f"{line} size=5 input_norm=instance via=plan"), "cpu")
    with pytest.raises(Exception, match="input_norm is given"):
        trial.candidates()
