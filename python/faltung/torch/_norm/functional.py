"""The fused norm, for people who write the model themselves."""

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling

from .. import _activations
from .._binding import RefusedError, signature
from .._layout import dense
from .._watchers import needs_plain_steps, nobody_watches
from . import kernel, plain
from .derivative import differentiate
from .description import Norm, Operands, dense_strides, has_channels_innermost

KINDS = None, "batch", "group", "instance", "layer", "rms", "l2"


def norm(
    x: Tensor,
    kind: str | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    groups: int = 1,
    epsilon: float = 1e-5,
    running_mean: Tensor | None = None,
    running_variance: Tensor | None = None,
    momentum: float = 0.1,
    frozen: bool = False,
    activation: str | None = None,
    negative_slope: float = 0.01,
    activation_weight: Tensor | None = None,
    addend: Tensor | None = None,
    dtype: torch.dtype | None = None,
) -> Tensor:
    """Returns activation(normalised x * weight + bias + addend), as faltung.norm does.

    The result has the layout of `x`, and its type unless `dtype` is given, also under autocast.
    """
    operands = x, weight, bias, addend, activation_weight, running_mean, running_variance
    options = groups, epsilon, activation, negative_slope
    described = Norm(kind, *options, bool(frozen), momentum, dtype or x.dtype, (), False)
    _check(operands, described)
    if nobody_watches() and forward_ad._current_level < 0 and signature(x, *operands):
        y = _directly(operands, described)
        if y is not None:
            return y
    if needs_plain_steps(operands) or (
        not is_dynamo_compiling() and forward_ad._current_level >= 0
    ):
        y, statistics = plain.forward(operands, described)
        y = dense(y, has_channels_innermost(x))
    else:
        running = operands[5:] if frozen else (None, None)
        arguments = x, kind, *operands[1:5], None, *running, *options, dtype
        y, statistics = torch.ops.faltung.norm.default(*arguments)
    if running_mean is not None and statistics is not None and not frozen:
        plain.update_running(operands, statistics, momentum)
    return y


def _directly(operands: Operands, norm: Norm) -> Tensor | None:
    """Skips the dispatcher, and has the kernel update the running statistics."""
    x, addend = operands[0], operands[3]
    last = has_channels_innermost(x)
    strides = dense_strides(x.shape, last)
    if x.stride() != strides or (addend is not None and addend.stride() != strides):
        return None
    norm = norm._replace(strides=strides, channels_last=last)
    rest = *operands[5:], None, norm, None, kernel.forward
    try:
        return differentiate(*operands[:5], rest)
    except RefusedError:
        return None


def check_kind(kind: str | None) -> None:
    if kind not in KINDS:
        raise ValueError(f"kind is {kind!r}; it must be one of {KINDS}")


def _check(operands: Operands, norm: Norm) -> None:
    """The plain steps would broadcast or ignore what the library refuses."""
    x, weight, bias, addend, activation_weight, mean, variance = operands
    check_kind(norm.kind)
    _activations.check(norm.activation, activation_weight is not None)
    if not 2 <= x.dim() <= 5 or not x.is_floating_point() or not norm.dtype.is_floating_point:
        raise ValueError("x must be (batch, channels) with 0 to 3 spatial axes, and hold floats")
    channels = x.shape[1]
    if norm.groups < 1 or channels % norm.groups or (norm.kind != "group" and norm.groups != 1):
        raise ValueError(f"groups is {norm.groups}; a group norm's must divide the channels")
    if not norm.epsilon >= 0:
        raise ValueError(f"epsilon is {norm.epsilon}; it must not be negative")
    for each in weight, bias, mean, variance:
        if each is not None and each.shape != (channels,):
            raise ValueError(f"a parameter has the shape {each.shape}; it must be ({channels},)")
    if addend is not None and (addend.shape != x.shape or addend.dtype != norm.dtype):
        raise ValueError("addend must have the result's shape and type")
    if activation_weight is not None and activation_weight.shape not in ((1,), (channels,)):
        raise ValueError(f"activation_weight must have the shape (1,) or ({channels},)")
    if (mean is None) != (variance is None) or (norm.frozen and mean is None):
        raise ValueError("give both running statistics or, unless the norm is frozen, neither")
    if mean is not None and norm.kind != "batch":
        raise ValueError("only a batch norm has running statistics")
    sets = channels * x.shape[0] if norm.kind == "instance" else channels
    if norm.kind in ("batch", "instance") and not norm.frozen and 0 < sets == x.numel():
        raise ValueError(f"x has the shape {x.shape}, and so only one value for each mean")
