"""A case's results in float64, each with how far rounding may take an engine from it.

The slack is worked out beside the values, step by step. So it is small wherever the result is well
conditioned, and a fault of a few roundings in a single element shows.
"""

import math

import numpy as np
import torch

from ..case import HALF_TYPES
from .case import BY_PIXEL

# In roundings of the accumulators' type: the error of a step, and that of a sum of any length or of
# a transcendental function, relative to the sizes of its terms.
STEP, SUM = 4, 64

# For a 16-bit result, an activation may use the GPU's approximate functions.
APPROXIMATE = 2**-11

# Of float64, in which the reference itself rounds as much as an engine, this is eight roundings.
ROUNDING = {"float64": 2**-50, "float32": 2**-24, "float16": 2**-11, "bfloat16": 2**-8}

SNAKE_EPSILON = 1e-9
CUBIC = 0.044715  # of tanh-form GELU


class Rough:
    """Values, and the slack around each. Where the slack is NaN, anything is right."""

    def __init__(self, value, rounding, slack=0.0):
        self.value, self.rounding = np.asarray(value, np.float64), rounding
        self.slack = np.broadcast_to(slack, self.value.shape)

    def _like(self, other):
        return other if isinstance(other, Rough) else Rough(other, self.rounding)

    def _step(self, value, slack, size):
        return Rough(value, self.rounding, slack + STEP * self.rounding * size)

    def __add__(self, other):
        other = self._like(other)
        size = abs(self.value) + abs(other.value)
        return self._step(self.value + other.value, self.slack + other.slack, size)

    def __sub__(self, other):
        other = self._like(other)
        return self + Rough(-other.value, other.rounding, other.slack)

    def __mul__(self, other):
        other = self._like(other)
        slack = self.slack * (abs(other.value) + other.slack) + other.slack * abs(self.value)
        return self._step(self.value * other.value, slack, abs(self.value * other.value))

    def sum(self, axes):
        slack = self.slack + SUM * self.rounding * abs(self.value)
        value, slack = (part.sum(axes, keepdims=True) for part in (self.value, slack))
        return Rough(value, self.rounding, slack)

    def mean(self, axes):
        return self.sum(axes) * (1 / math.prod(self.value.shape[axis] for axis in axes))

    def map(self, function, error=0.0):
        """Near a jump of the function, the slack covers both its sides."""
        value = function(self.value)
        low, high = (abs(function(self.value + d) - value) for d in (-self.slack, self.slack))
        return self._step(value, np.maximum(low, high) + error, abs(value))


def results(case, values):
    """For each role that the case can write: its values and their slack, in any shape."""
    with np.errstate(all="ignore"):
        found = _Norm(case, values).results()
    return {role: _stacked(found[role], case.shape(role)) for role in case.results}


def statistics(case, x):
    """What the forward pass leaves for the backward pass."""
    with np.errstate(all="ignore"):
        return _stacked(_Norm(case, {"x": x}).statistics(), case.shape("statistics"))[0]


def _stacked(found, shape):
    parts = found if isinstance(found, tuple) else [found]
    return [np.stack([getattr(p, of) for p in parts]).reshape(shape) for of in ("value", "slack")]


class _Norm:
    """All tensors have the axes (sample, group, channel of the group, pixel)."""

    def __init__(self, case, values):
        self.case = case
        self.rounding = ROUNDING[case.type_of("statistics")]
        self.values = values
        self.channels = case.group_count, case.channels // case.group_count
        by_pixel = case.kind in BY_PIXEL
        self.axes = (0, 3) if case.kind == "batch" else (2,) if by_pixel else (2, 3)

    def tensor(self, role, absent=None):
        values = self.values.get(role)
        if values is None:
            return absent
        if values.size == 1:
            return Rough(values.reshape(1, 1, 1, 1), self.rounding)
        samples = 1 if values.ndim == 1 else len(values)
        return Rough(values.reshape(samples, *self.channels, -1), self.rounding)

    def results(self):
        if self.case.compute == "moments":
            axes = (0, 3) if self.case.moments == "batch" else (3,)
            return {"moments": self._moments(self.tensor("x").value, axes)}
        return self._forward() if self.case.compute == "norm_forward" else self._backward()

    def _moments(self, means, axes, variances=0.0):
        """Of parts of one size, such as single elements."""
        mean = means.mean(axes, keepdims=True)
        mean = mean + (means - mean).mean(axes, keepdims=True)
        return self._rough(mean, (variances + (means - mean) ** 2).mean(axes, keepdims=True))

    def _rough(self, mean, variance):
        """A large mean costs the variance its ratio to the deviation, but not the square of it."""
        deviation, shift = np.sqrt(variance), 2 * STEP * self.rounding * abs(mean)
        spread = SUM * self.rounding * deviation
        return (
            Rough(mean, self.rounding, shift + spread),
            Rough(variance, self.rounding, deviation * spread + shift * (2 * deviation + shift)),
        )

    def statistics(self):
        x = self.tensor("x")
        if self.case.frozen:
            return self.tensor("running_mean"), self.tensor("running_variance")
        if "statistics" in self.values:
            shape = [1 if axis in self.axes else size for axis, size in enumerate(x.value.shape)]
            return self._rough(*self.values["statistics"].reshape(2, *shape))
        if "moments" in self.values:
            means, variances = self.values["moments"].reshape(2, -1, *self.channels, 1)
            return self._moments(means, self.axes, variances)
        if self.case.kind == "rms":
            return Rough(0, self.rounding), (x * x).mean(self.axes)
        return self._moments(x.value, self.axes)

    def _normalise(self):
        """Works out all that comes before the activation."""
        self.inverse_deviation, self.normal = Rough(1, self.rounding), self.tensor("x")
        if self.case.kind == "l2":
            squares, epsilon = (self.normal * self.normal).sum(self.axes), self.case.epsilon
            self.inverse_deviation = squares.map(lambda v: 1 / np.maximum(abs(v) ** 0.5, epsilon))
            self.is_long = squares.map(lambda v: 1.0 * (v >= epsilon**2))
            self.normal = self.normal * self.inverse_deviation
        elif self.case.kind != "none":
            self.mean, self.variance = self.statistics()
            self.inverse_deviation = (self.variance + self.case.epsilon).map(lambda v: v**-0.5)
            self.normal = (self.normal - self.mean) * self.inverse_deviation
        self.weight = self.tensor("weight", 1)
        self.z = self.normal * self.weight + self.tensor("bias", 0) + self.tensor("addend", 0)
        weight = self.tensor("activation_weight", Rough(self.case.negative_slope, self.rounding))
        self.a = weight.value

    def _activated(self, function, size):
        """`size` is what the error of a transcendental function is relative to."""
        error = APPROXIMATE if self.case.type_of("y") in HALF_TYPES else SUM * self.rounding
        smooth = self.case.activation not in ("relu", "leaky_relu", "prelu", None)
        return self.z.map(lambda z: function(z, self.a), error * size if smooth else 0)

    def _forward(self):
        self._normalise()
        found = {"y": self._activated(ACTIVATIONS[self.case.activation][0], abs(self.z.value))}
        if self.case.has_statistics:
            found["statistics"] = self.mean, self.variance
        if self.case.running and not self.case.frozen:
            count, momentum = self.case.set_size, self.case.momentum
            unbiased = self.variance * (count / (count - 1))
            for role, new in ("running_mean", self.mean), ("running_variance", unbiased):
                found[role] = new * momentum + self.tensor(role) * (1 - momentum)
        return found

    def _backward(self):
        self._normalise()
        case, size, g = self.case, abs(self.z.value), self.tensor("y")
        _, derivative, *by_weight = ACTIVATIONS[case.activation]
        found = {}
        if by_weight:
            terms = g * self._activated(by_weight[0], size * (size + 1 / abs(self.a)))
            found["activation_weight_grad"] = terms.sum((0, 1, 2, 3) if case.shared else (0, 3))
        if case.activation:
            g = g * self._activated(derivative, 2 + np.minimum(size, 4))
        found |= {"addend_grad": g, "bias_grad": g.sum((0, 3))}
        found["weight_grad"] = (g * self.normal).sum((0, 3))
        if "addend_grad" in case.results:  # a second pass may read it back
            g = Rough(g.value, g.rounding, g.slack + ROUNDING[case.type_of("y")] * abs(g.value))
        total = weighted = g * self.weight
        if case.kind == "l2":
            total = total - self.normal * (weighted * self.normal).sum(self.axes) * self.is_long
        elif case.kind != "none" and not case.frozen:
            total = total - self.normal * (weighted * self.normal).mean(self.axes)
            if case.kind != "rms":
                total = total - weighted.mean(self.axes)
        return found | {"input_grad": total * self.inverse_deviation}


def _sigmoid(z):
    return 1 / (1 + np.exp(-z))


def _phi(z):
    return 0.5 * torch.special.erfc(torch.from_numpy(-z / math.sqrt(2))).numpy()


def _tanh_phi(z):
    return _sigmoid(math.sqrt(8 / math.pi) * (z + CUBIC * z**3))


def _tanh_density(z):
    return _tanh_phi(z) * _tanh_phi(-z) * math.sqrt(8 / math.pi) * (1 + 3 * CUBIC * z**2)


def _snake_by_weight(z, a):
    return (z * np.sin(2 * a * z) - np.sin(a * z) ** 2 / (a + SNAKE_EPSILON)) / (a + SNAKE_EPSILON)


_LEAKY = (lambda z, a: np.where(z > 0, z, a * z), lambda z, a: np.where(z > 0, 1.0, a))

# Each function, its derivative, and for those with a weight the derivative by that.
ACTIVATIONS = {
    None: (lambda z, _: z, None),
    "relu": (lambda z, _: np.maximum(z, 0), lambda z, _: np.where(z <= 0, 0.0, 1.0)),
    "leaky_relu": _LEAKY,
    "silu": (lambda z, _: z * _sigmoid(z), lambda z, _: _sigmoid(z) * (1 + z * _sigmoid(-z))),
    "gelu": (
        lambda z, _: z * _phi(z),
        lambda z, _: _phi(z) + z * np.exp(-z * z / 2) / math.sqrt(2 * math.pi),
    ),
    "gelu_tanh": (lambda z, _: z * _tanh_phi(z), lambda z, _: _tanh_phi(z) + z * _tanh_density(z)),
    "prelu": (*_LEAKY, lambda z, _: np.minimum(z, 0)),
    "snake": (
        lambda z, a: z + np.sin(a * z) ** 2 / (a + SNAKE_EPSILON),
        lambda z, a: 1 + a * np.sin(2 * a * z) / (a + SNAKE_EPSILON),
        _snake_by_weight,
    ),
}
