"""Arrays without memory, for making plans where no framework is at hand."""

from dataclasses import dataclass
from typing import Any

from .base import Framework, Integers

_ADDRESS = 256  # plans look only at its alignment
ITEM_BYTES = {"float64": 8, "float32": 4, "float16": 2, "bfloat16": 2}


@dataclass(frozen=True)
class Sketch:
    device: str
    dtype: str
    shape: Integers
    strides: Integers  # in elements


class Sketches(Framework):
    name = "sketched"
    allocates = False

    def device(self, array: Sketch) -> str:
        return array.device

    def export(self, name: str, array: Sketch) -> object:
        strides = tuple(stride * ITEM_BYTES[array.dtype] for stride in array.strides)
        return _ADDRESS, array.dtype, array.shape, strides

    def empty(self, like: Sketch, shape: Integers, strides: Integers, dtype: str) -> Sketch:
        return Sketch(like.device, dtype, shape, strides)

    def run(self, *_: Any, **__: Any) -> Any:
        raise TypeError("a sketch has no elements to compute on")


FRAMEWORK: Framework = Sketches()
