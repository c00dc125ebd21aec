"""Faltung's own fused norm, its layer and its operators."""

import pytest
import torch
import torch.nn.functional as F

import faltung.torch

NORMS = {
    None: lambda x: x,
    "batch": lambda x: F.batch_norm(x, None, None, training=True),
    "group": lambda x: F.group_norm(x, 2),
    "instance": F.instance_norm,
    "layer": lambda x: F.layer_norm(x.movedim(1, -1), [4]).movedim(-1, 1),
    "rms": lambda x: F.rms_norm(x.movedim(1, -1), [4], eps=1e-5).movedim(-1, 1),
    "l2": lambda x: F.normalize(x, eps=1e-5),
}
ACTIVATIONS = {
    None: lambda z, a: z,
    "relu": lambda z, a: z.relu(),
    "leaky_relu": lambda z, a: F.leaky_relu(z),
    "silu": lambda z, a: F.silu(z),
    "gelu": lambda z, a: F.gelu(z),
    "gelu_tanh": lambda z, a: F.gelu(z, approximate="tanh"),
    "prelu": F.prelu,
    "snake": lambda z, a: z + (a[:, None] * z).sin() ** 2 / (a[:, None] + 1e-9),
}


def operands(activation, dtype=torch.float64):
    shapes = [(2, 4, 3), (4,), (4,), (2, 4, 3)] + [(4,)] * (activation in ("prelu", "snake"))
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def fused(kind, activation):
    def call(x, weight, bias, addend, a=None):
        options = {"activation": activation, "activation_weight": a, "addend": addend}
        return faltung.torch.norm(x, kind, weight, bias, groups=1 + (kind == "group"), **options)

    return call


@pytest.mark.parametrize(("kind", "activation"), [*zip([*NORMS] * 2, ACTIVATIONS, strict=False)])
def test_values_and_derivatives(kind, activation):
    x, weight, bias, addend, *a = inputs = operands(activation)
    call = fused(kind, activation)
    z = NORMS[kind](x) * weight[:, None] + bias[:, None] + addend
    expected = ACTIVATIONS[activation](z, a[0] if a else None)
    with faltung.torch.record(torch.nn.Identity()) as record:
        y = call(*inputs)
        gradients = torch.autograd.grad(y, inputs, z.detach(), retain_graph=True)
    assert [(c.operation, c.left) for c in record.calls] == [
        ("norm", None),
        ("norm_backward", None),
    ]
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(gradients, torch.autograd.grad(expected, inputs, z.detach()))
    again = torch.autograd.grad(y, inputs, z.detach(), create_graph=True)
    torch.testing.assert_close(again, gradients)
    checks = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(call, inputs, check_fwd_over_rev=True, **checks)


@pytest.mark.parametrize("frozen", [False, True])
def test_running_statistics(frozen):
    x = torch.randn(3, 4, 5, requires_grad=True)
    mean, variance = torch.randn(4), torch.rand(4) + 1
    theirs = mean.clone(), variance.clone()
    y = faltung.torch.norm(x, "batch", running_mean=mean, running_variance=variance, frozen=frozen)
    expected = F.batch_norm(x, *theirs, training=not frozen)
    torch.testing.assert_close((y, mean, variance), (expected, *theirs))
    dy = torch.randn_like(y)
    torch.testing.assert_close(torch.autograd.grad(y, x, dy), torch.autograd.grad(expected, x, dy))


@pytest.mark.parametrize(("kind", "activation"), [("group", "prelu"), ("rms", None)])
def test_operator(kind, activation):
    x, weight, bias, addend, *a = operands(activation, torch.float32)
    x = x.detach().mT.contiguous().mT.requires_grad_()
    tensors = weight, bias, addend, a[0] if a else None, None, None, None
    arguments = x, kind, *tensors, 1 + (kind == "group"), 1e-5, activation, 0.0
    torch.library.opcheck(torch.ops.faltung.norm.default, arguments)


def test_compiles_whole():
    inputs, call = operands("silu"), fused("instance", "silu")
    y = torch.compile(call, backend="aot_eager", fullgraph=True, dynamic=True)(*inputs)
    expected = call(*inputs)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(*(torch.autograd.grad(each.sum(), inputs) for each in (y, expected)))


@pytest.mark.parametrize(
    "options",
    [
        {"kind": "local"},
        {"activation": "tanh"},
        {"activation": "prelu"},
        {"groups": 3},
        {"epsilon": -1.0},
        {"weight": torch.ones(1)},
        {"addend": torch.ones(4, 3)},
        {"frozen": True},
        {"running_mean": torch.ones(4), "running_variance": torch.ones(4)},
        {"x": torch.ones(2, 4, 1), "kind": "instance"},
    ],
)
def test_bad_calls(options):
    with pytest.raises(ValueError, match=r"must|only|give"):
        faltung.torch.norm(**{"x": torch.ones(2, 4, 3), "kind": "group"} | options)


@pytest.mark.parametrize("training", [True, False])
def test_the_layer_loads_pytorchs_state(training, device):
    plain = torch.nn.BatchNorm1d(4, device=device).train(training)
    layer = faltung.torch.Norm("batch", 4, activation="relu", device=device).train(training)
    torch.testing.assert_close(layer.state_dict(), plain.state_dict())
    plain.bias.data.normal_()
    layer.load_state_dict(plain.state_dict())
    x, addend = torch.randn(2, 2, 4, 8, device=device)
    for each in x, torch.cat([x, x], 2)[..., ::2]:  # the second goes through the operator
        torch.testing.assert_close(layer(each, addend), (plain(each) + addend).relu())
    torch.testing.assert_close(layer.state_dict(), plain.state_dict())
