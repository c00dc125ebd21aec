"""Tensors past 2^31 and 2^32, in bytes and in elements, on every engine that accepts them.

The data are small integers. A few slabs of a result must equal those of a cropped layer in float64:
the first, the last, and those where an offset passes one of the limits.
"""

import contextlib
import functools
import math
import os

import pytest
import torch
from torch.nn import functional

import faltung

pytestmark = pytest.mark.separate

LIMITS = [
    ("bfloat16", "2^31 bytes", 2**30),
    ("bfloat16", "2^32 bytes and 2^31 elements", 2**31),
    ("float32", "2^31 bytes", 2**29),
    ("float32", "2^32 bytes", 2**30),
    ("float32", "2^31 elements", 2**31),
]
# Input channels, output channels and groups. The wider tensor is the one past the limit.
CHANNELS = {"input": (16, 8, 1), "output": (8, 16, 1), "depthwise": (8, 8, 8)}
ROW = 4096
SLAB = 2  # positions along the first spatial axis


def require_memory(count, device):
    if device == "cuda":
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0]
    else:
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
    if free < 1.15 * count:
        pytest.skip(f"needs {count / 1e9:.0f} GB")


def empty(shape, dtype, device, last=False):
    order = [0, *range(2, len(shape)), 1] if last else list(range(len(shape)))
    memory = torch.empty([shape[dim] for dim in order], dtype=dtype, device=device)
    return memory.permute([order.index(dim) for dim in range(len(shape))])


def fill(tensor, seed):
    """Repeats a random run whose length is prime, so no offset that wraps finds the same value."""
    flat = tensor.as_strided((tensor.numel(),), (1,))
    generator = torch.Generator().manual_seed(seed)
    run = torch.randint(-1, 2, (min(1_000_003, len(flat)),), generator=generator).to(tensor)
    whole = len(flat) - len(flat) % len(run)
    flat[:whole].view(-1, len(run)).copy_(run)
    flat[whole:] = run[: len(flat) - whole]
    return tensor


class Layer:
    """A layer with stride 1 or 2 and no padding along its first spatial axis."""

    def __init__(self, x_shape, w_shape, dtype, device, last=False, **geometry):
        self.geometry, self.stride = geometry, geometry.get("stride", 1)
        self.convolve = functools.partial(
            getattr(functional, f"conv{len(x_shape) - 2}d"), **geometry
        )
        y_shape = self.convolve(*(torch.empty(s, device="meta") for s in (x_shape, w_shape))).shape
        require_memory((math.prod(x_shape) + math.prod(y_shape)) * dtype.itemsize, device)
        self.x, self.w, self.y = (
            empty(s, dtype, device, last) for s in (x_shape, w_shape, y_shape)
        )
        batch, _, height, *_ = y_shape
        places = {(0, 0), (batch - 1, max(height - SLAB, 0))}
        for tensor, step in (self.x, self.stride), (self.y, 1):
            for limit in (2**power for power in (29, 30, 31) if 2**power < tensor.numel()):
                row = limit // tensor.stride(2) % tensor.shape[2] // step
                places.add((limit // tensor.stride(0), min(max(row - 1, 0), height - SLAB)))
        self.slabs = [self._slab(sample, max(row, 0)) for sample, row in sorted(places)]

    def _slab(self, sample, row):
        """The indices of some windows, and of all that they read."""
        end = (row + SLAB - 1) * self.stride + self.w.shape[2]
        outer = slice(sample, sample + 1), slice(None)
        return (*outer, slice(row * self.stride, end)), (*outer, slice(row, row + SLAB))

    def gradients(self, reads, windows):
        x, w = (tensor.double().requires_grad_() for tensor in (self.x[reads], self.w))
        return torch.autograd.grad(self.convolve(x, w), (x, w), self.y[windows].double())

    def forward(self):
        """Fills the operands. Gives the call, its result, and what some parts of that must hold."""
        x, w = fill(self.x, 1), fill(self.w, 2)
        parts = [(rows, self.convolve(x[reads].double(), w.double())) for reads, rows in self.slabs]
        return functools.partial(faltung.conv, x, w, **self.geometry), self.y, parts

    def _keep_slabs(self):
        """The output's gradient is zero elsewhere. Gives slabs that do not touch each other."""
        self.y.zero_()
        apart = []
        for reads, windows in self.slabs:
            if all(r[0] != reads[0] or r[2].stop <= reads[2].start for r, _ in apart):
                self.y[windows] = fill(torch.empty_like(self.y[windows]), len(apart))
                apart.append((reads, windows))
        return apart

    def input_grad(self):
        fill(self.w, 2)
        self.x.zero_()
        parts = [(slab[0], self.gradients(*slab)[0]) for slab in self._keep_slabs()]
        call = functools.partial(faltung.conv_input_grad, self.y, self.w, **self.geometry)
        return call, self.x, parts

    def weight_grad(self):
        fill(self.x, 1)
        total = sum(self.gradients(*slab)[1] for slab in self._keep_slabs())
        call = functools.partial(faltung.conv_weight_grad, self.x, self.y, **self.geometry)
        return call, torch.empty_like(self.w), [(..., total)]

    def check(self, compute, **options):
        call, out, parts = getattr(self, compute)()
        call = functools.partial(call, out=out, **options)
        plan = faltung.explain(call.func, *call.args, **call.keywords)
        engines = list(dict.fromkeys(candidate.algorithm for candidate in plan.candidates))
        assert engines
        with contextlib.suppress(faltung.UnsupportedError):
            faltung.prepare(functools.partial(call, algorithm=engine) for engine in engines)
        wrong = []
        for engine in engines:
            out.fill_(torch.nan)
            call(algorithm=engine)
            right = out.amax().isfinite()
            for index, expected in parts:
                slack = 1 / 32 + expected.abs() * torch.finfo(out.dtype).eps
                right &= ((out[index] - expected).abs() <= slack).all()
            wrong += [] if right else [engine]
        assert wrong == [], f"in {compute}, of {engines}"


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
@pytest.mark.parametrize("wider", CHANNELS)
@pytest.mark.parametrize(("dtype", "limit", "elements"), LIMITS, ids=str)
def test_one_sample_just_past_a_limit(device, dtype, limit, elements, wider, last):
    cin, cout, groups = CHANNELS[wider]
    x_shape = (1, cin, elements // max(cin, cout) // ROW + 8, ROW)
    w_shape = (cout, cin // groups, 3, 3)
    geometry = {"padding": (0, 1), "groups": groups}
    layer = Layer(x_shape, w_shape, getattr(torch, dtype), device, last, **geometry)
    precision = "tf32" if dtype == "float32" and last else "default"
    for compute in "forward", "input_grad", "weight_grad":
        layer.check(compute, precision=precision)


@pytest.mark.parametrize("last", [False, True], ids=["first", "last"])
def test_an_upsampled_input_past_2_31_elements(device, last):
    """`strict` stores that tensor, and its gradient."""
    require_memory(12e9, device)
    shape = (1, 8, 2**31 // 32 // ROW + 8, ROW)
    x = fill(empty(shape, torch.bfloat16, device, last), 1)
    w = torch.arange(8).to(x).reshape(1, 8, 1, 1)
    y = faltung.conv(x, w, upsample=2, precision="strict", algorithm="upsample")
    dx = faltung.conv_input_grad(y, w, shape, upsample=2, precision="strict", algorithm="upsample")
    for rows, repeats in (slice(0, 2), slice(0, 4)), (slice(-2, None), slice(-4, None)):
        sums = (x[:, :, rows].float() * w).sum(1, keepdim=True)
        assert torch.equal(y[:, :, repeats].float(), functional.interpolate(sums, scale_factor=2))
        assert torch.equal(dx[:, :, rows], (4 * sums * w).bfloat16())


REPORTED = {
    "past 2^31 bytes": ((1, 16, 124, 1282, 722), (16, 16, 1, 3, 3), "bfloat16", {}),
    "exactly 2^31 elements": ((1, 32, 512, 512, 256), (1, 32, 1, 1, 1), "float32", {}),
    "a sample past 2^31": ((1, 2, 32800, 32800), (2, 1, 3, 3), "float32", {"groups": 2}),
    "output past 2^32 bytes": ((25, 1, 102, 375, 128), (10, 1, 3, 3, 10), "float32", {}),
    "a deep volume": ((1, 64, 362, 370, 251), (32, 64, 3, 3, 3), "float16", {}),
    "batch 64": ((64, 128, 513, 513), (128, 128, 3, 3), "bfloat16", {"stride": 2}),
    "batch past a grid's limit": ((65537, 4, 32, 32), (1, 4, 16, 16), "float32", {"stride": 3}),
}


@pytest.mark.parametrize("name", REPORTED)
def test_layers_that_other_libraries_got_wrong(device, name):
    x_shape, w_shape, dtype, geometry = REPORTED[name]
    layer = Layer(x_shape, w_shape, getattr(torch, dtype), device, **geometry)
    for compute in "forward", "input_grad", "weight_grad":
        layer.check(compute)


def test_a_huge_filter_fits_the_default_workspace():
    x, w = fill(torch.empty(1, 1, 134, 284, 284), 1), fill(torch.empty(1, 1, 25, 25, 25), 2)
    y = faltung.conv(x, w)
    for corner in 0, 57, 109:
        window = x[..., corner : corner + 25, 2 * corner : 2 * corner + 25, -25:]
        assert abs(y[0, 0, corner, 2 * corner, -1] - (window * w).sum()) < 1 / 32
