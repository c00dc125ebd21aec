"""The passes of a convolution.

Each hands its arguments on by name, and the extension reads them (csrc/arguments.c). A new option
is a parameter here and a line there.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeAlias, TypeVar

from . import _C
from ._arrays import Arguments
from ._dispatch import run

Array = TypeVar("Array")  # of NumPy, PyTorch, CuPy or JAX
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = int | str | Sequence[int | Sequence[int]]


@dataclass(frozen=True, eq=False)
class InputNorm(Generic[Array]):
    """What `conv` applies to `x` before it pads: activation(normalised x * weight + bias).

    `moments` are those of `x`, as `conv` and `faltung.moments` give them. Those of each sample make
    it an instance norm, or with `groups` a group norm, and those of the whole batch a batch norm.
    The other fields are as in `faltung.norm`, but the activation cannot be "prelu" or "snake".
    """

    moments: Array
    weight: Array | None = None
    bias: Array | None = None
    _: KW_ONLY
    groups: int | None = None
    epsilon: float = 1e-5
    activation: str | None = None
    negative_slope: float = 0.01


def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    padding_value: float = 0,
    upsample: PerAxis = 1,
    flip: bool = False,
    skip_zero_taps: bool = False,
    input_norm: InputNorm[Array] | None = None,
    activation: str | None = None,
    negative_slope: float = 0.01,
    activation_weight: Array | None = None,
    scale: Array | None = None,
    alpha: float = 1,
    beta: float | None = None,
    addend: Array | None = None,
    out: Array | None = None,
    moments: Array | None = None,
    algorithm: str | None = None,
    precision: str = "default",
    fast_transforms: bool = False,
    deterministic: bool = False,
    tune: bool = False,
    workspace_limit: int | None = None,
    stream: object = None,
) -> Array:
    """Returns activation(alpha * scale * (x correlated with w) + bias + beta * addend).

    Args:
        x: (batch, channels, spatial...) with 1 to 3 spatial axes. The batch axis may be missing.
        w: (out channels, channels / groups, taps...).
        bias: (out channels,). Beside float16 or bfloat16 it may be float32.
        stride, dilation: An int, or one per axis.
        padding: An int; one int or (before, after) pair per axis; or "valid", "full", "half",
            "same" or "causal".
        groups: How many independent groups the channels form.
        padding_mode: "zeros", "reflect", "replicate", "circular" or "symmetric".
        padding_value: What "zeros" pads with.
        upsample: 1, or 2 to repeat each input before the padding; for all axes, or one per axis.
        flip: Reverses the taps, which gives true convolution.
        skip_zero_taps: A tap whose weight is 0 is not in the window, and so meets no NaN.
        input_norm: A norm and an activation for `x`, whose result need not be stored.
        activation: None, "relu", "leaky_relu" (with `negative_slope`), "silu", "gelu", "gelu_tanh",
            "prelu" or "snake".
        activation_weight: Of "prelu" and "snake": (out channels,) or (1,), typed like the bias.
        scale: (out channels,), typed like the bias.
        beta: By default 1 if `addend` is given, and otherwise 0.
        addend: Of the result's shape and type; by default `out`. With `beta` 0 it is never read.
        out: Where to write the result. It is returned.
        moments: Where to write the result's moments, as `faltung.moments` would give them.
        algorithm: An engine's name, or "engine:config". By default the planner chooses.
        precision: "default", "tf32" or "strict".
        fast_transforms: Allows FFTs and large Winograd transforms, which can be several times as
            fast, but spread rounding errors, NaNs and infinities beyond their windows.
        deterministic: The plan depends on the problem and the machine alone, and never on tuning.
        tune: Times the best candidates first, unless the cache has a result for this kind of call.
        workspace_limit: The most bytes of scratch memory. 0 always works, but for `input_norm`.
        stream: A CUDA stream or its handle, to use in place of the framework's current one.

    Raises:
        ValueError, TypeError: An argument is wrong, or is a PyTorch tensor whose gradient would
            be lost, for which there is faltung.torch. Nothing has changed.
        UnsupportedError: The named algorithm declines this problem.
        MemoryError: There is no room for the result or the workspace.
    """
    arguments = locals()
    if input_norm is not None:
        spread_input_norm(arguments)
    result: Array = run(_C.CONV, arguments)
    return result


def spread_input_norm(arguments: Arguments) -> None:
    """The extension takes each of its fields as an argument."""
    norm = arguments["input_norm"]
    if not isinstance(norm, InputNorm) or norm.moments is None:
        raise TypeError("input_norm must be a faltung.InputNorm with moments, or None")
    arguments.update({f"input_{name}": each for name, each in vars(norm).items()})


def conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    flip: bool = False,
    activation: str | None = None,
    negative_slope: float = 0.01,
    activation_weight: Array | None = None,
    scale: Array | None = None,
    alpha: float = 1,
    beta: float | None = None,
    addend: Array | None = None,
    out: Array | None = None,
    moments: Array | None = None,
    algorithm: str | None = None,
    precision: str = "default",
    fast_transforms: bool = False,
    deterministic: bool = False,
    tune: bool = False,
    workspace_limit: int | None = None,
    stream: object = None,
) -> Array:
    """The transposed convolution, with `w` of shape (channels, out channels / groups, taps...).

    `padding` crops the result, and `output_padding` extends it at its end. `padding_mode` must be
    "zeros". The other arguments are those of `conv`.
    """
    result: Array = run(_C.CONV_TRANSPOSE, locals())
    return result


def conv_input_grad(
    dy: Array,
    w: Array,
    input_shape: Sequence[int] | None = None,
    *,
    transposed: bool = False,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    padding_value: float = 0,
    upsample: PerAxis = 1,
    flip: bool = False,
    alpha: float = 1,
    beta: float | None = None,
    addend: Array | None = None,
    out: Array | None = None,
    algorithm: str | None = None,
    precision: str = "default",
    fast_transforms: bool = False,
    deterministic: bool = False,
    tune: bool = False,
    workspace_limit: int | None = None,
    stream: object = None,
) -> Array:
    """The gradient for `x` of `conv` or, if `transposed`, of `conv_transpose`.

    `dy` is the gradient of the output, and the layer's arguments are those of the forward call.
    Where a stride lets several shapes of `x` fit, `input_shape`, `out` or `addend` must tell.
    """
    result: Array = run(_C.CONV_INPUT_GRAD, locals())
    return result


def conv_weight_grad(
    x: Array,
    dy: Array,
    weight_shape: Sequence[int] | None = None,
    *,
    batched: bool | None = None,
    transposed: bool = False,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: str = "zeros",
    padding_value: float = 0,
    upsample: PerAxis = 1,
    flip: bool = False,
    alpha: float = 1,
    beta: float | None = None,
    addend: Array | None = None,
    out: Array | None = None,
    dtype: object = None,
    algorithm: str | None = None,
    precision: str = "default",
    fast_transforms: bool = False,
    deterministic: bool = False,
    tune: bool = False,
    workspace_limit: int | None = None,
    stream: object = None,
) -> Array:
    """The gradient for `w` of `conv` or, if `transposed`, of `conv_transpose`.

    `dy` is the gradient of the output, and the layer's arguments are those of the forward call.
    Where several shapes of `w` would fit, `weight_shape`, `out` or `addend` must tell. Beside
    float16 or bfloat16, `dtype` or `out` may ask for float32.

    The batch axis may be missing. A call that is valid both with and without it is taken to have
    it, unless `batched` is False.
    """
    result: Array = run(_C.CONV_WEIGHT_GRAD, locals())
    return result


def bias_grad(
    dy: Array,
    *,
    batched: bool | None = None,
    alpha: float = 1,
    beta: float | None = None,
    addend: Array | None = None,
    out: Array | None = None,
    dtype: object = None,
    algorithm: str | None = None,
    precision: str = "default",
    fast_transforms: bool = False,
    deterministic: bool = False,
    tune: bool = False,
    workspace_limit: int | None = None,
    stream: object = None,
) -> Array:
    """Sums `dy`, of shape (batch, channels, spatial...), over all axes but the channels.

    The batch axis is missing if `batched` is False, if `dy` has two axes, or if `out` or `addend`
    fits only then.

    Beside float16 or bfloat16, `dtype` or `out` may ask for float32.
    """
    result: Array = run(_C.BIAS_GRAD, locals())
    return result
