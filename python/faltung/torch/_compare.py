"""Shows what converting a model would gain, layer by layer."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..bench import timing
from . import _convert, _enable, _intercept
from ._layers import FaltungLayer


@dataclass(frozen=True)
class LayerComparison:
    """One kind of call of one module. Times are those of all its calls, in seconds.

    An error is the relative L2 error of the first sample's output, against float64. If Faltung
    does not get the call, `missed` says why, and its own two figures are None.
    """

    name: str
    shape: tuple[int, ...]  # of the input
    calls: int
    torch_seconds: float
    torch_error: float | None
    seconds: float | None = None
    error: float | None = None
    missed: str | None = None


@dataclass(frozen=True)
class Comparison:
    layers: tuple[LayerComparison, ...]
    unused: tuple[str, ...]  # convolution modules that made no call

    def __str__(self) -> str:
        rows = [("layer", "input", "PyTorch ms", "Faltung ms", "speed-up", "PyTorch error", "ours")]
        taken = [each for each in self.layers if each.seconds]
        for each in taken:
            name = each.name + (f" (x{each.calls})" if each.calls > 1 else "")
            times = _times(each.torch_seconds, each.seconds or 0)
            errors = f"{each.torch_error:.1e}", f"{each.error:.1e}"
            rows.append((name, "x".join(map(str, each.shape)), *times, *errors))
        if taken:
            totals = sum(e.torch_seconds for e in taken), sum(e.seconds or 0 for e in taken)
            rows.append(("all of these", "", *_times(*totals), "", ""))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip()
            for row in rows
        ]
        missed = [f"  {each.name}: {each.missed}" for each in self.layers if each.missed]
        missed += [f"  {name}: it made no convolution for this input" for name in self.unused]
        return "\n".join([*lines, "", "Never reached Faltung:", *missed] if missed else lines)


def _times(theirs: float, ours: float) -> tuple[str, str, str]:
    return f"{theirs * 1e3:.3f}", f"{ours * 1e3:.3f}", f"{theirs / ours:.2f}"


def compare(model: nn.Module, example_input: Any) -> Comparison:
    """Prints, and returns, each convolution's time and error beside PyTorch's.

    The model runs once, and is left as it was. Each layer is then timed on the tensors that it
    got, under the present settings, such as autocast. Times include the gradients that a training
    step would need, unless the call is under torch.no_grad().

    Args:
        example_input: The model's argument, a tuple of them, or a dict of keyword arguments.
    """
    args = example_input if isinstance(example_input, tuple) else (example_input,)
    args, kwargs = ((), example_input) if isinstance(example_input, dict) else (args, {})
    recorder = _Recorder()
    with _on_pytorch(model):
        with recorder.following(model), recorder:
            model(*args, **kwargs)
        layers = tuple(_measure(call) for call in recorder.calls.values())
    called = {layer.name for layer in layers}
    names = [
        _label(name, module)
        for name, module in model.named_modules()
        if isinstance(module, nn.modules.conv._ConvNd) and not isinstance(module, FaltungLayer)
    ]
    comparison = Comparison(layers, tuple(name for name in names if name not in called))
    print(comparison)
    return comparison


def _label(name: str, module: nn.Module) -> str:
    return name or type(module).__name__


@contextlib.contextmanager
def _on_pytorch(model: nn.Module) -> Iterator[None]:
    """Sets any conversion aside. It then restores that, the buffers and the random generators."""
    converted = [module for module in _convert.modules_of(model) if _convert.is_converted(module)]
    buffers = [
        (buffer, buffer.clone()) for buffer in model.buffers() if not nn.parameter.is_lazy(buffer)
    ]
    devices = {each.device for each in model.parameters() if each.is_cuda}
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng(devices=devices))
        if _enable.is_enabled():
            _enable.disable()
            stack.callback(_enable.enable)
        _convert.revert(model)
        for module in converted:
            stack.callback(_convert.convert_module, module)
        for buffer, saved in buffers:
            stack.callback(buffer.detach().copy_, saved)
        yield


@dataclass
class _Call:
    name: str
    covered: bool  # by convert
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    autocast: Callable[[], Any]
    count: int = 0

    def on(self, change: Callable[[Tensor], Tensor]) -> tuple[list[Any], dict[str, Any]]:
        def changed(value: Any) -> Any:
            return change(value) if isinstance(value, Tensor) else value

        return [*map(changed, self.args)], {k: changed(v) for k, v in self.kwargs.items()}


class _Recorder(TorchFunctionMode):
    def __init__(self) -> None:
        self.calls: dict[str, _Call] = {}
        self._running: list[tuple[str, nn.Module]] = []

    @contextlib.contextmanager
    def following(self, model: nn.Module) -> Iterator[None]:
        def enter(name: str, module: nn.Module, _: Any) -> None:
            self._running.append((_label(name, module), module))

        def leave(*_: Any) -> None:
            self._running.pop()

        with contextlib.ExitStack() as stack:
            for name, module in model.named_modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    hook = functools.partial(enter, name)
                    stack.callback(module.register_forward_pre_hook(hook).remove)
                    stack.callback(module.register_forward_hook(leave).remove)
            yield

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _intercept.STAND_INS and self._running:
            self._record(func, args, kwargs)
        return func(*args, **kwargs)

    def _record(self, func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
        device = (args[0] if args else kwargs["input"]).device.type
        state = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
        covered = any(_convert.may_convolve(module) for _, module in self._running)
        autocast = functools.partial(torch.autocast, device, *state, cache_enabled=False)
        call = _Call(self._running[-1][0], covered, func, args, kwargs, autocast)
        call.args, call.kwargs = call.on(
            lambda t: t.detach().clone().requires_grad_(t.requires_grad and torch.is_grad_enabled())
        )
        key = repr((call.name, func, call.on(lambda t: (t.shape, t.dtype))))  # type: ignore[arg-type, return-value]
        self.calls.setdefault(key, call).count += 1


def _measure(call: _Call) -> LayerComparison:
    x = call.args[0] if call.args else call.kwargs["input"]
    leaves = [t for t in (*call.args, *call.kwargs.values()) if getattr(t, "requires_grad", False)]
    with call.autocast():
        theirs = call.function(*call.args, **call.kwargs).detach()
        ours = _intercept.attempt(call.function, call.args, call.kwargs)
    if not call.covered:
        ours = "convert does not cover this module, though enable() does"

    def step(function: Callable[..., Tensor]) -> None:
        with call.autocast():
            y = function(*call.args, **call.kwargs)
        if leaves:
            torch.autograd.grad(y, leaves, theirs)

    missed = isinstance(ours, str)
    sides = [call.function] if missed else [call.function, _intercept.STAND_INS[call.function]]
    device = str(x.device) if x.is_cuda else "cpu"
    seconds = timing.seconds([functools.partial(step, side) for side in sides], device)
    found = functools.partial(LayerComparison, call.name, tuple(x.shape), call.count)
    if missed:
        return found(seconds[0] * call.count, None, missed=ours)
    errors = _errors(call, x, [theirs, ours.detach()])
    return found(seconds[0] * call.count, errors[0], seconds[1] * call.count, errors[1])


def _errors(call: _Call, x: Tensor, results: Sequence[Tensor]) -> list[float]:
    """PyTorch unfolds the whole input in float64, so the reference is Faltung's."""
    weight = call.args[1] if len(call.args) > 1 else call.kwargs["weight"]
    sample = slice(1 if x.dim() == weight.dim() else None)
    dtype = results[0].dtype
    args, kwargs = call.on(lambda t: (t[sample] if t is x else t).detach().to(dtype).double())
    exact = _intercept.STAND_INS[call.function](*args, **kwargs)
    return [float((each[sample] - exact).norm() / (exact.norm() or 1)) for each in results]
