"""What faltung.torch costs the host, beside PyTorch's own layers: in tiny layers, and in two eager
networks at batch 1 that wait for the host. The networks need torchvision and transformers.

A time is by the host's clock. The sides take turns, and each gets its median round.
"""

import argparse
import contextlib
import copy
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from unittest import mock

import networks
import torch
from torch import nn

import faltung.torch

ROUNDS = 40
STEPS = 2  # in a round
CHAIN = 16


class Subclass(nn.Conv2d):
    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input)


class Tagged(torch.Tensor):
    """Like MONAI's MetaTensor, it has a __torch_function__."""


def chain(kind: Callable[..., nn.Module] = nn.Conv2d) -> nn.Module:
    """Tiny layers, and enough of them to outweigh what starting a backward pass costs."""
    return nn.Sequential(*(kind(8, 8, 3, padding=1) for _ in range(CHAIN)))


@dataclass(frozen=True)
class Job:
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    trains: bool = False
    layout: torch.memory_format = torch.contiguous_format
    autocast: bool = False
    tensor: type[torch.Tensor] = torch.Tensor
    parts: int = CHAIN  # the time is given for one of them


TINY = 1, 8, 4, 4
JOBS = {
    "layer": Job(chain, TINY),
    "layer_last": Job(chain, TINY, layout=torch.channels_last),
    "layer_1d": Job(lambda: chain(nn.Conv1d), (1, 8, 16)),
    "layer_subclass": Job(lambda: chain(Subclass), TINY),
    "layer_tagged": Job(chain, TINY, tensor=Tagged),
    "layer_reflect": Job(lambda: chain(partial(nn.Conv2d, padding_mode="reflect")), TINY),
    "layer_train": Job(chain, TINY, trains=True),
    "layer_autocast": Job(chain, TINY, trains=True, autocast=True),
    "resnet50_one": Job(networks.resnet50, networks.IMAGE, parts=1),
    "hifigan": Job(networks.hifigan, (1, 400, 80), parts=1),
}


def steps_of(job: Job, device: str) -> list[Callable[[], None]]:
    """A step of the plain model, and one of the converted. A GPU computes in bfloat16."""
    dtype = torch.float32 if job.autocast or device == "cpu" else torch.bfloat16
    plain = job.build().to(device, dtype, memory_format=job.layout).train(job.trains)
    x = torch.randn(job.shape, device=device, dtype=dtype).to(memory_format=job.layout)
    x = x.as_subclass(job.tensor)
    autocast = torch.autocast(device, torch.bfloat16) if job.autocast else contextlib.nullcontext()

    def step_of(model: nn.Module) -> Callable[[], None]:
        leaves = [x.requires_grad_(job.trains), *model.parameters()]

        def step() -> None:
            with autocast:
                y = model(x)
            if job.trains:
                torch.autograd.grad(y, leaves, y.detach())

        return step

    return [step_of(plain), step_of(faltung.torch.convert(copy.deepcopy(plain)))]


@contextlib.contextmanager
def untouched() -> Iterator[None]:
    """As in a process that converts nothing, whose layers do not look for a mark."""
    with mock.patch.object(nn.modules.conv._ConvNd, "_call_impl", nn.Module._call_impl):
        yield


@contextlib.contextmanager
def enabled() -> Iterator[None]:
    faltung.torch.enable()
    try:
        with untouched():
            yield
    finally:
        faltung.torch.disable()


def measure(job: Job, device: str) -> list[float]:
    """Seconds in PyTorch, converted, and under `enable`."""
    plain, converted = steps_of(job, device)
    sides = (plain, untouched), (converted, contextlib.nullcontext), (plain, enabled)
    synchronize = torch.get_device_module(device).synchronize
    times: list[list[float]] = [[] for _ in sides]
    for _ in range(ROUNDS):
        for index, (step, setting) in enumerate(sides):
            with setting(), torch.set_grad_enabled(job.trains):
                step()
                synchronize()
                start = time.perf_counter()
                for _ in range(STEPS):
                    step()
                synchronize()
                times[index].append((time.perf_counter() - start) / STEPS / job.parts)
    return [statistics.median(each) for each in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help=", ".join(JOBS))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    options = parser.parse_args()
    if unknown := set(options.jobs) - set(JOBS):
        parser.error(f"there is no job {unknown.pop()}")
    on_gpu = options.device == "cuda"
    print(f"{torch.cuda.get_device_name() if on_gpu else 'CPU'}, PyTorch {torch.__version__}")
    print(f"{'':14} PyTorch us  convert us  speed-up  enable us  speed-up")
    for name in options.jobs or [name for name in JOBS if on_gpu or name.startswith("layer")]:
        theirs, converted, under_enable = measure(JOBS[name], options.device)
        print(
            f"{name:14} {theirs * 1e6:10.1f}  {converted * 1e6:10.1f}  {theirs / converted:8.2f}  "
            f"{under_enable * 1e6:9.1f}  {theirs / under_enable:8.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
