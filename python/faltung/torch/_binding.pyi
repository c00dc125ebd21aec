from collections.abc import Callable
from typing import Any, Final, TypeAlias

from torch import Tensor

from .._C import Context
from ._layer import Layer, Pass
from ._norm.description import Norm

# After the context: what makes a result of (shape, strides, dtype); then the options deterministic,
# tune, tf32 and prefetch.
Settings: TypeAlias = tuple[Context, Callable[..., Tensor], bool, bool, bool, bool]

FAL_FORWARD: Final[int]
FAL_INPUT_GRAD: Final[int]
FAL_WEIGHT_GRAD: Final[int]
FAL_BIAS_GRAD: Final[int]

class RefusedError(RuntimeError): ...
class DeviceError(RefusedError): ...
class NoMemoryError(RefusedError): ...

def is_logging() -> bool: ...

# The devices, types, shapes and strides of plain tensors, or None if one of them is not plain.
def signature(first: object, second: object, /, *others_or_none: object) -> bytes | None: ...
def run(
    settings: Settings,
    compute: Pass,
    first: Tensor,
    second: Tensor | None,
    extra: Any,
    layer: Layer,
    wide: bool,  # the weight, the bias and their gradients may be float32 beside 16 bits
    fusion: tuple[Any, ...] | None = None,  # with the fields of a Fusion
    /,
) -> Tensor: ...

# The tensors are the Operands, the moments, the statistics and y. For the backward pass, dy is in
# the place of y, and the five gradients follow.
def norm(
    settings: Settings, norm: Norm, counter: Tensor | None, /, *tensors: Tensor | None
) -> None: ...
