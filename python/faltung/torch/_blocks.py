"""Finds the modules that may convolve or normalise by themselves, such as with F.conv2d.

Catching calls costs each operator beneath a module a few microseconds, so others are left alone. A
wrong guess changes no result: it costs that time, or leaves a call to PyTorch.
"""

import dis
import functools
import gc
import inspect
import itertools
import re
import sys
import weakref
from collections.abc import Iterable, Iterator
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch
from torch import nn

from ._intercept import CONVOLUTIONS
from ._norm.calls import NORMS

_NAMES = {function.__name__ for function in CONVOLUTIONS} | {"_conv_forward"}
_NORM_NAMES = {function.__name__ for function in NORMS}
_NAME_IN_PARTS = re.compile(r"conv(_transpose)?([123]d|\{\w*\}d|%[ds]d)?")  # for getattr

# Their code calls no convolution, but through modules of their own.
_UNREAD = {"torch", "numpy", "faltung", *sys.stdlib_module_names}

_by_class: "weakref.WeakKeyDictionary[type, bool]" = weakref.WeakKeyDictionary()


def may_call_faltung(module: nn.Module) -> bool:
    if isinstance(module, nn.modules.conv._ConvNd) or _holds_filter(module):
        return True
    kind = type(module)
    if kind not in _by_class:
        _by_class[kind] = _reach_function([inspect.getattr_static(kind, "forward")], kind)
    held = [value for value in vars(module).values() if callable(value)]
    return _by_class[kind] or _reach_function(held, kind)


def _holds_filter(module: nn.Module) -> bool:
    if not _is_read(type(module).__module__):  # such as the list that weight_norm makes
        return False
    own = itertools.chain(module.parameters(recurse=False), module.buffers(recurse=False))
    return any(3 <= tensor.dim() <= 5 for tensor in own if not nn.parameter.is_lazy(tensor))


def _reach_function(values: list[Any], kind: type) -> bool:
    """Whether these functions, or any that they name, name one of those. Nothing is run."""
    seen: dict[int, Any] = {}
    while values:
        value = values.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, BuiltinFunctionType | FunctionType) and (
            value in CONVOLUTIONS or value in NORMS
        ):
            return True
        if isinstance(value, FunctionType) and _is_read(value.__globals__.get("__name__")):
            codes = list(_codes(value.__code__))
            if any(map(_names_convolution, codes)) or any(map(_names_norm, codes)):
                return True
            values += _named(value, {name for code in codes for name in code.co_names}, kind)
        values += _wrapped(value)
    return False


def _is_read(module_name: Any) -> bool:
    return str(module_name).partition(".")[0] not in _UNREAD


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _names_convolution(code: CodeType) -> bool:
    """`self.conv1d` does not count: it is a layer, or is followed as a method."""
    texts = [each for each in code.co_consts if isinstance(each, str)]
    if "getattr" in code.co_names and any(map(_NAME_IN_PARTS.fullmatch, texts)):
        return True
    if _NAMES.isdisjoint(code.co_names):
        return False
    steps = itertools.pairwise(dis.get_instructions(code))
    return any(
        b.opcode in dis.hasname and b.argval in _NAMES and a.argval != "self" for a, b in steps
    )


def _names_norm(code: CodeType) -> bool:
    """Only as a module's member, since layers and settings often have these names."""
    if _NORM_NAMES.isdisjoint(code.co_names):
        return False
    steps = itertools.pairwise(dis.get_instructions(code))
    return any(
        b.opcode in dis.hasname
        and b.argval in _NORM_NAMES
        and (a.opname == "LOAD_GLOBAL" or a.argval in ("F", "functional", "torch"))
        for a, b in steps
    )


def _named(function: FunctionType, names: set[str], kind: type) -> list[Any]:
    """What the names may stand for: globals, methods, and members of modules and classes."""
    found = [function.__globals__[name] for name in names & function.__globals__.keys()]
    found += _wrapped(function)
    owners, seen = [kind, *found], set()
    for owner in owners:  # it grows
        if isinstance(owner, ModuleType | type) and id(owner) not in seen:
            seen.add(id(owner))
            members = list(_members(owner, names))
            found += members
            owners += members
    return found


def _members(owner: ModuleType | type, names: set[str]) -> Iterator[Any]:
    if isinstance(owner, type) and issubclass(owner, torch.autograd.Function):
        names = names | {"forward"}
    for space in owner.__mro__ if isinstance(owner, type) else [owner]:
        if _is_read(space.__module__ if isinstance(space, type) else vars(space).get("__name__")):
            yield from (vars(space)[name] for name in names & vars(space).keys())


def _wrapped(value: Any) -> Iterable[Any]:
    """What a decorator, a closure, a partial, a table of functions or a callable object holds."""
    if isinstance(value, FunctionType):
        return [*gc.get_referents(*value.__closure__ or ()), *(value.__defaults__ or ())]
    if isinstance(value, MethodType | staticmethod | classmethod):
        return [value.__func__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if type(value) in (list, tuple, dict):
        return filter(inspect.isroutine, list(value.values() if type(value) is dict else value))
    if callable(value) and not isinstance(value, type) and _is_read(type(value).__module__):
        methods = [
            inspect.getattr_static(type(value), name, None) for name in ("__call__", "forward")
        ]
        return [*methods, *filter(callable, getattr(value, "__dict__", {}).values())]
    return []
