"""PyTorch's six layers, computed by Faltung, and with its forms of padding."""

from typing import Any

import torch
from torch import Tensor, nn

from .. import _shapes
from .._conv import Padding, PerAxis
from ._functional import convolve, describe

torch.fx.wrap("convolve")  # a symbolic trace records the call, and does not enter it


class FaltungLayer(nn.Module):
    """PyTorch's constructor gets no padding, since it would refuse some."""

    weight: Tensor
    padding: Any

    def _set_padding(self, padding: Padding) -> None:
        axes = self.weight.dim() - 2
        layer = describe(1, padding, 1, 1)
        _shapes.sides(layer, [1] * axes, [1] * axes)  # refuses an unknown name or a wrong length
        if not isinstance(padding, str):
            padding = tuple(_shapes.per_axis("padding", layer["padding"], axes))
        self.padding = padding


class _Conv(FaltungLayer, nn.modules.conv._ConvNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        arguments: Any = kernel_size, stride, 0, dilation, groups, bias, padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *arguments)
        self._set_padding(padding)

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        layer = describe(self.stride, self.padding, self.dilation, self.groups)
        layer["padding_mode"] = self.padding_mode
        return convolve(len(self.kernel_size), input, weight, bias, layer)


class _ConvTranspose(FaltungLayer, nn.modules.conv._ConvTransposeNd):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: PerAxis,
        stride: PerAxis = 1,
        padding: Padding = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: PerAxis = 1,
        padding_mode: str = "zeros",
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        arguments: Any = kernel_size, stride, 0, output_padding, groups, bias, dilation
        arguments += padding_mode, device, dtype
        super().__init__(in_channels, out_channels, *arguments)
        self._set_padding(padding)

    def forward(self, input: Tensor, output_size: list[int] | None = None) -> Tensor:
        axes = len(self.kernel_size)
        layer = describe(
            self.stride, self.padding, self.dilation, self.groups, True, self.output_padding
        )
        if output_size is not None:
            if len(output_size) not in (axes, input.dim()):
                raise ValueError(f"output_size is {output_size}; it must have {axes} sizes")
            shape = [1, 1, *input.shape[-axes:]]
            least = _shapes.output_shape(layer | {"output_padding": 0}, shape, self.weight.shape)
            extra = [a - b for a, b in zip(output_size[-axes:], least[2:], strict=True)]
            strides = _shapes.per_axis("stride", layer["stride"], axes)
            if not all(0 <= a < b for a, b in zip(extra, strides, strict=True)):
                raise ValueError(
                    f"output_size is {output_size}; it must be {least[2:]}, or more by less than "
                    "the stride"
                )
            layer["output_padding"] = extra
        return convolve(axes, input, self.weight, self.bias, layer)


class Conv1d(_Conv, nn.Conv1d):
    """As torch.nn.Conv1d."""


class Conv2d(_Conv, nn.Conv2d):
    """As torch.nn.Conv2d."""


class Conv3d(_Conv, nn.Conv3d):
    """As torch.nn.Conv3d."""


class ConvTranspose1d(_ConvTranspose, nn.ConvTranspose1d):
    """As torch.nn.ConvTranspose1d."""


class ConvTranspose2d(_ConvTranspose, nn.ConvTranspose2d):
    """As torch.nn.ConvTranspose2d."""


class ConvTranspose3d(_ConvTranspose, nn.ConvTranspose3d):
    """As torch.nn.ConvTranspose3d."""
