"""What moments add to a convolution's time on a GPU, in bfloat16 and both layouts.

`moments` is the planner's choice, and `separate` a call of faltung.moments after the layer.
`fused` is the best config whose epilogue gives them, and `tiles` the same config without them.
Each is given as what it adds to the plain layer. All moments are checked against float64.
"""

import argparse
import functools
import statistics
from dataclasses import dataclass

import torch

import faltung
from faltung.bench import plans, timing

FUSED = ",moments=1"
TOLERANCE = 2e-6  # of the mean over the root mean square, and of the variance


@dataclass(frozen=True)
class Layer:
    name: str
    batch: int
    cin: int
    cout: int
    size: tuple[int, ...]
    taps: int = 3
    stride: int = 1
    batch_norm: bool = False  # it has no bias, and takes all samples together


LAYERS = [
    Layer("nnunet 1-32", 2, 1, 32, (128, 128, 128)),
    Layer("nnunet 32-32", 2, 32, 32, (128, 128, 128)),
    Layer("nnunet 32-64 /2", 2, 32, 64, (128, 128, 128), stride=2),
    Layer("nnunet 64-64", 2, 64, 64, (64, 64, 64)),
    Layer("nnunet 128-128", 2, 128, 128, (32, 32, 32)),
    Layer("nnunet 320-320", 2, 320, 320, (8, 8, 8)),
    Layer("decoder 128-128", 1, 128, 128, (1024, 1024)),
    Layer("decoder 256-256", 1, 256, 256, (512, 512)),
    Layer("decoder 512-512", 1, 512, 512, (128, 128)),
    Layer("resnet stem", 128, 3, 64, (224, 224), taps=7, stride=2, batch_norm=True),
    Layer("resnet 64-64", 128, 64, 64, (56, 56), batch_norm=True),
    Layer("resnet 64-256 1x1", 128, 64, 256, (56, 56), taps=1, batch_norm=True),
    Layer("resnet 256-256", 128, 256, 256, (14, 14), batch_norm=True),
    Layer("resnet 1024-256 1x1", 128, 1024, 256, (14, 14), taps=1, batch_norm=True),
]


def plain_call(layer: Layer, layout: str) -> tuple[plans.Call, torch.Tensor]:
    """The layer's call without moments, and a tensor for those."""

    def normal(*shape: int) -> torch.Tensor:
        if layout == "first":
            return torch.randn(shape, dtype=torch.bfloat16)
        return torch.randn(shape[0], *shape[2:], shape[1], dtype=torch.bfloat16).movedim(-1, 1)

    w = normal(layer.cout, layer.cin, *[layer.taps] * len(layer.size))
    call = functools.partial(
        faltung.conv,
        normal(layer.batch, layer.cin, *layer.size),
        w,
        None if layer.batch_norm else 4 * torch.randn(layer.cout, dtype=w.dtype),
        stride=layer.stride,
        padding=layer.taps // 2,
        out=normal(layer.batch, layer.cout, *(size // layer.stride for size in layer.size)),
    )
    return call, torch.empty(2, 1 if layer.batch_norm else layer.batch, layer.cout)


def variants(plain: plans.Call, moments: torch.Tensor) -> dict[str, plans.Call]:
    calls = {"plain": plain, "moments": functools.partial(plain, moments=moments)}
    calls["separate"] = functools.partial(faltung.moments, plain.keywords["out"], out=moments)
    listed = (f"{c.algorithm}:{c.config}" for c in plans.explain(calls["moments"]).candidates)
    if fused := next((name for name in listed if name.endswith(FUSED)), None):
        calls["fused"] = functools.partial(calls["moments"], algorithm=fused)
        try:
            plans.explain(plain, algorithm=fused.removesuffix(FUSED))
            calls["tiles"] = functools.partial(plain, algorithm=fused.removesuffix(FUSED))
        except faltung.UnsupportedError:
            pass  # without moments, the engine arranges the problem in another way
    return calls


def error_of(call: plans.Call, out: torch.Tensor, moments: torch.Tensor) -> float:
    moments.fill_(torch.nan)
    call()
    dims = [*range(2, out.ndim), *([0] if moments.shape[1] == 1 else [])]
    variance, mean = torch.var_mean(out.double(), dims, correction=0)
    errors = (moments[0] - mean) / (mean**2 + variance).sqrt(), moments[1] / variance - 1
    return float(torch.stack(errors).abs().nan_to_num(torch.inf).max())


def measure(calls: dict[str, plans.Call], moments: torch.Tensor) -> tuple[dict[str, float], float]:
    """The seconds of each variant, and the worst error of their moments."""
    plain, out = calls["plain"], calls["plain"].keywords["out"]
    giving = [calls[name] for name in ("moments", "separate", "fused") if name in calls]
    error = max(error_of(call, out, moments) for call in giving)
    timed: dict[str, timing.Call] = {**calls, "separate": lambda: (plain(), calls["separate"]())}
    return dict(zip(timed, timing.seconds([*timed.values()], out.device.type), strict=True)), error


def name_of(call: plans.Call) -> str:
    plan = plans.explain(call)
    values = (field.partition("=")[2] for field in plan.config.split(","))
    return f"{plan.algorithm}:{','.join(values)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", default="", help="only those whose names hold this")
    chosen = [layer for layer in LAYERS if parser.parse_args().layers in layer.name]
    torch.set_default_device("cuda")
    torch.manual_seed(0)
    rows = []
    for layer in chosen:
        for layout in ("last", "first"):
            plain, moments = plain_call(layer, layout)
            rows.append((f"{layer.name} {layout}", variants(plain, moments), moments))
    faltung.prepare(call for _, calls, _ in rows for call in calls.values())

    columns = ("moments", "separate", "fused", "tiles")
    print(f"{'':25} plain us", *(f"{name:>8}" for name in columns), "  error  plain, moments")
    ratios, wrong = [], 0
    for label, calls, moments in rows:
        seconds, error = measure(calls, moments)
        base = seconds["plain"]
        added = (f"{seconds[n] / base - 1:8.1%}" if n in seconds else f"{'-':>8}" for n in columns)
        names = name_of(calls["plain"]), name_of(calls["moments"])
        print(f"{label:25} {base * 1e6:8.1f}", *added, f"{error:7.0e} ", *names, flush=True)
        ratios.append(seconds["moments"] / base)
        wrong += error > TOLERANCE
    mean = statistics.geometric_mean(ratios)
    print(f"Moments add {mean - 1:.1%} in the geometric mean, and {max(ratios) - 1:.1%} at worst.")
    if wrong:
        raise SystemExit(f"{wrong} layers have wrong moments")


if __name__ == "__main__":
    main()
