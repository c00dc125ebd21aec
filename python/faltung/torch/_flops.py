"""Formulas for PyTorch's flop counter.

Importing its module would import Triton. So they are not registered there, but given to each
counter that is found at work.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from ._kernels import Pass


def tell_counters(operator: Any, compute: Pass) -> None:
    """A formula that the user has given stays."""
    for index in range(torch._C._len_torch_dispatch_stack()):
        counter = getattr(torch._C._get_dispatch_stack_at(index), "counter", None)
        if formulas := getattr(counter, "flop_registry", None):
            formulas.setdefault(operator, functools.partial(_flops, compute, _transposed(operator)))


def _transposed(operator: Any) -> int:
    """The place of that argument."""
    return [each.name for each in operator.default._schema.arguments].index("transposed")


def _flops(compute: Pass, transposed: int, *args: Any, out_val: Tensor) -> int:
    """As fal_conv_flops: each pass multiplies and adds every weight once for each window."""
    tensors = {compute.first: args[0], compute.second: args[1], compute.result: out_val}
    batch, _, *windows = tensors["x" if args[transposed] else "dy"].shape
    return int(2 * batch * math.prod(windows) * tensors["w"].numel())
