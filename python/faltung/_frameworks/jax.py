"""JAX arrays, through DLPack's capsules.

JAX has no current stream, and its arrays never change once they can be seen. So a call waits for
its operands, fills a new array, and waits for that before it hands it over.
"""

from typing import Any

import jax
import jax.numpy as jnp

from .. import _C
from .._arrays import written
from .base import Arguments, Framework, Integers

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class Jax(Framework):
    name = "JAX"
    waits = True

    def declines(self, kind: type) -> str | None:
        if issubclass(kind, jax.core.Tracer):
            return "which has no values; under jit, grad and vmap, use faltung.jax"
        return None

    def device(self, array: Any) -> str:
        if len(array.devices()) != 1:
            raise ValueError(f"an array is on {len(array.devices())} devices; it must be on one")
        kind, index = array.__dlpack_device__()
        if kind not in (_DLPACK_CPU, _DLPACK_CUDA):
            raise ValueError(f"an array is in {kind!r} memory; it must be on the CPU or on CUDA")
        return "cpu" if kind == _DLPACK_CPU else f"cuda:{index}"

    def export(self, name: str, array: Any) -> object:
        if not jnp.issubdtype(array.dtype, jnp.floating):
            raise TypeError(
                f"{name} has the type {array.dtype}; convert it to float64, float32, float16 or "
                "bfloat16"
            )
        return array.block_until_ready().__dlpack__()

    def empty(self, like: Any, shape: Integers, strides: Integers, dtype: str) -> Any:
        # The layout is JAX's to choose, and the extension reads it from the new array.
        (device,) = like.devices()
        try:
            with jax.ensure_compile_time_eval(), jax.default_device(device):
                return jnp.zeros(shape, dtype, device=device).block_until_ready()
        except (jax.errors.JaxRuntimeError, ValueError) as error:
            if "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error):
                raise MemoryError(str(error)) from None
            raise

    def run(self, context: "_C.Context", operation: int, arguments: Arguments) -> Any:
        for name in written(operation, arguments):
            if arguments.get(name) is not None:
                remedy = "use the returned array" if name == "out" else "the call cannot write it"
                raise ValueError(f"{name} is a JAX array, which is read-only; {remedy}")
        return super().run(context, operation, arguments)


FRAMEWORK = Jax()
