"""PyTorch's norm functions. Each of these takes the arguments of one, and offers it to Faltung."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .description import Request
from .route import normalise, normalise_rows

NOT_TAKEN = "Faltung does not take these arguments"


def _batch(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | str:
    if type(training) is not bool or type(momentum) is not float or type(eps) is not float:
        return NOT_TAKEN
    request = Request("batch", 1, eps, frozen=not training, momentum=momentum)
    return normalise((input, weight, bias, None, None, running_mean, running_var), request)


def _instance(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | str:
    if running_mean is not None or running_var is not None:
        return "an instance norm has running statistics"
    if use_input_stats is not True or type(momentum) is not float or type(eps) is not float:
        return NOT_TAKEN
    return normalise((input, weight, bias, None, None, None, None), Request("instance", 1, eps))


def _native_order(offer: Callable[..., Tensor | str]) -> Callable[..., Tensor | str]:
    """torch.batch_norm and torch.instance_norm take the parameters before the statistics."""

    def reordered(
        x: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, /, *options: Any
    ) -> Tensor | str:
        if len(options) != 4 or options[3] is not torch._C._get_cudnn_enabled():
            return NOT_TAKEN
        return offer(x, mean, variance, weight, bias, *options[:3])

    return reordered


def _group(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Tensor | str:
    if type(num_groups) is not int or type(eps) is not float:
        return NOT_TAKEN
    operands = input, weight, bias, None, None, None, None
    return normalise(operands, Request("group", num_groups, eps))


def _layer(
    input: Tensor,
    normalized_shape: Any,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Tensor | str:
    if type(eps) is not float:
        return NOT_TAKEN
    operands = input, weight, bias, None, None, None, None
    return normalise_rows(operands, Request("layer", 1, eps), normalized_shape)


def _rms(
    input: Tensor, normalized_shape: Any, weight: Tensor | None = None, eps: float | None = None
) -> Tensor | str:
    if eps is None and getattr(input, "dtype", None) in (torch.float32, torch.float64):
        eps = torch.finfo(input.dtype).eps  # for 16 bits, it depends on the version
    if type(eps) is not float:
        return NOT_TAKEN
    operands = input, weight, None, None, None, None, None
    return normalise_rows(operands, Request("rms", 1, eps), normalized_shape)


NORMS: dict[Callable[..., Any], Callable[..., Tensor | str]] = {
    F.batch_norm: _batch,
    F.instance_norm: _instance,
    F.group_norm: _group,
    F.layer_norm: _layer,
    F.rms_norm: _rms,
    torch.batch_norm: _native_order(_batch),
    torch.instance_norm: _native_order(_instance),
    torch.group_norm: _group,
    torch.layer_norm: _layer,
    torch.rms_norm: _rms,
}


def offer(function: Any, args: Any, kwargs: dict[str, Any] | None) -> Tensor | str:
    """Faltung's result, or the reason for none."""
    try:
        return NORMS[function](*args, **kwargs or {})
    except (TypeError, OverflowError):
        return NOT_TAKEN
