"""Which of a call's arguments are arrays, and which of those it writes."""

from typing import Any, TypeAlias

from . import _C

Arguments: TypeAlias = dict[str, Any]  # those of one call, by name

GRADS = "input_grad", "addend_grad", "weight_grad", "bias_grad", "activation_weight_grad"

_FORWARD = "x", "w", "bias", "scale", "activation_weight", "addend", "out", "moments"
_STATISTICS = "statistics", "running_mean", "running_variance"
_NORM = "x", "weight", "bias", "activation_weight", "addend", *_STATISTICS

# By operation. The first is always given, and the others follow its framework and device.
ARRAYS: dict[int, tuple[str, ...]] = {
    _C.CONV: (*_FORWARD, "input_moments", "input_weight", "input_bias"),
    _C.CONV_TRANSPOSE: _FORWARD,
    _C.CONV_INPUT_GRAD: ("dy", "w", "addend", "out"),
    _C.CONV_WEIGHT_GRAD: ("x", "dy", "addend", "out"),
    _C.BIAS_GRAD: ("dy", "addend", "out"),
    _C.GEMM: ("a", "b", "addend", "out"),
    _C.GEMV: ("x", "a", "addend", "out"),
    _C.GER: ("x", "y", "addend", "out"),
    _C.NORM: (*_NORM, "moments", "out"),
    _C.NORM_GRAD: (*_NORM, "dy", *GRADS),
    _C.CHANNEL_MOMENTS: ("x", "out"),
}


def written(operation: int, arguments: Arguments) -> tuple[str, ...]:
    """The names of the arrays that the call writes, if they are given."""
    if operation == _C.NORM:
        return ("out",) if arguments["frozen"] else ("out", *_STATISTICS)
    return GRADS if operation == _C.NORM_GRAD else ("out", "moments")
