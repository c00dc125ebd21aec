"""The passes as the operators torch.ops.faltung.conv, conv_input_grad and conv_weight_grad.

PyTorch's tracers and transforms see these. Each has a kernel at every level of the dispatcher at
which aten::convolution has one, so the levels compose as they do for PyTorch's own operator.
Exported programs name them: a schema may only widen, or gain arguments that have defaults.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.utils import enable_single_level_autograd_function
from torch.autograd import forward_ad

from .. import _shapes
from . import _batching, _kernel, _layout, _pytorch, _record, _route
from ._binding import signature
from ._eager import never_compiled
from ._layer import FORWARD, PASSES, Layer, Pass
from ._watchers import declines, nobody_watches

_native: Any = torch._C

_LAYER = (
    "SymInt[] stride, str padding, SymInt[] sides, SymInt[] dilation, SymInt[] output_padding, "
    "SymInt groups, bool transposed, str padding_mode, bool? channels_last, bool allow_tf32, "
    "bool fast_transforms=False"
)

_AUTOCAST = _native.DispatchKeySet(_native.DispatchKey.AutocastCPU).add(
    _native.DispatchKey.AutocastCUDA
)

library: Any = torch.library.Library("faltung", "DEF")


def _autocast(compute: Pass, x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer) -> Tensor:
    operands = [_route.autocast(each) for each in (x, w, bias)]
    with _native._ExcludeDispatchKeyGuard(_AUTOCAST):
        return _route.operator(compute)(*operands, *layer)


def _vmap(compute: Pass, info: Any, dims: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    layer = Layer(*args[3:])
    (*operands, layer), unfold = _batching.fold(compute, info.batch_size, dims, args[:3], layer)
    return unfold(_route.operator(compute)(*operands, *layer))


def _autograd(compute: Pass, first: Tensor, second: Tensor, extra: Any, layer: Layer) -> Tensor:
    """Under torch.func, this is called for each level that differentiates, and once below all."""
    operands = first, second, extra if compute is FORWARD else None
    plain = nobody_watches() and signature(*operands)
    reason = None if plain else declines(operands)
    if reason:
        _record.note(compute.name, reason)
        return _pytorch.run(compute, first, second, extra, layer)
    if not _native._are_functorch_transforms_active():
        layer = _layout.with_layout(first, second, extra, layer)  # a compiled graph relies on it
    if compute is FORWARD:
        first = _route.to_be_saved(first, second, extra, layer)
    if plain:
        return _route.differentiate(first, second, extra, (compute, layer, _kernel.run, False))
    modes = torch.is_grad_enabled(), _native._is_fwd_grad_enabled()

    def below(*_: Any) -> Tensor:
        """A Function turns both modes off, but the outer levels need them."""
        with (
            torch.set_grad_enabled(modes[0]),
            forward_ad._set_fwd_grad_enabled(modes[1]),
            _native._AutoDispatchBelowAutograd(),
        ):
            return _route.operator(compute)(first, second, extra, *layer)

    with enable_single_level_autograd_function():
        return _route.differentiate(first, second, extra, (compute, layer, below, False))


def _device(compute: Pass, first: Tensor, second: Tensor, extra: Any, layer: Layer) -> Tensor:
    found, plain = _kernel.as_plain(first, second, extra if compute is FORWARD else None)
    if found is None:
        _record.note(compute.name, declines((first, second)) or "an operand is empty")
        return _pytorch.run(compute, first, second, extra, layer)
    call = plain[0], plain[1], plain[2] if compute is FORWARD else extra
    return _kernel.run(compute, *call, _layout.with_layout(*call, layer))


def _fake(compute: Pass, first: Tensor, second: Tensor, extra: Any, layer: Layer) -> Tensor:
    """PyTorch's own rule gives the shape, and its errors. With Faltung's forms of padding, it would
    tie a dynamic graph to some sizes."""
    axes, shape = second.dim() - 2, extra
    if compute is FORWARD and layer.is_pytorchs(axes):
        shape = _pytorch.forward(axes, first, second, extra, layer).shape
    elif compute is FORWARD:
        shape = _shapes.output_shape(layer.keywords(axes), first.shape, second.shape)
    return _layout.empty(
        first, shape, _layout.with_layout(first, second, extra, layer).channels_last
    )


def _bound(kernel: Callable[..., Tensor], compute: Pass) -> Callable[..., Tensor]:
    @never_compiled
    def call(first: Tensor, second: Tensor, extra: Any, *layer: Any) -> Tensor:
        return kernel(compute, first, second, extra, Layer(*layer))

    return call


def _define(compute: Pass) -> None:
    extra = f"{'Tensor?' if compute is FORWARD else 'SymInt[]'} {compute.extra}"
    operands = f"Tensor {compute.first}, Tensor {compute.second}, {extra}"
    name = f"faltung::{compute.name}"
    tags = [torch.Tag.pt2_compliant_tag]
    torch.library.define(name, f"({operands}, {_LAYER}) -> Tensor", lib=library, tags=tags)
    for key in ("AutocastCPU", "AutocastCUDA") if compute is FORWARD else ():
        library.impl(name, _bound(_autocast, compute), key)
    torch.library.register_vmap(name, functools.partial(_vmap, compute), lib=library)
    library.impl(name, _bound(_autograd, compute), "Autograd")
    library.impl(name, _bound(_device, compute), "CompositeExplicitAutograd")
    torch.library.register_fake(name, _bound(_fake, compute), lib=library)


for _each in PASSES.values():
    _define(_each)
