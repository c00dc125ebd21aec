"""faltung.jax on four CPU devices, against XLA's convolution on one."""

import re
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal

jax = pytest.importorskip("jax")
ours = pytest.importorskip("faltung.jax", exc_type=ImportError)
jnp, P, NamedSharding = jax.numpy, jax.sharding.PartitionSpec, jax.sharding.NamedSharding

# JAX starts its back ends at the first computation, which comes after all tests are collected.
jax.config.update("jax_num_cpu_devices", 4)

jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})  # twice as quick

# How x, w, the bias and the result are split.
SPLITS = {
    "batch": (P("a"), P(), P(), P("a")),
    "batch over two axes": (P(("a", "b")), P(), P(), P(("a", "b"))),
    "filters": (P(), P("a"), P("a"), P(None, "a")),
    "batch and filters": (P("a"), P("b"), P("b"), P("a", "b")),
    "nothing": (P(), P(), P(), P()),
}

conv = partial(ours.conv, padding=1)


def lax_conv(x, w, bias):
    return jax.lax.conv(x, w, [1], "SAME") + bias[:, None]


def integers(*shapes):
    rng = np.random.default_rng(0)
    return [rng.integers(-1, 2, shape).astype(np.float32) for shape in shapes]


@pytest.fixture
def mesh(request):
    devices, kind = jax.devices("cpu"), jax.sharding.AxisType[getattr(request, "param", "Auto")]
    with jax.default_device(devices[0]):
        yield jax.sharding.Mesh(np.reshape(devices, (2, 2)), ("a", "b"), (kind, kind))


either_axes = pytest.mark.parametrize("mesh", ["Auto", "Explicit"], indirect=True)


@pytest.fixture
def arrays():
    return integers((4, 2, 6), (4, 2, 3), (4,))


def gradients(function):
    return jax.grad(lambda *each: jnp.square(function(*each)).sum(), (0, 1, 2))


lax_gradients = gradients(lax_conv)  # one function, so that it is compiled once


def assert_all_equal(found, expected):
    jax.tree.map(partial(assert_array_equal, strict=True), found, expected)


def assert_same(found, expected, *arrays):
    assert_all_equal(jit(found)(*arrays), jit(expected)(*arrays))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("check_vma", [True, False])
def test_gradients_around_shard_map(mesh, arrays, split, check_vma):
    *operands, result = SPLITS[split]
    sharded = jax.shard_map(
        conv, mesh=mesh, in_specs=tuple(operands), out_specs=result, check_vma=check_vma
    )
    assert_same(gradients(sharded), lax_gradients, *arrays)


@pytest.mark.parametrize("split", SPLITS)
def test_gradients_inside_shard_map(mesh, arrays, split):
    """That of a replicated operand is the sum over the devices."""
    specs = SPLITS[split][:3]
    sharded = jax.shard_map(gradients(conv), mesh=mesh, in_specs=specs, out_specs=specs)
    assert_same(sharded, lax_gradients, *arrays)


def test_a_loss_that_is_summed_over_the_devices(mesh, arrays):
    @partial(jax.shard_map, mesh=mesh, in_specs=(P("a"), P()), out_specs=P())
    def loss(x, w):
        return jax.lax.psum(jnp.square(conv(x, w)).sum(), "a")

    def whole_loss(x, w):
        return jnp.square(lax_conv(x, w, jnp.zeros(4))).sum()

    assert_same(jax.value_and_grad(loss, 1), jax.value_and_grad(whole_loss, 1), *arrays[:2])


def test_only_the_bias_varies(mesh):
    def sharded(function):
        specs = P(), P(), P("a")
        return jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=P(None, "a"))

    arrays = integers((4, 2, 6), (4, 2, 3), (8,))
    assert_same(gradients(sharded(conv)), gradients(sharded(lax_conv)), *arrays)


def test_second_gradients_of_a_transposed_layer_under_vmap(mesh):
    def lax_conv_transpose(x, w, bias):
        y = jax.lax.conv_transpose(x, w, [2], "VALID", None, ("NCH", "OIH", "NCH"), True)
        return y + bias[:, None]

    def penalty(layer):
        slopes = gradients(jax.vmap(layer, (0, None, None)))
        return lambda *each: slopes(*each)[0]

    specs = P("a"), P(), P()
    transposed = penalty(partial(ours.conv_transpose, stride=2))
    sharded = jax.shard_map(transposed, mesh=mesh, in_specs=specs, out_specs=P("a"))
    arrays = integers((4, 1, 2, 4), (2, 2, 3), (2,))
    assert_same(gradients(sharded), gradients(penalty(lax_conv_transpose)), *arrays)


@either_axes
def test_a_mesh_with_only_some_manual_axes(mesh, arrays):
    *operands, result = SPLITS["batch"]
    sharded = jax.shard_map(
        conv, mesh=mesh, in_specs=tuple(operands), out_specs=result, axis_names={"a"}
    )
    with jax.set_mesh(mesh):
        found = jit(gradients(sharded))(*place(mesh, arrays, [P(("a", "b")), P(), P()]))
    assert_all_equal(found, jit(lax_gradients)(*arrays))


def place(mesh, arrays, specs):
    pairs = zip(arrays, specs, strict=False)
    return [jax.device_put(array, NamedSharding(mesh, spec)) for array, spec in pairs]


def assert_runs_sharded(function, expected, arrays, sharded, local_input):
    """Each device computes only its part, and nothing but sums passes between them."""
    program = jit(function).lower(*sharded).compile()
    text = program.as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", text)
    calls = [line for line in text.splitlines() if 'custom_call_target="faltung"' in line]
    assert len(calls) == 3
    assert all(f"f32{local_input}".replace(" ", "") in call for call in calls)
    assert_all_equal(program(*sharded), jit(expected)(*arrays))


@either_axes
@pytest.mark.parametrize(
    ("batch", "axes", "local"), [(8, ("a", "b"), [1, 2]), (8, "a", [2, 2]), (6, "b", [1, 3])]
)
def test_plain_jit_splits_the_batch(mesh, batch, axes, local):
    arrays = integers((batch, 2, 6), (4, 2, 3), (4,))
    sharded = place(mesh, arrays, [P(axes), P(), P()])
    with jax.set_mesh(mesh):
        assert_runs_sharded(gradients(conv), lax_gradients, arrays, sharded, [*local, 2, 6])


@either_axes
def test_a_batch_that_is_not_the_first_axis(mesh):
    def layer(function):
        numbers = "CNH", "HIO", "CNH"
        return gradients(
            lambda x, w, bias: function(x, w, [1], [(1, 2)], [2], None, numbers) + bias
        )

    arrays = integers((3, 4, 6), (3, 3, 2), (1,))
    sharded = place(mesh, arrays, [P(None, ("a", "b")), P(), P()])
    found, expected = layer(ours.conv_general_dilated), layer(jax.lax.conv_general_dilated)
    assert_runs_sharded(found, expected, arrays, sharded, [1, 1, 3, 6])


@either_axes
@pytest.mark.parametrize(
    "specs", [(P(None, None, "a"), P(), P()), (P("a"), P("b"), P("b")), (P(None, "a"), P(), P())]
)
def test_other_shardings_give_the_same_numbers(mesh, arrays, specs):
    found = jit(gradients(conv))(*place(mesh, arrays, specs))
    assert_all_equal(found, jit(lax_gradients)(*arrays))


@pytest.mark.parametrize("mesh", ["Explicit"], indirect=True)
def test_vmap_over_an_explicitly_sharded_axis(mesh):
    arrays = integers((4, 2, 2, 6), (4, 2, 3), (4,))
    each_sample = partial(jax.vmap, in_axes=(0, None, None))
    expected = jit(each_sample(gradients(lax_conv)))(*arrays)
    with jax.set_mesh(mesh):
        found = jit(each_sample(gradients(conv)))(*place(mesh, arrays, [P("a", "b"), P(), P()]))
    assert_all_equal(found, expected)
    assert [each.sharding.spec[:2] for each in found] == [("a", "b"), ("a", None), ("a", None)]


def test_a_sharded_weight_gradient_is_rounded_once(mesh):
    """The first device's sum is 257, which bfloat16 cannot hold."""
    x = jnp.array([256, 1, 1, 0, 0, 0, 0, 0], "bfloat16").reshape(4, 1, 2)
    (x,) = place(mesh, [x], [P(("a", "b"))])
    gradient = jit(jax.grad(lambda w, x: ours.conv(x, w).sum()))
    assert gradient(jnp.ones((1, 1, 1), "bfloat16"), x).item() == 258


def test_an_exported_program_stays_sharded(mesh, arrays):
    sharded = place(mesh, arrays, [P(("a", "b")), P(), P()])
    checks = [jax.export.DisabledSafetyCheck.custom_call("faltung")]
    exported = jax.export.export(jax.jit(gradients(conv)), disabled_checks=checks)(*sharded)
    assert_runs_sharded(exported.call, lax_gradients, arrays, sharded, [1, 1, 2, 6])
