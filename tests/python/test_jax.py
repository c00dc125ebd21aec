"""faltung.jax against XLA's own convolution."""

import os
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import faltung
from faltung import _C

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
jax = pytest.importorskip("jax")
ours = pytest.importorskip("faltung.jax", exc_type=ImportError)
jnp = jax.numpy
jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})  # twice as quick


@pytest.fixture
def integers(device):
    rng, place = np.random.default_rng(0), jax.devices(device)[0]
    with jax.default_device(place):
        yield lambda *shape: jnp.asarray(rng.integers(-1, 2, shape), jnp.float32)


def with_gradients(function, *arrays):
    def loss(*arrays):
        return jnp.square(function(*arrays)).sum()

    return jit(lambda *each: (function(*each), *jax.grad(loss, range(len(each)))(*each)))(*arrays)


def assert_all_equal(found, expected):
    for pair in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize("axes", [1, 2, 3])
@pytest.mark.parametrize("last", [False, True])
def test_results_and_gradients(integers, axes, last):
    stride, padding, dilation = (2, 1, 3)[:axes], [(1, 2), (0, 0), (2, 1)][:axes], (1, 2, 1)[:axes]
    x, w, bias = integers(2, 4, *(7, 6, 5)[:axes]), integers(6, 2, *(3, 2, 2)[:axes]), integers(6)
    x = jnp.moveaxis(x, 1, -1) if last else x

    def theirs(x, w, bias):
        x = jnp.moveaxis(x, -1, 1) if last else x
        y = jax.lax.conv_general_dilated(x, w, stride, padding, None, dilation, None, 2)
        y = jnp.moveaxis(y, 1, -1)
        return y + bias if last else jnp.moveaxis(y + bias, -1, 1)

    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": 2}
    function = partial(ours.conv, **options, channels_last=last, precision="strict")
    found = with_gradients(function, x, w, bias)
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        assert_all_equal(found, with_gradients(theirs, *jax.device_put((x, w, bias), cpu)))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_transposed_layers_and_named_padding(integers, dtype):
    x, w = integers(16, 5, 8).astype(dtype), integers(16, 8, 4, 3).astype(dtype)
    options = {"stride": 2, "padding": "same", "flip": True, "precision": "strict"}
    y, backward = jax.vjp(jax.jit(partial(ours.conv_transpose, **options)), x, w)
    dy = integers(*y.shape).astype(dtype)
    expected = [
        faltung.conv_transpose(x, w, **options),
        faltung.conv_input_grad(dy, w, x.shape, transposed=True, **options),
        faltung.conv_weight_grad(x, dy, w.shape, transposed=True, **options),
    ]
    assert_all_equal([y, *backward(dy)], expected)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular", "symmetric"])
def test_padding_modes(integers, mode):
    x, w = integers(1, 2, 6), integers(2, 2, 5)
    name = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    padded = np.pad(x, [(0, 0), (0, 0), (2, 2)], name)
    assert_array_equal(
        ours.conv(x, w, padding=2, padding_mode=mode), faltung.conv(padded, np.array(w))
    )


def test_second_gradients_and_vmap(integers):
    xs, w = integers(3, 1, 2, 6), integers(2, 2, 3)

    def penalties(function):
        def penalty(w, x):
            slopes = jax.grad(lambda *each: jnp.square(function(*each)).sum(), (0, 1))(x, w)
            return sum(jnp.square(slope).sum() for slope in slopes)

        return jit(jax.vmap(jax.grad(penalty), (None, 0)))

    found = penalties(partial(ours.conv, stride=2, precision="strict"))(w, xs)
    with jax.default_device(cpu := jax.devices("cpu")[0]):
        theirs = penalties(partial(jax.lax.conv, window_strides=[2], padding="VALID"))
        assert_all_equal(found, theirs(*jax.device_put((w, xs), cpu)))


def test_bad_calls_are_refused_while_they_are_traced():
    x, w = jnp.ones((1, 3, 8)), jnp.ones((2, 3, 3))
    for error, words, arrays, options in [
        (ValueError, "channels", (x[:, :2], w), {}),
        (ValueError, r"shape \(1, 3, 2\)", (x[..., :2], w), {}),
        (ValueError, "bias", (x, w, x[0, 0]), {}),
        (TypeError, "w is None", (x, None), {}),
        (ValueError, "stride", (x, w), {"stride": 0}),
        (ValueError, "padding", (x, w), {"padding": "some"}),
        (TypeError, "int32", (x.astype(int), w), {}),
        (TypeError, "float16", (x.astype("float16"), w), {}),
    ]:
        with pytest.raises(error, match=words):
            jax.eval_shape(partial(ours.conv, **options), *arrays)


def test_a_layer_takes_the_forms_that_faltung_conv_does(integers):
    x, w = integers(1, 2, 6, 7), integers(2, 2, 3, 3)
    layer = {"stride": range(1, 3), "dilation": np.array([2, 1]), "padding": np.eye(2, dtype=int)}
    layer |= {"padding_mode": "zeros", "flip": None, "precision": "strict"}
    assert_all_equal(ours.conv(x, w, **layer), faltung.conv(x, w, **layer))
    assert_all_equal(ours.conv_transpose(x, w, **layer), faltung.conv_transpose(x, w, **layer))


def test_tracing_tunes_nothing(own_cache):
    jax.eval_shape(
        partial(ours.conv, tune=True), jnp.ones((2, 16, 24, 24)), jnp.ones((16, 16, 3, 3))
    )
    assert _C.count_cache()[1] == 0


@pytest.mark.usefixtures("integers")  # for its default device
def test_an_outlier_stays_in_its_windows():
    x, w = jnp.ones((1, 1, 20_000)).at[..., -1].set(1e12), jnp.ones((1, 1, 255))
    assert_array_equal(jax.jit(ours.conv)(x, w)[..., :-1], 255)


@pytest.mark.parametrize("transposed", [False, True])
def test_fast_transforms_reach_every_pass(integers, transposed):
    """Sevenths are rounded, and differently by an FFT and by plain sums."""
    name = "conv_transpose" if transposed else "conv"
    x, w = integers(1, 1, 200_000) / 7, integers(1, 1, 8191) / 7
    fast = {"fast_transforms": True}
    y, backward = jax.vjp(partial(getattr(ours, name), **fast), x, w)
    calls = [
        partial(getattr(faltung, name), x, w),
        partial(faltung.conv_input_grad, y, w, transposed=transposed),
        partial(faltung.conv_weight_grad, x, y, transposed=transposed),
    ]
    assert_all_equal([y, *backward(y)], [call(**fast) for call in calls])
    assert (y != calls[0]()).any()


def test_a_call_gets_a_workspace(integers):
    """Without one, a deterministic call fails where another would take a slower plan."""
    x, w = integers(2, 64, 24, 24), integers(64, 64, 3, 3)
    assert faltung.explain(faltung.conv, x, w).workspace > 0
    assert_array_equal(ours.conv(x, w, deterministic=True), faltung.conv(x, w))


def test_a_deterministic_call_is_not_tuned(integers, own_cache):
    call = partial(ours.conv, integers(2, 16, 24, 24), integers(16, 16, 3, 3), tune=True)
    call(deterministic=True).block_until_ready()
    assert _C.count_cache()[1] == 0
    call().block_until_ready()
    assert _C.count_cache()[1] == 1
