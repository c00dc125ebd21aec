"""What a call would do, and compiling or tuning it ahead."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from . import _C, _conv, _matrix, _norm
from ._dispatch import resolve
from ._frameworks import Arguments, Framework
from ._frameworks.base import first_array

_Call: TypeAlias = tuple[int, Arguments, Framework]

_OPERATIONS: dict[Callable[..., object], int] = {
    _conv.conv: _C.CONV,
    _conv.conv_transpose: _C.CONV_TRANSPOSE,
    _conv.conv_input_grad: _C.CONV_INPUT_GRAD,
    _conv.conv_weight_grad: _C.CONV_WEIGHT_GRAD,
    _conv.bias_grad: _C.BIAS_GRAD,
    _matrix.gemm: _C.GEMM,
    _matrix.gemv: _C.GEMV,
    _matrix.ger: _C.GER,
    _norm.norm: _C.NORM,
    _norm.norm_grad: _C.NORM_GRAD,
    _norm.moments: _C.CHANNEL_MOMENTS,
}

_signature = functools.cache(inspect.signature)


@dataclass(frozen=True)
class Candidate:
    """One way to compute a call. Passing f"{algorithm}:{config}" as `algorithm` forces it."""

    algorithm: str
    config: str
    estimate: float  # seconds, by the engine's cost model
    workspace: int  # bytes
    measured: float | None = None  # seconds, if it was timed when this kind of call was tuned


@dataclass(frozen=True)
class Explanation:
    """The plan that a call would use, all candidates (best first), and why engines declined.

    `source` is what chose it: the cost "model", a "search" of this process, or the "store".
    `fast_transforms_gain` is the speed-up expected of that option, where it is several times.
    A call whose result is empty needs no plan: it has no candidates, and `algorithm` is "".
    """

    algorithm: str
    config: str
    workspace: int  # bytes
    candidates: tuple[Candidate, ...]
    declined: Mapping[str, str] = field(hash=False)
    source: str = "model"
    fast_transforms_gain: float | None = None

    def __str__(self) -> str:
        chosen = _label(self.algorithm, self.config)
        labels = [_label(each.algorithm, each.config) for each in self.candidates]
        width = max(map(len, [*labels, *self.declined]), default=0)
        lines = [
            f"{'*' if label == chosen else ' '} {label:{width}}  {_time(each)}  "
            f"{each.workspace:,} bytes of workspace"
            + (f"  (chosen by the {self.source})" if label == chosen else "")
            for label, each in zip(labels, self.candidates, strict=True)
        ]
        lines += [f"  {name:{width}}  declined: {why}" for name, why in self.declined.items()]
        if gain := self.fast_transforms_gain:
            lines.append(f"With fast_transforms=True it would be about {gain:.0f} times as fast.")
        return "\n".join(lines) or "nothing to compute"


def _time(candidate: Candidate) -> str:
    if candidate.measured is None:
        return f"{candidate.estimate * 1e6:10.1f} us estimated"
    return f"{candidate.measured * 1e6:10.1f} us measured "


def _label(algorithm: str, config: str) -> str:
    return f"{algorithm}:{config}" if config else algorithm


def explain(function: Callable[..., object], /, *args: Any, **kwargs: Any) -> Explanation:
    """Tells how `function(*args, **kwargs)` would be computed.

    For example, `print(explain(faltung.conv, x, w, padding=1))`. Like the call itself, it refuses
    bad arguments, and raises UnsupportedError if a named algorithm declines. It compiles and
    computes nothing, except to tune if the call would.
    """
    if not callable(function):
        raise TypeError(
            f"function is a {type(function).__name__}; it must be a function such as faltung.conv, "
            "which its arguments follow"
        )
    context, call = _bind(functools.partial(function, *args, **kwargs))
    with _beside([call]):
        rows = _C.explain(context, call)
    chosen, source = None, "model"
    candidates = []
    declined = {}
    for algorithm, reason, config, estimate, workspace, measured, chooser, _ in rows:
        if reason is not None:
            declined[algorithm] = reason
            continue
        candidates.append(Candidate(algorithm, config, estimate, workspace, measured or None))
        if chooser:
            chosen, source = candidates[-1], chooser
    if not candidates and not declined:
        chosen = Candidate("", "", 0.0, 0)
    if chosen is None:
        reasons = "".join(f"; {name} declines: {why}" for name, why in declined.items())
        raise _C.UnsupportedError(f"no candidate meets this call's options{reasons}")
    return Explanation(
        chosen.algorithm,
        chosen.config,
        chosen.workspace,
        tuple(candidates),
        declined,
        source,
        max((gain for *_, gain in rows), default=0) or None,
    )


def prepare(calls: Iterable[functools.partial[Any]]) -> None:
    """Compiles the kernels of many calls in parallel, and then tunes those with `tune=True`.

    Each is like `functools.partial(faltung.conv, x, w, padding=1)`. Later calls find the kernels
    and the tuning results. No array is read or written.
    """
    if callable(calls):
        raise TypeError("calls is a single call; it must be a list of partials")
    by_context: dict[_C.Context, list[_Call]] = {}
    for partial in calls:
        if not isinstance(partial, functools.partial):
            raise TypeError(f"calls holds a {type(partial).__name__}; each must be a partial")
        context, call = _bind(partial)
        by_context.setdefault(context, []).append(call)
    for context, group in by_context.items():
        with _beside(group):
            _C.prepare(context, tuple(group))


def guess(call: functools.partial[Any]) -> None:
    """Starts to compile the kernels of a call on sketches, once nothing more certain is queued."""
    _C.guess(*_bind(call))


@contextlib.contextmanager
def _beside(calls: Sequence[_Call]) -> Iterator[None]:
    """For calls on one device."""
    arrays = {framework: first_array(arguments) for _, arguments, framework in calls}
    with contextlib.ExitStack() as stack:
        for framework, array in arrays.items():
            stack.enter_context(framework.beside(array))
        yield


def _bind(partial: functools.partial[Any]) -> "tuple[_C.Context, _Call]":
    operation = _OPERATIONS.get(partial.func)
    if operation is None:
        names = ", ".join(f"faltung.{function.__name__}" for function in _OPERATIONS)
        raise TypeError(f"the function is {partial.func!r}; it must be one of {names}")
    bound = _signature(partial.func).bind(*partial.args, **partial.keywords)
    bound.apply_defaults()
    arguments = dict(bound.arguments)
    if operation == _C.NORM_GRAD:
        _norm.spread_out(arguments)
    if arguments.get("input_norm") is not None:
        _conv.spread_input_norm(arguments)
    framework, device = resolve(operation, arguments)
    return framework.context(device), (operation, arguments, framework)
