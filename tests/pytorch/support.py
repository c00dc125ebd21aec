"""Exact operands, and a way to see which calls reach the library."""

from functools import partial

import torch

from faltung import _C

assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)

PASSES = {_C.CONV: "y", _C.CONV_INPUT_GRAD: "x", _C.CONV_WEIGHT_GRAD: "w", _C.BIAS_GRAD: "b"}


def integers(shape, **options):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-2, 3, shape, generator=generator).to(**options)


def step(model, x, dy=None):
    """The output and all gradients."""
    x = x.detach().requires_grad_()
    y = model(x)
    dy = integers(y.shape, device=y.device, dtype=y.dtype) if dy is None else dy
    return [y.detach(), *torch.autograd.grad(y, [x, *model.parameters()], dy)]
