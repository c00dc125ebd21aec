"""Compiles a whole network's kernels side by side, by rehearsing a step on a copy of it."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from .. import _C
from ._example import arguments_of, forked_generators
from ._rehearsal import rehearsing


def prepare(model: Callable[..., Any], example_input: Any) -> None:
    """Compiles on all cores the GPU kernels that the model's first step would compile one by one.

    Call it as you would call the model: under the same autocast, and under torch.no_grad() for
    inference. Otherwise the gradients' kernels are compiled too.

    A copy of the model runs once, and the model itself stays as it was. In that run Faltung's calls
    give zeros, which hooks get to see.

    Args:
        model: A converted module, a compiled one, or a method of one such as `vae.decode`.
        example_input: The model's argument, a tuple of them, or a dict of keyword arguments.
    """
    owner = getattr(model, "__self__", model)
    if not isinstance(owner, nn.Module):
        raise TypeError(
            f"model is a {type(model).__name__}; it must be a torch.nn.Module or a method of one"
        )
    args, kwargs = tree_map_only(Tensor, _unattached, arguments_of(example_input))
    with forked_generators(), rehearsing():
        results = copy.deepcopy(model, _copies_of_derived(owner))(*args, **kwargs)
        outputs = [y for y in tree_leaves(results) if isinstance(y, Tensor) and y.requires_grad]
        # The rehearsal is this thread's alone, and training leaves autocast before this pass.
        with torch.autograd.set_multithreading_enabled(False), torch._C._DisableAutocast():
            torch.autograd.backward(outputs, [torch.zeros_like(y) for y in outputs])
    _C.prefetch_wait()


def _unattached(tensor: Tensor) -> Tensor:
    """A copy that may be changed in place, and whose gradient goes nowhere."""
    return tensor.detach().requires_grad_(tensor.requires_grad).clone()


def _copies_of_derived(model: nn.Module) -> dict[int, Any]:
    """For deepcopy, which refuses attributes that are no leaves, as `weight_norm` makes them."""
    attributes = tree_leaves([vars(module) for module in model.modules()])
    derived = [each for each in attributes if isinstance(each, Tensor) and not each.is_leaf]
    return {id(each): _unattached(each).detach() for each in derived}
