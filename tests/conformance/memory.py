"""Tensors in poisoned memory, laid out in every way that the contract allows."""

import mmap
import random

import torch

from .fence import fenced

POISON = 0xFF  # bytes that make a NaN in all four types
GUARD_BYTES = 512
VIEWS = ("sliced", "cropped", "misaligned", "reversed", "broadcast")
RARE_VIEWS = ("uniform", "fenced")


def poisoned(count, device):
    if device == "sim":  # host memory, but aligned as a GPU's is, so that sectors count the same
        return torch.frombuffer(mmap.mmap(-1, count), dtype=torch.uint8).fill_(POISON)
    return torch.full((count,), POISON, dtype=torch.uint8, device=device)


class Placed:
    """A view into a block of its own, whose guards and gaps hold poison.

    A layout is an order of the axes and any number of views, as in "last+sliced+misaligned":

    first, last, shuffled   channels first, channels last, or any order
    sliced                  some axes take every second or third element of a larger tensor
    cropped                 part of a larger tensor whose innermost rows are aligned to 16 bytes
    misaligned              one element past an aligned address
    reversed                some strides are negative, which only the C interface can be told
    broadcast               one stride is zero
    uniform                 the innermost stride that matters is zero, as in a box filter
    fenced                  in place of the guard after it, there is no memory
    """

    def __init__(self, shape, dtype, layout, device, seed):
        order, *views = layout.split("+")
        assert order in ("first", "last", "shuffled") and set(views) <= {*VIEWS, *RARE_VIEWS}
        rng = random.Random(seed)
        strides, span = _strides(shape, dtype.itemsize, order, views, rng)
        long_dims = [dim for dim, size in enumerate(shape) if size > 1]
        self.reversed, self.repeated = [], None
        if "reversed" in views and long_dims:
            self.reversed = rng.sample(long_dims, rng.randint(1, len(long_dims)))
        if {"broadcast", "uniform"} & set(views) and long_dims:
            self.repeated = rng.choice(long_dims) if "broadcast" in views else long_dims[-1]
            strides[self.repeated] = 0
        if "fenced" in views:
            self.block = fenced(span * dtype.itemsize + GUARD_BYTES, device).fill_(POISON)
        else:
            self.block = poisoned(span * dtype.itemsize + 2 * GUARD_BYTES, device)
        start = GUARD_BYTES // dtype.itemsize + ("misaligned" in views)
        self.view = self.block.view(dtype).as_strided(shape, strides, start)

    def write(self, values):
        view = self.view
        if self.repeated is not None:
            view, values = view.narrow(self.repeated, 0, 1), values.narrow(self.repeated, 0, 1)
        view.copy_(values.flip(self.reversed))

    def read(self):
        return self.view.flip(self.reversed).double()

    @property
    def strides(self):
        return [-s if dim in self.reversed else s for dim, s in enumerate(self.view.stride())]

    @property
    def pointer(self):
        if self.view.numel() == 0:
            return 0
        last = sum((self.view.shape[dim] - 1) * self.view.stride(dim) for dim in self.reversed)
        return self.view.data_ptr() + last * self.view.element_size()

    @property
    def span(self):
        """The address of the lowest element, and the bytes from there to the end of the highest."""
        view = self.view
        last = sum((size - 1) * step for size, step in zip(view.shape, view.stride(), strict=True))
        return view.data_ptr(), (last + 1) * view.element_size() if view.numel() else 0

    def holds(self, block):
        return torch.equal(self._words(self.block), self._words(block))

    def surroundings_intact(self):
        words, view = self._words(self.block).clone(), self.view
        words.as_strided(view.shape, view.stride(), view.storage_offset()).fill_(-1)
        return bool((words == -1).all())

    def _words(self, block):
        """Integers of the elements' size, which compare faster than bytes."""
        return block.view({2: torch.int16, 4: torch.int32, 8: torch.int64}[self.view.itemsize])


def _strides(shape, itemsize, order, views, rng):
    dims = list(range(len(shape)))
    if order == "last" and len(dims) > 1:
        dims.append(dims.pop(1))
    if order == "shuffled":
        rng.shuffle(dims)
    strides, span = [0] * len(shape), 1
    for dim in reversed(dims):
        step = rng.randint(1, 3) if "sliced" in views else 1
        room = max(shape[dim], 1) * step
        if "cropped" in views:
            unit = 16 // itemsize if dim == dims[-1] else 1
            room = (room // unit + 1) * unit
        strides[dim] = span * step
        span *= room
    return strides, span


class Scratch:
    """Poisoned bytes between guards, as aligned as a workspace must be and no more."""

    def __init__(self, count, device):
        self.start, self.count = GUARD_BYTES + 16, count
        self.block = poisoned(self.start + count + GUARD_BYTES, device)
        self.pointer = self.block.data_ptr() + self.start
        self.span = self.pointer, count

    def surroundings_intact(self):
        guards = torch.cat([self.block[: self.start], self.block[self.start + self.count :]])
        return bool((guards == POISON).all())
