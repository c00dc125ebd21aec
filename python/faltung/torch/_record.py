"""Tells who computed which call: to FALTUNG_LOG, and to `record`."""

import collections
import contextlib
import functools
import inspect
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from . import _rehearsal
from ._binding import is_logging

listeners: list[Callable[[str, str | None], None]] = []


def note(operation: str, left: str | None) -> None:
    """`left` is why the call is left to PyTorch, or None if Faltung has computed it."""
    if torch.compiler.is_dynamo_compiling() or threading.get_ident() in _rehearsal.threads:
        return
    for listener in listeners:
        listener(operation, left)
    if left:
        log(f"{operation} is left to PyTorch: {left}")


def log(line: str) -> None:
    """Under FALTUNG_LOG, prints the line once."""
    if is_logging():
        _log_once(line)


def note_fusion(steps: Sequence[object]) -> None:
    """The names of the steps that ran as one, among which None is ignored."""
    if listeners or is_logging():
        names = [step for step in steps if isinstance(step, str)]
        if len(names) > 1:
            note("+".join(names), None)
            log(f"fused {'+'.join(names)}")


@functools.lru_cache(maxsize=1024)
def _log_once(line: str) -> None:
    print(f"faltung: torch: {line}", file=sys.stderr)


@contextlib.contextmanager
def listening(listener: Callable[[str, str | None], None]) -> Iterator[None]:
    listeners.append(listener)
    try:
        yield
    finally:
        listeners.remove(listener)


def as_call_of(self: nn.Module, function: Callable[..., Any], *args: Any) -> Any:
    """Calls a function that does the module's work."""
    return function(*args)


def running_modules() -> list[nn.Module]:
    """Those that this thread is in a call of, the innermost first."""
    modules, frame = [], inspect.currentframe()
    while frame:
        if frame.f_code in (nn.Module._wrapped_call_impl.__code__, as_call_of.__code__):
            modules.append(frame.f_locals["self"])
        frame = frame.f_back
    return modules


def names_in(model: nn.Module) -> dict[nn.Module, str]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"model is a {type(model).__name__}; it must be a torch.nn.Module")
    return {module: name or type(module).__name__ for name, module in model.named_modules()}


@dataclass(frozen=True)
class Call:
    """One pass of a convolution or a norm that was offered to Faltung, or a fusion."""

    layer: str  # empty in a backward pass, in a compiled graph and outside the model
    operation: str  # such as conv, conv_input_grad, norm or conv+norm+relu
    left: str | None  # why PyTorch computed it, or None if Faltung did


@dataclass(frozen=True)
class Record:
    layers: tuple[str, ...]  # the model's convolution modules
    calls: list[Call]

    @property
    def unseen(self) -> tuple[str, ...]:
        """The layers from which Faltung was offered no call."""
        seen = {call.layer for call in self.calls}
        return tuple(name for name in self.layers if name not in seen)

    def __str__(self) -> str:
        rows = [
            (
                call.layer or "-",
                f"{count} x {call.operation} "
                + (f"by PyTorch: {call.left}" if call.left else "by Faltung"),
            )
            for call, count in collections.Counter(self.calls).items()
        ]
        rows += [(name, "not called, not converted, or compiled") for name in self.unseen]
        width = max((len(name) for name, _ in rows), default=0)
        return "\n".join(f"{name:{width}}  {text}" for name, text in rows)


@contextlib.contextmanager
def record(model: nn.Module) -> Iterator[Record]:
    """Notes, for all threads, which calls Faltung computes and which it leaves to PyTorch.

    It changes nothing in how they run. `model` gives the layers their names.
    """
    names = names_in(model)
    layers = [name for each, name in names.items() if isinstance(each, nn.modules.conv._ConvNd)]
    found = Record(tuple(layers), [])

    def add(operation: str, left: str | None) -> None:
        layer = next((names[module] for module in running_modules() if module in names), "")
        found.calls.append(Call(layer, operation, left))

    with listening(add):
        yield found
