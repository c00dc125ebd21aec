"""A convolution with an input norm against two calls on a GPU, in bfloat16 and both layouts.

The two calls are a norm that is given its moments, and the planner's convolution. `one call` is the
planner's choice for `input_norm`, which may be the same two steps. Its result is checked by theirs.
"""

import argparse
import functools
import statistics
from dataclasses import dataclass

import torch

import faltung
from faltung.bench import plans, timing

TOLERANCE = 1e-3  # of the relative L2 difference; a few elements round the other way


@dataclass(frozen=True)
class Layer:
    name: str
    batch: int
    cin: int
    cout: int
    size: tuple[int, ...]
    taps: int
    activation: str | None
    norm_groups: int | None  # None for a batch norm
    stride: int = 1
    groups: int = 1


LAYERS = [
    Layer("mednext 32-64 1x1", 1, 32, 64, (128, 128, 128), 1, None, 32),
    Layer("mednext 64-128 1x1", 1, 64, 128, (64, 64, 64), 1, None, 64),
    Layer("mednext 128-256 1x1", 1, 128, 256, (32, 32, 32), 1, None, 128),
    Layer("nnunet head 32-3 1x1", 1, 32, 3, (128, 128, 128), 1, "leaky_relu", 32),
    Layer("resnet 64-256 1x1", 128, 64, 256, (56, 56), 1, "relu", None),
    Layer("resnet 128-512 1x1", 128, 128, 512, (28, 28), 1, "relu", None),
    Layer("segresnet 16-16", 1, 16, 16, (128, 128, 128), 3, "relu", 8),
    Layer("nnunet 32-32", 1, 32, 32, (128, 128, 128), 3, "leaky_relu", 32),
    Layer("nnunet 64-64", 1, 64, 64, (64, 64, 64), 3, "leaky_relu", 64),
    Layer("nnunet 128-128", 1, 128, 128, (32, 32, 32), 3, "leaky_relu", 128),
    Layer("resnet 64-64", 128, 64, 64, (56, 56), 3, "relu", None),
    Layer("decoder 128-3", 1, 128, 3, (1024, 1024), 3, "silu", 32),
    Layer("decoder 128-128", 1, 128, 128, (1024, 1024), 3, "silu", 32),
    Layer("decoder 256-256", 1, 256, 256, (512, 512), 3, "silu", 32),
    Layer("mobilenet dw 3x3", 128, 144, 144, (56, 56), 3, "relu", None, groups=144),
    Layer("effnet dw 3x3 /2", 128, 96, 96, (112, 112), 3, "silu", None, stride=2, groups=96),
    Layer("effnet dw 3x3", 128, 144, 144, (56, 56), 3, "silu", None, groups=144),
    Layer("effnet dw 5x5", 128, 240, 240, (28, 28), 5, "silu", None, groups=240),
]


def calls_of(layer: Layer, layout: str) -> tuple[plans.Call, plans.Call, plans.Call]:
    """The norm, the convolution after it, and both in one."""

    def normal(*shape: int) -> torch.Tensor:
        if layout == "first":
            return torch.randn(shape, dtype=torch.bfloat16)
        return torch.randn(shape[0], *shape[2:], shape[1], dtype=torch.bfloat16).movedim(-1, 1)

    x, h = (normal(layer.batch, layer.cin, *layer.size) for _ in range(2))
    w = normal(layer.cout, layer.cin // layer.groups, *[layer.taps] * len(layer.size))
    y = normal(layer.batch, layer.cout, *(size // layer.stride for size in layer.size))
    weight, bias = torch.randn(2, layer.cin)
    groups, activation = layer.norm_groups, layer.activation
    moments = 0.5 + torch.rand(2, layer.batch if groups else 1, layer.cin)
    norm = functools.partial(faltung.norm, x, "group" if groups else "batch", weight, bias, out=h)
    conv = functools.partial(faltung.conv, stride=layer.stride, padding=layer.taps // 2, out=y)
    whole = faltung.InputNorm(moments, weight, bias, groups=groups, activation=activation)
    return (
        functools.partial(norm, groups=groups or 1, moments=moments, activation=activation),
        functools.partial(conv, h, w, groups=layer.groups),
        functools.partial(conv, x, w, groups=layer.groups, input_norm=whole),
    )


def measure(norm: plans.Call, conv: plans.Call, both: plans.Call) -> tuple[float, float, float]:
    """The seconds of the two calls and of the one, and the difference of their results."""
    norm()
    expected = conv().float()
    both.keywords["out"].fill_(torch.nan)
    error = float((both().float() - expected).norm() / expected.norm())
    two, one = timing.seconds([lambda: (norm(), conv()), both], "cuda")
    return two, one, error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", default="", help="only those whose names hold this")
    chosen = [layer for layer in LAYERS if parser.parse_args().layers in layer.name]
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    rows = {
        f"{layer.name} {layout}": calls_of(layer, layout)
        for layout in ("last", "first")
        for layer in chosen
    }
    faltung.prepare(call for calls in rows.values() for call in calls)

    print(f"{'':26} two calls, us  one call  speed-up   error  plan")
    gains, wrong = [], 0
    for label, calls in rows.items():
        two, one, error = measure(*calls)
        plan = plans.explain(calls[2])
        how = f"{plan.algorithm}, {'after a norm' if 'norm_first' in plan.config else 'on load'}"
        print(f"{label:26} {two * 1e6:13.1f} {one * 1e6:9.1f} {two / one:9.2f} {error:7.0e}  {how}")
        gains.append(two / one)
        wrong += not error <= TOLERANCE
    mean = statistics.geometric_mean(gains)
    print(f"The speed-up is {mean:.2f} in the geometric mean, and {min(gains):.2f} at worst.")
    if wrong:
        raise SystemExit(f"{wrong} layers have wrong results")


if __name__ == "__main__":
    main()
