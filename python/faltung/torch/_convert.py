"""Converts one model. A pair of hooks keeps the interceptor active while a layer runs."""

import itertools
from collections import OrderedDict
from typing import Any, TypeVar

import torch
from torch import nn

from ._intercept import Interceptor
from ._layers import FaltungLayer

Model = TypeVar("Model", bound=nn.Module)

_interceptor = Interceptor()


def convert(model: Model) -> Model:
    """Makes Faltung compute a model's convolutions, and returns that same model.

    Its classes, parameters, hooks and state_dict stay as they are. It covers the subclasses of
    PyTorch's convolution layers, and other modules that hold a tensor with the rank of a filter.
    """
    for module in modules_of(model):
        if may_convolve(module) and not is_converted(module):
            convert_module(module)
    return model


def convert_module(module: nn.Module) -> None:
    module.register_forward_pre_hook(_enter)
    module.register_forward_hook(_leave, prepend=True, always_call=True)
    _hold_tensors_in(module, OrderedDict)


def _hold_tensors_in(module: nn.Module, kind: type) -> None:
    """torch.compile does not notice new hooks, and would reuse what it made of an unconverted model
    of the same class. It does notice the type of these dictionaries."""
    for name in "_parameters", "_buffers":
        module.__dict__[name] = kind(module.__dict__[name])


def revert(model: Model) -> Model:
    """Undoes `convert`, also on a copy of the converted model, and returns the model."""
    for module in filter(is_converted, modules_of(model)):
        _hold_tensors_in(module, dict)
        for hooks in module._forward_pre_hooks, module._forward_hooks:
            for key in [key for key, hook in hooks.items() if hook in (_enter, _leave)]:
                del hooks[key]
                module._forward_hooks_always_called.pop(key, None)
    _drop_interceptors()
    return model


def _drop_interceptors() -> None:
    """After a KeyboardInterrupt PyTorch runs no hook, so a layer that was running has left one."""
    depth = torch._C._len_torch_function_stack()
    for mode in reversed([torch._C._pop_torch_function_stack() for _ in range(depth)]):
        if not isinstance(mode, Interceptor):
            torch._C._push_on_torch_function_stack(mode)


def may_convolve(module: nn.Module) -> bool:
    if isinstance(module, FaltungLayer | torch.jit.ScriptModule):
        return False
    own = itertools.chain(module.parameters(recurse=False), module.buffers(recurse=False))
    ranks = (tensor.dim() for tensor in own if not nn.parameter.is_lazy(tensor))
    return isinstance(module, nn.modules.conv._ConvNd) or any(3 <= rank <= 5 for rank in ranks)


def is_converted(module: nn.Module) -> bool:
    return _enter in module._forward_pre_hooks.values()


def modules_of(model: nn.Module) -> list[nn.Module]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    return list(model.modules())


# Pickled models name these two.


def _enter(module: nn.Module, args: Any) -> None:
    torch._C._push_on_torch_function_stack(_interceptor)


def _leave(module: nn.Module, args: Any, output: Any) -> None:
    """It also runs if an earlier hook has raised, and `_enter` has not."""
    depth = torch._C._len_torch_function_stack()
    if depth and isinstance(torch._C._get_function_stack_at(depth - 1), Interceptor):
        torch._C._pop_torch_function_stack()
