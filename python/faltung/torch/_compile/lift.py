"""Turns convolutions and norms into the calls of steps.py, which can take on their neighbours."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ... import _shapes
from .. import _kernel
from .._binding import DeviceError
from .._layer import FORWARD, Layer
from .._units import outdone
from . import steps
from .graph import (
    CONV,
    Graph,
    UnsupportedGraphError,
    bound,
    is_constant,
    is_plain_image,
    is_tensor,
    value,
)

HALVES = torch.float16, torch.bfloat16

_KINDS: dict[Any, str] = {F.batch_norm: "batch", F.instance_norm: "instance", F.group_norm: "group"}


def check_devices(graph: Graph) -> None:
    """Unlike the plain operators, a fused call cannot be left to PyTorch when it runs."""
    for node in graph.calls(CONV):
        if not is_tensor(node):
            raise UnsupportedGraphError("the graph is not Dynamo's")
        try:
            _kernel.settings_for(value(node))
        except DeviceError as error:
            raise UnsupportedGraphError(str(error)) from None


def lift(graph: Graph) -> None:
    casts = any(getattr(node.target, "__name__", "") == "_enter_autocast" for node in graph)
    for node in graph.calls(CONV):
        _lift_conv(graph, node, casts or torch._C._is_any_autocast_enabled())
    devices = {value(node).device for node in graph.calls(steps.conv)}
    for node in graph.calls(*_KINDS):
        if value(node).device in devices:
            _lift_norm(graph, node)
    for node in graph.calls(F.interpolate):
        if value(node).device in devices:
            _lift_linear_upsampling(graph, node)


def fits_beside(operand: Node | None, *dtypes: torch.dtype) -> bool:
    """Whether the library takes a per-channel tensor beside images of these types."""
    allowed = {*dtypes, torch.float32} if {*dtypes} & {*HALVES} else {*dtypes}
    return operand is None or (value(operand).dim() == 1 and value(operand).dtype in allowed)


def _lift_conv(graph: Graph, node: Node, may_cast: bool) -> None:
    if node.kwargs or not is_constant(node.args[3:]):
        graph.notes.append("convolution stays alone: its geometry is dynamic")
        return
    x, w, bias, *fields = node.args
    layer, dtype = Layer(*fields), value(node).dtype  # type: ignore[arg-type]
    types = {value(each).dtype for each in (x, w, bias) if each is not None}
    if not all(map(is_plain_image, (x, w, node))):
        graph.notes.append("convolution stays alone: it may be empty")
        return
    if types != {dtype} and not (may_cast and dtype in HALVES and torch.float64 not in types):
        return
    if value(node).is_cpu and (reason := outdone(FORWARD, dtype, value(w).shape, layer)):
        graph.notes.append(f"convolution stays alone: {reason}")
        return
    axes = value(w).dim() - 2
    geometry = layer.keywords(axes)
    if not layer.padding:
        geometry["padding"] = _shapes.pairs(geometry["padding"], axes)
    options = {"allow_tf32": layer.allow_tf32, "fast_transforms": layer.fast_transforms}
    lifted = graph.add(
        node, steps.conv, like=node, x=x, w=w, bias=bias, dtype=dtype, **geometry, **options
    )
    graph.replace(node, lifted)


def _lift_norm(graph: Graph, node: Node) -> None:
    """A frozen norm stays: it is pointwise, and so Inductor's unless a convolution takes it."""
    given, kind = bound(node), _KINDS[node.target]
    x = given["input"]
    if is_frozen(node) or not is_plain_image(x):
        return
    running = given.get("running_mean"), given.get("running_var")
    numbers = given["eps"], given.get("num_groups", 1), given.get("momentum", 0)
    dtypes = {value(x).dtype, value(node).dtype}
    reason = None
    if not is_constant(numbers) or None in numbers or not 0 <= given["eps"] < math.inf:
        reason = "its epsilon, groups or momentum are dynamic"
    elif running.count(None) == 1:
        reason = "it has only one of the running statistics"
    elif not all(fits_beside(each, *dtypes) for each in (given["weight"], given["bias"], *running)):
        reason = "its parameters have another type"
    elif len(dtypes) > 1 and not (torch.float32 in dtypes and dtypes & {*HALVES}):
        reason = "its result has another type"
    if reason:
        graph.notes.append(f"{kind} norm is left to Inductor: {reason}")
        return
    keywords: dict[str, Any] = {"kind": kind, "groups": numbers[1], "epsilon": float(numbers[0])}
    if running[0] is not None:
        keywords |= {"running": running, "momentum": numbers[2]}
    operands = {"x": x, "weight": given["weight"], "bias": given["bias"]}
    lifted = graph.add(node, steps.norm, like=node, **operands, dtype=value(node).dtype, **keywords)
    graph.replace(node, lifted)


def upsampling_factors(resize: Node) -> list[int] | None:
    """Those of a call of F.interpolate, if each is 1 or 2."""
    given = bound(resize)
    small, large = value(given["input"]).shape[2:], value(resize).shape[2:]
    if given["scale_factor"] is None:
        factors = [
            next((n for n in (1, 2) if statically_known_true(n * a == b)), 0)
            for a, b in zip(small, large, strict=True)
        ]
    else:
        factors = _shapes.per_axis("scale_factor", given["scale_factor"], len(small))
    fits = all(factor in (1, 2) for factor in factors) and is_plain_image(resize)
    return [int(factor) for factor in factors] if fits else None


def _lift_linear_upsampling(graph: Graph, node: Node) -> None:
    given, factors = bound(node), upsampling_factors(node)
    plain = given["mode"].endswith("linear") and not (given["align_corners"] or given["antialias"])
    if plain and factors:
        operands = given["input"], factors, value(node).dtype
        graph.replace(node, graph.add(node, steps.linear_upsampling, *operands, like=node))
        graph.notes.append("linear upsampling runs as a convolution")


def is_frozen(node: Node) -> bool:
    """Whether it is a call of a norm by its running statistics."""
    if node.op != "call_function" or node.target not in _KINDS:
        return False
    given = bound(node)
    return not given.get("training", given.get("use_input_stats", True))
