"""norm, norm_grad and moments as Python calls. tests/conformance checks the engines' numbers."""

import dataclasses
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from numpy.testing import assert_allclose, assert_array_equal

import faltung

rng = np.random.default_rng(0)
X, DY = rng.normal(size=(2, 2, 4, 5, 6)).astype(np.float32)
WEIGHT, BIAS = rng.normal(size=(2, 4)).astype(np.float32)


def channels_last(array):
    return np.moveaxis(np.ascontiguousarray(np.moveaxis(array, 1, -1)), -1, 1)


def moments_of(array, axes):
    array = array.astype(np.float64)
    return np.stack([array.mean(axes), array.var(axes)]).reshape(2, -1, array.shape[1])


def over_channels(function):
    return lambda x: function(x.movedim(1, -1), x.shape[1:2], eps=1e-3).movedim(-1, 1)


@pytest.mark.parametrize(
    ("kind", "groups", "statistics", "reference"),
    [
        (None, 1, None, lambda x: x),
        ("batch", 1, (2, 4), lambda x: F.batch_norm(x, None, None, training=True, eps=1e-3)),
        ("group", 2, (2, 2, 2), lambda x: F.group_norm(x, 2, eps=1e-3)),
        ("instance", 1, (2, 2, 4), lambda x: F.instance_norm(x, eps=1e-3)),
        ("layer", 1, None, over_channels(F.layer_norm)),
        ("rms", 1, None, over_channels(F.rms_norm)),
        ("l2", 1, None, lambda x: F.normalize(x, eps=1e-3)),
    ],
)
def test_each_kind_agrees_with_autograd(device, kind, groups, statistics, reference):
    tensor = partial(torch.tensor, dtype=torch.float64, device=device)
    operands = [tensor(each, requires_grad=True) for each in (X, X[::-1] * 2, WEIGHT, BIAS, [0.3])]
    x, addend, weight, bias, slope = operands
    expected = F.prelu(reference(x) * weight[:, None, None] + bias[:, None, None] + addend, slope)
    expected_grads = torch.autograd.grad(expected, operands, tensor(DY))

    keywords = {"groups": groups, "epsilon": 1e-3, "activation": "prelu", "addend": addend}
    keywords |= {"activation_weight": slope, "statistics": statistics and x.new_empty(statistics)}
    with torch.no_grad():
        y = faltung.norm(x, kind, weight, bias, **keywords)
        grads = faltung.norm_grad(x, tensor(DY), kind, weight, bias, **keywords)
    torch.testing.assert_close(y, expected)
    torch.testing.assert_close(dataclasses.astuple(grads), expected_grads)


def test_running_statistics_are_written_unless_frozen(device):
    x = torch.tensor(X, device=device)
    ours, theirs = ([x.new_zeros(4), x.new_ones(4)] for _ in range(2))
    running = {"running_mean": ours[0], "running_variance": ours[1]}
    faltung.norm(x, "batch", momentum=0.25, **running)
    F.batch_norm(x, *theirs, training=True, momentum=0.25)
    torch.testing.assert_close(ours, theirs)
    y = faltung.norm(x, "batch", frozen=True, **running)
    torch.testing.assert_close(y, F.batch_norm(x, *theirs))
    assert [each._version for each in ours] == [1, 1]


def test_results_follow_the_layout_and_take_the_type():
    x = channels_last(X)
    assert faltung.norm(X, "layer").strides == X.strides
    assert faltung.norm(x, "layer").strides == x.strides
    assert faltung.norm_grad(x, DY, "layer").x.strides == x.strides
    half = faltung.norm(x, "layer", WEIGHT, dtype=np.float16)
    assert_allclose(half, faltung.norm(x, "layer", WEIGHT), atol=2e-3)
    grads = faltung.norm_grad(x, half, "layer", WEIGHT)
    assert (half.dtype, grads.x.dtype, grads.weight.dtype) == (np.float16, np.float32, np.float32)
    assert grads.bias is grads.addend is grads.activation_weight is None


def test_out_may_be_a_view_or_an_operand():
    expected = faltung.norm(X, "instance", addend=DY)
    joined = np.zeros((2, 8, 5, 6), np.float32)
    x, addend = X.copy(), DY.copy()
    for given, added, out in (X, DY, joined[:, 4:]), (x, DY, x), (X, addend, addend):
        assert faltung.norm(given, "instance", addend=added, out=out) is out
        assert_allclose(out, expected, atol=1e-6)
    assert not joined[:, :4].any()


def test_out_chooses_the_gradients():
    expected = faltung.norm_grad(X, DY, "rms", WEIGHT, BIAS)
    out = faltung.NormGrads(x=DY.copy(), bias=np.empty_like(BIAS))
    grads = faltung.norm_grad(X, out.x, "rms", WEIGHT, BIAS, out=out)
    assert grads.x is out.x
    assert grads.weight is None
    assert_allclose(out.x, expected.x, atol=1e-6)
    assert_allclose(out.bias, expected.bias, atol=1e-5)


def test_moments():
    assert_allclose(faltung.moments(X), moments_of(X, (2, 3)), atol=1e-6)
    expected = moments_of(X, (0, 2, 3))
    assert_allclose(faltung.moments(X, across_batch=True), expected, atol=1e-6)
    assert_allclose(faltung.moments(X, out=np.empty((2, 1, 4), "f")), expected, atol=1e-6)
    assert faltung.moments(X.astype(np.float16)).dtype == np.float32


@pytest.mark.parametrize("function", [faltung.conv, faltung.conv_transpose])
@pytest.mark.parametrize("limit", [None, 0])
def test_a_convolution_gives_the_moments_for_a_norm(device, function, limit):
    x = torch.tensor(X, device=device)
    moments = x.new_empty(2, 2, 4)
    w = x.new_tensor(DY.reshape(4, 4, 3, 5))
    y = function(x, w, activation="relu", moments=moments, workspace_limit=limit)
    assert moments._version == 1
    assert_allclose(moments.cpu(), moments_of(y.cpu().numpy(), (2, 3)), rtol=1e-5, atol=1e-6)
    fused = faltung.norm(y, "group", groups=2, moments=moments)
    torch.testing.assert_close(fused, F.group_norm(y, 2))


def test_an_empty_batch_gives_zero_gradients_and_leaves_the_running_statistics(device):
    x = torch.empty(0, 4, 5, device=device, dtype=torch.float16)
    statistics, running, spaced = (torch.full((2, n), 7.0, device=device) for n in (4, 4, 8))
    keywords = {"statistics": statistics, "activation": "snake", "activation_weight": x.new_ones(1)}
    y = faltung.norm(x, "batch", running_mean=running[0], running_variance=running[1], **keywords)
    assert y.shape == x.shape
    assert (running == 7).all()
    assert not statistics.any()

    out = faltung.NormGrads(weight=spaced[0, ::2], activation_weight=x.new_ones(1))
    faltung.norm_grad(x, x, "batch", out=out, **keywords)
    assert spaced.tolist() == [[0, 7] * 4, [7] * 8]
    assert out.activation_weight.tolist() == [0]
    assert faltung.moments(x).shape == (2, 0, 4)


def test_a_set_of_one_value_gives_the_bias_where_pytorch_does():
    y = faltung.norm(X[:, :, 0, 0], "group", WEIGHT, BIAS, groups=4)
    assert_array_equal(y, [BIAS, BIAS])


def test_explain_and_prepare():
    calls = [
        partial(faltung.norm, X, "batch"),
        partial(faltung.norm_grad, X, DY, "rms", out=faltung.NormGrads(weight=WEIGHT.copy())),
        partial(faltung.moments, X),
    ]
    faltung.prepare(calls)
    for call in calls:
        plan = faltung.explain(call.func, *call.args, **call.keywords, workspace_limit=0)
        assert (plan.algorithm, plan.workspace) == ("norm", 0)
        call(algorithm=f"norm:{plan.config}")
    assert faltung.explain(faltung.norm, X[:0], "layer").algorithm == ""


READ_ONLY = np.broadcast_to(np.zeros((2, 4), np.float32), (2, 4))
norm, grad = partial(faltung.norm, X), partial(faltung.norm_grad, X, DY)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (partial(norm, "spectral"), ValueError, "the choices are none, batch, group"),
        (partial(norm, WEIGHT), TypeError, "kind has the value"),
        (partial(norm, "group", groups=3), ValueError, "divide the 4 channels"),
        (partial(norm, "batch", statistics=READ_ONLY), ValueError, "statistics is read-only"),
        (partial(norm, "batch", statistics=True), TypeError, "statistics is a bool"),
        (partial(norm, "rms", torch.ones(4)), TypeError, "weight is a PyTorch array"),
        (partial(norm, "rms", dtype="float64"), TypeError, "output has type float64"),
        (partial(norm, "rms", dtype="float16", out=DY), TypeError, "they must agree"),
        (partial(norm, "rms", out=X[::-1]), ValueError, "output overlaps input"),
        (partial(norm, "rms", algorithm="direct"), faltung.UnsupportedError, "this pass"),
        (partial(faltung.norm, WEIGHT, "rms"), ValueError, "rank 2 to 5"),
        (partial(faltung.norm, X[..., :1, :1], "instance"), ValueError, "more than one value"),
        (partial(grad, "instance"), ValueError, "statistics is missing"),
        (partial(grad, "rms", out=DY), TypeError, "must be a faltung.NormGrads"),
        (partial(grad, "rms", out=faltung.NormGrads()), ValueError, "out has no array"),
        (partial(grad, "rms", out=faltung.NormGrads(x=X)), ValueError, "input_grad overlaps input"),
        (partial(faltung.moments, X[:0], across_batch=True), ValueError, "has no mean"),
        (partial(faltung.moments, X, across_batch=True, out=X[..., 0]), ValueError, "across_batch"),
        (partial(faltung.moments, np.zeros((), "f")), ValueError, "rank 2 to 5"),
        (partial(faltung.conv, X, X, upsample=0), ValueError, "must be 1 or 2"),
        (partial(faltung.conv, X, X, moments=READ_ONLY), ValueError, "moments is read-only"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_no_gradient_is_lost_silently():
    with pytest.raises(ValueError, match="weight requires grad"):
        faltung.norm(torch.tensor(X), "rms", torch.ones(4, requires_grad=True))


def test_a_jax_array_is_never_written():
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.asarray(X)
    assert_allclose(faltung.norm(x, "batch"), faltung.norm(X, "batch"), atol=1e-6)
    with pytest.raises(ValueError, match="statistics is a JAX array, which is read-only"):
        faltung.norm(x, "batch", statistics=jnp.zeros((2, 4)))
