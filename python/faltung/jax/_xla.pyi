from collections.abc import Callable
from typing import Final

from .._C import Context

CPU: Final[object]  # capsules of XLA_FFI_Handler
CUDA: Final[object]

def start(cpu: Context, ready_gpu: Callable[[int], Context], /) -> None:
    """A handler calls `ready_gpu` with the index of a GPU before it first uses that GPU."""

def ask_again() -> None:
    """Has `ready_gpu` called once more for each GPU, before its next call."""
