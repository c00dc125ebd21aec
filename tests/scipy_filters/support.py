import numpy as np
import pytest
import scipy.ndimage
import scipy.signal

from faltung.scipy import ndimage, signal

THEIRS = {ndimage: scipy.ndimage, signal: scipy.signal}


class Place:
    """A library of arrays, on one device."""

    def __init__(self, name):
        self.name = name
        self.library, _, self.device = name.partition("-")
        self.module = pytest.importorskip(self.library)
        self.on_gpu = name in ("cupy", "torch-cuda")

    def put(self, value):
        if not isinstance(value, np.ndarray):
            return value
        if self.library == "torch":
            return self.module.tensor(value.copy(), device=self.device)
        return self.module.array(value)

    def get(self, array):
        if self.library == "torch":
            assert array.device.type == self.device
            return array.cpu().numpy()
        assert type(array) is self.module.ndarray
        return array.get() if self.on_gpu else array

    def cases(self, count):
        """Fewer on a GPU, where most cases compile a kernel."""
        return range(count // 25 if self.on_gpu else count)

    def call(self, function, *args, **kwargs):
        kwargs = {name: self.put(value) for name, value in kwargs.items()}
        return self.get(function(*map(self.put, args), **kwargs))

    def check(self, module, name, *args, off_by=0, **kwargs):
        """Our function gives SciPy's result, and in integers one that is at most `off_by` away."""
        got = self.call(getattr(module, name), *args, **kwargs)
        expected = getattr(THEIRS[module], name)(*args, **kwargs)
        shown = [f"{a.dtype}{a.shape}" if isinstance(a, np.ndarray) else a for a in args]
        assert_same(got, expected, off_by, f"{name} {shown} {kwargs}")
        return got


def assert_same(got, expected, off_by=0, case=""):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype), case
    assert got.flags.c_contiguous or not expected.flags.c_contiguous, case
    if expected.dtype.kind in "fc":
        scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
        tolerance = {16: 2e-3, 32: 1e-5, 64: 1e-12}[np.finfo(expected.dtype).bits] * float(scale)
        np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance, err_msg=case)
    elif off_by:  # around the type's range, as the values wrap
        signed = f"i{expected.itemsize}"
        assert np.abs((got - expected).view(signed).astype(int)).max() <= off_by, case
    else:
        np.testing.assert_array_equal(got, expected, err_msg=case)


def pick(rng, *values):
    return values[rng.integers(len(values))]


def sample(rng, shape, dtype="float64"):
    dtype = np.dtype(dtype)
    if dtype.kind in "biu":
        return rng.integers(
            -9 if dtype.kind == "i" else 0, 2 if dtype.kind == "b" else 100, shape
        ).astype(dtype)
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype.kind == "c" else values).astype(dtype)


def sizes(rng, rank, most):
    return tuple(int(size) for size in rng.integers(1, most + 1, rank))
