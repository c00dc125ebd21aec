"""Gathers the small steps that each layer has. A launch for each would cost a small network more
than its convolutions do."""

import operator
from typing import Any

import torch
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from . import steps
from .graph import Graph, axis_order, name_of, value

# In 16 bits, weights whose sizes are multiples of this stay aligned for TMA in one buffer.
_ALIGNED_ELEMENTS = 8

# They pass through a float32 copy of this many elements at most.
_MOST_ROUNDED_AT_ONCE = 1 << 24


def _start(graph: Graph) -> Node:
    return next(node for node in graph if node.op != "placeholder")


def _is_ready(graph: Graph, tensor: Node, start: Node) -> bool:
    return tensor < start and not graph.is_written(tensor)


def fold_frozen_norms(graph: Graph) -> None:
    """Each becomes a scale and a bias of its convolution."""
    start = _start(graph)
    groups: dict[Any, list[Node]] = {}
    for conv in graph.calls(steps.conv):
        if "frozen" in conv.kwargs:
            tensors = _frozen_operands(conv)
            given: dict[str, Any] = conv.kwargs
            early = all(_is_ready(graph, each, start) for each in tensors if each)
            kinds = tuple(each and (value(each).dtype, value(each).device) for each in tensors)
            key = (kinds, given["dtype"], given["frozen"][4]) if early else conv
            groups.setdefault(key, []).append(conv)
    for key, convs in groups.items():
        place = key if isinstance(key, Node) else start
        columns = [list(column) for column in zip(*map(_frozen_operands, convs), strict=True)]
        epsilon = convs[0].kwargs["frozen"][4]  # type: ignore[index]
        double = convs[0].kwargs["dtype"] is torch.float64
        folded = graph.add(place, steps.fold, *columns, epsilon=epsilon, double=double)
        for index, conv in enumerate(convs):
            scale, bias = (graph.add(conv, operator.getitem, folded, 2 * index + i) for i in (0, 1))
            rest = {name: each for name, each in conv.kwargs.items() if name != "frozen"}
            conv.kwargs = rest | {"scale": scale, "bias": bias}


def _frozen_operands(conv: Node) -> list[Any]:
    given: dict[str, Any] = conv.kwargs
    return [*given["frozen"][:4], given["bias"]]


def round_weights(graph: Graph) -> None:
    """Under autocast, the backward pass gets a 16-bit copy of each weight. So as in PyTorch, an
    optimiser may change the weight before that pass."""
    start = _start(graph)
    readers: dict[tuple[Any, Any], list[Node]] = {}
    for conv in graph.calls(steps.conv):
        w: Any = conv.kwargs["w"]
        if _is_saved_rounded(conv) and _is_ready(graph, w, start):
            readers.setdefault((w, conv.kwargs["dtype"]), []).append(conv)

    groups: dict[Any, list[Node]] = {}
    elements = 0
    for w, dtype in readers:
        elements += value(w).numel()
        key = value(w).device, dtype, elements // _MOST_ROUNDED_AT_ONCE
        groups.setdefault(key, []).append(w)
    for (_, dtype, _), weights in groups.items():
        orders = [axis_order(value(w)) for w in weights]
        rounded = graph.add(start, steps.round_all, weights, orders, dtype)
        for index, w in enumerate(weights):
            copy = graph.add(start, operator.getitem, rounded, index)
            for conv in readers[w, dtype]:
                conv.update_kwarg("rounded", copy)


def _is_saved_rounded(conv: Node) -> bool:
    w = value(conv.kwargs["w"])
    return (
        w is not None
        and w.dtype is torch.float32 is not conv.kwargs["dtype"]
        and any(y.requires_grad for y in tree_leaves(value(conv)))
        and isinstance(w.numel(), int)
        and statically_known_true(w.numel() % _ALIGNED_ELEMENTS == 0)
        and is_non_overlapping_and_dense_or_false(w)
    )


def count_batches(graph: Graph) -> None:
    """Each batch norm in training adds 1 to a counter that nothing else in the graph reads."""
    groups: dict[torch.device, list[Node]] = {}
    for node in graph:
        if name_of(node) == "add_" and not (node.users or node.kwargs) and node.args[1:] == (1,):
            counter: Any = node.args[0]
            is_counter = value(counter).dtype is torch.int64 and value(counter).dim() == 0
            if is_counter and counter.op == "placeholder" and _is_alone(graph, counter):
                groups.setdefault(value(counter).device, []).append(node)
    for nodes in groups.values():
        graph.add(nodes[-1], torch._foreach_add_, [node.args[0] for node in nodes], 1)
        for node in nodes:
            graph.fx.erase_node(node)


def _is_alone(graph: Graph, counter: Node) -> bool:
    inputs = graph.fx.find_nodes(op="placeholder")
    return len(counter.users) == 1 and sum(graph.is_alias(each, counter) for each in inputs) == 1
