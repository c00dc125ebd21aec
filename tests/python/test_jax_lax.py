"""faltung.jax.conv_general_dilated and JAX's transformations, against lax on the CPU.

The data are small integers, so the results must be equal.
"""

import itertools
import os
import re
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import faltung

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
jax = pytest.importorskip("jax")
ours = pytest.importorskip("faltung.jax", exc_type=ImportError)
jnp, lax = jax.numpy, jax.lax

jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})  # twice as quick

CASES = int(os.environ.get("FALTUNG_JAX_CASES", "12"))


def integers(*shapes, dtype="float32"):
    rng = np.random.default_rng(0)
    return [rng.integers(-1, 2, shape).astype(jnp.dtype(dtype)) for shape in shapes]


def calls(function, *arrays):
    return jax.jit(function).lower(*arrays).as_text().count("custom_call @faltung")


def assert_like_lax(device, program, *arrays):
    """`program` takes the convolution, and then the arrays."""
    results = []
    for function, where in (ours.conv_general_dilated, device), (lax.conv_general_dilated, "cpu"):
        with jax.default_device(jax.devices(where)[0]):
            results.append(jax.tree.leaves(jit(partial(program, function))(*arrays)))
    for pair in zip(*results, strict=True):
        assert_array_equal(*pair, strict=True)


def with_gradients(layer, x, w):
    y, backward = jax.vjp(layer, x, w)
    return y, *backward(*integers(y.shape, dtype=y.dtype))


def random_layer(rng):
    """One that Faltung can compute, in any layout. Gives lax's keywords and the two shapes."""
    axes, groups, transposed = rng.integers(1, 4), rng.choice([1, 1, 2, 3]), rng.random() < 0.4
    taps, dilation, steps = (rng.integers(1, most + 1, axes) for most in (3, 2, 3))
    reach = dilation * (taps - 1) + 1
    sizes = reach + rng.integers(0, 3, axes)
    limits = zip(reach, reach + steps - 1, strict=True) if transposed else [(4, 4)] * axes
    padding = [tuple(rng.integers(0, limit).tolist()) for limit in limits]
    if transposed and steps.max() > 1:  # which may also crop
        sizes[0] += 2
        padding[0] = (padding[0][0] - int(rng.integers(2)), padding[0][1] - int(rng.integers(2)))
    if not transposed and rng.random() < 0.4:
        padding = str(rng.choice(["SAME", "SAME_LOWER", "VALID"]))
    layout = [rng.permutation(axes + 2) for _ in range(3)]
    batch, inputs, outputs = rng.integers(1, 4, 3)
    shapes = (batch, groups * inputs, *sizes), (groups * outputs, inputs, *taps)
    keywords = {
        "window_strides": [1] * axes if transposed else steps.tolist(),
        "padding": padding,
        "lhs_dilation": steps.tolist() if transposed else None,
        "rhs_dilation": dilation.tolist(),
        "dimension_numbers": lax.ConvDimensionNumbers(*(tuple(each.tolist()) for each in layout)),
        "feature_group_count": int(groups),
    }
    return keywords, [np.take(*pair) for pair in zip(shapes, np.argsort(layout), strict=False)]


@pytest.mark.parametrize("seed", range(CASES))
def test_random_layers_with_gradients_and_vmap(device, seed):
    rng = np.random.default_rng(seed)
    keywords, shapes = random_layer(rng)
    # The seeds take turns to map nothing, x, w and both.
    mapped = [int(rng.integers(len(shapes[0]) + 1)) if seed & bit else None for bit in (1, 2)]
    pairs = zip(shapes, mapped, strict=True)
    arrays = integers(*(each if at is None else np.insert(each, at, 2) for each, at in pairs))

    def program(function, x, w):
        passes = partial(with_gradients, partial(function, **keywords))
        return (jax.vmap(passes, mapped) if seed % 4 else passes)(x, w)

    assert calls(partial(program, ours.conv_general_dilated), *arrays) == 3
    assert_like_lax(device, program, *arrays)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_flaxs_layout_in_the_other_types(device, dtype):
    def program(function, x, w):
        numbers = "NDHWC", "DHWIO", "NDHWC"
        layer = partial(function, window_strides=(1, 1, 1), dimension_numbers=numbers)
        up = partial(layer, padding=[(1, 1)] * 3, lhs_dilation=(2, 2, 2))
        return with_gradients(partial(layer, padding="SAME"), x, w), with_gradients(up, x, w)

    with jax.enable_x64():
        assert_like_lax(device, program, *integers((1, 4, 4, 4, 16), (2, 2, 2, 16, 8), dtype=dtype))


def test_one_device_that_gets_several_shards(device, monkeypatch):
    """As in a mesh that does not shard the batch. This way a single GPU can run it."""
    monkeypatch.setattr(ours._lowering, "_device_count", lambda _: 3)

    def program(function, x, w):
        return with_gradients(partial(function, window_strides=[1], padding="SAME"), x, w)

    arrays = integers((6, 8, 9), (8, 8, 3), dtype="bfloat16")
    text = jax.jit(partial(program, ours.conv_general_dilated)).lower(*arrays).as_text()
    assert "tensor<3x8x8x3xf32>" in text
    assert_like_lax(device, program, *arrays)


def test_no_layout_is_copied():
    numbers = "CHNW", "WIHO", "WNCH"
    for spread in (1, 1), (2, 3):
        layer = partial(ours.conv_general_dilated, window_strides=(1, 1), padding=[(1, 1)] * 2)
        layer = partial(layer, lhs_dilation=spread, dimension_numbers=numbers)
        program = jit(partial(with_gradients, layer))
        text = program.lower(*integers((2, 5, 3, 6), (2, 2, 3, 4))).as_text()
        assert text.count("custom_call @faltung") == 3
        assert not any(f"stablehlo.{name}" in text for name in ("transpose", "reverse", "pad"))


LEFT_TO_LAX = {
    "integers": {"dtype": "int32"},
    "complex": {"dtype": "complex64"},
    "a wider result": {"dtype": "bfloat16", "preferred_element_type": "float32"},
    "batch groups": {"batch_group_count": 2},
    "negative padding": {"padding": [(-1, 0)]},
    "both steps": {"lhs_dilation": [2], "window_strides": [2]},
    "dilated and padded before": {"lhs_dilation": [2], "padding": [(3, 0)]},
    "dilated and padded after": {"lhs_dilation": [2], "padding": [(0, 4)]},
    "an empty result": {"shapes": [(2, 2, 2), (2, 2, 3)]},
    "no spatial axes": {"shapes": [(2, 2), (2, 2)], "window_strides": [], "padding": []},
    "four axes": {"shapes": [(2,) * 6] * 2, "window_strides": [1] * 4, "padding": "VALID"},
}


@pytest.mark.parametrize("name", LEFT_TO_LAX)
def test_what_faltung_cannot_do_goes_to_lax(name):
    keywords = {"window_strides": [1], "padding": [(0, 0)]} | LEFT_TO_LAX[name]
    shapes, dtype = keywords.pop("shapes", [(2, 2, 6), (2, 2, 3)]), keywords.pop("dtype", "float32")
    found, expected = (
        str(jax.make_jaxpr(partial(function, **keywords))(*integers(*shapes, dtype=dtype)))
        for function in (ours.conv_general_dilated, lax.conv_general_dilated)
    )
    assert found == expected


def test_a_bad_call_gets_laxs_message():
    with pytest.raises(ValueError, match="lhs feature dimension"):
        ours.conv_general_dilated(*integers((1, 3, 6), (2, 2, 3)), [1], "SAME")


@pytest.mark.parametrize("dtype", [None, "float32"])
def test_weak_types_promote_as_in_lax(device, dtype):
    def program(conv):
        x, w = jnp.full((1, 2, 5), 1.0), jnp.full((3, 2, 3), 2.0, dtype)
        y, *gradients = with_gradients(partial(conv, window_strides=[1], padding="SAME"), x, w)
        return y * jnp.ones((), "float16"), gradients

    assert_like_lax(device, program)


def test_precision_follows_jax():
    def chosen(precision):
        layer = partial(ours.conv_general_dilated, window_strides=[1], padding="SAME")
        jaxpr = jax.make_jaxpr(partial(layer, precision=precision))(*integers((1, 1, 4), (1, 1, 3)))
        return re.search(r"precision='(\w+)'", str(jaxpr))[1]

    assert [chosen(each) for each in (None, "high", "highest")] == ["tf32", "tf32", "default"]
    with jax.default_matmul_precision("float32"):
        assert chosen(None) == "default"


def test_forward_mode_hessians_and_transposition(device):
    def program(function, x, w):
        layer = partial(function, window_strides=[2], padding="SAME", feature_group_count=2)
        y, tangent = jax.jvp(layer, (x, w), (x[::-1], w[::-1]))
        hessian = jax.hessian(lambda *each: jnp.square(jax.checkpoint(layer)(*each)).sum(), (0, 1))
        return tangent, hessian(x, w), jax.linear_transpose(partial(layer, x), w)(y)

    assert_like_lax(device, program, *integers((2, 4, 5), (2, 2, 3)))


@pytest.mark.parametrize("transposed", [False, True])
def test_vmap_over_any_operands_of_a_biased_layer(transposed):
    layer = partial(ours.conv_transpose if transposed else ours.conv, stride=2, groups=2)
    stacks = integers((3, 2, 4, 5), (3, 4, 2, 3), (3, 4))
    reference = partial(faltung.conv_transpose if transposed else faltung.conv, stride=2, groups=2)
    for mapped in list(itertools.product([0, None], repeat=3))[:-1]:
        arrays = [each if at == 0 else each[0] for each, at in zip(stacks, mapped, strict=True)]
        members = zip(*map(np.broadcast_to, arrays, map(np.shape, stacks)), strict=True)
        program = jax.jit(jax.vmap(layer, mapped))
        assert calls(program, *arrays) == 1
        assert_array_equal(program(*arrays), [reference(*each) for each in members])


def test_vmap_over_nothing():
    assert jax.vmap(ours.conv)(*integers((0, 1, 2, 5), (0, 4, 2, 3))).shape == (0, 1, 4, 3)


def test_the_derivatives_for_a_bias_round_once():
    x, w, bias = jnp.ones((1, 1, 600), "bfloat16"), jnp.ones((2, 1, 1), "bfloat16"), jnp.ones(2)
    for each in bias, bias.astype("bfloat16"):
        y, tangent = jax.jvp(partial(ours.conv, x, w), (each,), (3 * each,))
        assert_array_equal(tangent, jnp.full_like(y, 3), strict=True)
        for transpose in (
            jax.vjp(partial(ours.conv, x, w), each)[1],
            jax.linear_transpose(partial(ours.conv, 0 * x, w), each),
        ):
            assert_array_equal(transpose(jnp.ones_like(y))[0], 600 * each, strict=True)


def test_without_jit():
    x, w = integers((1, 2, 5), (4, 2, 3))
    with jax.disable_jit():
        assert_array_equal(ours.conv(x, w), faltung.conv(x, w))


def export(function, *types, **options):
    checks = [jax.export.DisabledSafetyCheck.custom_call("faltung")]
    return jax.export.export(jax.jit(function), disabled_checks=checks, **options)(*types)


def test_export_with_symbolic_sizes_and_gradients():
    def program(function, x, w):
        per_sample = jax.vmap(
            jax.grad(lambda w, x: function(x[None], w, [1], "SAME").sum()), (None, 0)
        )
        return function(x, w, [1], "SAME").sum() + per_sample(w, x).sum()

    def by_name(x, w, *_):
        return ours.conv(x, w, padding="same")

    x, w = integers((3, 2, 7), (4, 2, 3))
    any_x = jax.ShapeDtypeStruct(jax.export.symbolic_shape("n, 2, size"), x.dtype)
    expected = jax.value_and_grad(partial(program, lax.conv_general_dilated), (0, 1))
    for function in ours.conv_general_dilated, by_name:
        exported = export(partial(program, function), any_x, w)
        assert exported.mlir_module().count("custom_call @faltung") >= 2
        found = jax.value_and_grad(
            jax.export.deserialize(exported.serialize(vjp_order=1)).call, (0, 1)
        )
        results = (jax.tree.leaves(jit(each)(x, w)) for each in (found, expected))
        for pair in zip(*results, strict=True):
            assert_array_equal(*pair, strict=True)


def test_an_exported_program_needs_only_the_import(device, tmp_path):
    ones = np.ones((1, 1, 3), np.float32)
    stored = export(partial(ours.conv, padding=1), ones, ones, platforms=["cpu", "cuda"])
    (tmp_path / "program").write_bytes(stored.serialize())
    script = """
import jax, faltung.jax
ones = jax.numpy.ones((1, 1, 3))
print(jax.export.deserialize(bytearray(open("program", "rb").read())).call(ones, ones))
"""
    environment = os.environ | {"JAX_PLATFORMS": device}
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment)
    assert printed == b"[[[2. 3. 2.]]]\n"


def test_a_gpus_kernels_are_compiled_for_the_calls_that_were_lowered(monkeypatch):
    """Here the CPU stands in, and plans the calls that were noted."""
    noted = []
    monkeypatch.setattr(ours._runtime, "expect", noted.append)
    keywords = {"window_strides": [1], "padding": [(1, 2)], "lhs_dilation": [2]}
    up = partial(ours.conv_general_dilated, **keywords, dimension_numbers=("NHC", "HIO", "NHC"))
    x, w = integers((2, 5, 4), (3, 4, 3))
    program = jit(lambda x, w: (with_gradients(up, x, w), ours.conv(x, x, x[:, 0, 0])))
    program.trace(x, w).lower(lowering_platforms=("cuda",))
    partials = [ours._runtime.as_partial(call, "cpu") for call in noted]
    faltung.prepare(partials)
    names = ["conv", "conv_input_grad", "conv_transpose", "conv_weight_grad"]
    assert sorted(each.func.__name__ for each in partials) == names
    (forward,) = (each for each in partials if each.func is faltung.conv_transpose)
    views = [(each.shape, each.strides) for each in forward.args]
    assert views == [((2, 4, 5), (20, 1, 4)), ((4, 3, 3), (3, 1, 12))]
