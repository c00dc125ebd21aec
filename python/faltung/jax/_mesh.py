"""What JAX's types say about a mesh, and a primitive must pass on.

Under shard_map, that is the manual axes over which an array varies. They decide where the backward
pass sums over devices: the gradient of a cast from replicated to varying is a psum. With explicit
axes, it is the sharding: the primitive's arrays are sharded along the batch alone.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

from ._layer import OPERANDS, Layout


def vary_together(*arrays: Any) -> list[Any]:
    """Casts each array to vary over the manual axes of all of them."""
    types = [jax.typeof(array).manual_axis_type for array in arrays]
    axes = {axis for each in types for axis in each.varying | each.reduced | each.unreduced}
    in_order = [axis for axis in jax.sharding.get_abstract_mesh().manual_axes if axis in axes]
    return [_vary(array, in_order) for array in arrays]


def _vary(array: Any, axes: list[Any]) -> Any:
    for axis in axes:
        if axis not in jax.typeof(array).manual_axis_type.varying:
            array = jax.lax.pcast(array, axis, to="varying")
    return array


def spec_of(array: Any) -> tuple[Any, ...]:
    """For each of its axes, the explicit mesh axes over which it is sharded, or None."""
    return tuple(jax.typeof(array).sharding.spec.partitions)


def result_spec(first: Sequence[Any], layout: Layout, result: str) -> list[Any]:
    """The batch is sharded like that of the first operand, whose spec is `first`."""
    spec = [None] * len(first)
    if result != "w":
        spec[layout.of(result)[0]] = first[layout.of(OPERANDS[result][0])[0]]
    return spec


def sharded_only_along(array: Any, kept: int | None) -> Any:
    given = jax.typeof(array).sharding
    spec = PartitionSpec(
        *(each if axis == kept else None for axis, each in enumerate(spec_of(array)))
    )
    return array if spec == given.spec else jax.sharding.reshard(array, given.update(spec=spec))


def leave_to_xla(call: Callable[..., Any], arrays: Sequence[Any], result: Sequence[Any]) -> Any:
    """For steps that JAX's rules for explicit axes may refuse. `result` is the result's spec."""
    sharded = next((array for array in arrays if any(spec_of(array))), None)
    if sharded is not None:
        mesh = jax.typeof(sharded).sharding.mesh
        wanted = NamedSharding(mesh, PartitionSpec(*result))
        call = jax.sharding.auto_axes(call, axes=mesh.explicit_axes, out_sharding=wanted)
    return call(*arrays)
