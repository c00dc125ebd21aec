"""The fused norm as a layer."""

import torch
from torch import Tensor, nn

from .. import _activations
from .functional import check_kind, norm


class Norm(nn.Module):
    """Computes activation(norm(x) * weight + bias + addend) in one call of faltung.torch.norm.

    Its state has the names of PyTorch's layer of that kind, and so loads from one.
    """

    weight: Tensor | None
    bias: Tensor | None
    activation_weight: Tensor | None
    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        kind: str | None,
        channels: int,
        *,
        groups: int = 1,
        epsilon: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        activation: str | None = None,
        negative_slope: float = 0.01,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        weighted = activation in _activations.WEIGHTED
        check_kind(kind)
        _activations.check(activation, weighted)
        self.kind, self.channels, self.groups = kind, channels, groups
        self.epsilon, self.momentum = epsilon, momentum
        self.activation, self.negative_slope = activation, negative_slope

        def empty() -> Tensor:
            return torch.empty(channels, device=device, dtype=dtype)

        for name, wanted in (
            ("weight", affine),
            ("bias", affine and kind not in ("rms", "l2")),
            ("activation_weight", weighted),
        ):
            self.register_parameter(name, nn.Parameter(empty()) if wanted else None)
        for name in "running_mean", "running_var":
            self.register_buffer(name, empty() if kind == "batch" else None)
        count = torch.empty((), dtype=torch.long, device=device) if kind == "batch" else None
        self.register_buffer("num_batches_tracked", count)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for tensor, value in (
            (self.weight, 1.0),
            (self.bias, 0.0),
            (self.activation_weight, 0.25 if self.activation == "prelu" else 1.0),
            (self.running_mean, 0.0),
            (self.running_var, 1.0),
            (self.num_batches_tracked, 0.0),
        ):
            if tensor is not None:
                nn.init.constant_(tensor, value)

    def forward(self, x: Tensor, addend: Tensor | None = None) -> Tensor:
        y = norm(
            x,
            self.kind,
            self.weight,
            self.bias,
            groups=self.groups,
            epsilon=self.epsilon,
            running_mean=self.running_mean,
            running_variance=self.running_var,
            momentum=self.momentum,
            frozen=self.kind == "batch" and not self.training,
            activation=self.activation,
            negative_slope=self.negative_slope,
            activation_weight=self.activation_weight,
            addend=addend,
        )
        if self.training and self.num_batches_tracked is not None:
            self.num_batches_tracked.add_(1)
        return y

    def extra_repr(self) -> str:
        groups = f", groups={self.groups}" if self.kind == "group" else ""
        return f"{self.kind!r}, {self.channels}{groups}, activation={self.activation!r}"
