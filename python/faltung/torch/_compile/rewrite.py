"""The pass: its stages in order, its place among Inductor's settings, and what it reports."""

import collections
import functools
import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import fx
from torch._inductor import config

from .. import _record
from .._intercept import intercepting
from . import buffers, channel_norms, fuse, layout, lift, simplify, steps, together
from .graph import CONV, Graph, UnsupportedGraphError


def rewrite(nodes: fx.Graph) -> list[str]:
    """Changes a graph of Dynamo's in place. Returns what was fused, and what was not and why."""
    if not any(node.target is CONV for node in nodes.nodes):
        return []
    try:
        graph = Graph(nodes)
        lift.check_devices(graph)
    except UnsupportedGraphError as error:
        return [f"nothing is fused: {error}"]
    simplify.simplify(graph)
    lift.lift(graph)
    channel_norms.lift(graph)
    fuse.fuse(graph)
    layout.choose(graph)
    buffers.join(graph)
    fuse.share_moments(graph)
    fuse.take_input_norms(graph)
    lines = collections.Counter([*map(fuse.describe, graph.ours()), *graph.notes])
    layout.lay_out_operands(graph)
    layout.restore_strides(graph)
    together.round_weights(graph)
    together.count_batches(graph)
    return [f"{count} x {line}" for line, count in lines.items()]


def report(model: Callable[..., Any], args: Any, kwargs: Any, fast_transforms: bool) -> list[str]:
    """The lines of `rewrite` for the model as if converted. It runs once, without Inductor."""
    lines: list[str] = []

    def backend(module: fx.GraphModule, _: Any) -> Any:
        lines.extend(rewrite(module.graph))
        module.recompile()
        return module.forward

    def call() -> None:
        intercepting(fast_transforms, model, args, kwargs)

    try:
        torch.compile(call, backend=backend, dynamic=False)()
    finally:
        torch._C._dynamo.eval_frame.reset_code(call.__code__)  # or it would reach Dynamo's limit
    return lines


class _Passes:
    """The user's own passes, and then ours."""

    def __init__(self, theirs: Sequence[Callable[[fx.Graph], None]] = ()) -> None:
        self.theirs = theirs

    def __call__(self, nodes: fx.Graph) -> None:
        for each in self.theirs:
            each(nodes)
        for line in rewrite(nodes):
            _record.log(f"compile: {line}")

    def __reduce__(self) -> tuple[Any, ...]:
        """For the caches' keys, which already hold the graph that the passes have made."""
        return _Passes, ()


def with_our_pass(settings: dict[str, Any]) -> dict[str, Any]:
    """Inductor's settings for one compilation."""
    theirs = settings.get("pre_grad_custom_pass", config.pre_grad_custom_pass) or []

    passes = _Passes(theirs if isinstance(theirs, list | tuple) else [theirs])
    name = "unsafe_marked_cacheable_functions"
    cacheable = {f"{step.__module__}.{step.__name__}": _digest() for step in steps.ALL}
    ours = {
        "pre_grad_custom_pass": passes,
        name: settings.get(name, getattr(config, name)) | cacheable,
    }
    if hasattr(config, "pre_grad_pass_timing"):  # the caches are to see the rewritten graph
        ours["pre_grad_pass_timing"] = "early"
    return settings | ours


@functools.cache
def _digest() -> str:
    """Of all Python that a graph may have been traced through. It is in the caches' keys."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
