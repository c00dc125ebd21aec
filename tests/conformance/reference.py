"""Two ways to a case's float64 result: the contract's sums written out, and PyTorch's functions."""

import itertools
import math

import numpy as np
import torch
from torch.nn import functional


def sums(case, values):
    """The pass before its bias, addend and activation, from indexing and matrix products alone."""
    if case.compute == "bias_grad":
        return values["y"].sum([0, *range(2, values["y"].ndim)])
    if case.upsamples:
        return _sums_upsampling_first(case, values)
    # Windows slide over the `wide` tensor, and each belongs to one position of the `narrow` one.
    wide, narrow = ("y", "x") if case.transposed else ("x", "y")
    windows = _Windows(case, case.shape(wide), case.shape(narrow), values[next(iter(values))])
    if case.result == narrow:
        return windows.gather(values[wide], values["w"])
    if case.result == wide:
        return windows.scatter(values[narrow], values["w"])
    return windows.correlate(values[wide], values[narrow])


def _sums_upsampling_first(case, values):
    plain = case.but(size=tuple(axis.input for axis in case.axes), upsample=1)
    if case.result != "x":
        return sums(plain, values | {"x": _upsampled(case, values["x"])})
    total = sums(plain, values)
    for dim, (size, factor) in enumerate(zip(case.size, case.per_axis("upsample"), strict=True), 2):
        total = total.unflatten(dim, (size, factor)).sum(dim + 1)
    return total


def _upsampled(case, x):
    for dim, factor in enumerate(case.per_axis("upsample"), 2):
        x = x.repeat_interleave(factor, dim)
    return x


class _Windows:
    def __init__(self, case, wide_shape, narrow_shape, like):
        self.case, self.axes, self.groups, self.like = case, case.axes, case.groups, like
        self.wide_shape, self.narrow_shape = wide_shape, narrow_shape
        self.sources = [
            torch.tensor(_sources(axis, size, count, case.padding_mode), device=like.device)
            for axis, size, count in zip(self.axes, wide_shape[2:], narrow_shape[2:], strict=True)
        ]

    def gather(self, wide, weight):
        extended = self._extend(wide)
        narrow = self._grouped(self.like.new_zeros(self.narrow_shape))
        for tap, window in self._taps():
            narrow += self._grouped(weight[tap], 0) @ self._grouped(extended[window])
        return narrow.reshape(self.narrow_shape)

    def scatter(self, narrow, weight):
        extended = self.like.new_zeros(*self.wide_shape[:2], *map(len, self.sources))
        for tap, window in self._taps():
            part = self._grouped(weight[tap], 0).mT @ self._grouped(narrow)
            extended[window] += part.reshape(extended[window].shape)
        for dim, sources in enumerate(self.sources, 2):
            shape = list(extended.shape)
            shape[dim] = self.wide_shape[dim] + 1
            folded = self.like.new_zeros(shape).index_add_(dim, sources, extended)
            extended = folded.narrow(dim, 0, self.wide_shape[dim])
        return extended

    def correlate(self, wide, narrow):
        extended = self._extend(wide)
        weight = self.like.new_zeros(self.case.shape("w"))
        for tap, window in self._taps():
            part = self._grouped(narrow) @ self._grouped(extended[window]).mT
            weight[tap] = part.sum(0).reshape(weight.shape[:2])
        return weight

    def _extend(self, wide):
        for dim, sources in enumerate(self.sources, 2):
            zero = wide.new_zeros(*wide.shape[:dim], 1, *wide.shape[dim + 1 :])
            wide = torch.cat([wide, zero], dim).index_select(dim, sources)
        return wide

    def _taps(self):
        """For each tap, its index in the weight and the extended positions that it meets."""
        stored, windows = [], []
        for axis, count in zip(self.axes, self.narrow_shape[2:], strict=True):
            starts = range(0, axis.taps * axis.dilation, axis.dilation)
            span = (count - 1) * axis.stride + 1
            stored.append(range(axis.taps)[:: -1 if self.case.flip else 1])
            windows.append([slice(start, start + span, axis.stride) for start in starts])
        return zip(*(itertools.product([...], *each) for each in (stored, windows)), strict=True)

    def _grouped(self, tensor, dim=1):
        """Splits the channel axis `dim` by group, and flattens the axes after it."""
        shape, groups = tensor.shape, self.groups
        return tensor.reshape(*shape[:dim], groups, shape[dim] // groups, shape[dim + 1 :].numel())


def _sources(axis, size, count, mode):
    """Where each position under `count` windows comes from. `size` stands for a zero."""
    span = (count - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1
    outside = {
        "zeros": lambda i: size,
        "reflect": lambda i: _bounce(i, 0, size - 1) if size > 1 else 0,
        "symmetric": lambda i: _bounce(i, -0.5, size - 0.5),
        "replicate": lambda i: 0 if i < 0 else size - 1,
        "circular": lambda i: i % size,
    }[mode]
    return [i if 0 <= i < size else outside(i) for i in range(-axis.before, span - axis.before)]


def _bounce(i, low, high):
    """Mirrors a position at both ends until it lies between them."""
    while not low <= i <= high:
        i = 2 * (low if i < low else high) - i
    return int(i)


def with_padding_written(case, values):
    """A case that has a padding value, as one whose input holds the padding."""
    sides = [side for axis in reversed(case.axes) for side in (axis.before, axis.after)]
    value = torch.tensor(float(case.padding_value), dtype=torch.float64)
    x = functional.pad(
        _upsampled(case, values["x"]), sides, value=float(value.to(getattr(torch, case.dtype)))
    )
    return case.but(size=tuple(x.shape[2:]), padding=0, padding_value=0, upsample=1), values | {
        "x": x
    }


def _by_channel(case, vector):
    return vector.reshape(-1, *[1] * len(case.size))


def before_activation(case, values, total):
    total = case.alpha * total
    if case.compute == "forward" and case.scale:
        total = total * _by_channel(case, values["scale"])
    if case.compute == "forward" and case.bias:
        total = total + _by_channel(case, values["bias"])
    return total + case.beta * values["addend"] if case.beta else total


def activate(case, values, total):
    a = _by_channel(case, values["activation_weight"]) if case.activation_weight else None
    return {
        None: lambda t: t,
        "relu": lambda t: t.clamp(min=0),
        "leaky_relu": lambda t: torch.where(t < 0, t * case.negative_slope, t),
        "silu": lambda t: t / (1 + torch.exp(-t)),
        "gelu": lambda t: t * (1 + torch.erf(t / math.sqrt(2))) / 2,
        "gelu_tanh": lambda t: t * torch.sigmoid(math.sqrt(8 / math.pi) * (t + 0.044715 * t**3)),
        "prelu": lambda t: torch.where(t < 0, t * a, t),
        "snake": lambda t: t + torch.sin(a * t) ** 2 / (a + 1e-9),
    }[case.activation](total)


def suits_pytorch(case):
    """PyTorch has other rules for empty tensors, and takes samples and groups one at a time."""
    return case.products > 0 and max(case.n or 1, case.groups) < 1000


def pytorch(case, values):
    """The whole result from torch.nn.functional and autograd."""
    like = values[next(iter(values))]
    tensors = {role: values.get(role, like.new_zeros(case.shape(role))) for role in ("x", "w")}
    tensors["bias"] = like.new_zeros(case.cout)
    # PyTorch's own kernels start at once, where cuDNN would first search for every new shape.
    with torch.backends.cudnn.flags(enabled=False):
        if case.compute == "forward":
            total = _pytorch_layer(case, **tensors)
        else:
            output = tensors[case.result].requires_grad_()
            (total,) = torch.autograd.grad(_pytorch_layer(case, **tensors), output, values["y"])
    total = before_activation(case, values, total)
    if case.activation == "leaky_relu":
        return functional.leaky_relu(total, case.negative_slope)
    if case.activation == "gelu_tanh":
        return functional.gelu(total, approximate="tanh")
    if case.activation == "prelu":
        return functional.prelu(total, values["activation_weight"])
    if case.activation == "snake":  # which PyTorch lacks
        return activate(case, values, total)
    return getattr(functional, case.activation)(total) if case.activation else total


def _pytorch_layer(case, x, w, bias):
    rank, axes = len(case.size), case.axes
    geometry = {name: case.per_axis(name) for name in ("stride", "dilation")}
    if case.flip:
        w = w.flip(list(range(2, w.ndim)))
    if case.upsamples:
        x = functional.interpolate(x, [axis.input for axis in axes])
    if case.transposed:
        y = getattr(functional, f"conv_transpose{rank}d")(x, w, groups=case.groups, **geometry)
        for dim, axis in enumerate(axes, 2):
            y = functional.pad(y, [0, 0] * (rank + 1 - dim) + [0, axis.before + axis.output])
            y = y.narrow(dim, axis.before, axis.output)
    else:
        sides = [side for axis in reversed(axes) for side in (axis.before, axis.after)]
        if case.valid and case.padding_mode != "symmetric":
            x = functional.pad(x, sides, case.padding_mode.replace("zeros", "constant"))
        else:
            x = _padded_by_numpy(case, x)
        y = getattr(functional, f"conv{rank}d")(x, w, groups=case.groups, **geometry)
    return y + bias.reshape(-1, *[1] * rank)


def _padded_by_numpy(case, x):
    """PyTorch has no symmetric padding, and none that is wider than the input."""
    mode = {"circular": "wrap", "replicate": "edge"}.get(case.padding_mode, case.padding_mode)
    for dim, axis in enumerate(case.axes, 2):
        sources = np.pad(np.arange(axis.input), (axis.before, axis.after), mode)
        x = x.index_select(dim, torch.tensor(sources, device=x.device))
    return x
