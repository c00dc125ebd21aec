"""PyTorch's memory formats, and its way to choose one."""

import torch
from torch import Tensor

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch would take the tensor for channels last.

    Unlike Faltung's own rule, this heeds the strides of axes of size 1. That is how an image with
    one channel, or a pointwise weight, passes the format on.
    """
    strides = tensor.stride()
    rank = len(strides)
    if rank not in _CHANNELS_LAST or not 0 < strides[1] <= strides[-1] or tensor.numel() == 0:
        return False
    shape = tensor.shape
    span = strides[1] * shape[1]
    for axis in range(rank - 1, 1, -1):
        if strides[axis] < span:
            return False
        span = strides[axis] * shape[axis]
    return strides[1] < span <= strides[0]


def in_layout(tensor: Tensor, channels_last: bool) -> Tensor:
    """The tensor, copied only if its innermost axis is not that of the layout.

    The fast engines want an input and an output of one layout, while a gradient may arrive in any,
    even as one broadcast value.
    """
    if tensor.stride(1 if channels_last else -1) == 1:
        return tensor
    if channels_last and tensor.dim() == 3:
        return tensor.mT.contiguous().mT
    return tensor.contiguous(memory_format=memory_format(tensor.dim(), channels_last))


def memory_format(rank: int, channels_last: bool) -> torch.memory_format:
    return _CHANNELS_LAST[rank] if channels_last else torch.contiguous_format
