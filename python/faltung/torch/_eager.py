"""Keeps torch.compile from compiling a function on its own, without loading the compiler.

Between two graphs, it would compile such a function anew for each layer that calls it. It still
traces through one that it meets inside a graph.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import torch

Function = TypeVar("Function", bound=Callable[..., Any])

_frames: Any = torch._C._dynamo.eval_frame

# Whether this runs between two graphs of torch.compile, which is to compile what is called next.
compiles_frames: Callable[[], object] = _frames.get_eval_frame_callback


def never_compiled(function: Function) -> Function:
    """Nor is anything that it calls."""
    return _skipped(function, _frames._FrameAction.SKIP)


def not_compiled_itself(function: Function) -> Function:
    return _skipped(function, _frames._FrameAction.DEFAULT)


def _skipped(function: Function, beneath: Any) -> Function:
    strategy = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, beneath)
    _frames.set_code_exec_strategy(function.__code__, strategy)
    return function
