"""Converts one model, by marking the modules in whose calls the interceptor is active.

A hook cannot do that, since PyTorch runs none after a KeyboardInterrupt. Nor can a method that is
bound to the module: shallow copies, such as DataParallel's, would call the original. So the class
gets a `_call_impl` that looks for the mark, and that does nothing else for unmarked modules.
"""

import inspect
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.compiler import is_dynamo_compiling
from torch.nn.modules.conv import _ConvNd
from torch.nn.utils.parametrize import type_before_parametrizations

from ._blocks import may_call_faltung
from ._eager import compiles_frames, not_compiled_itself
from ._fusion import sequence
from ._fusion.children import MARK, may_fuse
from ._intercept import intercepting
from ._layers import FaltungLayer
from ._norm import stock as norms
from ._outlook import look_out
from ._record import names_in
from ._stock import only_calls_forward, only_convolves, shortcut
from ._watchers import defeats_dynamo, has_handler

Model = TypeVar("Model", bound=nn.Module)

# Under any function mode these take a slower path, which gives other values at padded positions.
_SHY = nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder


def convert(model: Model, *, fast_transforms: bool = False) -> Model:
    """Makes Faltung compute a model's convolutions and norms, and returns that same model.

    Its classes, parameters, hooks and state_dict stay as they are. It covers the subclasses of
    PyTorch's layers, and other modules whose code calls a convolution or a norm.

    Args:
        fast_transforms: Allows FFTs and large Winograd transforms. They can be several times as
            fast, but spread rounding errors, NaNs and infinities beyond a window.
    """
    for module in names_in(model):
        if is_covered(module):
            _mark(module, bool(fast_transforms))
            for child in module.modules():
                if isinstance(child, _SHY) and not is_covered(child):
                    _mark(child, None)
        elif may_fuse(module):
            _mark(module, bool(fast_transforms), nn.Sequential)
        elif norms.is_worth_marking(module):
            is_stock = type(module).forward in norms.FORWARDS
            base = next(base for base in norms.BASES if isinstance(module, base))
            _mark(module, bool(fast_transforms), base if is_stock else None)
    look_out(model)
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`, also on a copy of the converted model, and returns the model."""
    for module in names_in(model):
        if vars(module).pop(MARK, None):
            _hold_tensors_in(module, dict)
            if isinstance(module._compiled_call_impl, _CompiledEarlier):
                module._compiled_call_impl = module._compiled_call_impl.call
    return model


def is_covered(module: nn.Module) -> bool:
    own_way = isinstance(module, FaltungLayer | torch.jit.ScriptModule) or type(module) is nn.Module
    return (
        not own_way and not isinstance(module, nn.TransformerEncoder) and may_call_faltung(module)
    )


class Mark:
    """Pickled models name this class. Making one prepares the class that is to look for it."""

    on_call: Callable[[Any], None] | None = None  # gets a convolution's input; copies have none

    def __init__(
        self, owner: type[nn.Module], fast_transforms: bool | None, convolves: bool = True
    ) -> None:
        """None for `fast_transforms` sets the interceptor aside. A module that never `convolves` by
        itself is a norm layer or a Sequential, which the compiler sees as it is."""
        self.owner, self.fast_transforms, self.convolves = owner, fast_transforms, convolves
        if "_call_impl" not in vars(owner):
            _look_for_marks(owner)

    def __reduce__(self) -> tuple[Any, ...]:
        return Mark, (self.owner, self.fast_transforms, self.convolves)


def _mark(module: nn.Module, fast_transforms: bool | None, stock: Any = None) -> None:
    """The owner must outlast a change of class, as in lazy layers and copies of traced modules.

    `stock` is the base of a norm layer or a Sequential that has PyTorch's own `forward`.
    """
    if stock:
        vars(module)[MARK] = Mark(stock, fast_transforms, False)
        return
    bases = [base for base in (_ConvNd, torch.fx.GraphModule) if isinstance(module, base)]
    owner = bases[0] if bases else type_before_parametrizations(module)
    vars(module)[MARK] = Mark(owner, fast_transforms)
    _hold_tensors_in(module, OrderedDict)
    compiled = module._compiled_call_impl
    if isinstance(compiled, _CompiledEarlier):
        compiled.fast_transforms = fast_transforms
    elif compiled is not None and inspect.unwrap(compiled) != module._call_impl:
        module._compiled_call_impl = _CompiledEarlier(module, compiled, fast_transforms)


class _CompiledEarlier:
    """Goes around what `Module.compile` made of a `_call_impl` that did not yet look for marks."""

    def __init__(self, module: nn.Module, call: Any, fast_transforms: bool | None) -> None:
        self.module, self.call, self.fast_transforms = module, call, fast_transforms

    @not_compiled_itself
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if has_handler(*args, *kwargs.values()) and not only_convolves(self.module):
            return self.call(*args, **kwargs)  # see defeats_dynamo
        return intercepting(self.fast_transforms, self.call, args, kwargs)


def _hold_tensors_in(module: nn.Module, kind: type) -> None:
    """torch.compile does not notice a new `_call_impl`, and would reuse what it made of an
    unconverted model of the same class. It does notice the type of these dictionaries. One of any
    other type has a job, such as gathering DeepSpeed's shards, and stays."""
    for name in "_parameters", "_buffers":
        if type(vars(module)[name]) in (dict, OrderedDict):
            vars(module)[name] = kind(vars(module)[name])


def _look_for_marks(owner: Any) -> None:
    is_layer, is_sequence = owner is _ConvNd, owner is nn.Sequential
    skip_forward = shortcut if is_layer else norms.shortcut if owner in norms.BASES else None

    @not_compiled_itself
    def _call_impl(self: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        mark = self.__dict__.get(MARK)
        if mark is None:
            return super(owner, self)._call_impl(*args, **kwargs)
        simple = len(args) == 1 and not kwargs
        call = super(owner, self)._call_impl
        if is_dynamo_compiling():
            if not mark.convolves:
                return call(*args, **kwargs)
            stock = simple and is_layer and only_convolves(self)
            if defeats_dynamo(*args, *kwargs.values()) and not stock:
                return call(*args, **kwargs)
        elif is_sequence and not mark.convolves:
            fuses = simple and not compiles_frames() and only_calls_forward(self, call)
            if fuses and sequence.is_fusable(self):
                return sequence.forward(self, args[0])
            return call(*args, **kwargs)
        elif skip_forward:
            if mark.on_call and args:
                mark.on_call(args[0])
            if simple and only_calls_forward(self, call):
                result = skip_forward(self, args[0], mark.fast_transforms)
                if result is not None:
                    return result
                call = self.forward
        return intercepting(mark.fast_transforms, call, args, kwargs)

    _call_impl.looks_for_marks = True  # type: ignore[attr-defined]
    owner._call_impl = _call_impl


# ---- Models that version 0.1 pickled ----


def __getattr__(name: str) -> Any:
    """They have the hooks `_enter` and `_leave` in the place of a mark. Unpickling asks for those
    before it sets the module's state, so from then on that step migrates them."""
    if name not in ("_enter", "_leave"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if nn.Module.__setstate__ is not _set_state_and_migrate:
        nn.Module.__setstate__ = _set_state_and_migrate  # type: ignore[method-assign]
    return _old_hook


_set_state = nn.Module.__setstate__


def _old_hook(*_: Any) -> None:
    """Only tells which modules were converted."""


def _set_state_and_migrate(module: nn.Module, state: dict[str, Any]) -> None:
    _set_state(module, state)  # type: ignore[no-untyped-call]
    for hooks in module._forward_pre_hooks, module._forward_hooks:
        for key in [key for key, hook in hooks.items() if hook is _old_hook]:
            del hooks[key]
            module._forward_hooks_always_called.pop(key, None)
            _mark(module, False)
