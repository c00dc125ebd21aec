"""Normalisation with its activation and residual, forward and backward."""

from dataclasses import dataclass
from typing import Generic

from . import _C
from ._arrays import GRADS, Arguments
from ._conv import Array
from ._dispatch import run


@dataclass(slots=True, eq=False)
class NormGrads(Generic[Array]):
    """The gradients of a norm's operands. Those that are not computed are None."""

    x: Array | None = None
    addend: Array | None = None
    weight: Array | None = None
    bias: Array | None = None
    activation_weight: Array | None = None


def norm(
    x: Array,
    kind: str | None,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int = 1,
    epsilon: float = 1e-5,
    running_mean: Array | None = None,
    running_variance: Array | None = None,
    momentum: float = 0.1,
    frozen: bool = False,
    statistics: Array | None = None,
    moments: Array | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    activation_weight: Array | None = None,
    addend: Array | None = None,
    out: Array | None = None,
    dtype: object = None,
    algorithm: str | None = None,
    workspace_limit: int | None = None,
    stream: object = None,
) -> Array:
    """Returns activation(normalised x * weight + bias + addend).

    Args:
        x: (batch, channels, spatial...) with 0 to 3 spatial axes.
        kind: "batch", "group" or "instance"; "layer", "rms" or "l2", over each pixel's channels;
            or None, which leaves `x` as it is.
        weight, bias: (channels,). Beside float16 or bfloat16 they may be float32.
        groups: Of a group norm.
        epsilon: Is added to the variance.
        running_mean, running_variance: (channels,), for a batch norm. It updates them in place.
        momentum: The share of this batch in the new running statistics.
        frozen: A batch norm uses its running statistics, and leaves them as they are.
        statistics: Where to write the means and then the biased variances, which `norm_grad`
            needs: (2, channels) for a batch norm that is not frozen, (2, batch, groups) for a
            group norm, and (2, batch, channels) for an instance norm. It is dense, and float32
            unless `x` is float64.
        moments: Those of `x`, from `conv` or `moments`. They save those three a pass over `x`.
        activation, negative_slope, activation_weight: As for `conv`.
        addend: Of the result's shape and type.
        out: Where to write the result. It may be `x` or `addend`, and is returned.
        dtype: Of the result, by default that of `x`. One of them may be float32 and the other
            float16 or bfloat16.
        algorithm, workspace_limit, stream: As for `conv`.

    Raises:
        ValueError, TypeError, UnsupportedError, MemoryError: As `conv` does.
    """
    result: Array = run(_C.NORM, locals())
    return result


def norm_grad(
    x: Array,
    dy: Array,
    kind: str | None,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    groups: int = 1,
    epsilon: float = 1e-5,
    running_mean: Array | None = None,
    running_variance: Array | None = None,
    frozen: bool = False,
    statistics: Array | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    activation_weight: Array | None = None,
    addend: Array | None = None,
    out: NormGrads[Array] | None = None,
    algorithm: str | None = None,
    workspace_limit: int | None = None,
    stream: object = None,
) -> NormGrads[Array]:
    """The gradients of `norm`, for `x` and for each other operand that is given.

    `dy` is the gradient of the output, and `statistics` is what the forward call wrote. The other
    arguments are those of that call. With `out`, only the gradients that have an array there are
    computed. That for `x` or for the addend may be `dy` itself.
    """
    return NormGrads(*run(_C.NORM_GRAD, spread_out(locals())))


def spread_out(arguments: Arguments) -> Arguments:
    """Makes each array in the `out` of `norm_grad` an argument of its own."""
    out = arguments["out"]
    if out is None:
        return arguments
    if not isinstance(out, NormGrads):
        raise TypeError(f"out is a {type(out).__name__}; it must be a faltung.NormGrads")
    arrays = out.x, out.addend, out.weight, out.bias, out.activation_weight
    if all(array is None for array in arrays):
        raise ValueError("out has no array; it must have one for each gradient that is wanted")
    arguments.update(zip(GRADS, arrays, strict=True))
    return arguments


def moments(
    x: Array,
    *,
    across_batch: bool = False,
    out: Array | None = None,
    algorithm: str | None = None,
    workspace_limit: int | None = None,
    stream: object = None,
) -> Array:
    """The mean and then the biased variance of each channel over its pixels.

    `x` is (batch, channels, spatial...) with 0 to 3 spatial axes. The result is dense, of shape
    (2, batch, channels) or, with `across_batch` or an `out` of that shape, (2, 1, channels). It is
    float32 unless `x` is float64.
    """
    result: Array = run(_C.CHANNEL_MOMENTS, locals())
    return result
