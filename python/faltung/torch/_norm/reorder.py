"""Copies a tensor from channels first to channels last, or back."""

from typing import Any, cast

import torch
from torch import Tensor

from .. import _binding
from .._kernel import settings_for
from .._layer import FORWARD, Layer
from .._layout import dense

# Elements. Below that, PyTorch's copy stays in a GPU's cache.
FEWEST_TO_TRANSPOSE = 1 << 20


def reordered(x: Tensor, channels_last: bool) -> Tensor:
    """For a plain x that is not in that layout. It raises RefusedError."""
    if x.is_cuda and x.numel() >= FEWEST_TO_TRANSPOSE and x.dim() > 2 and 0 not in x.stride():
        return cast(Tensor, cast(Any, Transposition).apply(x, channels_last))
    return dense(x, channels_last)


class Transposition(torch.autograd.Function):
    """PyTorch's copy reads element by element. A depthwise layer with a single tap of 1 gives the
    same values, and transposes vectors in registers."""

    @staticmethod
    def forward(ctx: Any, *inputs: Any) -> Tensor:
        x, channels_last = inputs
        ones = x.new_ones(x.shape[1], *[1] * (x.dim() - 1))
        layer = Layer((1,), "", (0,), (1,), (0,), x.shape[1], False, "zeros", channels_last, False)
        return _binding.run(settings_for(x), FORWARD, x, ones, None, layer, False)

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor, None]:
        return incoming[0], None
