"""One primitive for the three passes, and its derivatives, which are passes again.

Its operands are those of `OPERANDS[result]` and, in the forward pass, perhaps a bias. Its
parameters are the `layer`, and the role (`result`) and `shape` of what it computes.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from . import _batching, _lowering, _mesh
from ._layer import OPERANDS, Integers, Layer

conv_p = Primitive("faltung_conv")


@functools.partial(jax.jit, static_argnames=("layer", "shape"), inline=True)
def forward(*operands: Any, layer: Layer, shape: Integers) -> Any:
    gathered = map(_mesh.sharded_only_along, operands, (layer.layout.x[0], None, None))
    return conv_p.bind(*_mesh.vary_together(*gathered), layer=layer, result="y", shape=shape)


def _evaluate(*operands: Any, **parameters: Any) -> Any:
    with jax.disable_jit(False):
        return _compiled(*operands, **parameters)


@functools.partial(jax.jit, static_argnames=("layer", "result", "shape"))
def _compiled(*operands: Any, **parameters: Any) -> Any:
    return conv_p.bind(*operands, **parameters)


def _result_type(first: Any, *others: Any, layer: Layer, result: str, shape: Integers) -> Any:
    spec = _mesh.result_spec(first.sharding.spec.partitions, layer.layout, result)
    sharding = first.sharding.update(spec=jax.sharding.PartitionSpec(*spec))
    is_weak = all(each.weak_type for each in (first, *others))
    return first.update(shape=shape, sharding=sharding, weak_type=is_weak)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], **parameters: Any) -> tuple[Any, Any]:
    bind = functools.partial(conv_p.bind, **parameters)
    result = bind(*operands)
    partials: tuple[Callable[[Any], Any], ...] = (
        lambda tangent: bind(tangent, operands[1]),
        lambda tangent: bind(operands[0], tangent),
        lambda tangent: _spread_bias(tangent, parameters["layer"], jax.typeof(result)),
    )
    pairs = zip(partials, tangents, strict=False)
    terms = [partial(tangent) for partial, tangent in pairs if not isinstance(tangent, ad.Zero)]
    return result, functools.reduce(operator.add, terms)


def _spread_bias(bias: Any, layer: Layer, y: Any) -> Any:
    """By way of float32 or wider, so that its transpose rounds the sum once."""
    wide = bias.astype(jnp.promote_types(y.dtype, "float32"))
    spread = jax.lax.broadcast_in_dim(wide, y.shape, [layer.layout.y[1]], out_sharding=y.sharding)
    return spread.astype(y.dtype)


def _transpose(cotangent: Any, *operands: Any, layer: Layer, result: str, shape: Integers) -> Any:
    if isinstance(cotangent, ad.Zero):
        return [None] * len(operands)
    roles = (*OPERANDS[result], "bias")
    arrays = dict(zip(roles, operands, strict=False))
    known = arrays | {result: cotangent}

    def gradient(role: str, like: Any) -> Any:
        if role == "bias":
            spread = functools.partial(_spread_bias, layer=layer, y=jax.typeof(cotangent))
            return jax.linear_transpose(spread, like)(cotangent)[0]
        pair = (known[each] for each in OPERANDS[role])
        return conv_p.bind(*pair, layer=layer, result=role, shape=like.shape)

    return [
        gradient(role, array.aval) if ad.is_undefined_primal(array) else None
        for role, array in arrays.items()
    ]


conv_p.def_impl(_evaluate)
conv_p.def_abstract_eval(_result_type)
ad.primitive_jvps[conv_p] = _jvp
ad.primitive_transposes[conv_p] = _transpose
batching.primitive_batchers[conv_p] = functools.partial(_batching.as_one_call, conv_p.bind)
mlir.register_lowering(conv_p, _lowering.lower, platform="cpu")
mlir.register_lowering(conv_p, _lowering.lower, platform="cuda")
