"""Exact operands, and a way to see which calls reach the library."""

from functools import partial

import torch

from faltung.torch import _record

assert_equal = partial(torch.testing.assert_close, rtol=0, atol=0)

LETTERS = {"conv": "y", "conv_input_grad": "x", "conv_weight_grad": "w", "bias_grad": "b"}


class Calls(list):
    """In a `with` block, a letter for each tensor of a convolution that the library computes."""

    def __enter__(self):
        _record.listeners.append(self._hear)
        return self

    def __exit__(self, *_):
        _record.listeners.remove(self._hear)

    def _hear(self, operation, left):
        if not left and operation in LETTERS:
            self.append(LETTERS[operation])

    def letters(self):
        """Those since the last question."""
        found = "".join(self)
        self.clear()
        return found


def integers(shape, **options):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randint(-2, 3, shape, generator=generator).to(**options)


def channels_last(tensor):
    return tensor.movedim(1, -1).clone(memory_format=torch.contiguous_format).movedim(-1, 1)


def step(model, x, dy=None):
    """The output and all gradients."""
    x = x.detach().requires_grad_()
    y = model(x)
    dy = integers(y.shape, device=y.device, dtype=y.dtype) if dy is None else dy
    return [y.detach(), *torch.autograd.grad(y, [x, *model.parameters()], dy)]
