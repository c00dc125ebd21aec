"""The shape rules, for tracers, whose arrays have no memory and may have symbolic sizes.

The library has its own in C, and checks a call when it runs. The tests hold the two together.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

Layer: TypeAlias = Mapping[str, Any]  # the geometry's arguments of faltung.conv_input_grad

KEEP_SIZE = ("same", "causal")


def per_axis(name: str, value: Any, axes: int) -> list[Any]:
    """Like the extension, it takes a range or an array for a list."""
    if isinstance(value, np.ndarray):
        value = value.tolist()
    values = list(value) if isinstance(value, list | tuple | range) else [value] * axes
    if len(values) != axes:
        raise ValueError(f"{name} is {value}; a {axes}D layer takes an int, or one per axis")
    return values


def pairs(padding: Any, axes: int) -> list[list[int]]:
    """Padding that is given in numbers, as [before, after] for each axis."""
    return [per_axis("padding", each, 2) for each in per_axis("padding", padding, axes)]


def reaches(layer: Layer, taps: Sequence[int]) -> list[int]:
    dilations = per_axis("dilation", layer["dilation"], len(taps))
    return [dilation * (count - 1) + 1 for dilation, count in zip(dilations, taps, strict=True)]


def sides(layer: Layer, sizes: Sequence[int], taps: Sequence[int]) -> list[list[int]]:
    """Any padding as [before, after] for each axis."""
    padding, spans = layer["padding"], reaches(layer, taps)
    if not isinstance(padding, str):
        return pairs(padding, len(taps))
    if padding == "valid":
        return pairs(0, len(taps))
    if padding in ("full", "half"):
        return [[reach - 1 if padding == "full" else reach // 2] * 2 for reach in spans]
    if padding not in KEEP_SIZE:
        raise ValueError(f"padding is {padding!r}; the choices are valid, full, half, same, causal")
    found = []
    strides = per_axis("stride", layer["stride"], len(taps))
    for size, stride, reach in zip(sizes, strides, spans, strict=True):
        total = max(0, reach - (stride if layer["transposed"] else (size - 1) % stride + 1))
        found.append([total // 2, total - total // 2])
    if padding == "causal":
        found[0] = [0, sum(found[0])] if layer["transposed"] else [spans[0] - 1, 0]
    return found


def output_shape(layer: Layer, x: Sequence[int], w: Sequence[int]) -> list[int]:
    """For an input with a batch axis."""
    sizes, taps, transposed = x[2:], w[2:], layer["transposed"]
    shape = [x[0], w[1] * layer["groups"] if transposed else w[0]]
    strides = per_axis("stride", layer["stride"], len(taps))
    if isinstance(layer["padding"], str) and layer["padding"] in KEEP_SIZE:
        for size, stride in zip(sizes, strides, strict=True):
            shape.append(size * stride if transposed else (size - 1) // stride + 1)
        return shape
    extras = per_axis("output_padding", layer["output_padding"], len(taps))
    columns = sizes, strides, reaches(layer, taps), sides(layer, sizes, taps), extras
    for size, stride, reach, (before, after), extra in zip(*columns, strict=True):
        if transposed:
            shape.append((size - 1) * stride + reach - before - after + extra)
        else:
            shape.append((size + before + after - reach) // stride + 1)
    return shape
