"""Watches the first call of each convolution layer, and guesses anew when that is a surprise."""

import contextlib
import functools
import weakref
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.conv import _ConvNd

from ... import _C, _plans
from ..._devices import context_of
from .. import _kernel, _record, _route
from .._binding import signature
from .._eager import never_compiled
from .._fusion.children import MARK
from .._rehearsal import may_compile_ahead
from .._watchers import nobody_watches, only_idle_modes
from . import calls
from .inputs import Image, image_of, likely_inputs
from .order import likely_order, side_outputs

_native: Any = torch._C

# Each takes the host some milliseconds, also where all kernels are on disk.
MOST_ROUNDS = 12


def look_out(model: nn.Module) -> None:
    """For a model whose layers have their marks."""
    if sum(isinstance(module, _ConvNd) for module in model.modules()) > 1:
        Outlook(model).watch_layers()


def compiling_device(x: Tensor) -> str | None:
    return f"cuda:{x.get_device()}" if x.is_cuda else None


class Outlook:
    """The layer that was called first stays watched. A new kind of call there begins a new step."""

    def __init__(self, model: nn.Module) -> None:
        self._modules = [weakref.ref(module) for module in model.modules()]
        self._entry: int | None = None
        self._kinds: set[tuple[Any, ...]] = set()
        self._seen: dict[int, Image] = {}  # by the ids of this step's layers
        self._guessed: dict[int, Image] = {}
        self._rounds = 0
        self._device = ""  # of the guesses

    def _living(self) -> list[nn.Module]:
        return [module for reference in self._modules if (module := reference()) is not None]

    def watch_layers(self) -> None:
        for module in self._living():
            if isinstance(module, _ConvNd) and MARK in vars(module):
                vars(module)[MARK].on_call = functools.partial(self._meet, weakref.ref(module))

    @never_compiled
    def _meet(self, layer: "weakref.ref[_ConvNd]", x: Any) -> None:
        if type(x) is not Tensor:
            return
        if not nobody_watches():
            if only_idle_modes():
                with _native.DisableTorchFunction():
                    self._meet(layer, x)
            return
        module = layer()
        if module is None or MARK not in vars(module):  # a shallow copy is being called
            return
        if self._entry not in (None, id(module)):
            vars(module)[MARK].on_call = None
        elif not self._begins_step(id(module), x):
            return
        device = compiling_device(x)
        if device and signature(x, x) and may_compile_ahead(x):
            try:
                self._note_input(module, x, device)
            except (
                Exception
            ) as error:  # a layer's attributes may hold anything, and the call goes on
                self._rounds = MOST_ROUNDS
                _record.log(f"the model's calls are not foreseen: {error!r}")

    def _begins_step(self, entry: int, x: Tensor) -> bool:
        """Sizes count only roughly, or a model with changing ones would guess in every step."""
        self._drop_guesses()
        autocasts = _native._is_any_autocast_enabled()
        kind = x.get_device(), x.dtype, x.numel().bit_length(), torch.is_grad_enabled(), autocasts
        if kind in self._kinds:
            return False
        self._kinds.add(kind)
        self._entry, self._seen, self._rounds = entry, {}, 0
        self.watch_layers()
        return True

    def _drop_guesses(self) -> None:
        if self._guessed:
            self._guessed = {}
            _C.drop_guesses(context_of(self._device))

    def _note_input(self, module: _ConvNd, x: Tensor, device: str) -> None:
        if x.dim() != len(module.kernel_size) + 2:
            return
        image = self._seen[id(module)] = image_of(x)
        guessed = self._guessed.get(id(module))
        is_gate = guessed and {*image.sizes} == {1}  # it tells nothing about the other layers
        is_expected = guessed and guessed._replace(requires_grad=x.requires_grad) == image
        if not (is_expected or is_gate) and self._rounds < MOST_ROUNDS:
            self._rounds += 1
            self._guess(module, _mode_of(x, device), x.dim())

    def _guess(self, present: nn.Module, mode: calls.Mode, rank: int) -> None:
        """The forward calls from this layer on go first, then the backward pass, and then what
        may not be called at all."""
        modules = likely_order(self._living())
        seen = {
            place: self._seen[id(each)]
            for place, each in enumerate(modules)
            if id(each) in self._seen
        }
        inputs = [(modules[place], x) for place, x in likely_inputs(modules, seen, mode.records)]
        context_of(mode.device)
        self._drop_guesses()
        self._guessed, self._device = {id(module): x for module, x in inputs}, mode.device

        start = next((i for i, (module, _) in enumerate(inputs) if module is present), 0)
        followers, doubtful = calls.followers_in(modules, rank), side_outputs(modules)
        for is_doubtful in False, True:
            some = [each for each in inputs[start:] if (id(each[0]) in doubtful) == is_doubtful]
            backward = []
            for forward, gradients in calls.of_step(some, followers, mode):
                _queue(forward)
                backward.append(gradients)
            for gradients in reversed(backward):
                _queue(gradients)


def _mode_of(x: Tensor, device: str) -> calls.Mode:
    cast = None if x.dtype is torch.float64 else _route.autocast_type(x)
    deterministic = _native._get_cudnn_deterministic() or _native._get_deterministic_algorithms()
    tf32 = not cast and x.is_cuda and _kernel.uses_tf32(x)
    widens = bool(cast) and x.is_cuda
    return calls.Mode(device, cast or x.dtype, widens, torch.is_grad_enabled(), tf32, deterministic)


def _queue(guesses: list[calls.Call]) -> None:
    for call in guesses:
        with contextlib.suppress(ValueError, TypeError):  # the layer cannot take such an input
            _plans.guess(call)
