"""The modes of scipy.signal, "full", "same" and "valid", as padding and cropping."""

import math
from typing import NamedTuple

from ._arguments import ArgumentError, choice
from ._arrays import Shape
from ._correlate import Layer, layer_of

_MODES = {name: name for name in ("full", "valid", "same")}


class Geometry(NamedTuple):
    """A convolution as a filter `w` that slides over `x`."""

    swapped: bool  # x is in2, and w is in1
    crops: tuple[tuple[slice, ...], tuple[slice, ...]] | None  # the parts of x and w that count
    layer: Layer
    shape: Shape  # of the result


def geometry_of(
    first: Shape, second: Shape, mode: str, axes: Shape, zeros: bool = True, late: bool = False
) -> Geometry:
    """Convolves along `axes`, and broadcasts along the others.

    Only with `zeros` as the padding may the larger operand be taken as x. With `late`, "same" takes
    the later of two equally central parts of the full result.
    """
    choice("mode", mode, _MODES)
    larger = {first[axis] > second[axis] for axis in axes if first[axis] != second[axis]}
    if mode == "valid" and len(larger) > 1:
        raise ArgumentError(
            f"in1 has the shape {tuple(first)} and in2 {tuple(second)}; "
            "in the mode 'valid', one must fit into the other"
        )
    swapped = zeros and math.prod(first[a] for a in axes) < math.prod(second[a] for a in axes)
    x_crop, w_crop, shape = [slice(None)] * len(first), [slice(None)] * len(first), []
    padding: list[tuple[int, int] | None] = [None] * len(first)
    for axis, (m, n) in enumerate(zip(first, second, strict=True)):
        size, taps = (n, m) if swapped else (m, n)
        if axis not in axes and m != n and 1 not in (m, n):
            raise ArgumentError(f"in1 has {m} and in2 {n} elements on axis {axis}, not in axes")
        full = m + n - 1 if axis in axes else max(m, n)
        valid = abs(m - n) + 1 if axis in axes else full
        length = {"full": full, "same": m, "valid": valid}[mode]
        start = (full - length + late) // 2
        shape.append(length)
        if axis in axes and taps > 1:
            before, after = taps - 1 - start, start + length - size
            padding[axis] = max(before, 0), max(after, 0)
            if before < 0 or after < 0:
                x_crop[axis] = slice(max(-before, 0), size + min(after, 0))
        elif length < full:
            (x_crop if size > 1 else w_crop)[axis] = slice(start, start + length)
    whole = all(crop == slice(None) for crop in x_crop + w_crop)
    crops = None if whole else (tuple(x_crop), tuple(w_crop))
    x, w = (second, first) if swapped else (first, second)
    layer = layer_of(_cropped(x, x_crop), _cropped(w, w_crop), tuple(shape), tuple(padding))
    return Geometry(swapped, crops, layer, tuple(shape))


def _cropped(shape: Shape, crops: list[slice]) -> Shape:
    return tuple(len(range(size)[crop]) for size, crop in zip(shape, crops, strict=True))
