"""Other people's networks, converted and compiled, against PyTorch: `make test-models`."""

import collections
import copy
import statistics

import pytest
import torch

from faltung.torch import convert, record

from . import zoo

pytestmark = pytest.mark.separate

CASES = [(name, trains) for name in zoo.NETWORKS for trains in (True, False)]
CASES += [(name, job.trains) for name, job in zoo.JOBS.items()]

each_network = pytest.mark.parametrize(
    ("name", "trains"), CASES, ids=[f"{name}-{'train' if t else 'eval'}" for name, t in CASES]
)
each_mode = pytest.mark.parametrize("mode", ["eager", "compiled"])


@pytest.fixture(autouse=True)
def fresh_compiler():
    yield
    torch.compiler.reset()


def step(original, x, trains, dtype, mode=None):
    """The output, the gradients and the buffers of a copy. Without a mode it is PyTorch's.

    bfloat16 stands for autocast.
    """
    autocasts = dtype is torch.bfloat16
    stored = torch.float32 if autocasts else dtype
    model = copy.deepcopy(original).to(stored).train(trains)
    call = convert(model) if mode else model
    call = torch.compile(call) if mode == "compiled" else call
    with record(model) as seen:
        with torch.autocast("cpu", enabled=autocasts), torch.set_grad_enabled(trains):
            y = call(x.to(stored))
        if trains:
            (y.double() - 1).square().mean().backward()
    assert bool(seen.calls) == bool(mode)
    assert [call for call in seen.calls if call.left and call.operation.startswith("conv")] == []
    gradients = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {
        "output": {"y": y.detach()},
        "gradients": gradients,
        "buffers": dict(model.named_buffers()),
    }


def joined(tensors):
    return torch.cat([tensor.double().flatten() for tensor in tensors.values()])


def traits(tensors):
    def strides(tensor):
        return [
            stride for stride, size in zip(tensor.stride(), tensor.shape, strict=True) if size > 1
        ]

    return {name: (each.dtype, each.shape, strides(each)) for name, each in tensors.items()}


@each_mode
@each_network
def test_every_tensor_is_pytorchs_in_float64(name, trains, mode):
    model, x = zoo.build(name)
    expected, found = (step(model, x, trains, torch.float64, each) for each in (None, mode))
    for kind, tensors in expected.items():
        assert traits(found[kind]) == traits(tensors)
        # The gradient of a bias before a norm is nothing but rounding errors.
        floor = 1e-3 * joined(tensors).norm() if kind == "gradients" and trains else 0
        for label, tensor in tensors.items():
            scale = tensor.double().norm() + floor
            assert (found[kind][label] - tensor).double().norm() <= 1e-8 * scale, (kind, label)


@each_mode
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["float32", "autocast"])
@each_network
def test_the_error_is_near_pytorchs_own(name, trains, dtype, mode):
    """By the median of several draws: in one, a ReLU whose input is nearly 0 can decide."""
    ratios = collections.defaultdict(list)
    for _ in range(3 if name in zoo.JOBS else 5):
        model, x = zoo.build(name)
        exact = step(model, x, trains, torch.float64)
        theirs, ours = (step(model, x, trains, dtype, each) for each in (None, mode))
        for kind, tensors in exact.items():
            assert traits(ours[kind]) == traits(theirs[kind])
            if tensors:
                own, peer = ((joined(n[kind]) - joined(tensors)).norm() for n in (ours, theirs))
                ratios[kind].append(float(own and own / peer))
    medians = {kind: statistics.median(each) for kind, each in ratios.items()}
    assert all(each <= 1.5 for each in medians.values()), ratios
