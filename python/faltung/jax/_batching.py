"""vmap as one call. Which arrays have the mapped axis decides what it is merged into:

x and y       the batch
w and y       the output channels of each group
x and w       the input channels of each group
all three     the groups
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp

from . import _mesh
from ._layer import OPERANDS, Integers, Layer


class Place(NamedTuple):
    """An array's axis that holds (groups, the mapped axis, the rest), the first outermost."""

    axis: int
    groups: int = 1


def merge(array: Any, mapped: int, place: Place) -> Any:
    array = jnp.moveaxis(array, mapped, place.axis)
    before, (count, size, *after) = array.shape[: place.axis], array.shape[place.axis :]
    array = array.reshape(*before, count, place.groups, size // place.groups, *after)
    return array.swapaxes(place.axis, place.axis + 1).reshape(*before, count * size, *after)


def split(array: Any, count: int, place: Place) -> Any:
    """The inverse of `merge`. The mapped axis becomes axis `place.axis`."""
    before, (merged, *after) = array.shape[: place.axis], array.shape[place.axis :]
    size = merged // count
    array = array.reshape(*before, place.groups, count, size // place.groups, *after)
    return array.swapaxes(place.axis, place.axis + 1).reshape(*before, count, size, *after)


def _places(layer: Layer, roles: set[str]) -> dict[str, Place]:
    x, w, y = layer.layout
    if "w" not in roles:
        return {"x": Place(x[0]), "y": Place(y[0])}
    if roles >= {"x", "y"}:
        return {"x": Place(x[1]), "w": Place(w[0]), "y": Place(y[1]), "bias": Place(0)}
    # The weights' first axis has the channels of all groups, and their second those of one.
    role = "x" if "x" in roles else "y"
    is_first = role == ("x" if layer.transposed else "y")
    return {
        role: Place(layer.layout.of(role)[1], layer.groups),
        "w": Place(w[0], layer.groups) if is_first else Place(w[1]),
        "bias": Place(0, layer.groups),
    }


def as_one_call(
    bind: Callable[..., Any],
    operands: Sequence[Any],
    mapped: Sequence[int | None],
    **parameters: Any,
) -> tuple[Any, int]:
    """JAX's batching rule. The mapped axis comes first in the result."""
    array, axis = next((operands[i], axis) for i, axis in enumerate(mapped) if axis is not None)
    first = [each for at, each in enumerate(_mesh.spec_of(operands[0])) if at != mapped[0]]
    spec = _mesh.result_spec(first, parameters["layer"].layout, parameters["result"])
    call = functools.partial(_merged_call, bind, mapped, array.shape[axis], **parameters)
    return _mesh.leave_to_xla(call, operands, [_mesh.spec_of(array)[axis], *spec]), 0


def _merged_call(
    bind: Callable[..., Any],
    mapped: Sequence[int | None],
    count: int,
    *operands: Any,
    layer: Layer,
    result: str,
    shape: Integers,
) -> Any:
    if count == 0:
        return jnp.zeros_like(operands[0], shape=(0, *shape))
    roles = (*OPERANDS[result], "bias")[: len(operands)]
    arrays = dict(zip(roles, operands, strict=True))
    axes = {role: axis for role, axis in zip(roles, mapped, strict=True) if axis is not None}
    if "bias" in arrays and axes.keys() & {"w", "bias"}:  # each filter has its own bias
        for role in {"w", "bias"} - axes.keys():
            arrays[role] = jnp.broadcast_to(arrays[role], (count, *arrays[role].shape))
            axes[role] = 0

    places = _places(layer, {*axes, result})
    for role, axis in axes.items():
        arrays[role] = merge(arrays[role], axis, places[role])
    if places.keys() >= {"x", "w", "y"}:
        layer = layer._replace(groups=layer.groups * count)
    place = places[result]
    shape = tuple(size * count if axis == place.axis else size for axis, size in enumerate(shape))
    merged = bind(*arrays.values(), layer=layer, result=result, shape=shape)
    return jnp.moveaxis(split(merged, count, place), place.axis, 0)
