"""Guesses the input of each convolution and norm, from those that have been seen."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd
from torch.nn.modules.pooling import _AdaptiveAvgPoolNd, _AvgPoolNd, _MaxPoolNd

from ... import _shapes
from .._layer import Layer, describe, listed
from .._layout import is_channels_last
from .._norm.stock import OVER_PIXELS

Sizes = tuple[int, ...]


class Image(NamedTuple):
    """A tensor between two layers, apart from its type."""

    batch: int
    channels: int
    sizes: Sizes
    channels_last: bool
    requires_grad: bool

    @property
    def shape(self) -> Sizes:
        return self.batch, self.channels, *self.sizes


def image_of(x: Tensor) -> Image:
    batch, channels, *sizes = x.shape
    return Image(batch, channels, tuple(sizes), is_channels_last(x), x.requires_grad)


def likely_inputs(
    modules: Sequence[nn.Module], seen: Mapping[int, Image], records: bool
) -> Iterator[tuple[int, Image]]:
    """The places of the layers with their inputs, from the first of the places that are `seen`.

    `records` tells whether autograd does.
    """
    last = seen[min(seen)]
    gate = None  # the last tensor of a branch that has pooled `last` to one pixel
    sizes_by_width: dict[int, list[Sizes]] = {}
    for place in range(min(seen), len(modules)):
        module: Any = modules[place]
        if isinstance(module, _AdaptiveAvgPoolNd) and {*listed(module.output_size)} == {1}:
            gate = last._replace(sizes=(1,) * len(last.sizes))
        x = seen.get(place) or _likely_input(module, gate or last, sizes_by_width)
        if x is None:
            continue
        y = result_of(module, x, records)
        if min(y.sizes) < 1:
            continue
        if isinstance(module, _ConvNd) or type(module) in OVER_PIXELS:
            yield place, x
        if math.prod(x.sizes) == math.prod(y.sizes) == 1:
            gate = None if y.channels == last.channels else y
            continue
        last, gate = y, None
        for each in x, y:
            sizes_by_width.setdefault(each.channels, []).append(each.sizes)


def _likely_input(module: Any, last: Image, sizes_by_width: dict[int, list[Sizes]]) -> Image | None:
    """None for a module that is of no interest, or cannot take an image of this rank."""
    if isinstance(module, _ConvNd):
        if len(module.kernel_size) != len(last.sizes) or not module.in_channels:
            return None
        sizes = _likely_sizes(module, last, sizes_by_width.get(module.in_channels, []))
        return last._replace(channels=module.in_channels, sizes=sizes)
    if type(module) in OVER_PIXELS:
        is_group = isinstance(module, nn.GroupNorm)
        return last._replace(channels=module.num_channels if is_group else module.num_features)
    return last if isinstance(module, nn.Upsample | _MaxPoolNd | _AvgPoolNd) else None


def _likely_sizes(layer: _ConvNd, last: Image, earlier: list[Sizes]) -> Sizes:
    """`earlier` are those of the tensors that had the layer's input channels."""
    if layer.in_channels == last.channels:
        return last.sizes
    if layer.out_channels == last.channels:
        for sizes in reversed(earlier):
            if _convolved(layer, sizes) == last.sizes:
                return sizes  # it is the shortcut of a residual block
    is_concatenation = layer.in_channels > last.channels
    return last.sizes if is_concatenation or not earlier else earlier[-1]


def result_of(module: Any, x: Image, records: bool) -> Image:
    learns = any(each.requires_grad for each in module.parameters())
    x = x._replace(requires_grad=records and (x.requires_grad or learns))
    if isinstance(module, _ConvNd):
        inherited = x.channels_last and len(x.sizes) > 1 and module.padding_mode == "zeros"
        last = inherited or is_channels_last(weight_of(module))
        sizes = _convolved(module, x.sizes)
        return x._replace(channels=module.out_channels, sizes=sizes, channels_last=last)
    if type(module) in OVER_PIXELS:
        keeps_layout = isinstance(module, nn.modules.batchnorm._BatchNorm)
        return x._replace(channels_last=x.channels_last and keeps_layout)
    resample = _upsampled if isinstance(module, nn.Upsample) else _pooled
    return x._replace(sizes=resample(module, x.sizes))


def weight_of(module: _ConvNd) -> Tensor:
    """The weight or, since a parametrisation must not run, the largest of its parameters."""
    weight = module._parameters.get("weight")
    return max(module.parameters(), key=Tensor.numel) if weight is None else weight


def weight_shape(module: _ConvNd) -> Sizes:
    first, second = (module.out_channels, module.in_channels)[:: -1 if module.transposed else 1]
    return first, second // module.groups, *module.kernel_size


def layer_of(module: _ConvNd) -> Layer:
    geometry = module.stride, module.padding, module.dilation, module.groups
    rest = module.transposed, module.output_padding, module.padding_mode
    return describe(len(module.kernel_size), *geometry, False, *rest)


def _convolved(module: _ConvNd, sizes: Sizes) -> Sizes:
    layer = layer_of(module).keywords(len(sizes))
    return tuple(_shapes.output_shape(layer, (1, 1, *sizes), weight_shape(module))[2:])


def _per_axis(value: Any, sizes: Sizes) -> Sizes:
    return (listed(value) * len(sizes))[: len(sizes)]


def _upsampled(module: nn.Upsample, sizes: Sizes) -> Sizes:
    if module.size is not None:
        return _per_axis(module.size, sizes)
    factors = _per_axis(module.scale_factor or 1, sizes)
    return tuple(int(size * factor) for size, factor in zip(sizes, factors, strict=True))


def _pooled(module: Any, sizes: Sizes) -> Sizes:
    geometry = module.kernel_size, module.stride or module.kernel_size, module.padding
    rounded = math.ceil if module.ceil_mode else math.floor
    axes = zip(sizes, *(_per_axis(each, sizes) for each in geometry), strict=True)
    return tuple(rounded((size + 2 * pad - taps) / stride) + 1 for size, taps, stride, pad in axes)
