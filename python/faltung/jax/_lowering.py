"""A pass as a custom call, which XLA can shard along the batch.

XLA splits a custom call along a leading axis that all its arrays have, and the weights have no
batch axis. So in a program for several devices the arrays are stacked: x and y become
(shards, batch / shards, ...), the weights and the bias are broadcast to (shards, ...), and the
weight gradient is the sum over that axis. Unlike custom_partitioning, this can be exported.
"""

import functools
import itertools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.extend.mlir.dialects import sdy
from jax.interpreters import mlir

from . import _runtime
from ._layer import OPERANDS, Integers, Layer, Layout

# In the order of faltung.h.
_PADDINGS = ("", "valid", "full", "half", "same", "causal")
_PADDING_MODES = ("zeros", "reflect", "replicate", "circular", "symmetric")
_PRECISIONS = ("default", "tf32", "strict")

_stacked_p = Primitive("faltung_stacked_conv")


def lower(ctx: Any, *operands: Any, layer: Layer, result: str, shape: Integers) -> Any:
    shapes = [each.shape for each in _types(ctx)]
    batch = shapes[0][layer.layout.of(OPERANDS[result][0])[0]]
    is_static = not any(map(jax.export.is_symbolic_dim, itertools.chain(*shapes)))
    # However the batch is sharded, the number of its parts divides both.
    shards = math.gcd(batch, _device_count(ctx)) if is_static and batch else 1
    if shards == 1:
        if is_static:
            _announce(ctx, layer, result, stacked=False)
        return jax.ffi.ffi_lowering(_runtime.TARGET)(ctx, *operands, **_attributes(layer, result))
    call = functools.partial(_in_shards, shards=shards, layer=layer, result=result, shape=shape)
    return mlir.lower_fun(call, multiple_results=False)(ctx, *operands)


def _types(ctx: Any) -> list[Any]:
    return [*ctx.avals_in, *ctx.avals_out]


def _device_count(ctx: Any) -> int:
    """Those among which XLA may split the call. shard_map has split it over its own axes."""
    axes = ctx.module_context.axis_context
    if isinstance(axes, mlir.SPMDAxisContext):
        manual = axes.manual_axes
        return math.prod(size for name, size in axes.mesh.shape.items() if name not in manual)
    return int(axes.num_devices)


def _in_shards(*operands: Any, shards: int, layer: Layer, result: str, shape: Integers) -> Any:
    def stack(role: str, array: Any) -> Any:
        if role in ("w", "bias"):
            return jnp.broadcast_to(array, (shards, *array.shape))
        array = jnp.moveaxis(array, layer.layout.of(role)[0], 0)
        return array.reshape(shards, len(array) // shards, *array.shape[1:])

    def batch_first(axes: Integers) -> Integers:
        return 0, *(axis + (axis < axes[0]) for axis in axes[1:])

    x, w, y = layer.layout
    arrays = map(stack, (*OPERANDS[result], "bias"), operands)
    stacked_layer = layer._replace(layout=Layout(batch_first(x), w, batch_first(y)))
    bind = functools.partial(_stacked_p.bind, *arrays, layer=stacked_layer, result=result)
    dtype = operands[0].dtype
    if result == "w":  # 16-bit types are rounded once
        wide = jnp.promote_types(dtype, "float32")
        return bind(shape=(shards, *shape), dtype=wide).sum(0).astype(dtype)
    axis = layer.layout.of(result)[0]
    batch, rest = shape[axis], shape[:axis] + shape[axis + 1 :]
    stacked = bind(shape=(shards, batch // shards, *rest), dtype=dtype)
    return jnp.moveaxis(stacked.reshape(batch, *rest), 0, axis)


def _stacked_type(first: Any, *_: Any, shape: Integers, dtype: Any, **__: Any) -> Any:
    return first.update(shape=shape, dtype=dtype, weak_type=False)


def _lower_stacked(ctx: Any, *operands: Any, layer: Layer, result: str, **_: Any) -> Any:
    _announce(ctx, layer, result, stacked=True)
    partitioning = {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": "1"}),
        "sdy.sharding_rule": _sharding_rule([each.shape for each in _types(ctx)]),
    }
    rule = jax.ffi.ffi_lowering(_runtime.TARGET, extra_attributes=partitioning)
    return rule(ctx, *operands, **_attributes(layer, result))


def _sharding_rule(shapes: list[Integers]) -> Any:
    """Tells Shardy that the operands and the result, which is last, share only their first axis."""
    sizes, mappings = [shapes[0][0]], []
    for shape in shapes:
        factors = [0, *range(len(sizes), len(sizes) + len(shape) - 1)]
        mappings.append(sdy.TensorMappingAttr.get([sdy.DimMappingAttr.get([i]) for i in factors]))
        sizes += shape[1:]
    return sdy.OpShardingRuleAttr.get(sizes, mappings[:-1], mappings[-1:], is_custom=True)


def _attributes(layer: Layer, result: str) -> dict[str, Any]:
    """What xla.c reads. Exported programs hold these, so a name never changes its meaning."""
    values: dict[str, Any] = {
        "pass": list(OPERANDS).index(result),
        "padding_mode": _PADDING_MODES.index(layer.padding_mode),
        "precision": _PRECISIONS.index(layer.precision),
    }
    values |= {f"{role}_axes": layer.layout.of(role) for role in "xwy"}
    if isinstance(layer.padding, str):
        values["padding"] = _PADDINGS.index(layer.padding)
    else:
        values["before"], values["after"] = zip(*layer.padding, strict=True)
    names = "stride dilation output_padding transposed flip tune fast_transforms deterministic"
    values |= {name: getattr(layer, name) for name in names.split()}
    return {name: np.array(value, np.int64, ndmin=1) for name, value in values.items()}


def _announce(ctx: Any, layer: Layer, result: str, stacked: bool) -> None:
    """A device is expected to get one shard."""
    if "cuda" in ctx.module_context.platforms:
        types = [(each.dtype.name, each.shape[stacked:]) for each in _types(ctx)]
        _runtime.expect(_runtime.Call(layer, result, tuple(types)))


_stacked_p.def_abstract_eval(_stacked_type)
mlir.register_lowering(_stacked_p, _lower_stacked)
