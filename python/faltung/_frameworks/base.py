"""What Faltung needs from an array library."""

import abc
import contextlib
from typing import Any, TypeAlias

from .. import _C
from .._arrays import Arguments as Arguments
from .._devices import context_of

Integers: TypeAlias = tuple[int, ...]


class Framework(abc.ABC):
    """One kind of array. The extension looks up its members by name (csrc/names.h)."""

    name: str

    # The capsule of DLPack's C exchange API. It then gives views, streams and workspace.
    exchange: object = None

    # Whether a call waits for its stream, because the framework can't order later work after it.
    waits = False

    # Whether `empty` gives real memory. Otherwise tuning takes the context's.
    allocates = True

    def declines(self, kind: type) -> str | None:
        """Why this subclass of the framework's arrays can't be used."""
        return None

    @abc.abstractmethod
    def device(self, array: Any) -> str:
        """The name of the array's device."""

    def context(self, device: str) -> "_C.Context":
        """The context in which this framework's arrays on a device are computed."""
        return context_of(device)

    @abc.abstractmethod
    def export(self, name: str, array: Any) -> object:
        """The memory of the argument `name`.

        That is a buffer, in which uint16 stands for bfloat16; or a DLPack capsule; or a tuple of
        the address, the name of the type, the shape and the strides in bytes.
        """

    @abc.abstractmethod
    def empty(self, like: Any, shape: Integers, strides: Integers, dtype: str) -> Any:
        """A new dense array beside `like`, for the current stream; strides are in elements.

        Raises MemoryError if there is no room.
        """

    def current_stream(self, array: Any) -> int:
        """The handle of the stream on which the framework would now work on the array."""
        return 0

    def beside(self, array: Any) -> contextlib.AbstractContextManager[object]:
        """Within it, `empty` and `current_stream` work on the array's device."""
        return contextlib.nullcontext()

    def run(self, context: "_C.Context", operation: int, arguments: Arguments) -> Any:
        """Makes a call whose arrays are all of this kind and on the context's device."""
        return _C.run(context, operation, arguments, self, arguments.get("stream"))


def first_array(arguments: Arguments) -> Any:
    return arguments["x" if "x" in arguments else "dy" if "dy" in arguments else "a"]
