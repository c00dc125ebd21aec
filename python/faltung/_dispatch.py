"""Takes a call to the framework and the device of its arrays."""

import operator
from typing import Any

import numpy as np

from ._arrays import ARRAYS
from ._frameworks import Arguments, Framework, framework_of


def run(operation: int, arguments: Arguments) -> Any:
    framework, device = resolve(operation, arguments)
    return framework.run(framework.context(device), operation, arguments)


def resolve(operation: int, arguments: Arguments) -> tuple[Framework, str]:
    """Finds the one framework and device of a call, and makes `stream` and `dtype` plain values."""
    names = ARRAYS[operation]
    first = names[0]
    array = arguments[first]
    kind = type(array)
    framework = framework_of(first, array)
    device = framework.device(array)
    for name in names:
        array = arguments.get(name)
        if array is None or name == first:
            continue
        if type(array) is not kind and (other := framework_of(name, array)) is not framework:
            raise TypeError(
                f"{name} is a {other.name} array, but {first} is a {framework.name} array; "
                "all must be of one kind"
            )
        if framework.device(array) != device:
            raise ValueError(
                f"{name} is on {framework.device(array)}, but {first} is on {device}; "
                "all must be on one device"
            )
    if arguments.get("stream") is not None:
        handle = _stream_handle(arguments["stream"])
        arguments["stream"] = None if device == "cpu" else handle
    if arguments.get("dtype") is not None:
        arguments["dtype"] = _type_name(arguments["dtype"])
    return framework, device


def _stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        value = stream.__cuda_stream__()[1]
    else:  # the streams of older PyTorch and CuPy
        value = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise TypeError(f"stream is {stream!r}; it must be a CUDA stream, or its handle as an int")
    handle = operator.index(value)
    if not 0 <= handle < 2**64:
        raise ValueError(f"stream is {handle}, which is no handle of a CUDA stream")
    return handle


def _type_name(dtype: Any) -> str:
    if isinstance(dtype, str):
        return dtype
    if type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    try:
        return str(np.dtype(dtype))
    except (TypeError, ValueError):
        raise TypeError(f"dtype is {dtype!r}; it must be a type such as 'float32'") from None
