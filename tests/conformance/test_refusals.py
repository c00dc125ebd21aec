"""A bad call changes nothing, and its message names the argument."""

import re

import pytest
import torch

import faltung

from . import native
from .case import Case
from .memory import Scratch
from .trial import Trial, wait

pytestmark = pytest.mark.real_device

X, W, Y = (2, 4, 6, 8), (6, 4, 3, 3), (2, 6, 4, 6)
GOOD_CALLS = {
    "conv": {"x": X, "w": W, "out": Y},
    "conv_transpose": {"x": Y, "w": W, "out": X},
    "conv_input_grad": {"dy": Y, "w": W, "out": X},
    "conv_weight_grad": {"x": X, "dy": Y, "out": W},
    "bias_grad": {"dy": Y, "out": (6,)},
}
TENSORS = ("x", "w", "dy", "bias", "addend", "out")

# The function, what differs from its good call, and words of which the message must hold one.
BAD_VALUES = [
    ("conv", {"x": (6, 8)}, "rank|axes"),
    ("conv", {"x": (2, 4, 3, 3, 6, 8), "w": (6, 4, 1, 1, 3, 3)}, "rank|axes"),
    ("conv", {"w": (6, 4)}, "rank|axes"),
    ("bias_grad", {"dy": (6,)}, "rank|axes"),
    ("conv", {"stride": (1, 1, 1)}, "stride"),
    ("conv", {"dilation": (1, 1, 1)}, "dilation"),
    ("conv", {"padding": (0, 0, 0)}, "padding"),
    ("conv", {"stride": 0}, "stride"),
    ("conv", {"stride": (1, -1)}, "stride"),
    ("conv", {"dilation": 0}, "dilation"),
    ("conv", {"w": (6, 4, 0, 3)}, "tap|weight"),
    ("conv", {"groups": 0}, "groups"),
    ("conv", {"groups": -1}, "groups"),
    ("conv", {"padding": -1}, "padding"),
    ("conv", {"padding": ((0, 0), (1, -1))}, "padding"),
    ("conv", {"padding": "some"}, "padding"),
    ("conv", {"padding_mode": "mirror"}, "padding_mode"),
    ("conv", {"x": (2, 5, 6, 8)}, "channel"),
    ("conv", {"w": (6, 1, 3, 3), "groups": 4}, "groups"),
    ("conv", {"bias": (5,)}, "bias"),
    ("conv", {"bias": (6, 1)}, "bias"),
    ("conv", {"out": (2, 6, 4, 7)}, "out"),
    ("conv", {"out": (1, 6, 4, 6)}, "out"),
    ("conv", {"addend": (2, 6, 4, 1), "beta": 1}, "addend"),
    ("conv", {"beta": 1, "out": None}, "addend|beta"),
    ("conv", {"x": (2, 4, 0, 8), "padding": 3, "out": (2, 6, 4, 12)}, "size|spatial"),
    ("conv", {"x": (2, 4, 2, 8), "out": (2, 6, 0, 6)}, "size|spatial|reach"),
    ("conv", {"dilation": 1 << 62}, "overflow|large|dilation"),
    ("conv", {"padding": 1 << 62}, "overflow|large|padding"),
    ("conv", {"activation": "tanh"}, "activation"),
    ("conv", {"precision": "fast"}, "precision"),
    ("conv", {"algorithm": "none such"}, "algorithm"),
    ("conv", {"workspace_limit": -1}, "workspace_limit"),
    ("conv_transpose", {"output_padding": -1, "out": (2, 4, 5, 7)}, "output_padding"),
    ("conv_transpose", {"output_padding": 1, "out": (2, 4, 7, 9)}, "output_padding"),
    ("conv_transpose", {"stride": 2, "padding": "same", "output_padding": 1}, "output_padding"),
    ("conv_transpose", {"padding": 3}, "size|padding"),
    ("conv_input_grad", {"transposed": True, "dy": X, "out": Y, "padding_mode": "reflect"}, "mode"),
    ("conv_input_grad", {"out": (2, 4, 6, 9)}, "grad|input|out"),
    ("conv_input_grad", {"input_shape": (2, 4, 7, 8), "out": None}, "grad|input|out"),
    ("conv_input_grad", {"stride": 2, "out": None}, "shape"),
    ("conv_weight_grad", {"out": (6, 4, 3, 2)}, "grad|weight|out"),
    ("conv_weight_grad", {"dy": (3, 6, 4, 6)}, "batch|grad"),
    ("conv_weight_grad", {"dy": (2, 6, 6, 8), "padding": "same", "out": None}, "shape"),
    ("bias_grad", {"out": (5,)}, "bias|out"),
]


def make_call(function, changes, device):
    arguments = {k: v for k, v in (GOOD_CALLS[function] | changes).items() if v is not None}
    for name in TENSORS:
        if isinstance(arguments.get(name), tuple):
            arguments[name] = torch.rand(arguments[name], device=device)
    return arguments


def assert_refused(function, arguments, error, words):
    tensors = [value for value in arguments.values() if isinstance(value, torch.Tensor)]
    before = [tensor.clone() for tensor in tensors]
    for algorithm in ["auto", *faltung.algorithms(str(tensors[0].device))]:
        with pytest.raises(error, match=words) as refusal:
            getattr(faltung, function)(**{"algorithm": algorithm} | arguments)
        assert not isinstance(refusal.value, faltung.UnsupportedError)
        assert all(map(torch.equal, tensors, before))


@pytest.mark.parametrize("function", GOOD_CALLS)
def test_the_unchanged_calls_are_accepted(device, function):
    arguments = make_call(function, {}, device)
    arguments["out"].fill_(torch.nan)
    assert getattr(faltung, function)(**arguments).isfinite().all()


@pytest.mark.parametrize(("function", "changes", "words"), BAD_VALUES, ids=str)
def test_bad_values(device, function, changes, words):
    assert_refused(function, make_call(function, changes, device), ValueError, words)


@pytest.mark.parametrize(
    ("function", "name", "dtype"),
    [
        ("conv", "w", torch.float64),
        ("conv", "bias", torch.float16),
        ("conv", "addend", torch.bfloat16),
        ("conv", "out", torch.float16),
        ("conv", "x", torch.int32),
        ("conv_input_grad", "out", torch.float64),
        ("conv_weight_grad", "dy", torch.float16),
        ("conv_weight_grad", "out", torch.float16),
        ("bias_grad", "out", torch.float64),
    ],
    ids=str,
)
def test_mixed_types(device, function, name, dtype):
    extras = {"bias": (6,), "addend": Y, "beta": 1} if function == "conv" else {}
    arguments = make_call(function, extras, device)
    arguments[name] = arguments[name].to(dtype)
    assert_refused(function, arguments, TypeError, str(dtype).removeprefix("torch."))


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["w", "bias", "out"])
def test_mixed_devices(name):
    arguments = make_call("conv", {"bias": (6,)}, "cuda")
    arguments[name] = arguments[name].cpu()
    assert_refused("conv", arguments, (ValueError, TypeError), "cpu")


@pytest.mark.parametrize("other", ["x", "w", "bias", "addend", "itself"])
def test_an_output_shares_no_element(device, other):
    arguments = make_call("conv", {"bias": (6,), "addend": Y, "beta": 1}, device)
    if other == "itself":
        arguments["out"] = arguments["out"][:1].expand(Y)
    else:
        size, shape = arguments["out"].numel(), arguments[other].shape
        memory = torch.rand(size + shape.numel() - 1, device=device)
        arguments |= {"out": memory[:size].view(Y), other: memory[size - 1 :].view(shape)}
    assert_refused("conv", arguments, ValueError, "overlap|share")


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_disjoint_slices_of_one_array_are_accepted(device, layout):
    features = torch.randint(-2, 3, (2, 10, 6, 8), device=device).float().to(memory_format=layout)
    x, w = features[:, :4], torch.randint(-2, 3, W, device=device).float()
    expected = torch.cat([x, faltung.conv(x.clone(), w, padding=1, precision="strict")], 1)
    faltung.conv(x, w, padding=1, precision="strict", out=features[:, 4:])
    assert torch.equal(features, expected)


LAYER = Case(n=2, cin=32, cout=32, size=(16, 16), taps=3, padding=1, dtype="float16", via="plan")


def plan_faults(trial, plan, buffers):
    """Fields of fal_buffers, a bad value for each, and words of the message."""
    for role in trial.tensors:
        field = native.FIELDS.get(role, role)
        yield field, None, "NULL|null"
        yield field, getattr(buffers, field) + 2, "align"
    yield "size", 8, "size"
    if plan.workspace:
        yield "workspace_bytes", 0, "workspace"
        yield "workspace", None, "workspace"


@pytest.mark.parametrize("compute", ["forward", "input_grad", "weight_grad"])
def test_a_plan_checks_its_buffers(device, compute):
    trial = Trial(LAYER.but(compute=compute, bias="first", addend="last", beta=1), device)
    trial.fill()
    for engine in dict(trial.candidates()):
        with native.Plan(device, trial.request(engine)) as plan:
            workspace = Scratch(plan.workspace, device)
            good = native.buffers(trial.tensors, workspace)
            for field, value, words in plan_faults(trial, plan, good):
                buffers = native.buffers(trial.tensors, workspace)
                setattr(buffers, field, value)
                with pytest.raises(native.StatusError) as refusal:
                    plan.run(buffers)
                assert refusal.value.status == native.INVALID_VALUE
                assert re.search(words, str(refusal.value))
    wait(device)
    assert not trial.changed(trial.tensors)


@pytest.mark.parametrize("field", ["shape", "strides"])
def test_sizes_that_overflow(device, field):
    request = Trial(LAYER, device).request("auto")
    for tensor in (request.input, request.output):
        getattr(tensor[0], field)[0] = (1 << 63) - 1
    with pytest.raises(native.StatusError, match=r"overflow|large|64 bits") as refusal:
        native.Plan(device, request)
    assert refusal.value.status == native.INVALID_VALUE
