"""Times layers that upsample, against Faltung's convolution of the upsampled tensor.

The separate step is PyTorch's `interpolate` or its gradient, and then once more an ideal one at the
copy bandwidth. A weight gradient has none, since the forward pass would have kept that tensor.
"""

import argparse
import functools
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

import faltung
from faltung._frameworks.sketch import Sketch
from faltung.bench import floor, plans, timing, verify
from faltung.bench.cells import LAYOUTS, PASSES, strides

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Layer:
    name: str
    cin: int
    cout: int
    size: Shape
    upsample: Shape

    def shapes(self, shrink: int) -> dict[str, Shape]:
        size = [max(length // shrink, 2) for length in self.size]
        large = [length * factor for length, factor in zip(size, self.upsample, strict=True)]
        return {
            "x": (1, self.cin, *size),
            "upsampled": (1, self.cin, *large),
            "w": (self.cout, self.cin, *[3] * len(size)),
            "y": (1, self.cout, *large),
        }


LAYERS = [
    Layer("sd_vae.up0", 512, 512, (128, 128), (2, 2)),
    Layer("sd_vae.up1", 512, 512, (256, 256), (2, 2)),
    Layer("sd_vae.up2", 256, 256, (512, 512), (2, 2)),
    Layer("video.space", 256, 256, (8, 128, 128), (1, 2, 2)),
    Layer("video.both", 512, 512, (5, 64, 64), (2, 2, 2)),
    Layer("unet3d", 64, 32, (64, 64, 64), (2, 2, 2)),
]


def convolution(compute: str, x: Any, w: Any, y: Any, **options: Any) -> plans.Call:
    """The pass that overwrites one of these three."""
    if compute == "forward":
        return functools.partial(faltung.conv, x, w, padding=1, out=y, **options)
    if compute == "input_grad":
        return functools.partial(faltung.conv_input_grad, y, w, padding=1, out=x, **options)
    return functools.partial(faltung.conv_weight_grad, x, y, padding=1, out=w, **options)


def both_ways(layer: Layer, compute: str, arrays: dict[str, Any], tune: bool) -> list[plans.Call]:
    x, upsampled, w, y = (arrays[role] for role in ("x", "upsampled", "w", "y"))
    return [
        convolution(compute, x, w, y, upsample=layer.upsample, tune=tune),
        convolution(compute, upsampled, w, y, tune=tune),
    ]


def separate_step(layer: Layer, compute: str, tensors: dict[str, Tensor]) -> Callable[[], Tensor]:
    x, upsampled = tensors["x"], tensors["upsampled"]
    if compute != "input_grad":
        return lambda: torch.nn.functional.interpolate(x, upsampled.shape[2:])
    backward = getattr(torch.ops.aten, f"upsample_nearest{len(layer.size)}d_backward")
    return functools.partial(backward, upsampled, upsampled.shape[2:], x.shape)


def measure(
    layer: Layer, compute: str, tensors: dict[str, Tensor], tune: bool
) -> tuple[list[float], float, str]:
    """The seconds of the fused call, the convolution and the step; their difference; the engine."""
    for role in "xwy":
        tensors[role].normal_()
    fused, plain = both_ways(layer, compute, tensors, tune)
    plan = plans.explain(fused)
    # A kernel that does not compile is then an error, and no other engine is timed in its place.
    fused = functools.partial(fused, algorithm=f"{plan.algorithm}:{plan.config}")
    step = separate_step(layer, compute, tensors)
    if compute == "input_grad":
        plain()
        expected = step()
    else:
        tensors["upsampled"].copy_(step())
        expected = plain().clone()
    fused.keywords["out"].fill_(torch.nan)
    difference = verify.difference(fused().float(), expected.float())

    device = expected.device.type
    seconds = timing.seconds([fused, plain, step], device)
    fields = dict(field.split("=") for field in plan.config.split(","))
    inner = faltung.algorithms(device)[int(fields["engine"])] if "engine" in fields else "-"
    return seconds, difference, inner


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--shrink", type=int, default=1, help="divides the sizes, for a CPU")
    parser.add_argument("--tune", action="store_true")
    arguments = parser.parse_args()
    device, tune = arguments.device, arguments.tune
    dtype = "bfloat16" if device == "cuda" else "float32"
    kinds = [(layer, layout) for layer in LAYERS for layout in LAYOUTS]

    def arrays(layer: Layer, layout: str, make: Callable[[Shape, Shape], Any]) -> dict[str, Any]:
        shapes = layer.shapes(arguments.shrink)
        return {role: make(shape, strides(shape, layout)) for role, shape in shapes.items()}

    sketch = functools.partial(Sketch, "cuda:0" if device == "cuda" else device, dtype)
    empty = functools.partial(torch.empty_strided, dtype=getattr(torch, dtype), device=device)
    faltung.prepare(
        call
        for layer, layout in kinds
        for compute in PASSES
        for call in both_ways(layer, compute, arrays(layer, layout, sketch), tune)
    )
    bandwidth = floor.copy_rate(device)

    print("layer       layout pass        inner       fused us   conv us   step us  gain  ideal")
    gains, wrong = [], 0
    for layer, layout in kinds:
        tensors = arrays(layer, layout, empty)
        for compute in PASSES:
            (fused, plain, step), difference, inner = measure(layer, compute, tensors, tune)
            print(f"{layer.name:11} {layout:6} {compute:11} {inner:10}", end=" ")
            if not difference < 3 * verify.BOUNDS[dtype]:
                wrong += 1
                print(f"WRONG: differs by {difference:.1e} of the largest element")
                continue
            ideal = (tensors["x"].nbytes + tensors["upsampled"].nbytes) / bandwidth
            step, ideal = (0, 0) if compute == "weight_grad" else (step, ideal)
            gains.append(((plain + step) / fused, (plain + ideal) / fused))
            times = " ".join(f"{seconds * 1e6:9.0f}" for seconds in (fused, plain, step))
            print(f"{times} {gains[-1][0]:5.2f} {gains[-1][1]:6.2f}", flush=True)
    for name, values in zip(("gain", "ideal"), zip(*gains, strict=True), strict=False):
        print(f"{name}: mean {statistics.geometric_mean(values):.2f}, worst {min(values):.2f}")
    return wrong > 0


if __name__ == "__main__":
    sys.exit(main())
