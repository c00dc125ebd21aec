"""Rewrites the graphs that torch.compile gives to Inductor, before autograd makes the backward one.

Inductor's setting for such a pass holds a single one, and belongs to the user. So ours is added
for one compilation at a time, and only for a graph with one of Faltung's convolutions.
"""

import copy
import functools
from typing import Any

import torch
from torch.fx import GraphModule

from . import conv_operators as conv_operators  # compiled code names them
from . import norm_operators as norm_operators

_backend: Any = torch._TorchCompileInductorWrapper
_start_inductor, _compile_with_inductor = _backend.__init__, _backend.__call__


def _convolves(module: Any) -> bool:
    graphs = [each.graph for each in module.modules() if isinstance(each, GraphModule)]
    conv = torch.ops.faltung.conv.default
    return any(node.target is conv for graph in graphs for node in graph.nodes)


@functools.wraps(_compile_with_inductor)
def _compile(backend: Any, module: Any, *args: Any, **kwargs: Any) -> Any:
    if isinstance(module, GraphModule) and _convolves(module):
        from .rewrite import with_our_pass  # it loads the compiler

        backend = copy.copy(backend)
        backend.config = with_our_pass(backend.config)
    return _compile_with_inductor(backend, module, *args, **kwargs)


@functools.wraps(_start_inductor)
def _start(backend: Any, *args: Any, **kwargs: Any) -> None:
    from . import tracing  # it loads the compiler

    tracing.avoid_graph_breaks()
    _start_inductor(backend, *args, **kwargs)


_backend.__init__, _backend.__call__ = _start, _compile
