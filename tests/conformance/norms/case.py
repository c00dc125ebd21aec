"""One call of a norm, of its gradients or for moments, as a plain value that fits on a line."""

import dataclasses
import math

from ..case import HALF_TYPES, Line

PASSES = ("norm_forward", "norm_backward", "moments")
KINDS = ("none", "batch", "group", "instance", "layer", "rms", "l2")  # as fal_norm_kind
BY_PIXEL = KINDS[4:]
WITH_WEIGHT = ("prelu", "snake")

PER_CHANNEL = ("weight", "bias", "activation_weight", "running_mean", "running_variance")
GRADS = ("input", "addend", "weight", "bias", "activation_weight")


@dataclasses.dataclass(frozen=True)
class NormCase(Line):
    compute: str = "norm_forward"
    kind: str = "group"
    n: int = 1
    channels: int = 1
    size: tuple = ()
    groups: int = 1  # of a group norm
    frozen: bool = False
    epsilon: float = 1e-5
    momentum: float = 0.1
    activation: str | None = None
    negative_slope: float = 0.01

    dtype: str = "float32"
    wide: str = ""  # beside a 16-bit type, the roles that are float32, as in "y+weight+bias_grad"
    workspace_limit: int | None = None

    # Layouts, as `memory.Placed` spells them. "same" is that of x, and "on_x" is x itself.
    x: str = "first"
    y: str = "same"  # in the backward pass, the output's gradient
    addend: str | None = None
    input_grad: str = "same"
    addend_grad: str = "same"
    per_channel: str = "first"

    without: str = ""  # optional tensors that are left out, as in "bias+statistics+input_grad"
    running: bool = False  # whether a batch norm that is not frozen has running statistics
    shared: bool = False  # the activation's weight has one element
    moments: str | None = None  # "sample" or "batch": those that are given, or asked for

    data: str = "normal"  # or another of the kinds in data.py
    seed: int = 0
    via: str = "python"  # or "plan": the C interface, with the caller's workspace

    @property
    def group_count(self):
        by_channel = self.kind in ("batch", "instance")
        return self.channels if by_channel else self.groups if self.kind == "group" else 1

    @property
    def has_statistics(self):
        return self.kind in ("batch", "group", "instance") and not self.frozen

    @property
    def elements(self):
        return math.prod(self.shape("x"))

    @property
    def set_size(self):
        """The elements that have one mean and variance."""
        if self.kind in BY_PIXEL:
            return self.channels
        return self.elements // self.group_count // (1 if self.kind == "batch" else self.n)

    @property
    def inputs(self):
        if self.compute == "moments":
            return ["x"]
        backward = self.compute == "norm_backward"
        running = self.frozen or (self.running and not backward)
        return self._given(
            x=True,
            y=backward,
            addend=self.addend,
            weight=True,
            bias=True,
            activation_weight=self.activation in WITH_WEIGHT,
            running_mean=running,
            running_variance=running,
            statistics=backward and self.has_statistics,
            moments=self.moments and not backward,
        )

    @property
    def results(self):
        if self.compute == "moments":
            return ["moments"]
        if self.compute == "norm_forward":
            updates = self.running and not self.frozen
            return self._given(
                y=True,
                statistics=self.has_statistics,
                running_mean=updates,
                running_variance=updates,
            )
        given = [role for role in GRADS[1:] if role in ("weight", "bias", *self.inputs)]
        return self._given(**{f"{role}_grad": True for role in ["input", *given]})

    def _given(self, **roles):
        return [role for role, has in roles.items() if has and role not in self.without.split("+")]

    def layout(self, role):
        if role in ("statistics", "moments"):
            return "first+misaligned" if "misaligned" in self.per_channel else "first"
        written = role in self.results
        layout = self.per_channel if _is_per_channel(role) else getattr(self, role)
        layout = self.x if layout == "same" else layout
        return layout.replace("+broadcast", "") if written else layout

    def shape(self, role):
        if role == "statistics":
            return (2, self.channels) if self.kind == "batch" else (2, self.n, self.group_count)
        if role == "moments":
            return (2, 1 if self.moments == "batch" else self.n, self.channels)
        if _is_per_channel(role):
            return (1 if self.shared and role.startswith("activation") else self.channels,)
        return (self.n, self.channels, *self.size)

    def type_of(self, role):
        leader = {"input_grad": "x", "addend": "y", "addend_grad": "y"}.get(role, role)
        wide = role in ("statistics", "moments") or leader in self.wide.split("+")
        return "float32" if wide and self.dtype in HALF_TYPES else self.dtype


def _is_per_channel(role):
    return role.removesuffix("_grad") in PER_CHANNEL
