"""`faltung run`."""

import argparse
import importlib.util
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import faltung
from faltung import _shapes
from faltung._files import check_writable, replacing
from faltung.cli import formats
from faltung.cli.formats.image import Grid
from faltung.cli.operands import Operands
from faltung.cli.options import declare_engine_options, full_device, positive

PADDINGS = ("valid", "full", "half", "same", "causal")


def declare(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, help="(batch, channels, spatial...); the batch axis may be missing")
    add("weight", type=Path, help="(out channels, in channels / groups, taps...), or just taps")
    add("-o", "--output", type=Path, required=True, metavar="FILE", help=".npy, .png or .nii[.gz]")
    add("--type", choices=("float64", "float32", "float16"), help="default: what holds the files")
    add("--axes", type=int, choices=(1, 2, 3), help="spatial ones, where the shapes don't tell")

    add = parser.add_argument_group(
        "geometry", "N is one number, or one per axis: 1x2x2"
    ).add_argument
    add("--stride", type=_per_axis, default=1, metavar="N")
    add("--dilation", type=_per_axis, default=1, metavar="N")
    add("--padding", type=_padding, default=0, help=f"N, 0:1x2:2 by side, {', '.join(PADDINGS)}")
    add(
        "--padding-mode",
        default="zeros",
        choices=("zeros", "reflect", "replicate", "circular", "symmetric"),
    )
    add("--groups", type=positive, default=1, metavar="COUNT")
    add("--flip", action="store_true", help="true convolution instead of cross-correlation")
    add("--transposed", action="store_true", help="weights are (in, out / groups, taps...)")
    add("--output-padding", type=_per_axis, default=0, metavar="N", help="with --transposed")

    formula = "activation(alpha * convolution + bias + beta * addend)"
    add = parser.add_argument_group("result", formula).add_argument
    add("--bias", type=Path, metavar="FILE")
    add("--addend", type=Path, metavar="FILE")
    add("--alpha", type=float, default=1.0)
    add("--beta", type=float, help="default: 1 with --addend")
    add("--activation", metavar="NAME", help="such as relu, leaky_relu, silu or gelu")
    add("--negative-slope", type=float, default=0.01, metavar="SLOPE", help="of leaky_relu")
    add("--workspace-limit", type=int, metavar="BYTES", help="the most extra memory to use")
    add("--tune", action="store_true", help="time the candidates first, and store the result")
    declare_engine_options(parser, device="cpu")


def _per_axis(text: str) -> int | tuple[int, ...]:
    try:
        numbers = tuple(int(part) for part in re.split("[x,]", text))
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 2 or 1x2x2") from None
    return numbers[0] if len(numbers) == 1 else numbers


def _padding(text: str) -> str | int | tuple[tuple[int, int], ...]:
    if text in PADDINGS:
        return text
    if re.fullmatch(r"-?\d+", text):
        return int(text)
    axes = re.split("[x,]", text)
    if not all(re.fullmatch(r"-?\d+(:-?\d+)?", axis) for axis in axes):
        names = ", ".join(PADDINGS)
        raise argparse.ArgumentTypeError(f"{text!r} is not like 1, 0x1x1 or 0:1x2:2, or in {names}")
    return tuple((int(axis.split(":")[0]), int(axis.split(":")[-1])) for axis in axes)


def run(arguments: argparse.Namespace) -> int:
    function, options = _layer(arguments)
    device = full_device(arguments.device)
    if arguments.device == "auto" and not _gpu_framework():
        device = "cpu"
    if arguments.threads:
        faltung.set_num_threads(arguments.threads)
    write = formats.writer(arguments.output)
    check_writable(arguments.output)
    operands = Operands(arguments)
    arrays = {name: _to(device, array) for name, array in operands.arrays.items()}
    result = _to_host(function(**arrays, **options))
    taps = arrays["w"].shape[2:]
    layer = {"transposed": arguments.transposed, **options}
    image = operands.image(result, _grid(layer, arrays["x"].shape[-len(taps) :], taps))
    with replacing(arguments.output) as file:
        write(file, arguments.output, image)
    return 0


def _grid(layer: dict[str, Any], sizes: Sequence[int], taps: Sequence[int]) -> Grid:
    strides = _shapes.per_axis("stride", layer["stride"], len(taps))
    columns = strides, _shapes.reaches(layer, taps), _shapes.sides(layer, sizes, taps)
    grid = [(s, (reach - 1) / 2 - before) for s, reach, (before, _) in zip(*columns, strict=True)]
    return [(1 / step, -start / step) for step, start in grid] if layer["transposed"] else grid


def _layer(arguments: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    """The function that the options ask for, and its arguments other than arrays."""
    names = ["stride", "padding", "dilation", "groups", "flip", "alpha", "activation"]
    names += ["negative_slope", "algorithm", "precision", "fast_transforms"]
    names += ["tune", "workspace_limit"]
    options = {name: getattr(arguments, name) for name in names}
    if arguments.beta and not arguments.addend:
        raise ValueError("--beta needs --addend")
    if arguments.addend:
        options["beta"] = 1.0 if arguments.beta is None else arguments.beta
    if not arguments.transposed:
        if arguments.output_padding:
            raise ValueError("--output-padding needs --transposed")
        return faltung.conv, options | {"padding_mode": arguments.padding_mode}
    if arguments.padding_mode != "zeros":
        raise ValueError("--transposed takes no other --padding-mode than zeros")
    return faltung.conv_transpose, options | {"output_padding": arguments.output_padding}


def _gpu_framework() -> Any:
    """CuPy or PyTorch, whichever is there to hold arrays on a GPU, or None."""
    if importlib.util.find_spec("cupy"):
        return importlib.import_module("cupy")
    if importlib.util.find_spec("torch"):
        torch = importlib.import_module("torch")
        return torch if torch.cuda.is_available() else None
    return None


def _to(device: str, array: NDArray[Any]) -> Any:
    if device == "cpu":
        return array
    framework = _gpu_framework()
    if framework is None:
        raise RuntimeError(f"holding arrays on {device} needs CuPy, or PyTorch built for CUDA")
    if framework.__name__ == "torch":
        return framework.tensor(array, device=device)
    framework.cuda.Device(int(device.removeprefix("cuda:"))).use()
    return framework.asarray(array)


def _to_host(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array
    return array.cpu().numpy() if hasattr(array, "cpu") else array.get()
