"""Catches PyTorch's own convolution and norm calls, while a converted module runs."""

import contextlib
import inspect
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.overrides import TorchFunctionMode

from . import _record, _route
from ._eager import never_compiled, not_compiled_itself
from ._layer import Layer, listed, new_layer
from ._norm import calls as norms
from ._watchers import has_handler

_native: Any = torch._C

Parsed = tuple[int, Any, Any, Any, Layer] | None


# Each of these takes the arguments of a function of PyTorch's, after the number of its axes and
# `fast_transforms`. It gives those of _route.convolve, or None for a call that PyTorch refuses.


def _conv(
    axes: int,
    fast: bool,
    /,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Parsed:
    name, stride = "", listed(stride)
    if isinstance(padding, str):
        if padding != "valid" and (padding != "same" or any(each != 1 for each in stride)):
            return None
        name, padding = padding if padding == "same" else "", 0
    padding, dilation = listed(padding), listed(dilation)
    layer = new_layer(
        (stride, name, padding, dilation, (0,), groups, False, "zeros", None, True, fast)
    )
    if name and torch.is_grad_enabled() and not is_dynamo_compiling():
        input, layer = _padded_unevenly(input, weight, layer)
    return (axes, input, weight, bias, layer) if len(padding) <= axes else None


def _padded_unevenly(x: Tensor, w: Tensor, layer: Layer) -> tuple[Tensor, Layer]:
    """Where "same" has an odd total, PyTorch saves a padded copy for the backward pass. So the
    input may be overwritten, and a checkpoint that recomputes with PyTorch finds that copy."""
    taps = w.shape[2:]
    dilation = [*layer.dilation] * len(taps) if len(layer.dilation) == 1 else layer.dilation
    totals = [step * (count - 1) for step, count in zip(dilation, taps, strict=True)]
    rest = [side for total in reversed(totals) for side in (0, total % 2)]
    if not any(rest) or x.dim() < len(taps):
        return x, layer
    return F.pad(x, rest), layer._replace(padding="", sides=tuple(each // 2 for each in totals))


def _conv_transpose(
    axes: int,
    fast: bool,
    /,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Parsed:
    geometry = listed(stride), "", listed(padding), listed(dilation), listed(output_padding)
    layer = new_layer((*geometry, groups, True, "zeros", None, True, fast))
    return (axes, input, weight, bias, layer) if len(layer.sides) <= axes else None


def lower(
    _: int,
    fast: bool,
    /,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: int,
    benchmark: bool = False,
    deterministic: bool = False,
    cudnn_enabled: bool = True,
    allow_tf32: bool = True,
) -> Parsed:
    """torch.convolution and torch._convolution. Like the others, they follow the global flags."""
    geometry = listed(stride), "", listed(padding), listed(dilation), listed(output_padding)
    layer = new_layer((*geometry, groups, transposed, "zeros", None, allow_tf32, fast))
    axes = input.dim() - 2
    return (axes, input, weight, bias, layer) if len(layer.sides) <= axes <= 3 else None


def cudnn(
    _: int,
    fast: bool,
    /,
    input: Tensor,
    weight: Tensor,
    padding: Any,
    stride: Any,
    dilation: Any,
    groups: int,
    benchmark: bool,
    deterministic: bool,
    allow_tf32: bool,
) -> Parsed:
    geometry = stride, padding, dilation, False, 0, groups
    return lower(0, fast, input, weight, None, *geometry, allow_tf32=allow_tf32)


def cudnn_transpose(
    _: int,
    fast: bool,
    /,
    input: Tensor,
    weight: Tensor,
    padding: Any,
    output_padding: Any,
    stride: Any,
    dilation: Any,
    groups: int,
    benchmark: bool,
    deterministic: bool,
    allow_tf32: bool,
) -> Parsed:
    geometry = stride, padding, dilation, True, output_padding, groups
    return lower(0, fast, input, weight, None, *geometry, allow_tf32=allow_tf32)


class Signature(NamedTuple):
    parse: Callable[..., Parsed]
    axes: int = 0


CONVOLUTIONS: dict[Callable[..., Any], Signature] = {
    torch.conv1d: Signature(_conv, 1),
    torch.conv2d: Signature(_conv, 2),
    torch.conv3d: Signature(_conv, 3),
    torch.conv_transpose1d: Signature(_conv_transpose, 1),
    torch.conv_transpose2d: Signature(_conv_transpose, 2),
    torch.conv_transpose3d: Signature(_conv_transpose, 3),
    torch.convolution: Signature(lower),
    torch._convolution: Signature(lower),
    torch.cudnn_convolution: Signature(cudnn),
    torch.cudnn_convolution_transpose: Signature(cudnn_transpose),
}


def parse(function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None, fast: bool) -> Parsed:
    parser, axes = CONVOLUTIONS[function]
    try:
        return parser(axes, fast, *args, **kwargs) if kwargs else parser(axes, fast, *args)
    except (TypeError, ValueError):  # such as for `out`
        return None


def _offer(function: Any, args: Any, kwargs: dict[str, Any] | None, fast: bool) -> Tensor | str:
    """Faltung's result, or the reason for none. The call that a layer makes needs no parsing."""
    parser, axes = CONVOLUTIONS[function]
    if parser is _conv and len(args) == 7 and not kwargs:
        x, w, bias, stride, sides, dilation, groups = args
        if tuple is type(stride) is type(sides) is type(dilation) and len(sides) <= axes:
            fields = stride, "", sides, dilation, (0,), groups, False, "zeros", None, True, fast
            return _route.convolve(axes, x, w, bias, new_layer(fields))
    call = parse(function, args, kwargs, fast)
    return _route.convolve(*call) if call else "Faltung does not take these arguments"


# These functions of PyTorch's call a mode without one of their arguments.
_DROPPED = {F.l1_loss: "weight", torch.chain_matmul: "out", Tensor.dim_order: "ambiguity_check"}


def _with_dropped_argument(function: Any, kwargs: dict[str, Any]) -> dict[str, Any]:
    """Takes it from the function's own frame, which is waiting for the mode."""
    name = _DROPPED[function]
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    caller = next((frame for frame in frames if frame.f_code is function.__code__), None)
    return {name: caller.f_locals[name], **kwargs} if caller else kwargs


class Interceptor(TorchFunctionMode):
    """While it is active, a thread's convolutions and norms go to Faltung."""

    def __init__(self, fast_transforms: bool) -> None:
        super().__init__()
        self.fast_transforms = fast_transforms

    @never_compiled
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func in CONVOLUTIONS:
            if types and has_handler(*args[:3]):
                return NotImplemented
            outcome = _offer(func, args, kwargs, self.fast_transforms)
            if type(outcome) is not str:
                return outcome
            if outcome == _route.HANDLER_FIRST:
                return NotImplemented
            _record.note("conv", outcome)
        elif func in norms.NORMS and not is_dynamo_compiling():
            if types and has_handler(*args, *(kwargs or {}).values()):
                return NotImplemented
            outcome = norms.offer(func, args, kwargs)
            if type(outcome) is not str:
                return outcome
            _record.note("norm", outcome)
        elif func in _DROPPED and not is_dynamo_compiling():
            kwargs = _with_dropped_argument(func, kwargs or {})
        return func(*args, **kwargs) if kwargs else func(*args)


_INTERCEPTORS = Interceptor(False), Interceptor(True)  # by fast_transforms


@not_compiled_itself
def intercepting(
    fast_transforms: bool | None, function: Callable[..., Any], args: Any, kwargs: Any
) -> Any:
    """Calls the function under an interceptor or, for None, with the active one set aside."""
    depth = _native._len_torch_function_stack()
    active = _native._get_function_stack_at(depth - 1) if depth else None
    wanted = None if fast_transforms is None else _INTERCEPTORS[1 if fast_transforms else 0]
    if active is wanted or (wanted is None and not isinstance(active, Interceptor)):
        return function(*args, **kwargs)
    if is_dynamo_compiling():
        _allow_in_checkpoints()
    try:  # no `finally`, since Ctrl-C may fall between any two steps
        if wanted is None:
            _native._pop_torch_function_stack()
            result = function(*args, **kwargs)
            _native._push_on_torch_function_stack(active)
        else:
            _native._push_on_torch_function_stack(wanted)
            result = function(*args, **kwargs) if kwargs else function(*args)
            _native._pop_torch_function_stack()
    except BaseException as error:
        if isinstance(error, KeyboardInterrupt):
            _finish_context_managers(error)
        while _native._len_torch_function_stack() > depth:
            _native._pop_torch_function_stack()
        if _native._len_torch_function_stack() < depth:
            _native._push_on_torch_function_stack(active)
        raise
    return result


def _finish_context_managers(error: BaseException) -> None:
    """PyTorch sets a mode aside in a generator. If that was cut off from its `with`, it would put
    the mode back whenever the traceback is dropped."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if frame.f_globals is vars(contextlib):
            frame.clear()


def _allow_in_checkpoints() -> None:
    """There, and in other higher-order operators, Dynamo refuses to change the mode stack, though
    the change is undone at once. It checks only the first change in a graph."""

    def change() -> None:
        _native._push_on_torch_function_stack(_INTERCEPTORS[0])
        _native._pop_torch_function_stack()

    torch._dynamo.utils._disable_side_effect_safety_checks_for_current_subtracer(change)
