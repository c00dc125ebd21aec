"""Faltung's own fused convolution, against PyTorch's separate steps."""

import contextlib

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import faltung.torch
from faltung.torch import _binding, _kernel

from .support import channels_last
from .test_fused_norm import ACTIVATIONS


def operands(activation=None, length=10, dtype=torch.float64, device="cpu"):
    shapes = [(2, 4, 5), (4, 2, 3), (4,), (2, 4, length)]
    shapes += [(4,)] * (activation in ("prelu", "snake"))
    return [torch.randn(each, dtype=dtype, device=device, requires_grad=True) for each in shapes]


def fused(activation):
    def call(x, w, bias, addend, a=None):
        epilogue = {"addend": addend, "activation": activation, "activation_weight": a}
        return faltung.torch.conv(x, w, bias, padding=1, groups=2, upsample=2, **epilogue)

    return call


def in_steps(activation):
    def call(x, w, bias, addend, a=None):
        y = F.conv1d(x.repeat_interleave(2, -1), w, bias, padding=1, groups=2)
        return ACTIVATIONS[activation](y + addend, a)

    return call


def with_gradients(call, inputs):
    y = call(*inputs)
    return y, torch.autograd.grad(y, inputs, y.detach().cos())


def operations(call, *inputs):
    with faltung.torch.record(torch.nn.Identity()) as record:
        call(*inputs)
    return [each.operation for each in record.calls if not each.left]


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_values_and_gradients(activation, device):
    inputs, call = operands(activation, device=device), fused(activation)
    expected = with_gradients(in_steps(activation), inputs)
    assert_close(with_gradients(call, inputs), expected)
    by_result = activation in (None, "relu", "leaky_relu")
    assert operations(call, *inputs) == ["conv"] + ["norm"] * (not by_result)
    with torch.no_grad():
        assert_close(call(*inputs), expected[0])
        assert operations(call, *inputs) == ["conv"]


@pytest.mark.parametrize("activation", ["leaky_relu", "snake"])
def test_derivatives_of_any_order(activation):
    inputs, call = operands(activation), fused(activation)
    checks = {"fast_mode": True, "check_batched_grad": True}
    assert torch.autograd.gradcheck(call, inputs, check_forward_ad=True, **checks)
    assert torch.autograd.gradgradcheck(call, inputs, check_fwd_over_rev=True, **checks)


@pytest.mark.parametrize("trained", range(5))
def test_one_operand_alone_has_a_gradient(trained):
    inputs = [each.detach() for each in operands("prelu")]
    leaf = inputs[trained].requires_grad_()
    calls = fused("prelu"), in_steps("prelu")
    assert_close(*(torch.autograd.grad(call(*inputs).square().sum(), leaf) for call in calls))


def test_a_transposed_layer_without_a_batch_axis():
    def ours(x, w, bias, addend):
        options = {"stride": 2, "padding": 1, "output_padding": 1, "groups": 2}
        return faltung.torch.conv_transpose(
            x[0], w, bias, addend=addend[0], activation="relu", **options
        )

    def theirs(x, w, bias, addend):
        return (F.conv_transpose1d(x[0], w, bias, 2, 1, 1, 2) + addend[0]).relu()

    inputs = operands()
    assert_close(with_gradients(ours, inputs), with_gradients(theirs, inputs))


@pytest.mark.parametrize("mode", ["zeros", "reflect"])
def test_a_channels_last_image_with_one_axis_upsampled(mode):
    def ours(x, w, addend):
        return faltung.torch.conv(
            x, w, padding=1, padding_mode=mode, upsample=(1, 2), addend=addend
        )

    def theirs(x, w, addend):
        larger = F.interpolate(x, scale_factor=(1.0, 2.0))
        return F.conv2d(F.pad(larger, [1] * 4, mode.replace("zeros", "constant")), w) + addend

    tensors = channels_last(torch.randn(2, 4, 5, 3)), torch.randn(6, 4, 3, 3)
    inputs = [each.requires_grad_() for each in (*tensors, torch.randn(2, 6, 5, 6))]
    found = with_gradients(ours, inputs)
    assert_close(found, with_gradients(theirs, inputs), rtol=1e-4, atol=1e-4)
    assert found[0].is_contiguous(memory_format=torch.channels_last)


@pytest.mark.parametrize("activation", ["relu", "prelu"])
def test_autocast(activation, device):
    inputs = [each.detach().mul(2).round() for each in operands(activation, device=device)]
    exact = in_steps(activation)(*inputs)
    inputs = [each.float().requires_grad_() for each in inputs]
    with torch.autocast(device, torch.float16):
        y, gradients = with_gradients(fused(activation), inputs)
    assert_close(y, exact.half(), rtol=0, atol=0)
    assert {each.dtype for each in gradients} == {torch.float32}


@pytest.mark.parametrize("activation", ["silu", "prelu"])
def test_compiles_whole_and_transforms(activation):
    inputs, call = operands(activation), fused(activation)
    expected = with_gradients(in_steps(activation), inputs)
    compiled = torch.compile(call, backend="aot_eager", fullgraph=True)
    assert_close(with_gradients(compiled, inputs), expected)
    assert_close(torch.vmap(call)(*(each[None] for each in inputs))[0], expected[0])


@pytest.mark.parametrize("counted", ["forward", "backward"])
def test_a_checkpoint_may_recompute_with_or_without_a_mode(counted):
    layer = faltung.torch.Conv1d(4, 4, 3, padding=1, padding_mode="reflect", dtype=torch.float64)
    inputs = operands()

    def call(*tensors):
        return layer(fused("silu")(*tensors)).sin().sum()

    def in_pass(name):
        return FlopCounterMode(display=False) if name == counted else contextlib.nullcontext()

    with in_pass("forward"):
        loss = checkpoint(call, *inputs, use_reentrant=False)
    with in_pass("backward"):
        found = torch.autograd.grad(loss, inputs)
    assert_close(found, torch.autograd.grad(call(*inputs), inputs))


@pytest.mark.parametrize("name", ["addend", "activation_weight", "negative_slope"])
def test_arguments_of_the_wrong_type(name):
    with pytest.raises(TypeError, match=f"{name} is a list"):
        faltung.torch.conv(torch.ones(2, 4, 5), torch.ones(4, 4, 3), **{name: [1.0]})


def test_pytorch_computes_what_the_library_refuses(monkeypatch):
    def refuse(_):
        raise _binding.RefusedError("there is no device")

    inputs = operands()
    monkeypatch.setattr(_kernel, "settings_for", refuse)
    assert_close(with_gradients(fused("relu"), inputs), with_gradients(in_steps("relu"), inputs))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"activation": "tanh"}, "activation is 'tanh'"),
        ({"activation": "prelu"}, "activation_weight goes with"),
        ({"activation": "snake", "activation_weight": torch.ones(3)}, "must have the shape"),
        ({"padding_mode": "constant"}, "padding_mode is 'constant'"),
        ({"padding": -1, "padding_mode": "reflect"}, "no side may be negative"),
        ({"upsample": 3}, "upsample is 3"),
        ({"upsample": (2, 2)}, "upsample is"),
        ({"addend": torch.ones(4, 1)}, "addend must have"),
        ({"addend": torch.ones(2, 4, 3, dtype=torch.float64)}, "addend must have"),
        ({"w": torch.ones(4, 4)}, "1 to 3 axes"),
    ],
)
def test_bad_calls(options, message):
    with pytest.raises(ValueError, match=message):
        faltung.torch.conv(**{"x": torch.ones(2, 4, 5), "w": torch.ones(4, 4, 3)} | options)
