"""Takes every convolution of the process, by standing in for the kernels of PyTorch's operators.

All above a kernel stays PyTorch's own: autograd, autocast, torch.func, tensor subclasses and the
compiler. That holds for all threads, and costs other operators nothing.
"""

import functools
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from . import _kernels
from ._functional import describe
from ._intercept import declines, report
from ._kernels import FORWARD, INPUT_GRAD, WEIGHT_GRAD, Layer, RefusedError
from ._layout import in_layout, is_channels_last

_lock = threading.Lock()
_overrides: list[torch.library.Library] = []  # one while enabled


def enable() -> None:
    """Makes Faltung compute the convolutions of the whole process, until `disable`."""
    with _lock, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        if _overrides:
            return
        library: Any = torch.library.Library("aten", "IMPL")
        for name, kernel, keys in _KERNELS:
            for key in keys:
                original = torch.library.get_kernel(f"aten::{name}", key)
                ours = functools.partial(_ours_or, original, name, kernel)
                library.impl(name, ours, key, with_keyset=True)
        _overrides.append(library)


def disable() -> None:
    """Undoes `enable`. Converted models stay converted."""
    with _lock:
        if _overrides:
            _overrides.pop()._destroy()


def is_enabled() -> bool:
    return bool(_overrides)


def _ours_or(original: Any, name: str, kernel: Callable[..., Any], keys: Any, *args: Any) -> Any:
    try:
        return kernel(*args)
    except RefusedError as error:
        report(name, str(error))
    return original.call_boxed(keys, *args)


def _layer(x: Tensor, w: Tensor, bias: Tensor | None, geometry: Sequence[Any]) -> Layer:
    """`geometry` is that of aten::convolution."""
    if reason := declines((x, w, bias)):
        raise RefusedError(reason)
    if x.dim() != w.dim():
        raise RefusedError("the input has no batch axis")
    stride, padding, dilation, transposed, output_padding, groups = geometry
    layer = describe(stride, padding, dilation, groups, transposed, output_padding)
    layer["channels_last"] = _gives_channels_last(x, w, bias, geometry)
    return layer


def _gives_channels_last(
    x: Tensor, w: Tensor, bias: Tensor | None, geometry: Sequence[Any]
) -> bool:
    """Compiled code relies on the strides that PyTorch's choice of back end would have given."""
    lifted = (x, w) if x.dim() > 3 else (x.new_empty(0), w.unsqueeze(2))
    if not (is_channels_last(lifted[0]) or is_channels_last(lifted[1])):
        return False
    native: Any = torch._C
    backend = native._select_conv_backend(x, w, bias, *geometry)
    lifted = (x, w) if x.dim() > 3 else (x.contiguous().unsqueeze(2), lifted[1])
    layout = native._conv_determine_backend_memory_format(*lifted, backend)
    return layout is not torch.contiguous_format


def _convolution(x: Tensor, w: Tensor, bias: Tensor | None, *rest: Any) -> Tensor:
    """aten::_convolution has four flags after the geometry."""
    layer = _layer(x, w, bias, rest[:6]) | {"allow_tf32": all(rest[9:])}
    return _kernels.run(FORWARD, x, w, bias, layer)


def _cudnn_convolution(x: Tensor, w: Tensor, *rest: Any) -> Tensor:
    """The transposed operator has an output padding as well."""
    padding, *extra, stride, dilation, groups, _, _, allow_tf32 = rest
    geometry = stride, padding, dilation, bool(extra), extra[0] if extra else [0], groups
    return _kernels.run(
        FORWARD, x, w, None, _layer(x, w, None, geometry) | {"allow_tf32": allow_tf32}
    )


def _backward(dy: Tensor, x: Tensor, w: Tensor, _: Any, *rest: Any) -> tuple[Tensor | None, ...]:
    *geometry, (needs_x, needs_w, needs_bias) = rest
    layer = _layer(x, w, None, geometry)
    dy = in_layout(dy, layer["channels_last"])
    return (
        _kernels.run(INPUT_GRAD, dy, w, x.shape, layer) if needs_x else None,
        _kernels.run(WEIGHT_GRAD, x, dy, w.shape, layer) if needs_w else None,
        _kernels.bias_grad(dy, dy.dtype) if needs_bias else None,
    )


_KERNELS: list[tuple[str, Callable[..., Any], list[str]]] = [
    ("convolution", _convolution, ["CPU", "CUDA"]),
    ("_convolution", _convolution, ["CPU", "CUDA"]),
    ("convolution_backward", _backward, ["CPU", "CUDA"]),
    ("cudnn_convolution", _cudnn_convolution, ["CUDA"]),
    ("cudnn_convolution_transpose", _cudnn_convolution, ["CUDA"]),
]
