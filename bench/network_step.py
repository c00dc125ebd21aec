"""Measures one side of one job for whole_models.py, in a process that runs beside others."""

import contextlib
import gc
import math
import os
import sys
import time
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
import torch
import torch._functorch.config
import torch._inductor.compile_fx
from networks import JOBS, Job
from torch import Tensor
from torch._inductor.output_code import CompiledFxGraph
from torch.profiler import ProfilerActivity, profile
from turns import Link, Turn

import faltung.torch

LOSS_SCALE = 1024  # or float16 would flush the gradients of a mean over millions to zero
WARM_SECONDS, TIMED_SECONDS, FEWEST_STEPS = 0.1, 0.3, {"cuda": 3, "cpu": 5}
ALTERNATING_SECONDS = 2
OUTPUT_SAMPLES, GRADIENT_SAMPLES = 1 << 16, 1 << 10  # elements of each tensor that are checked
MEMORY_SHARE = 0.6  # or cuDNN's search may take all, while other processes load their weights
NICENESS = 0, 2, 19  # by rank
LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass(frozen=True)
class Side:
    converted: bool = False
    compiled: bool = False
    last: bool = False
    reference: torch.dtype | None = None  # PyTorch in this type, which is not timed


SIDES = {
    "eager": Side(),
    "eager_last": Side(last=True),
    "compiled": Side(compiled=True),
    "compiled_last": Side(compiled=True, last=True),
    "convert": Side(converted=True),
    "convert_compiled": Side(converted=True, compiled=True),
    "float32": Side(reference=torch.float32),
    "float64": Side(reference=torch.float64),
}


class Step:
    """A job's network and input, which are the same in every process."""

    def __init__(self, job: Job, side: Side, device: str) -> None:
        torch.default_generator.manual_seed(0)
        model = job.build().train(job.trains)
        x = torch.randn(job.shape if device == "cuda" else job.small)
        autocasts = job.trains or job.dtype is torch.float16
        if device == "cuda" and not autocasts:
            model, x = model.to(job.dtype), x.to(job.dtype)
        if side.reference:
            model, x = model.to(side.reference), x.to(side.reference)
        if side.last:
            x = x.to(memory_format=LAST[x.dim()])
            for weight in model.parameters():
                weight.data = weight.data.to(memory_format=LAST.get(weight.dim()))
        self.job, self.device = job, device
        self.model, self.x = model.to(device), x.to(device)
        self.parameters = list(model.parameters()) if job.trains else []
        self.autocast = contextlib.nullcontext()
        if device == "cuda" and autocasts and not side.reference:
            self.autocast = torch.autocast(device, job.dtype)
        if side.converted:
            faltung.torch.convert(model)
        self.forward = torch.compile(model) if side.compiled else model
        self.synchronize = torch.get_device_module(device).synchronize

    def __call__(self) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        with self.autocast, torch.set_grad_enabled(self.job.trains):
            y = self.forward(self.x)
        if self.job.trains:
            wide = y.to(torch.promote_types(y.dtype, torch.float32))
            (wide.square().mean() * LOSS_SCALE).backward()
        self.synchronize()
        return y

    def compile_kernels(self) -> None:
        with self.autocast, torch.set_grad_enabled(self.job.trains):
            faltung.torch.prepare(self.forward, self.x)

    def samples(self) -> dict[str, np.ndarray]:
        """Evenly spaced elements of a step's results."""

        def some(tensor: Tensor, count: int) -> np.ndarray:
            stride = tensor.numel() // count | 1
            return tensor.detach().flatten()[::stride].cpu().double().numpy()

        found = {"output": some(self(), OUTPUT_SAMPLES)}
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        if gradients:
            found["gradients"] = np.concatenate([some(g, GRADIENT_SAMPLES) for g in gradients])
        return found


@dataclass(frozen=True)
class Cell:
    job: str
    side: str
    rank: int  # 0 is the most important


class Measurement:
    def __init__(self, link: Link, cell: Cell, device: str) -> None:
        self.link, self.cell, self.device = link, cell, device
        self.job, self.side, self.on_gpu = JOBS[cell.job], SIDES[cell.side], device == "cuda"

    def report(self, **fields: Any) -> None:
        self.link.send((self.cell, fields))

    @contextlib.contextmanager
    def turn(self, turn: Turn) -> Iterator[None]:
        """Leaves the GPU idle, and its memory to the others."""
        with self.link.turn(turn):
            yield
            if self.on_gpu:
                torch.cuda.synchronize()
                torch.cuda.empty_cache()

    @property
    def searches(self) -> bool:
        return self.job.trains and not self.side.converted and not self.side.reference

    def configure(self) -> None:
        torch.backends.cudnn.benchmark = self.searches
        torch.backends.cudnn.allow_tf32 = not self.side.reference

    def check(self) -> "Measurement":
        """Builds the network, and reports its first results."""
        side = self.side
        self.configure()
        self.report(stage="building")
        gc.collect()
        held_before = self.allocated()
        self.step = Step(self.job, side, self.device)
        if side.reference:
            self.report(stage="computing")
            with self.turn(Turn.SEARCH if side.reference is torch.float64 else Turn.SHARE):
                samples = self.step.samples()
            self.report(stage="done", samples=samples)
            return self
        self.report(stage="first step")
        start = _processor_seconds()
        self.prepare(Turn.SEARCH if self.searches else Turn.SHARE)
        self.report(stage="checking", first_step=_processor_seconds() - start)
        with self.turn(Turn.SHARE):
            samples = self.step.samples()
        gc.collect()
        self.held = self.allocated() - held_before
        self.report(stage="timing", samples=samples)
        return self

    def allocated(self) -> int:
        return torch.cuda.memory_allocated() if self.on_gpu else 0

    def prepare(self, first_turn: Turn) -> None:
        """The second step is for the graphs that the first one's side effects make stale."""
        if self.side.converted and self.on_gpu:
            with (
                self.turn_for_each_graph(first_turn)
                if self.side.compiled
                else self.turn(first_turn)
            ):
                self.step.compile_kernels()
        turns = [first_turn, Turn.SHARE] if self.side.compiled else [first_turn]
        for turn in turns:
            with self.turn_for_each_graph(turn) if self.side.compiled else self.turn(turn):
                self.step()

    @contextlib.contextmanager
    def turn_for_each_graph(self, turn: Turn) -> Iterator[None]:
        """So that nobody waits while Inductor compiles."""
        call = CompiledFxGraph.__call__

        def in_turn(graph: CompiledFxGraph, inputs: Sequence[Any]) -> Any:
            with self.turn(turn):
                return call(graph, inputs)

        with mock.patch.object(CompiledFxGraph, "__call__", in_turn):
            yield

    def time_step(self) -> tuple[float, float]:
        """By the clock, and the processor's."""
        self.configure()
        start, busy = time.perf_counter(), time.process_time()
        self.step()
        return time.perf_counter() - start, time.process_time() - busy

    def peak(self) -> int:
        """Without what other networks hold."""
        others = self.allocated() - self.held
        torch.cuda.reset_peak_memory_stats()
        self.time_step()
        return torch.cuda.max_memory_allocated() - others

    def trace(self) -> None:
        """Comes last, since a process launches more slowly once the profiler has been on."""
        with profile(activities=[ProfilerActivity.CUDA]):
            pass  # its first start takes seconds
        with self.turn(Turn.TRACE):
            self.time_step()
            with profile(activities=[ProfilerActivity.CUDA]) as profiler:
                self.step()
        kernels = slowest_kernels(
            (event.time_range.start, event.time_range.end, event.name)
            for event in profiler.events()
            if event.device_type == torch.autograd.DeviceType.CUDA
        )
        self.report(busy=sum(seconds for *_, seconds in kernels), kernels=kernels)


def time_in_turn(sides: Sequence[Measurement]) -> None:
    """The sides take one step each, over and over, so that a slow spell of the host meets all."""

    def rounds(seconds: float, fewest: int) -> list[list[tuple[float, float]]]:
        times, end = [], time.perf_counter() + seconds
        while len(times) < fewest or time.perf_counter() < end:
            times.append([side.time_step() for side in sides])
        return times

    first = sides[0]
    with first.turn(Turn.TIME), mock.patch.dict(os.environ, FALTUNG_LOG="0"):
        rounds(WARM_SECONDS, 1)
        seconds = TIMED_SECONDS if len(sides) == 1 else ALTERNATING_SECONDS
        timed = rounds(seconds, FEWEST_STEPS[first.device])
        peaks = [side.peak() if side.on_gpu else None for side in sides]
    for side, times, peak in zip(sides, zip(*timed, strict=True), peaks, strict=True):
        clock, busy = zip(*times, strict=True)
        if side.on_gpu:
            side.report(stage="tracing", seconds=median(clock), fastest=min(clock), peak=peak)
        else:
            side.report(seconds=min(clock), busy=min(busy))
    for side in sides:
        if side.on_gpu:
            side.trace()
        side.report(stage="done")


def slowest_kernels(spans: Iterable[tuple[float, float, str]]) -> list[tuple[str, int, float]]:
    """Each name's launches and seconds, from starts and ends in microseconds.

    A kernel may start early and wait for the one before it, so it counts only from that one's end.
    """
    seconds: Counter[str] = Counter()
    launches: Counter[str] = Counter()
    reached = -math.inf
    for start, end, name in sorted(spans):
        seconds[name] += max(0, end - max(start, reached)) / 1e6
        launches[name] += 1
        reached = max(reached, end)
    return [(name, launches[name], each) for name, each in seconds.most_common()]


def _processor_seconds() -> float:
    return sum(os.times()[:4])


def _open_gpu() -> None:
    """cuDNN and cuBLAS take seconds to load, which should not be part of a turn."""
    torch.cuda.set_per_process_memory_fraction(MEMORY_SHARE)
    x = torch.ones(1, 8, 4, 4, dtype=torch.bfloat16, device="cuda", requires_grad=True)
    y = torch.nn.functional.conv2d(x, x.transpose(2, 3), padding=1)
    (y @ y).sum().backward()
    torch._C._cuda_clearCublasWorkspaces()  # they count towards the peak of a step that needs them


def measure(cells: Sequence[Cell], device: str, threads: int, link: Link) -> None:
    """Cells in one process share what cuDNN's search has found. If one of them is converted, they
    are timed together at the end."""
    torch.set_num_threads(threads)
    # Or the first step would hold its activations while the backward graph compiles.
    torch._functorch.config.force_non_lazy_backward_lowering = True
    together = any(SIDES[cell.side].converted for cell in cells)
    checked: list[Measurement] = []
    for cell in cells:
        link.rank = cell.rank
        niceness = NICENESS[min(cell.rank, len(NICENESS) - 1)]
        os.nice(max(0, niceness - os.nice(0)))
        # Each pool of compilers imports PyTorch again, which only PyTorch's many kernels repay.
        pooled = device == "cuda" and cell.rank < 2 and not SIDES[cell.side].converted
        torch._inductor.config.compile_threads = 4 if pooled else 1
        with _reporting_failure(link, [cell]):
            if device == "cuda":
                _open_gpu()
            checked.append(Measurement(link, cell, device).check())
            checked = [each for each in checked if not each.side.reference]
        if together and cell is not cells[-1]:
            continue
        if checked:
            with _reporting_failure(link, [each.cell for each in checked]):
                time_in_turn(checked)
        checked.clear()
        torch.compiler.reset()
        gc.collect()
        if device == "cuda":
            torch.cuda.empty_cache()


@contextlib.contextmanager
def _reporting_failure(link: Link, cells: Sequence[Cell]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        for cell in cells:
            print(f"{cell.job} {cell.side} failed:\n{traceback.format_exc()}", file=sys.stderr)
            link.send((cell, {"failure": f"{type(error).__name__}: {error}".splitlines()[0]}))
