"""Finds norms over the channels of each pixel, which PyTorch has no function for.

Models write them out, or permute the channels to the end and back. A match is followed through the
scales, shifts and casts after it, and becomes one call of our norm.
"""

import math
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from . import steps
from .graph import Graph, arguments, is_plain_image, is_tensor, name_of, same_sizes, value
from .lift import HALVES
from .simplify import CASTS

# With more, a pixel no longer fits in the registers of a GPU's block.
_MOST_CHANNELS = 2048

_SYNONYMS = {"div": "truediv", "true_divide": "truediv", "moveaxis": "movedim"}


class _Match(NamedTuple):
    x: Any
    kind: str
    epsilon: Any
    inner: list[Any]  # the calls between x and the result
    terms: tuple[tuple[str, Any], ...] = ()  # "mul" or "add", with a number or a tensor


def lift(graph: Graph) -> None:
    devices = {value(node).device for node in graph.calls(steps.conv)}
    for node in graph:
        if is_plain_image(node) and value(node).device in devices:
            match = _between_permutes(node) or _unit_length(node) or _written_out(node)
            if match and _suits(match, node):
                _replace(graph, *_extended(match, node))


def _operands(node: Any, name: str) -> tuple[Any, ...]:
    """Those of a call of that name without keywords, or none."""
    found = name_of(node)
    return node.args if _SYNONYMS.get(found, found) == name and not node.kwargs else ()


def _either_way(node: Any, name: str) -> list[tuple[Any, ...]]:
    operands = _operands(node, name)
    return [operands, operands[::-1]] if len(operands) == 2 else []


def _is_channel_axis(x: Any, dim: Any) -> bool:
    axes = dim if isinstance(dim, list | tuple) else [dim]
    return is_tensor(x) and len(axes) == 1 and axes[0] in (1, 1 - value(x).dim())


# ---- The patterns ----


def _permutation(node: Any) -> list[int] | None:
    """The axes of its input, in their new order."""
    if not is_tensor(node) or node.kwargs:
        return None
    order, name, given = list(range(value(node).dim())), name_of(node), node.args[1:]
    if name == "permute" and given and isinstance(given[0], list | tuple):
        given = given[0]
    if not given or not all(type(axis) is int for axis in given):
        return None
    if name == "permute":
        return [order[axis] for axis in given]
    if name == "transpose":
        order[given[0]], order[given[1]] = order[given[1]], order[given[0]]
    elif _operands(node, "movedim"):
        order.insert(given[1] % len(order), order.pop(given[0]))
    else:
        return None
    return order


def _between_permutes(node: Node) -> _Match | None:
    back = _permutation(node)
    norm: Any = back and node.args[0]
    given: Any = None
    if name_of(norm) == "layer_norm":
        given = arguments(norm, "input", "normalized_shape", weight=None, bias=None, eps=1e-5)
    elif name_of(norm) == "rms_norm":
        given = arguments(norm, "input", "normalized_shape", weight=None, eps=None)
    there = given and _permutation(given["input"])
    if not back or not there or [there[axis] for axis in back] != sorted(back) or there[-1] != 1:
        return None
    if not isinstance(given["normalized_shape"], list | tuple) or given["normalized_shape"][1:]:
        return None
    terms = ("mul", given["weight"]), ("add", given.get("bias"))
    kind, x = name_of(norm).removesuffix("_norm"), given["input"].args[0]
    return _Match(x, kind, given["eps"], [given["input"], norm], tuple(t for t in terms if t[1]))


def _unit_length(node: Node) -> _Match | None:
    given = name_of(node) == "normalize" and arguments(node, "input", p=2, dim=1, eps=1e-12)
    if given and given["p"] == 2 and _is_channel_axis(given["input"], given["dim"]):
        return _Match(given["input"], "l2", given["eps"], [])
    return None


def _averaged(node: Any) -> Any:
    """What the node is the mean of, over the channels."""
    given = name_of(node) == "mean" and arguments(node, "input", "dim", keepdim=False)
    fits = given and given["keepdim"] is True and _is_channel_axis(given["input"], given["dim"])
    return given and fits and given["input"]


def _centred(node: Any) -> Any:
    """The x of x - mean(x)."""
    operands = _operands(node, "sub")
    return len(operands) == 2 and _averaged(operands[1]) is operands[0] and operands[0]


def _squared(node: Any) -> Any:
    power, product, square = (_operands(node, name) for name in ("pow", "mul", "square"))
    if power[1:] == (2,):
        return power[0]
    return product[0] if product and product[0] is product[1] else square and square[0]


def _varied(node: Any) -> Any:
    """What the node is the biased variance of, over the channels."""
    options = {"unbiased": True, "keepdim": False, "correction": 1}
    given = name_of(node) == "var" and arguments(node, "input", "dim", **options)
    if not given or (given["unbiased"] is not False and given["correction"] != 0):
        return None
    return given["keepdim"] and _is_channel_axis(given["input"], given["dim"]) and given["input"]


def _written_out(node: Node) -> _Match | None:
    """top / sqrt(spread + epsilon), or the same by rsqrt."""
    quotient = _operands(node, "truediv")
    ways = [(*each, "rsqrt") for each in _either_way(node, "mul")]
    for top, root, name in [(*quotient, "sqrt")] if len(quotient) == 2 else ways:
        for total in _operands(root, name):
            for spread, epsilon in _either_way(total, "add"):
                if match := _by_spread(top, spread, epsilon):
                    return match._replace(inner=[*match.inner, spread, total, root])
    return None


def _by_spread(top: Any, spread: Any, epsilon: Any) -> _Match | None:
    x, squares = _centred(top), _averaged(spread)
    base = squares and _squared(squares)
    if x and _varied(spread) is x:
        return _Match(x, "layer", epsilon, [top, top.args[1]])
    if x and base and _centred(base) is x:
        return _Match(x, "layer", epsilon, [top, top.args[1], base, base.args[1], squares])
    return _Match(top, "rms", epsilon, [squares]) if base and base is top else None


# ---- Around a match ----


def _go_together(first: torch.dtype, second: torch.dtype) -> bool:
    """As a norm's input and result."""
    return first == second or any({first, second} == {torch.float32, half} for half in HALVES)


def _suits(match: _Match, result: Node) -> bool:
    channels = value(result).shape[1]
    return (
        is_plain_image(match.x)
        and type(match.epsilon) in (int, float)
        and 0 <= match.epsilon < math.inf
        and is_concrete_int(channels)
        and channels <= _MOST_CHANNELS
        and _go_together(value(match.x).dtype, value(result).dtype)
    )


def _is_cast(node: Any) -> bool:
    if name_of(node) not in CASTS or not is_plain_image(node) or not is_plain_image(node.args[0]):
        return False
    x, y = value(node.args[0]), value(node)
    return bool(x.device == y.device and x.requires_grad == y.requires_grad)


def _widens(cast: Any) -> bool:
    """A model that narrows and widens again wants the rounding."""
    return bool(value(cast).element_size() > value(cast.args[0]).element_size())


def _is_per_channel(operand: Any, image: Any) -> bool:
    if not is_tensor(operand):
        return type(operand) in (int, float)
    tensor, shape = value(operand), [1, image.shape[1], *[1] * (image.dim() - 2)]
    fits = tensor.dim() >= image.dim() - 1 and same_sizes(tensor.shape, shape[-tensor.dim() :])
    return fits and tensor.is_floating_point()


def _extended(match: _Match, result: Node) -> tuple[_Match, Node]:
    """Over a widening of the input, and over the steps that follow."""
    x, inside = match.x, {*match.inner, result}
    if _is_cast(x) and value(x).dtype is torch.float32 and inside.issuperset(x.users):
        narrow = value(x.args[0]).dtype
        if narrow in HALVES and _go_together(narrow, value(result).dtype):
            match = match._replace(x=x.args[0], inner=[*match.inner, x])
    while len(result.users) == 1:
        (user,) = result.users
        terms = [
            (name, other)
            for name in ("mul", "add")
            for own, other in _either_way(user, name)
            if own is result
            and other not in (*match.inner, result)
            and _is_per_channel(other, value(result))
        ]
        follows = terms or (_is_cast(user) and user.args[0] is result and not _widens(user))
        if not follows or not _go_together(value(match.x).dtype, value(user).dtype):
            break
        match = match._replace(inner=[*match.inner, result], terms=(*match.terms, *terms))
        result = user
    return match, result


def _replace(graph: Graph, match: _Match, result: Node) -> None:
    inner = sorted({*match.inner}, reverse=True)
    if any(user not in (*inner, result) for each in inner for user in each.users):
        graph.notes.append(
            f"{match.kind} norm is left to Inductor: one of its steps has another use"
        )
        return
    saved = filter(is_tensor, [match.x, *(term for _, term in match.terms)])
    loses_saved = value(result).requires_grad and any(map(graph.is_written, saved))
    if loses_saved or not all(graph.can_delay(each, result) for each in inner):
        graph.notes.append(f"{match.kind} norm is left to Inductor: a mode or an operand changes")
        return
    x, dtype = match.x, value(result).dtype
    form = int(value(x).shape[1]), value(x).dtype, value(x).device
    weight, bias = (
        graph.add(result, steps.per_channel, terms, *form) if terms else None
        for terms in _weight_and_bias(match)
    )
    options = {"kind": match.kind, "groups": 1, "epsilon": float(match.epsilon), "dtype": dtype}
    norm = graph.add(result, steps.norm, like=result, x=x, weight=weight, bias=bias, **options)
    graph.replace(result, norm)
    for each in inner:
        graph.fx.erase_node(each)


def _weight_and_bias(match: _Match) -> tuple[list[Any], list[Any]]:
    """The terms of each: all factors, and all from the first sum on."""
    sums = [index for index, (name, _) in enumerate(match.terms) if name == "add"]
    factors = [term for term in match.terms if term[0] == "mul"]
    return factors, list(match.terms[sums[0] :]) if sums else []
