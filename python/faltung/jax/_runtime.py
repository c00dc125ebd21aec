"""Registers the handler with XLA, and gets a GPU ready for it.

XLA runs a program's calls one after the other, and each would wait for its own kernels to compile.
So calls are noted as they are lowered, and the first one to run compiles for all, in parallel.
"""

import collections
import contextlib
import functools
import math
import threading
from typing import Any, NamedTuple

import jax

from .. import _C, _conv, _plans
from .._devices import context_of
from .._frameworks.sketch import Sketch
from ._layer import OPERANDS, Integers, Layer, in_faltung_order

try:
    from . import _xla
except ImportError as error:
    raise ImportError(
        "this Faltung was built without jaxlib's header; install it again with a plain pip install"
    ) from error

TARGET = "faltung"


class Call(NamedTuple):
    layer: Layer
    result: str
    types: tuple[tuple[str, Integers], ...]  # the dtype and shape of each operand, and the result


# Bounded, since programs may be lowered and never run.
_expected: collections.deque[Call] = collections.deque(maxlen=1024)
_compiling = threading.Lock()  # further GPUs wait, and then find the kernels in the cache


def expect(call: Call) -> None:
    _expected.append(call)
    _xla.ask_again()


def _ready_gpu(index: int) -> "_C.Context":
    device = f"cuda:{index}"
    context = context_of(device)
    with _compiling:
        calls = {_expected.popleft() for _ in range(len(_expected))}
        # A call that fails here reports that when it runs, and may be another program's.
        with contextlib.suppress(RuntimeError, MemoryError, ValueError):
            _plans.prepare(as_partial(call, device) for call in calls)
    return context


def as_partial(call: Call, device: str) -> functools.partial[Any]:
    """The same call of Faltung's own function, on arrays without memory."""

    def sketch(role: str, dtype: str, shape: Integers) -> Sketch:
        axes = (0,) if role == "bias" else call.layer.layout.of(role)
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in axes)
        return Sketch(device, dtype, in_faltung_order(shape, axes), strides)

    roles = (*OPERANDS[call.result], "bias")
    operands = [sketch(role, *each) for role, each in zip(roles, call.types[:-1], strict=False)]
    keywords = call.layer._asdict() | {"out": sketch(call.result, *call.types[-1])}
    del keywords["layout"], keywords["tune"]  # tuning is left to the call, on XLA's memory
    function: Any = _conv.conv_input_grad if call.result == "x" else _conv.conv_weight_grad
    if call.result == "y":
        function = _conv.conv_transpose if keywords.pop("transposed") else _conv.conv
        if function is _conv.conv:
            del keywords["output_padding"]
    return functools.partial(function, *operands, **keywords)


# At import, so that an exported program can run. None of this starts JAX's back ends.
_xla.start(context_of("cpu"), _ready_gpu)
jax.ffi.register_ffi_target(TARGET, _xla.CPU, platform="cpu")
jax.ffi.register_ffi_target(TARGET, _xla.CUDA, platform="CUDA")
jax.ffi.register_ffi_target_as_batch_partitionable(TARGET)
