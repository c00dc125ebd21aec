"""Helps Dynamo over what would cut a converted network into many graphs."""

import functools
from typing import Any

import torch
from torch._dynamo.variables import ConstantVariable, TensorVariable


def _compare_with_text(tensor: Any, tx: Any, other: Any, *, outcome: bool) -> Any:
    """None leaves the comparison to Dynamo, as in any graph without one of our convolutions."""
    ours = tx.output.graph.find_nodes(op="call_function", target=torch.ops.faltung.conv.default)
    if ours and other.is_python_constant() and isinstance(other.as_python_constant(), str):
        return ConstantVariable.create(outcome)
    return None


def avoid_graph_breaks() -> None:
    """Older versions stop at `tensor == "text"`, by which video decoders mark an empty cache.

    Within their loop over frames, that gives each block its own graph, with dynamic shapes.
    """
    for name, outcome in ("method___eq__", False), ("method___ne__", True):
        if not hasattr(TensorVariable, name):
            setattr(
                TensorVariable, name, functools.partialmethod(_compare_with_text, outcome=outcome)
            )
