"""A graph of Dynamo's, with what rewriting must know: values, aliases and writes.

Its nodes are PyTorch's Python functions and methods, some of them in place. Each has a fake tensor
as its value, and those share a storage where the real ones would. A rewrite keeps these values, so
their strides remain those of the original program.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, fx
from torch._ops import HigherOrderOperator, OpOverload
from torch._subclasses import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import (
    has_free_unbacked_symbols,
    statically_known_true,
)
from torch.utils._pytree import tree_leaves

from . import steps

CONV = torch.ops.faltung.conv.default

# Their functions depend on no state that a graph changes, but for the modes, and write only where
# their names or arguments say so.
_KNOWN_MODULES = {
    *("_operator", "builtins", "math", "einops.einops", steps.__name__),
    *("torch", "torch.functional", "torch.nn.functional"),
    *("torch._C._nn", "torch._C._fft", "torch._C._linalg", "torch._C._special"),
}
_IN_PLACE_OPERATORS = {
    *("iadd", "isub", "imul", "itruediv", "ifloordiv", "imod", "ipow", "imatmul"),
    *("iand", "ior", "ixor", "ilshift", "irshift", "setitem"),
}

# After these, the fake tensor of an earlier node no longer tells what that node gave.
_CHANGE_METADATA = {
    *("as_strided_", "detach_", "resize_", "resize_as_", "set_", "squeeze_", "swapaxes_"),
    *("swapdims_", "t_", "transpose_", "unsqueeze_", "setattr"),
}

# Dynamo leaves these behind once it has their answers. They would count as uses, or as modes.
_QUERIES = {
    *("getattr", "getitem", "size", "numel", "dim", "stride", "is_contiguous"),
    *("_are_functorch_transforms_active", "_log_api_usage_once"),
}
_DIFFERENTIATE = {"grad", "backward", "_enter_dual_level", "_make_dual"}


class UnsupportedGraphError(Exception):
    """It is raised before anything has changed."""


def value(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def is_tensor(node: Any) -> bool:
    return isinstance(value(node), Tensor)


def same_sizes(first: Sequence[Any], second: Sequence[Any]) -> bool:
    """For all values of dynamic sizes. It adds no guard."""
    return len(first) == len(second) and all(
        statically_known_true(a == b) for a, b in zip(first, second, strict=True)
    )


def axis_order(tensor: Any) -> list[int]:
    """The axes of a dense tensor, outermost first. Of two with one stride, size 1 is the inner."""

    def key(axis: int) -> tuple[int, bool]:
        stride = tensor.stride(axis)
        hint = stride if isinstance(stride, int) else stride.node.hint or 0
        return -hint, statically_known_true(tensor.shape[axis] == 1)

    return sorted(range(tensor.dim()), key=key)


def is_constant(*arguments: Any) -> bool:
    return not any(isinstance(leaf, Node) for leaf in tree_leaves(arguments))


def name_of(node: Any) -> str:
    """That of a method, or of a function in a known module. Otherwise it is empty."""
    if not isinstance(node, Node) or node.op not in ("call_method", "call_function"):
        return ""
    if isinstance(node.target, str):
        return node.target
    known = getattr(node.target, "__module__", None) in _KNOWN_MODULES
    return getattr(node.target, "__name__", "") if known else ""


def is_foreign(node: Node) -> bool:
    """Such as a custom operator, a checkpoint, or a change of autocast or of the gradient mode."""
    return node.op.startswith("call") and not name_of(node)


def arguments(node: Node, *names: str, **defaults: Any) -> dict[str, Any]:
    """A call's arguments by name, given the parameters in order. Empty if it has others."""
    order = [*names, *defaults]
    given = dict(zip(order, node.args, strict=False)) | node.kwargs
    fits = len(node.args) <= len(order) and {*names} <= given.keys() <= {*order}
    return defaults | given if fits else {}


def bound(node: Node) -> dict[str, Any]:
    """The arguments of a function that is written in Python, and otherwise just the keywords."""
    if not inspect.isfunction(node.target):
        return dict(node.kwargs)
    found = inspect.signature(node.target).bind(*node.args, **node.kwargs)
    found.apply_defaults()
    return dict(found.arguments)


def written_by(node: Node) -> list[Node]:
    """The operands that a call may change."""
    name, target = name_of(node), node.target
    if isinstance(target, OpOverload):
        return node.all_input_nodes if target._schema.is_mutable or _is_norm(target.name()) else []
    if is_foreign(node):
        return [] if _is_pure_checkpoint(node) else node.all_input_nodes
    if not name or node.target in steps.ALL:
        return []
    given = bound(node)
    operands: Any = given.get("out")
    if (
        name.strip("_") in _IN_PLACE_OPERATORS
        or given.get("inplace")
        or (name.endswith("_") and not name.endswith("__"))
    ):
        operands = node.args[:1] or node.all_input_nodes
    elif _is_norm(name) and "running_mean" in given and "input" in given:
        updates = given.get("training", given.get("use_input_stats", True))
        operands = updates and (given["running_mean"], given["running_var"])
    elif _is_norm(name) or "fake_quant" in name or given.get("max_norm") is not None:
        operands = node.all_input_nodes
    return [each for each in tree_leaves(operands) if isinstance(each, Node)]


def _is_norm(name: str) -> bool:
    """Their schemas don't say that they write running statistics."""
    return "batch_norm" in name or "instance_norm" in name


def _is_pure_checkpoint(node: Node) -> bool:
    target = node.target
    if not isinstance(target, HigherOrderOperator) or target.name() != "tag_activation_checkpoint":
        return False
    attribute: Any = node.args[0]
    body = getattr(node.graph.owning_module, attribute.target).graph
    inputs = {key for each in body.find_nodes(op="placeholder") for key in _storages(each)}
    return not any(inputs & _storages(each) for call in body.nodes for each in written_by(call))


def _tensors(node: Node) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(value(node)) if isinstance(leaf, Tensor)]


def _storages(node: Node) -> frozenset[object]:
    return frozenset(tensor.untyped_storage()._cdata for tensor in _tensors(node))


def _short_name(node: Node) -> Any:
    return node.op.startswith("call") and getattr(node.target, "__name__", node.target)


def _reads(user: Node) -> bool:
    """As a tensor. A higher-order operator's attribute is its body."""
    return not isinstance(user.target, HigherOrderOperator)


def _check(node: Node) -> None:
    name = _short_name(node)
    if name in _CHANGE_METADATA | _DIFFERENTIATE:
        raise UnsupportedGraphError(f"the graph calls {name}")
    is_input = node.op == "placeholder" or (node.op == "get_attr" and any(map(_reads, node.users)))
    if is_input and node.users and value(node) is None:
        raise UnsupportedGraphError(f"the value of {node.name} is unknown")
    if value(node) is None and node.users and any(map(is_tensor, node.all_input_nodes)):
        if is_foreign(node) or any(value(each) is None for each in node.all_input_nodes):
            raise UnsupportedGraphError(f"the result of {name} is unknown")
        args, kwargs = fx.map_arg((node.args, node.kwargs), value)  # an earlier pass has made it
        function = getattr(Tensor, name) if node.op == "call_method" else node.target
        node.meta["example_value"] = function(*args, **kwargs)  # type: ignore[operator]
    for tensor in _tensors(node):
        wrapped = torch._C._functorch.is_functorch_wrapped_tensor(tensor)
        if wrapped or not isinstance(tensor, FakeTensor) or tensor.layout is not torch.strided:
            raise UnsupportedGraphError("the graph has a tensor subclass, or uses torch.func")


class Graph:
    def __init__(self, nodes: fx.Graph) -> None:
        for node in nodes.nodes:
            _check(node)
        for node in reversed(nodes.nodes):
            if not node.users and _short_name(node) in _QUERIES:
                nodes.erase_node(node)
        self.fx = nodes
        self.storages = {node: _storages(node) for node in nodes.nodes}
        self.written: set[object] = set()  # the storages that some node may change
        self.changed: set[Node] = set()  # their strides may differ from those of their values
        self.notes: list[str] = []  # for the report, such as what was not fused and why
        self.find_writes()

    def __iter__(self) -> Iterator[Node]:
        """The present nodes, but for those that are erased meanwhile."""
        return (node for node in list(self.fx.nodes) if not node._erased)

    def calls(self, *targets: Callable[..., Any]) -> list[Node]:
        return [node for node in self if node.op == "call_function" and node.target in targets]

    def ours(self) -> list[Node]:
        return self.calls(steps.conv, steps.norm)

    def find_writes(self) -> None:
        self.written = {key for n in self for each in written_by(n) for key in self.storages[each]}

    def is_written(self, node: Node) -> bool:
        return not self.written.isdisjoint(self.storages[node])

    def is_alias(self, node: Node, other: Node) -> bool:
        return not self.storages[node].isdisjoint(self.storages[other])

    def can_delay(self, node: Node, until: Node) -> bool:
        """Whether a call gives the same just before a later node: the modes are the same there,
        and nothing between touches an operand that is ever written."""
        fragile = self.written & {key for n in node.all_input_nodes for key in self.storages[n]}
        between = node.next
        while between is not until:
            touched = (self.storages[each] for each in between.all_input_nodes)
            if changes_modes(between) or not all(map(fragile.isdisjoint, touched)):
                return False
            between = between.next
        return True

    def add(
        self, before: Node, target: Any, *args: Any, like: Node | None = None, **kwargs: Any
    ) -> Node:
        """A new call. It takes over the value and the storage of the node that it is `like`."""
        with self.fx.inserting_before(before):
            node = self.fx.call_function(target, args, kwargs)
        node.meta = dict(like.meta) if like else {}
        self.storages[node] = self.storages[like] if like else frozenset()
        self.changed.add(node)
        return node

    def replace(self, node: Node, other: Node) -> None:
        node.replace_all_uses_with(other)
        self.fx.erase_node(node)

    def unpack(self, node: Node) -> Node:
        """For a call that now gives a pair, with its former result first. Returns the second."""
        users, after = list(node.users), node.next
        first = self.add(after, operator.getitem, node, 0, like=node)
        for user in users:
            user.replace_input_with(node, first)
        node.meta["example_value"] = (value(first),)
        self.storages[node] = frozenset()
        return self.add(after, operator.getitem, node, 1)


def changes_modes(node: Node) -> bool:
    return is_foreign(node) and not isinstance(node.target, OpOverload | HigherOrderOperator)


def is_plain_image(node: Any) -> bool:
    """Whether it has the ranks and types that the library takes, and is known not to be empty."""
    tensor = value(node)
    return (
        isinstance(tensor, Tensor)
        and 3 <= tensor.dim() <= 5
        and tensor.dtype in (torch.float64, torch.float32, torch.float16, torch.bfloat16)
        and not has_free_unbacked_symbols(tensor)
        and not any(isinstance(size, int) and size == 0 for size in tensor.shape)
    )
