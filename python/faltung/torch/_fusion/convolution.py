"""A convolution that also does the work of its neighbours."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .. import _kernel, _layout
from .._binding import RefusedError, signature
from .._layer import Fusion, Layer, Pass
from .._norm.description import accumulator_type
from .._norm.stock import Call
from .children import Activation

# Elements of the result. Below that, merging the moments takes longer than reading it again.
FEWEST_FOR_MOMENTS = 1 << 20

# Folding takes five tiny launches, about 15 us, to save reading and writing the result once.
FEWEST_TO_FOLD = 1 << 24


class Fused:
    """Stands in for the kernel of one forward pass, and tells afterwards what it has done.

    `norm` and `activation` are what follows. Without `in_epilogue`, it gives only their moments.
    """

    def __init__(
        self,
        upsample: tuple[int, ...] | None,
        norm: Call | None,
        activation: Activation | None,
        in_epilogue: bool,
    ) -> None:
        self._upsample, self._norm, self._activation = upsample, norm, activation
        self._in_epilogue = in_epilogue
        self.moments: Tensor | None = None
        self.finished = False  # the norm and the activation have been applied

    def __call__(
        self, compute: Pass, x: Tensor, w: Tensor, bias: Any, layer: Layer, wide: bool
    ) -> Tensor:
        if self._upsample:
            layer = after_upsampling(x, w, bias, layer, self._upsample, wide)
        try:
            fusion, finishes = self._fusion(x, w, bias, layer)
            if fusion is not None:
                y = _kernel.run_fused(x, w, bias, layer, fusion, wide)
                self.moments, self.finished = fusion.moments, finishes
                return y
        except RefusedError:
            if self._upsample:
                x = F.interpolate(x, scale_factor=self._upsample).to(x.dtype)
        return _kernel.run(compute, x, w, bias, layer, wide)

    def _fusion(
        self, x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer
    ) -> tuple[Fusion | None, bool]:
        norm, activation, upsample = self._norm, self._activation, self._upsample
        scale = shift = moments = None
        finishes = self._in_epilogue and _takes(activation, x) and bool(norm or activation)
        if norm:
            channels, steps = layer.channels(w), math.prod(layer.stride)
            size = x.numel() // x.shape[1] * channels * math.prod(upsample or ())
            size = size * steps if layer.transposed else size // max(steps, 1)
            frozen = norm.request.frozen
            finishes = finishes and frozen and size >= FEWEST_TO_FOLD
            finishes = finishes and _can_fold(norm, x, bias, channels, layer)
            if finishes:
                scale, shift = _folded(norm, bias, accumulator_type(x.dtype))
            elif not frozen and size >= FEWEST_FOR_MOMENTS:
                samples = 1 if norm.request.kind == "batch" else x.shape[0]
                layout = (2, samples, channels), (samples * channels, channels, 1)
                moments = _kernel.settings_for(x)[1](*layout, accumulator_type(x.dtype))
        if finishes and activation:
            name, slope, weight, _ = activation
            options: dict[str, Any] = {
                "activation": name,
                "negative_slope": slope,
                "upsample": upsample,
            }
            return Fusion(shift, scale=scale, activation_weight=weight, **options), True
        if finishes or upsample or moments is not None:
            return Fusion(shift, scale=scale, moments=moments, upsample=upsample), finishes
        return None, False


def _takes(activation: Activation | None, x: Tensor) -> bool:
    """Whether PyTorch would give the activation's weight the type of x."""
    if activation is None or activation.weight is None:
        return True
    weight = activation.weight
    if not signature(x, weight):
        return False
    casts = torch.is_autocast_enabled(x.device.type) and weight.dtype is torch.float32
    return weight.dtype is x.dtype or (casts and x.dtype is not torch.float64)


def _can_fold(norm: Call, x: Tensor, bias: Tensor | None, channels: int, layer: Layer) -> bool:
    """Whether PyTorch's batch norm would surely take the result, and keep its layout."""
    tensors = [each for each in norm[1:5] if each is not None]
    if not signature(x, norm.mean, norm.variance, norm.weight, norm.bias) or norm.variance is None:
        return False
    forms = {(each.dtype, each.device, each.shape) for each in tensors}
    return (
        len(forms) == 1
        and channels > 1
        and forms
        <= {(each, x.device, (channels,)) for each in (x.dtype, accumulator_type(x.dtype))}
        and (bias is None or (bias.shape, bias.device) == ((channels,), x.device))
        and norm.request.epsilon > 0
        and (x.dim() > 3 or not layer.channels_last)
    )


def _folded(norm: Any, bias: Tensor | None, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The scale and the shift. They are never kept: PyTorch does not tell of every write."""
    scale = (norm.variance.to(dtype) + norm.request.epsilon).rsqrt_()
    if norm.weight is not None:
        scale *= norm.weight
    offset = -norm.mean if bias is None else bias - norm.mean.to(dtype)
    return scale, offset * scale if norm.bias is None else norm.bias.addcmul(offset, scale)


def after_upsampling(
    x: Tensor, w: Tensor, bias: Any, layer: Layer, factors: Sequence[int], wide: bool = False
) -> Layer:
    """The layer with the layout that PyTorch would choose for the larger input."""
    layer, last = layer._replace(channels_last=None), x.dim() > 3 and _layout.is_channels_last(x)
    if not (last or _layout.is_channels_last(w)):
        return layer
    sizes = [size * factor for size, factor in zip(x.shape[2:], factors, strict=True)]
    larger = _layout.empty(x, [*x.shape[:2], *sizes], last)
    return _layout.with_known_layout(signature(larger, w, bias), larger, w, bias, layer, wide)
