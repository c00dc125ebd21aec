"""The passes as the operators torch.ops.faltung.conv, conv_input_grad and conv_weight_grad.

Tracers and tensor subclasses see these. Exported programs name them, so their schemas must stay.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _shapes, _tracing
from . import _flops, _kernels
from ._kernels import FORWARD, PASSES, Layer, Pass, RefusedError
from ._layout import memory_format

# Padding has a name, or else the empty one and two sides for each axis.
_LAYER = (
    "int[] stride, str padding, int[] sides, int[] dilation, int[] output_padding, int groups, "
    "bool transposed, str padding_mode, bool channels_last, bool allow_tf32"
)
_PLAIN = "groups", "transposed", "padding_mode", "channels_last", "allow_tf32"

library = torch.library.Library("faltung", "DEF")


def call(compute: Pass, first: Tensor, second: Tensor, extra: Any, layer: Layer) -> Tensor:
    operator = getattr(torch.ops.faltung, compute.name)
    if not torch.compiler.is_compiling():
        _flops.tell_counters(operator, compute)
    try:
        values = encode(layer, first.dim() - 2)
    except ValueError as error:
        raise RefusedError(str(error)) from None
    result: Tensor = operator.default(first, second, extra, *values)
    return result


def encode(layer: Layer, axes: int) -> list[Any]:
    named = isinstance(layer["padding"], str)
    return [
        _shapes.per_axis("stride", layer["stride"], axes),
        layer["padding"] if named else "",
        [] if named else [side for pair in _shapes.pairs(layer["padding"], axes) for side in pair],
        _shapes.per_axis("dilation", layer["dilation"], axes),
        _shapes.per_axis("output_padding", layer["output_padding"], axes),
        *[layer[name] for name in _PLAIN],
    ]


def decode(values: Sequence[Any]) -> Layer:
    stride, name, sides, dilation, output_padding, *plain = values
    return {
        "stride": stride,
        "padding": name or [sides[i : i + 2] for i in range(0, len(sides), 2)],
        "dilation": dilation,
        "output_padding": output_padding,
        **dict(zip(_PLAIN, plain, strict=True)),
    }


def _kernel(compute: Pass, first: Tensor, second: Tensor, extra: Any, *values: Any) -> Tensor:
    return _kernels.run(compute, first, second, extra, decode(values))


def _fake(compute: Pass, first: Tensor, second: Tensor, extra: Any, *values: Any) -> Tensor:
    layer = decode(values)
    operands = {compute.first: first, compute.second: second, compute.extra: extra}
    _check({name: t for name, t in operands.items() if isinstance(t, Tensor)}, compute, layer)
    shape = _shapes.output_shape(layer, first.shape, second.shape) if compute is FORWARD else extra
    layout = memory_format(first.dim(), layer["channels_last"])
    return torch.empty(shape, dtype=first.dtype, device=first.device, memory_format=layout)


def _check(tensors: dict[str, Tensor], compute: Pass, layer: Layer) -> None:
    """A call on meta tensors never runs. One with symbolic sizes is checked when it does."""
    devices = {name: str(tensor.device) for name, tensor in tensors.items()}
    if len(set(devices.values())) > 1:
        raise RefusedError(f"the operands are on {devices}; all must be on one device")
    if compute is FORWARD and all(type(n) is int for t in tensors.values() for n in t.shape):
        arrays = {k: (str(t.dtype).removeprefix("torch."), t.shape) for k, t in tensors.items()}
        options = {k: v for k, v in layer.items() if k not in ("channels_last", "allow_tf32")}
        try:
            _tracing.check(arrays, options)
        except (TypeError, ValueError) as error:
            raise RefusedError(str(error)) from None


def _define(compute: Pass) -> None:
    extra = f"{'Tensor?' if compute is FORWARD else 'SymInt[]'} {compute.extra}"
    operands = f"Tensor {compute.first}, Tensor {compute.second}, {extra}"
    name = f"faltung::{compute.name}"
    tags = [torch.Tag.pt2_compliant_tag]
    torch.library.define(name, f"({operands}, {_LAYER}) -> Tensor", lib=library, tags=tags)
    torch.library.impl(name, ("cpu", "cuda"), functools.partial(_kernel, compute), lib=library)
    torch.library.register_fake(name, functools.partial(_fake, compute), lib=library)


for _each in PASSES.values():
    _define(_each)
