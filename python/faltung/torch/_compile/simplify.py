"""Removes what hides a pattern: calls that do nothing, and in-place calls that need not be."""

import operator
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_non_overlapping_and_dense_or_false
from torch.fx import Node, map_arg

from . import layout
from .graph import (
    CONV,
    Graph,
    arguments,
    bound,
    changes_modes,
    is_tensor,
    name_of,
    same_sizes,
    value,
)

CASTS = {"to", "type", "type_as", "float", "double", "half", "bfloat16"}

# With dynamic=True, Dynamo makes symbols even of their epsilon, momentum, slope and probability.
_SPECIALISED = {
    *("batch_norm", "instance_norm", "group_norm", "layer_norm", "rms_norm", "normalize"),
    *("leaky_relu", "dropout", "interpolate"),
}
_DROPOUTS = {"dropout", "dropout1d", "dropout2d", "dropout3d"}
_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "truediv": 1}
_OPERATORS = {name: getattr(operator, name[1:]) for name in ("iadd", "isub", "imul", "itruediv")}
_METHODS = {"add_", "sub_", "mul_", "div_", "relu_", "sigmoid_", "tanh_", "clamp_"}
_FUNCTIONS = {"relu_": torch.relu, "leaky_relu_": torch.nn.functional.leaky_relu}


def simplify(graph: Graph) -> None:
    for node in graph:
        if name_of(node) in _SPECIALISED:
            node.args, node.kwargs = map_arg((node.args, node.kwargs), _specialised)
        if _does_nothing(node) and value(node) is value(node.args[0]):
            graph.replace(node, _input(node))
    _make_functional(graph)
    graph.find_writes()
    pinned = layout.pinned_storages(graph)
    for node in graph:
        if _does_nothing(node) and pinned.isdisjoint(graph.storages[node]):
            source = _input(node)
            if not graph.is_written(source):
                graph.changed.update(node.users)
                _drop_copy(graph, node, source)


def _specialised(argument: Node) -> Any:
    """It adds a guard, as tracing PyTorch's own operator would."""
    number = value(argument)
    known = isinstance(number, torch.SymFloat) and number.node.has_hint()
    return number.node.guard_float("", 0) if known else argument


def _drop_copy(graph: Graph, node: Node, source: Node) -> None:
    """The views of the copy keep its storage, so that they pin nothing of the source."""
    layout.make_views_reshapes(graph, node)
    graph.replace(node, source)


def _input(node: Node) -> Any:
    return node.args[0]


def _does_nothing(node: Node) -> bool:
    """Whether the result has the values of the first argument."""
    name = name_of(node)
    if not (node.args and is_tensor(node) and is_tensor(_input(node))):
        return False
    x, y = value(_input(node)), value(node)
    if (x.dtype, x.device, x.requires_grad) != (y.dtype, y.device, y.requires_grad):
        return False
    if name in _DROPOUTS:
        given = bound(node)
        return given.get("training") is False or given.get("p") == 0
    if name in _NEUTRAL:
        return node.args[1:] == (_NEUTRAL[name],) and not node.kwargs
    if name == "pad":
        sides = arguments(node, "input", "pad", mode=None, value=None).get("pad")
        return isinstance(sides, list | tuple) and all(side == 0 for side in sides)
    return name == "contiguous" or name in CASTS


def _make_functional(graph: Graph) -> None:
    """An in-place call gives a new tensor instead, where no alias of its operand is read again."""
    places = {node: place for place, node in enumerate(graph)}
    aliases: dict[object, list[Node]] = {}
    for node in graph:
        for key in graph.storages[node]:
            aliases.setdefault(key, []).append(node)
    modes_since = -1
    for node in graph:
        modes_since = places[node] if changes_modes(node) else modes_since
        functional = _functional_form(node)
        if not functional:
            continue
        target, here = _input(node), places[node]
        (key,) = graph.storages[target]
        earlier = [each for each in aliases[key] if places[each] < here]
        read_later = (
            places[user] > here for each in earlier if each is not target for user in each.users
        )
        is_new = name_of(earlier[0]) or earlier[0].target is CONV
        if not is_new or places[earlier[0]] < modes_since or any(read_later):
            continue

        later, new_key = aliases[key][len(earlier) :], object()
        aliases[key], aliases[new_key] = earlier, later
        for each in later:
            graph.storages[each] = graph.storages[each] - {key} | {new_key}
        for user in [user for user in target.users if places[user] > here]:
            user.replace_input_with(target, node)
        node.target, node.args, node.kwargs = functional
        graph.changed.add(node)
        if any(is_tensor(n) and value(n).dtype != value(node).dtype for n in node.all_input_nodes):
            cast = graph.add(node.next, Tensor.to, node, value(node).dtype, like=node)
            cast.op, cast.target = "call_method", "to"
            node.replace_all_uses_with(cast, lambda user: user is not cast)  # noqa: B023
            wide = value(node).to(torch.result_type(*map(value, node.all_input_nodes[:2])))
            node.meta["example_value"], graph.storages[node] = wide, frozenset([object()])
            places[cast], later[0] = here, cast


def _functional_form(node: Node) -> tuple[Any, Any, Any] | None:
    """The target, the arguments and the keywords."""
    name = name_of(node)
    if not name or not node.args or not is_tensor(_input(node)) or not is_tensor(node):
        return None
    x = value(_input(node))
    if not is_non_overlapping_and_dense_or_false(x) or not same_sizes(x.shape, value(node).shape):
        return None
    if node.op == "call_method":
        return (name[:-1], node.args, node.kwargs) if name in _METHODS else None
    if name in _OPERATORS or name in _FUNCTIONS:
        return (_OPERATORS | _FUNCTIONS)[name], node.args, node.kwargs
    given = bound(node)
    if given.get("inplace") is True and given.pop("input", None) is node.args[0]:
        return node.target, node.args[:1], given | {"inplace": False}
    return None
