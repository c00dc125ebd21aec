"""The few operations on whole arrays that differ between NumPy, CuPy and PyTorch.

Element types are NumPy's throughout, in native byte order.
"""

import contextlib
import functools
import sys
from typing import Any, TypeAlias

import numpy as np

from .._C import UnsupportedError, is_finite
from ._arguments import remember

Array: TypeAlias = Any
Type: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
INT64 = np.dtype(np.int64)


@remember
def _constant(value: float, shape: Shape, dtype: Type) -> Array:
    return np.broadcast_to(np.array(value, dtype), shape)


class NumPy:
    name = "NumPy"
    xp: Any = np  # for the functions that all three libraries spell alike

    def current(self) -> contextlib.AbstractContextManager[object]:
        """Within it, the library works on this device."""
        return contextlib.nullcontext()

    def asarray(self, name: str, value: Any) -> Array:
        """The argument `name` as an array on this device."""
        return np.asarray(value)

    def type_of(self, array: Array) -> Type:
        dtype: Type = array.dtype
        return dtype if dtype.isnative else dtype.newbyteorder()

    def type_named(self, name: Any) -> Type:
        dtype: Type = np.dtype(name)
        return dtype

    def empty(self, shape: Shape, dtype: Type) -> Array:
        return self.xp.empty(shape, dtype)

    def constant(self, value: float, shape: Shape, dtype: Type) -> Array:
        """One element, broadcast."""
        return _constant(value, shape, dtype)

    def is_dense(self, array: Array, dtype: Type) -> bool:
        """Whether it has this type and lies in row-major order, aligned and without gaps."""
        flags = array.flags
        return bool(array.dtype == dtype and flags.c_contiguous and flags.aligned)

    def is_writable(self, array: Array) -> bool:
        return bool(array.flags.writeable)

    def dense(self, array: Array, dtype: Type) -> Array:
        """The array itself if it is dense, or else a dense copy. It may also be NumPy's."""
        return array if self.is_dense(array, dtype) else array.astype(dtype, order="C")

    def permute(self, array: Array, order: Shape) -> Array:
        return array.transpose(order)

    def may_overlap(self, first: Array, second: Array) -> bool:
        return bool(self.xp.may_share_memory(first, second))

    def view(self, array: Array, dtype: Type) -> Array:
        """A dense array's bytes as another type."""
        return array.view(dtype)

    def bounds(self, array: Array) -> tuple[float, float]:
        """The least and the greatest value of a real array, or NaNs. This waits for a GPU."""
        return float(array.min()), float(array.max())

    def is_finite(self, array: Array) -> bool:
        """For a dense array of floats. This waits for a GPU too."""
        return is_finite(array)

    def look_up(self, table: Array, places: Array, out: Array) -> None:
        table.take(places, out=out, mode="clip")  # the default mode would work on a copy

    def truncate(self, values: Array, out: Array) -> None:
        """Stores reals as integers, and wraps around. A direct cast might saturate instead."""
        np.positive(values, out=out, dtype=INT64, casting="unsafe")


class _Foreign(NumPy):
    """What CuPy and PyTorch do alike."""

    def is_writable(self, array: Array) -> bool:
        return True

    def is_finite(self, array: Array) -> bool:
        return bool(self.xp.isfinite(array).all())

    def look_up(self, table: Array, places: Array, out: Array) -> None:
        self.xp.take(self.dense(table, FLOAT64), places, out=out)

    def truncate(self, values: Array, out: Array) -> None:
        out[...] = self.dense(values, INT64)


class CuPy(_Foreign):
    name = "CuPy"

    def __init__(self, device: int) -> None:
        self.xp = sys.modules["cupy"]
        self.device = device

    def current(self) -> Any:
        return self.xp.cuda.Device(self.device)

    def asarray(self, name: str, value: Any) -> Array:
        return self.xp.asarray(value)

    def constant(self, value: float, shape: Shape, dtype: Type) -> Array:
        return self.xp.broadcast_to(self.xp.full((), value, dtype), shape)

    def is_dense(self, array: Array, dtype: Type) -> bool:
        return bool(array.dtype == dtype and array.flags.c_contiguous)

    def dense(self, array: Array, dtype: Type) -> Array:
        if isinstance(array, np.ndarray):
            return self.xp.asarray(NUMPY.dense(array, dtype))
        return super().dense(array, dtype)


class PyTorch(_Foreign):
    name = "PyTorch"

    def __init__(self, device: Any) -> None:
        self.xp = sys.modules["torch"]
        self.device = device
        integers = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
        names = ["bool", *integers, "float16", "float32", "float64", "complex64", "complex128"]
        self.theirs = {np.dtype(n): getattr(self.xp, n) for n in names if hasattr(self.xp, n)}
        self.ours = {theirs: ours for ours, theirs in self.theirs.items()}

    def asarray(self, name: str, value: Any) -> Array:
        if not isinstance(value, self.xp.Tensor):  # by way of NumPy, which keeps a list's digits
            value = np.asarray(value)
            return self.dense(value, NUMPY.type_of(value))
        if value.requires_grad and self.xp.is_grad_enabled():
            raise ValueError(
                f"{name} requires grad, but faltung.scipy records no gradients; use "
                f"faltung.torch, or else pass {name}.detach() or call under torch.no_grad()"
            )
        return value if value.device == self.device else value.to(self.device)

    def type_of(self, array: Array) -> Type:
        return self.type_named(array.dtype)

    def type_named(self, name: Any) -> Type:
        if not isinstance(name, self.xp.dtype):
            return super().type_named(name)
        if name not in self.ours:
            raise UnsupportedError(f"SciPy has no {name}; convert to float32 or complex64")
        return self.ours[name]

    def empty(self, shape: Shape, dtype: Type) -> Array:
        return self.xp.empty(shape, dtype=self.theirs[dtype], device=self.device)

    def constant(self, value: float, shape: Shape, dtype: Type) -> Array:
        return self.empty((), dtype).fill_(value).expand(shape)

    def is_dense(self, array: Array, dtype: Type) -> bool:
        is_lazy = array.is_neg() or array.is_conj()
        return array.dtype is self.theirs[dtype] and array.is_contiguous() and not is_lazy

    def dense(self, array: Array, dtype: Type) -> Array:
        if isinstance(array, np.ndarray):
            return self.xp.from_numpy(array.astype(dtype, order="C")).to(self.device)
        if self.is_dense(array, dtype):
            return array
        return self.empty(array.shape, dtype).copy_(array)

    def permute(self, array: Array, order: Shape) -> Array:
        return array.permute(order)

    def may_overlap(self, first: Array, second: Array) -> bool:
        a, b = first.untyped_storage(), second.untyped_storage()
        return bool(-b.nbytes() < b.data_ptr() - a.data_ptr() < a.nbytes())

    def view(self, array: Array, dtype: Type) -> Array:
        return array.view(self.theirs[dtype])

    def bounds(self, array: Array) -> tuple[float, float]:
        if self.type_of(array).kind == "u" and array.itemsize > 1:  # these have no `min`
            array = self.dense(array, FLOAT64)
        return super().bounds(array)


Library: TypeAlias = NumPy
NUMPY = NumPy()
_cupy, _pytorch = functools.cache(CuPy), functools.cache(PyTorch)


def library_of(value: Any) -> Library:
    """Whatever is neither CuPy's nor PyTorch's counts as NumPy's, as it does in SciPy."""
    if type(value) is not np.ndarray:
        if (torch := sys.modules.get("torch")) and isinstance(value, torch.Tensor):
            return _pytorch(value.device)
        if (cupy := sys.modules.get("cupy")) and isinstance(value, cupy.ndarray):
            return _cupy(value.data.device_id)
    return NUMPY
