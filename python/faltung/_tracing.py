"""Has the library refuse a bad call while it is traced, and not when it runs."""

from collections.abc import Mapping, Sequence
from typing import Any

from . import _conv, _plans
from ._frameworks.sketch import ITEM_BYTES, Sketch


def check(arrays: Mapping[str, tuple[str, Sequence[int]]], options: Mapping[str, Any]) -> None:
    """Raises what the forward call would.

    Args:
        arrays: The name of the type and the shape of `x`, `w` and any `bias`.
        options: `transposed`, `output_padding` and further keywords of faltung.conv.
    """
    keywords = dict(options)
    function: Any = _conv.conv_transpose if keywords.pop("transposed") else _conv.conv
    if function is _conv.conv:
        del keywords["output_padding"]
    for name, (dtype, shape) in arrays.items():
        if dtype not in ITEM_BYTES:
            raise TypeError(
                f"{name} has the type {dtype}; convert it to float64, float32, float16 or bfloat16"
            )
        keywords[name] = _sketch(dtype, shape)
    # An empty batch is checked like any other, but is neither planned nor tuned.
    dtype, shape = arrays["x"]
    try:
        _plans.explain(function, **keywords | {"x": _sketch(dtype, (0, *shape[1:]))})
    except ValueError:
        pass  # the message is to show the real shape
    else:
        return
    _plans.explain(function, **keywords)


def _sketch(dtype: str, shape: Sequence[int]) -> Sketch:
    return Sketch("cpu", dtype, tuple(shape), (0,) * len(shape))
