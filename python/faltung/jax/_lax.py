"""lax.conv_general_dilated, in Faltung's terms."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core.primitives import conv_general_dilated_p

from .. import _shapes
from .._frameworks.sketch import ITEM_BYTES
from . import _batching, _layer, _primitive
from ._batching import Place
from ._layer import Layout


def conv_general_dilated(
    lhs: Any,
    rhs: Any,
    window_strides: Sequence[int],
    padding: str | Sequence[tuple[int, int]],
    lhs_dilation: Sequence[int] | None = None,
    rhs_dilation: Sequence[int] | None = None,
    dimension_numbers: Any = None,
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    precision: Any = None,
    preferred_element_type: Any = None,
    out_sharding: Any = None,
    *,
    tune: bool = False,
    fast_transforms: bool = False,
    deterministic: bool = False,
) -> Any:
    """As jax.lax.conv_general_dilated, which also computes whatever Faltung cannot.

    The last three options are those of faltung.conv.
    """
    with_lax = functools.partial(
        lax.conv_general_dilated,
        window_strides=window_strides,
        padding=padding,
        lhs_dilation=lhs_dilation,
        rhs_dilation=rhs_dilation,
        dimension_numbers=dimension_numbers,
        feature_group_count=feature_group_count,
        batch_group_count=batch_group_count,
        precision=precision,
        preferred_element_type=preferred_element_type,
        out_sharding=out_sharding,
    )
    # Tracing has lax refuse a bad call, and bring each argument into one form.
    equations = jax.make_jaxpr(with_lax)(lhs, rhs).eqns
    (call,) = (each for each in equations if each.primitive is conv_general_dilated_p)
    x, w, y = (each.aval for each in (*call.invars, *call.outvars))
    layout = Layout(*map(tuple, call.params["dimension_numbers"]))
    options = _is_served(call.params, layout, x, w, y) and _geometry(call.params, layout, w)
    if not options:
        return with_lax(lhs, rhs)

    options |= {"tune": tune, "fast_transforms": fast_transforms, "deterministic": deterministic}
    options["precision"] = _precision(call.params["precision"])
    if options["transposed"]:
        rhs, layout = _for_transposed(jnp.asarray(rhs), layout, feature_group_count)
    return _primitive.forward(lhs, rhs, layer=_layer.describe(layout, options), shape=y.shape)


def _is_served(parameters: Mapping[str, Any], layout: Layout, x: Any, w: Any, y: Any) -> bool:
    """As far as that does not depend on the geometry."""
    numbers = *w.shape, *(side for pair in parameters["padding"] for side in pair)
    specs = [each.sharding.spec for each in (x, w, y)]
    x_mesh_axes, y_mesh_axes = (
        [spec.partitions[axis] for axis in axes]
        for spec, axes in ((specs[0], layout.x), (specs[2], layout.y))
    )
    return (
        jax.default_backend() in ("cpu", "gpu")
        and 1 <= x.ndim - 2 <= 3
        and x.dtype.name in ITEM_BYTES
        and x.dtype == w.dtype == y.dtype
        and 0 not in (*x.shape, *w.shape, *y.shape)
        and not any(map(jax.export.is_symbolic_dim, numbers))
        and parameters["batch_group_count"] == 1
        and isinstance(parameters["precision"], tuple | None)  # not an algorithm
        and x_mesh_axes == y_mesh_axes
        and not any(x_mesh_axes[1:])
        and not any(spec.reduced or spec.unreduced for spec in specs)
    )


def _geometry(parameters: Mapping[str, Any], layout: Layout, w: Any) -> dict[str, Any] | None:
    """Faltung's keywords, or None if it has no such layer."""
    strides, spreads = parameters["window_strides"], parameters["lhs_dilation"]
    transposed = max(spreads) > 1
    layer = {
        "stride": spreads if transposed else strides,
        "dilation": parameters["rhs_dilation"],
        "padding": parameters["padding"],
        "output_padding": 0,
        "groups": parameters["feature_group_count"],
        "padding_mode": "zeros",
        "transposed": transposed,
        "flip": transposed,
    }
    if transposed:
        # lax pads the dilated input. Faltung crops the full output, which a padding of reach - 1
        # gives, and can extend it by less than a stride.
        reaches = _shapes.reaches(layer, _layer.in_faltung_order(w.shape, layout.w)[2:])
        crops = [
            (reach - 1 - before, reach - 1 - after)
            for reach, (before, after) in zip(reaches, layer["padding"], strict=True)
        ]
        layer["padding"] = [(before, max(after, 0)) for before, after in crops]
        layer["output_padding"] = extras = [max(-after, 0) for _, after in crops]
        if max(strides) > 1 or any(a >= b for a, b in zip(extras, spreads, strict=True)):
            return None
    return layer if min(map(min, layer["padding"])) >= 0 else None


def _precision(pair: tuple[Any, Any] | None) -> str:
    """Below HIGHEST, lax too multiplies float32 as TF32 on a GPU. The CPU has no TF32."""
    return "default" if pair and lax.Precision.HIGHEST in pair else "tf32"


def _for_transposed(w: Any, layout: Layout, groups: int) -> tuple[Any, Layout]:
    """From (K, C / groups) to a transposed layer's (C, K / groups). Only groups need a copy."""
    outputs, inputs, *taps = layout.w
    if groups > 1:
        w = _batching.merge(_batching.split(w, groups, Place(outputs)), outputs, Place(inputs))
    return w, layout._replace(w=(inputs, outputs, *taps))
