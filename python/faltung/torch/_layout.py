"""PyTorch's memory formats, and its way to choose one."""

from typing import Any

import torch
from torch import Tensor

from ._layer import Layer

_native: Any = torch._C

_MOST_KNOWN = 4096  # a few megabytes
_known: dict[Any, bool] = {}


def is_channels_last(tensor: Tensor) -> bool:
    """Whether PyTorch would take the tensor for channels last. It lifts 1D to 2D.

    Unlike Faltung's own rule, this heeds the strides of axes of size 1. That is how an image with
    one channel, or a pointwise weight, passes the format on.
    """
    strides = tensor.stride()
    if not 3 <= len(strides) <= 5 or not 0 < strides[1] <= strides[-1]:
        return False
    shape = tensor.shape
    span = strides[1] * shape[1]
    for axis in range(len(strides) - 1, 1, -1):
        if strides[axis] < span:
            return False
        span = strides[axis] * shape[axis]
    return bool(strides[1] < span <= strides[0])  # the sizes may be symbolic


def with_layout(x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer) -> Layer:
    """A forward pass's layer with the layout of PyTorch's own results, unless it has one."""
    if layer.channels_last is not None:
        return layer
    return layer.in_layout(bool(_gives_channels_last(x, w, bias, layer)))


def with_known_layout(
    signature: bytes | None,
    x: Tensor,
    w: Tensor,
    bias: Tensor | None,
    layer: Layer,
    wide: bool = False,
) -> Layer:
    """The same for plain tensors. Asking PyTorch takes longer than a small layer does.

    Where neither operand is channels last, the layer needs no layout: the results are contiguous.
    """
    last = _known.get(signature)
    if last is None:
        last = is_channels_last(x) or is_channels_last(w)
        _remember(signature, last)
    if not last:
        return layer
    settings = (
        _native._get_cudnn_enabled(),
        _native._get_mkldnn_enabled(),
        _native._get_nnpack_enabled(),
        torch.get_num_threads(),
    )
    key: Any = signature, layer, settings, wide
    try:
        return layer.in_layout(_known[key])
    except KeyError:
        pass
    except TypeError:  # the geometry holds something without a hash
        key = None
    last = _gives_channels_last(x, *(narrowed(x, w, bias) if wide else (w, bias)), layer)
    _remember(key, last)
    return layer.in_layout(bool(last))


def narrowed(x: Tensor, w: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The parameters of a wide call as PyTorch gets them."""
    return w.to(x.dtype), bias if bias is None else bias.to(x.dtype)


def _remember(key: Any, answer: bool | None) -> None:
    """Nothing is kept of a bad call, whose key may equal a good one's, as 2.0 equals 2."""
    if len(_known) >= _MOST_KNOWN:
        _known.clear()
    if key is not None and answer is not None:
        _known[key] = answer


def _gives_channels_last(x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer) -> bool | None:
    """That depends on the back end that PyTorch would choose. A bad call gives None."""
    from_input = x.dim() > 3 and is_channels_last(x) and _survives_padding(x, layer)
    if not (from_input or is_channels_last(w)):
        return False
    padding = layer.sides
    try:
        if not layer.is_pytorchs(w.dim() - 2):  # the amount has no say, but must be valid
            pairs = layer.pairs(x.shape[2:], w.shape[2:])
            padding = [0 if layer.transposed else max(pair) for pair in pairs]
        geometry = layer.stride, padding, layer.dilation, layer.transposed, layer.output_padding
        backend = _native._select_conv_backend(x, w, bias, *geometry, layer.groups)
    except (RuntimeError, TypeError, ValueError):
        return None
    if x.dim() == 3:
        w = w.unsqueeze(2)
    layout = _native._conv_determine_backend_memory_format(x if from_input else w, w, backend)
    return layout is not torch.contiguous_format


def _survives_padding(x: Tensor, layer: Layer) -> bool:
    """For a padding mode, PyTorch's layer convolves a padded copy, which may lose the format."""
    return layer.padding_mode == "zeros" or (x.is_cpu and layer.padding_mode != "circular")


def in_layout(tensor: Tensor, channels_last: bool | None) -> Tensor:
    """The tensor, copied only if its innermost axis is not that of the layout.

    The fast engines want an input and an output of one layout, while a gradient may arrive in any,
    even as one broadcast value.
    """
    if tensor.stride(1 if channels_last else -1) == 1:
        return tensor
    return dense(tensor, channels_last)


def dense(tensor: Tensor, channels_last: bool | None) -> Tensor:
    if not channels_last:
        return tensor.contiguous()
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def empty(like: Tensor, shape: Any, channels_last: bool | None) -> Tensor:
    axes = range(2, len(shape))
    order = [0, *axes, 1] if channels_last else [0, 1, *axes]
    return torch.empty_permuted(shape, order, dtype=like.dtype, device=like.device)
