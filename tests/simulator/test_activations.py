"""Holds the GPU's activations and their derivatives to PyTorch's in float64, before any rounding.

Beside 16-bit types they use approximate instructions, whose errors only a real GPU shows.
"""

import math
import re
from pathlib import Path

import pytest
import torch
from torch.nn import functional

pytestmark = pytest.mark.gpu

SOURCES = Path(__file__).parents[2] / "src"

# In the order of their values. `a` is the parameter.
ACTIVATIONS = {
    "none": lambda x, a: x * 1,
    "relu": lambda x, a: functional.relu(x),
    "leaky_relu": lambda x, a: torch.where(x > 0, x, x * a.detach()),
    "silu": lambda x, a: functional.silu(x),
    "gelu": lambda x, a: functional.gelu(x),
    "gelu_tanh": lambda x, a: functional.gelu(x, approximate="tanh"),
    "prelu": lambda x, a: functional.prelu(x[None], a)[0],
    "snake": lambda x, a: x + torch.sin(a * x) ** 2 / (a + 1e-9),
}

KERNEL = """
KERNEL(Real *out, const Real *x, const Real *a, u64 count, u64 activation)
{
    for (u32 i = threadIdx.x; i < count; i += blockDim.x) {
        out[i] = activate(x[i], activation, a[i]);
        out[count + i] = activation_grad(x[i], activation, a[i], 2);
        out[2 * count + i] = activation_weight_grad(x[i], activation, a[i], 2);
    }
}
"""


def expanded(name):
    text = (SOURCES / name).read_text().replace("#pragma once", "")
    return re.sub(r'#include "(.*)"', lambda match: expanded(match[1]), text)


def expected(name, x, a):
    x, a = x.double().detach().requires_grad_(), a.double().detach().requires_grad_()
    y = ACTIVATIONS[name](x, a)
    grads = torch.autograd.grad(y, (x, a), torch.full_like(y, 2), materialize_grads=True)
    return torch.stack([y.detach(), *grads])


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize(
    ("kind", "dtype", "tolerance"),
    [
        ("FLOAT16", torch.float32, 1e-5),
        ("FLOAT32", torch.float32, 1e-6),
        ("FLOAT64", torch.float64, 1e-14),
    ],
)
def test_values_and_derivatives(gpu, name, kind, dtype, tolerance):
    sizes = torch.cat([torch.linspace(0, 6, 97), torch.logspace(-6, 2, 33)])
    points = torch.cat([sizes, -sizes, torch.tensor([math.nan])])
    parameters = torch.tensor([-0.7, 1e-4, 0.02, 1, 3.3])
    x, a = torch.cartesian_prod(points, parameters).T.to(dtype).contiguous()
    out = torch.zeros(3, len(x), dtype=dtype, device=gpu.memory)
    source = f"#define ARCH 90\n#define STARTS_EARLY 0\n#define TYPE TYPE_{kind}\n"
    source += expanded("cuda/device/activation.cuh") + KERNEL
    operands = x.to(gpu.memory), a.to(gpu.memory), len(x), list(ACTIVATIONS).index(name)
    gpu.run(source, out, *operands, threads=256)

    got, want = out.cpu().double(), expected(name, x, a)
    assert torch.equal(got.isnan(), want.isnan())
    # Derivatives cross zero, and float64 cancels in GELU's tail. An angle is rounded.
    tail = 1e-3 if kind == "FLOAT16" else 0.1
    floor = torch.stack([tail * x.abs(), 2 + 2 * (a * x).abs(), 2 * x**2])
    assert ((got - want).abs() / (want.abs() + floor)).nan_to_num(0).max() <= tolerance
