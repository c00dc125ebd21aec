"""Faltung under JAX: convolutions for jit, grad and vmap, on XLA's own buffers and stream."""

from typing import Any

import jax
import jax.numpy as jnp

from .. import _shapes, _tracing
from .._conv import Padding, PerAxis
from . import _layer, _primitive
from ._lax import conv_general_dilated

__all__ = ["conv", "conv_general_dilated", "conv_transpose"]

_ANY_SIZE = 2**16  # stands for a symbolic one while a call is checked


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    flip: bool = False,
    channels_last: bool = False,
    precision: str = "default",
    tune: bool = False,
    fast_transforms: bool = False,
    deterministic: bool = False,
) -> Any:
    """As faltung.conv.

    With `channels_last`, x and the result are (batch, spatial..., channels), and w stays as it is.
    """
    return _convolve(**locals(), transposed=False, output_padding=0)


def conv_transpose(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    flip: bool = False,
    channels_last: bool = False,
    precision: str = "default",
    tune: bool = False,
    fast_transforms: bool = False,
    deterministic: bool = False,
) -> Any:
    """As faltung.conv_transpose, with the `channels_last` of `conv`."""
    return _convolve(**locals(), transposed=True)


def _convolve(x: Any, w: Any, bias: Any, channels_last: bool, **options: Any) -> Any:
    if x is None or w is None:
        raise TypeError(f"{'x' if x is None else 'w'} is None; it must be an array")
    x, w = jnp.asarray(x), jnp.asarray(w)
    if x.ndim == w.ndim - 1:
        return _convolve(x[None], w, bias, channels_last, **options)[0]
    axes = tuple(range(x.ndim))
    axes = (0, axes[-1], *axes[1:-1]) if channels_last and x.ndim > 1 else axes
    arrays = {"x": x, "w": w} | ({} if bias is None else {"bias": jnp.asarray(bias)})
    shapes = {name: array.shape for name, array in arrays.items()}
    shapes["x"] = _layer.in_faltung_order(x.shape, axes)
    types = {name: (arrays[name].dtype.name, _definite(shape)) for name, shape in shapes.items()}
    _tracing.check(types, options)
    if w.dtype != x.dtype:
        raise TypeError(f"w has type {w.dtype.name}, but must be {x.dtype.name}, like x")
    layer = _layer.describe(_layer.Layout(axes, tuple(range(w.ndim)), axes), options)
    shape = _shapes.output_shape(layer._asdict(), shapes["x"], w.shape)
    return _primitive.forward(
        *arrays.values(), layer=layer, shape=_layer.in_array_order(shape, axes)
    )


def _definite(shape: tuple[Any, ...]) -> list[int]:
    return [_ANY_SIZE if jax.export.is_symbolic_dim(size) else size for size in shape]
