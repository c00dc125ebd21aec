"""Shows what converting a model would gain, layer by layer."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .. import _conv, _plans
from ..bench import timing
from . import _convert, _enable, _intercept, _kernel, _record, _route
from ._example import arguments_of, forked_generators
from ._layer import Layer
from ._layers import FaltungLayer


@dataclass(frozen=True)
class LayerComparison:
    """One kind of call of one module. Times are those of all its calls, in seconds.

    An error is the relative L2 error of the first sample's output, against float64. If Faltung
    does not get the call, `missed` says why, and its own two figures are None. Where
    `fast_transforms` should make the forward pass several times as fast, the last field tells.
    """

    name: str
    shape: tuple[int, ...]  # of the input
    calls: int
    torch_seconds: float
    torch_error: float | None
    seconds: float | None = None
    error: float | None = None
    missed: str | None = None
    fast_transforms_gain: float | None = None


@dataclass(frozen=True)
class Comparison:
    layers: tuple[LayerComparison, ...]
    unused: tuple[str, ...]  # convolution modules that made no call
    fusions: tuple[str, ...] = ()  # of a compiled model: what is fused, and what is not and why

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
        gains = [
            f"  {each.name}: about {each.fast_transforms_gain:.0f} times"
            for each in taken
            if each.fast_transforms_gain
        ]
        lines += ["", "Faster with fast_transforms=True:", *gains] if gains else []
        lines += ["", "Never reached Faltung:", *missed] if missed else []
        fusions = [f"  {line}" for line in self.fusions]
        lines += ["", "Under torch.compile:", *fusions] if fusions else []
        return "\n".join(lines)


def _times(theirs: float, ours: float) -> tuple[str, str, str]:
    return f"{theirs * 1e3:.3f}", f"{ours * 1e3:.3f}", f"{theirs / ours:.2f}"


def compare(
    model: Callable[..., Any], example_input: Any, *, fast_transforms: bool = False
) -> Comparison:
    """Prints, and returns, each convolution's time and error beside PyTorch's.

    The model runs once, and is left as it was. Each layer is then timed on the tensors that it
    got, under the present settings, such as autocast. Times include the gradients that a training
    step would need, unless the call is under torch.no_grad().

    Args:
        model: A module, or any callable that uses some, such as `vae.decode`. If it is a module
            from torch.compile, it runs a second time, to tell what is fused.
        example_input: The model's argument, a tuple of them, or a dict of keyword arguments.
        fast_transforms: As for `convert`.
    """
    if not callable(model):
        raise TypeError(f"model is a {type(model).__name__}; it must be a module or a function")
    args, kwargs = arguments_of(example_input)
    original = getattr(model, "_orig_mod", model)
    model, compiled, fusions = original, original is not model, []
    recorder = _Recorder(model, bool(fast_transforms))
    with forked_generators(), _enable.disabled():
        with recorder.following(), recorder:
            model(*args, **kwargs)
        layers = tuple(_measure(call) for call in recorder.calls.values())
        if compiled:
            from ._compile.rewrite import report  # it loads the compiler

            try:
                fusions = report(model, args, kwargs, bool(fast_transforms))
            finally:
                recorder.restore_buffers()
    called = {layer.name for layer in layers}
    unused = [
        name
        for module, name in recorder.names.items()
        if isinstance(module, nn.modules.conv._ConvNd) and not isinstance(module, FaltungLayer)
    ]
    unused = [name for name in unused if name not in called]
    comparison = Comparison(layers, tuple(unused), tuple(fusions))
    print(comparison)
    return comparison


@dataclass
class _Call:
    name: str
    covered: bool  # by convert
    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: dict[str, Any]
    autocast: Callable[[], Any]
    fast_transforms: bool
    count: int = 0

    def on(self, change: Callable[[Tensor], Any]) -> tuple[list[Any], dict[str, Any]]:
        def changed(value: Any) -> Any:
            return change(value) if isinstance(value, Tensor) else value

        return [*map(changed, self.args)], {k: changed(v) for k, v in self.kwargs.items()}


class _Recorder(TorchFunctionMode):
    """Like any mode that Faltung does not know, it gets PyTorch's calls from converted layers."""

    def __init__(self, model: Callable[..., Any], fast_transforms: bool) -> None:
        super().__init__()
        self.calls: dict[str, _Call] = {}
        self.names: dict[nn.Module, str] = {}
        self._model, self._fast_transforms = model, fast_transforms
        self._thread = threading.get_ident()
        self._buffers: dict[Tensor, Tensor] = {}
        self._offered = False  # the next call has come through Faltung

    @contextlib.contextmanager
    def following(self) -> Iterator[None]:
        """Learns of the modules as they are called, and restores their buffers at the end."""
        owner = getattr(self._model, "__self__", self._model)
        if isinstance(owner, nn.Module):
            self._meet(owner, None)
        hook = nn.modules.module.register_module_forward_pre_hook(self._meet)
        try:
            with hook, _record.listening(self._hear):
                yield
        finally:
            self.restore_buffers()

    def restore_buffers(self) -> None:
        for buffer, saved in self._buffers.items():
            buffer.detach().copy_(saved)

    def _meet(self, module: nn.Module, _: Any) -> None:
        if module in self.names or threading.get_ident() != self._thread:
            return
        taken = set(self.names.values())
        for each, name in _record.names_in(module).items():
            self.names.setdefault(each, f"{name} ({len(self.names)})" if name in taken else name)
        for buffer in module.buffers():
            if not nn.parameter.is_lazy(buffer) and buffer not in self._buffers:
                self._buffers[buffer] = buffer.clone()

    def _hear(self, operation: str, left: str | None) -> None:
        self._offered |= operation == "conv" and threading.get_ident() == self._thread

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in _intercept.CONVOLUTIONS:
            running = _record.running_modules()
            if not (running and isinstance(running[0], FaltungLayer)):
                self._record(running, func, args, kwargs)
            self._offered = False
        return func(*args, **kwargs)

    def _record(
        self, running: list[nn.Module], func: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> None:
        running = [module for module in running if module in self.names]
        name = self.names[running[0]] if running else getattr(self._model, "__name__", "model")
        covered = self._offered or any(map(_convert.is_covered, running))
        device = (args[0] if args else kwargs["input"]).device.type
        state = torch.get_autocast_dtype(device), torch.is_autocast_enabled(device)
        autocast = functools.partial(torch.autocast, device, *state, cache_enabled=False)
        call = _Call(name, covered, func, args, kwargs, autocast, self._fast_transforms)
        call.args, call.kwargs = call.on(
            lambda t: t.detach().clone().requires_grad_(t.requires_grad and torch.is_grad_enabled())
        )
        key = repr((name, func, call.on(lambda t: (t.shape, t.dtype))))
        self.calls.setdefault(key, call).count += 1


def _measure(call: _Call) -> LayerComparison:
    x = call.args[0] if call.args else call.kwargs["input"]
    leaves = [t for t in (*call.args, *call.kwargs.values()) if getattr(t, "requires_grad", False)]

    def forward(converted: bool) -> Tensor:
        fast_transforms = call.fast_transforms if converted else None
        with call.autocast():
            y: Tensor = _intercept.intercepting(
                fast_transforms, call.function, call.args, call.kwargs
            )
        return y

    def step(converted: bool) -> None:
        y = forward(converted)
        if leaves:
            torch.autograd.grad(y, leaves, theirs)

    reasons = [None if call.covered else "convert does not cover this call, though enable() does"]
    theirs = forward(False).detach()
    with _record.listening(lambda _, left: reasons.append(left)):
        ours = forward(True).detach()
    missed = next(filter(None, reasons), None)
    sides = [False] if missed else [False, True]
    device = str(x.device) if x.is_cuda else "cpu"
    seconds = timing.seconds([functools.partial(step, side) for side in sides], device)
    found = functools.partial(LayerComparison, call.name, tuple(x.shape), call.count)
    if missed:
        return found(seconds[0] * call.count, None, missed=missed)

    # As autocast gave them to both sides.
    args, kwargs = call.on(lambda t: t.detach().as_subclass(Tensor).to(theirs.dtype))
    parsed = _intercept.parse(call.function, args, kwargs, False)
    assert parsed
    errors = _errors(*parsed, results=[theirs, ours])
    gain = None if call.fast_transforms else _gain(*parsed)
    times = [each * call.count for each in seconds]
    return found(times[0], errors[0], times[1], errors[1], None, gain)


def _errors(
    axes: int, x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer, results: Sequence[Tensor]
) -> list[float]:
    """PyTorch unfolds the whole input in float64, so the reference is Faltung's."""
    sample = slice(1 if x.dim() == w.dim() else None)
    wide = [each if each is None else each.double() for each in (x[sample], w, bias)]
    exact = _route.convolve(axes, wide[0], wide[1], wide[2], layer)
    assert isinstance(exact, Tensor)
    return [float((each[sample] - exact).norm() / (exact.norm() or 1)) for each in results]


def _gain(axes: int, x: Tensor, w: Tensor, bias: Tensor | None, layer: Layer) -> float | None:
    options = layer.keywords(axes)
    function: Any = _conv.conv_transpose if options.pop("transposed") else _conv.conv
    if not layer.transposed:
        del options["output_padding"]
    if x.is_cuda and layer.allow_tf32 and _kernel.uses_tf32(x):
        options["precision"] = "tf32"
    return _plans.explain(function, x, w, bias, **options).fast_transforms_gain
