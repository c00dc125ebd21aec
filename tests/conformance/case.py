"""One call to the library as a plain value that fits on a line, and the contract's shape rules."""

import ast
import dataclasses
import math

# As fal_activation.
ACTIVATIONS = (None, "relu", "leaky_relu", "silu", "gelu", "gelu_tanh", "prelu", "snake")
PER_CHANNEL = ("bias", "scale", "activation_weight")
PASSES = ("forward", "input_grad", "weight_grad")
TYPES = ("float64", "float32", "float16", "bfloat16")
HALF_TYPES = ("float16", "bfloat16")

# The tensors that each pass reads, and the one that it writes. A gradient has its tensor's name.
OPERANDS = {
    "forward": ("x", "w"),
    "input_grad": ("y", "w"),
    "weight_grad": ("x", "y"),
    "bias_grad": ("y",),
}
RESULT = {"forward": "y", "input_grad": "x", "weight_grad": "w", "bias_grad": "bias"}


class Line:
    """A dataclass, spelt as its pass, and then the fields that differ from their defaults."""

    def but(self, **changes):
        return dataclasses.replace(self, **changes)

    def __str__(self):
        changed = [
            f"{field.name}={_spell(getattr(self, field.name))}"
            for field in dataclasses.fields(self)[1:]
            if _spell(getattr(self, field.name)) != _spell(field.default)
        ]
        return " ".join([self.compute, *changed])

    @classmethod
    def parse(cls, line):
        compute, *words = line.split()
        fields = {name: _read(text) for name, text in (word.split("=") for word in words)}
        if isinstance(fields.get("size"), int):
            fields["size"] = (fields["size"],)
        return cls(compute, **fields)


@dataclasses.dataclass(frozen=True)
class Case(Line):
    compute: str = "forward"
    n: int | None = 1  # None leaves the batch axis out
    cin: int = 1
    cout: int = 1
    size: tuple = ()
    taps: int | tuple = 1
    stride: int | tuple = 1
    dilation: int | tuple = 1
    padding: int | str | tuple = 0  # a number, a name, or a (before, after) pair for each axis
    padding_mode: str = "zeros"
    padding_value: float | str = 0  # or "nan", "inf" or "-inf"
    skip_zero_taps: bool = False
    upsample: int | tuple = 1
    groups: int = 1
    transposed: bool = False
    output_padding: int | tuple = 0
    flip: bool = False

    dtype: str = "float32"
    wide: bool = False  # PER_CHANNEL, or the weight gradient, is float32 beside a half type
    wide_weight: bool = False  # so is the weight that the pass reads
    precision: str = "default"
    fast_transforms: bool = False
    workspace_limit: int | None = None

    # Layouts, as `memory.Placed` spells them. A result that is "new" is left to the library.
    x: str = "first"
    w: str = "first"
    y: str = "first"
    bias: str | None = None
    addend: str | None = None  # a layout, or "out" for the result itself
    scale: str | None = None
    activation_weight: str | None = None  # a layout, or "shared" for one value
    moments: str | None = None  # of each "sample", or of the "batch"
    input_norm: str | int | None = None  # "batch", "instance", or the groups of a group norm
    input_affine: str | None = None  # the layout of its weight and bias
    input_activation: str | None = None

    activation: str | None = None
    negative_slope: float = 0.01
    alpha: float = 1
    beta: float = 0

    data: str = "normal"  # or another of the kinds in data.py
    seed: int = 0
    via: str = "python"  # or "plan": the C interface, with the caller's workspace

    @classmethod
    def parse(cls, line):
        case = super().parse(line)
        one_pair = isinstance(case.padding, tuple) and isinstance(case.padding[0], int)
        return case.but(padding=(case.padding,)) if one_pair else case

    @property
    def result(self):
        return RESULT[self.compute]

    def per_axis(self, name):
        value = getattr(self, name)
        return value if isinstance(value, tuple) else (value,) * len(self.size)

    @property
    def upsamples(self):
        return 2 in self.per_axis("upsample")

    @property
    def axes(self):
        return [self._axis(index) for index in range(len(self.size))]

    def _axis(self, index):
        names = ("size", "taps", "stride", "dilation", "output_padding", "padding")
        size, taps, stride, dilation, extra, padding = (self.per_axis(n)[index] for n in names)
        size *= self.per_axis("upsample")[index]
        reach = dilation * (taps - 1) + 1
        if padding == "causal" and index > 0:
            padding = "same"
        before, after = _sides(padding, size, reach, stride, self.transposed)
        if self.transposed:
            output = (size - 1) * stride + reach - before - after + extra
        else:
            output = (size + before + after - reach) // stride + 1
        return Axis(size, output, taps, stride, dilation, before, after)

    def shape(self, role):
        """The shape of a tensor, always with its batch axis."""
        batch = 1 if self.n is None else self.n
        outer, inner = (self.cin, self.cout) if self.transposed else (self.cout, self.cin)
        return {
            "x": (batch, self.cin, *self.size),
            "w": (outer, inner // self.groups, *self.per_axis("taps")),
            "y": (batch, self.cout, *(axis.output for axis in self.axes)),
            "bias": (self.cout,),
            "scale": (self.cout,),
            "activation_weight": (1 if self.activation_weight == "shared" else self.cout,),
            "moments": (2, 1 if self.moments == "batch" else batch, self.cout),
            "input_moments": (2, 1 if self.input_norm == "batch" else batch, self.cin),
            "input_weight": (self.cin,),
            "input_bias": (self.cin,),
        }[self.result if role == "addend" else role]

    def lacks_batch(self, role):
        return self.n is None and (self.result if role == "addend" else role) in ("x", "y")

    def type_of(self, role):
        role = self.result if role == "addend" else role
        if role.endswith("moments"):
            return "float64" if self.dtype == "float64" else "float32"
        wide = self.wide and role in (*PER_CHANNEL, "input_weight", "input_bias")
        if role == "w":
            wide = self.wide if self.result == "w" else self.wide_weight
        return "float32" if wide and self.dtype in HALF_TYPES else self.dtype

    @property
    def products(self):
        batch, _, *windows = self.shape("x" if self.transposed else "y")
        return batch * math.prod(windows) * math.prod(self.shape("w"))

    @property
    def valid(self):
        """Whether the output has a size, and the padding is within PyTorch's limits."""
        excess = {"reflect": 1, "circular": 0}.get(self.padding_mode, -math.inf)
        return all(
            axis.output >= 1 and max(axis.before, axis.after) <= axis.input - excess
            for axis in self.axes
        )


@dataclasses.dataclass(frozen=True)
class Axis:
    input: int  # once it is upsampled
    output: int
    taps: int
    stride: int
    dilation: int
    before: int
    after: int  # negative where a transposed layer's output is extended


def _sides(padding, size, reach, stride, transposed):
    if isinstance(padding, tuple):
        return padding
    if padding == "causal":
        return (0, reach - stride) if transposed else (reach - 1, 0)
    if padding == "same":
        needed = (math.ceil(size / stride) - 1) * stride + reach - size
        total = reach - stride if transposed else max(needed, 0)
        before = max(total, 0) // 2
        return before, total - before
    both = {"valid": 0, "full": reach - 1, "half": reach // 2}.get(padding, padding)
    return both, both


def _spell(value, separator="x"):
    if isinstance(value, tuple):
        return separator.join(_spell(item, ":") for item in value)
    return str(value)


def _read(text):
    if text in ("None", "True", "False"):
        return ast.literal_eval(text)
    if text.lstrip("-")[0].isalpha():
        return text
    for separator in "x:":
        if separator in text:
            return tuple(_read(item) for item in text.split(separator))
    return ast.literal_eval(text)
