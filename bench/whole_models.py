"""Times whole steps of the networks in networks.py, in PyTorch and converted.

All sides of all jobs compile side by side. A step is timed by the host's clock while every other
process is stopped: the median on a GPU, and the best on the CPU. PyTorch trains with
cudnn.benchmark on, and searches with the GPU to itself. Faltung is untuned.

"busy" is the time in which a kernel runs, or on the CPU the processor time. "first" is the
processor time of the first step, which depends on what the caches hold. An error is relative, in
the L2 norm, against float64; or against float32 without TF32 until that is known.
"""

# ruff: noqa: E402
import os
import time

STARTED = time.monotonic()

# Asking the driver whether there is a GPU would keep forked processes from using it.
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

import argparse
import contextlib
import importlib
import json
import math
import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import network_report
import numpy as np
import torch
from network_step import SIDES, Cell, measure
from networks import JOBS
from turns import Pool, Task

from faltung._files import replacing

RANKS = "eager,float32,convert,convert_compiled", "compiled_last", "eager_last,float64,compiled"
SIDES_HELP = f"by rank, each for all jobs or as SIDE@JOB; the default is {' '.join(RANKS)}"

# Sides that follow each other in one process. In training, those of a layout share cuDNN's search.
# In inference the host's time counts, which suffers once a process has been profiled.
TOGETHER = {
    True: [("eager", "float32", "compiled"), ("compiled_last", "eager_last")],
    False: [("eager", "float32")],
}

# These jobs wait for the host, whose speed changes by half within seconds. So the sides that are
# compared share a process, and take their steps in turn.
HOST_BOUND = "nnunet_infer", "resnet50", "resnet50_one", "hifigan"
RIVALS = [("eager", "float32", "convert"), ("convert_compiled", "compiled_last", "compiled")]

# The networks' packages import these if they can. That takes long, and some open the GPU.
UNWANTED = (
    *("accelerate", "cupy", "cv2", "flax", "h5py", "jax", "kernels", "matplotlib", "numba"),
    *("onnxruntime", "pandas", "peft", "skimage", "sklearn", "tensorboard", "timm", "torchaudio"),
)


def preload(job: str) -> None:
    for name in UNWANTED:
        sys.modules.setdefault(name, None)
    with contextlib.suppress(Exception):  # its cells report it
        importlib.import_module(JOBS[job].module)


def cells_of(job: str, ranks: list[list[str]], device: str) -> Iterator[Cell]:
    """A job without a channels-last layout has its plain sides in the better rank of the two."""
    seen = {"float32"} if device == "cpu" else set()
    for rank, sides in enumerate(ranks):
        for side, _, only in (each.partition("@") for each in sides):
            name = side.removesuffix("_last") if len(JOBS[job].shape) < 4 else side
            if name not in seen and only in ("", job):
                seen.add(name)
                yield Cell(job, name, rank)


def share_processes(cells: list[Cell], device: str) -> list[list[Cell]]:
    """The cells of each process, with the most important processes first."""
    processes: dict[Any, list[Cell]] = {}
    for cell in cells:
        groups = TOGETHER[JOBS[cell.job].trains] if device == "cuda" else []
        groups = RIVALS if cell.job in HOST_BOUND else groups
        group = next((group for group in groups if cell.side in group), cell.side)
        processes.setdefault((cell.job, group), []).append(cell)
    return sorted(processes.values(), key=lambda process: process[0].rank)


class Record:
    """The results so far."""

    def __init__(self, cells: list[Cell], device: str, threads: int) -> None:
        self.samples: dict[tuple[str, str], dict[str, np.ndarray]] = {}
        self.results: dict[str, Any] = {"machine": describe(device, threads), "jobs": {}}
        for cell in cells:
            job = {"title": JOBS[cell.job].title, "sides": {}}
            self.results["jobs"].setdefault(cell.job, job)["sides"][cell.side] = {}

    def fields(self, cell: Cell) -> dict[str, Any]:
        return self.results["jobs"][cell.job]["sides"][cell.side]

    def add(self, cell: Cell, news: dict[str, Any]) -> None:
        fields, now = self.fields(cell), round(time.monotonic() - STARTED, 1)
        if "samples" in news:
            self.samples[cell.job, cell.side] = news.pop("samples")
            fields["is_ready"] = True
            self.compare(cell.job)
        if "stage" in news:
            fields.setdefault("reached", {})[news["stage"]] = now
        fields.update(news)
        if "seconds" in news or "failure" in news:
            print(f"{network_report.row(cell.job, cell.side, fields)}  ({now:.0f} s)", flush=True)

    def compare(self, job: str) -> None:
        exact = self.samples.get((job, "float64")) or self.samples.get((job, "float32"))
        for side, fields in self.results["jobs"][job]["sides"].items():
            if exact and (found := self.samples.get((job, side))):
                fields["errors"] = {
                    kind: float(np.linalg.norm(found[kind] - values) / np.linalg.norm(values))
                    for kind, values in exact.items()
                }


def describe(device: str, threads: int) -> str:
    hardware = f"CPU, threads: {threads}"
    if device == "cuda":
        query = "nvidia-smi --query-gpu=name --format=csv,noheader"
        hardware = subprocess.getoutput(query).splitlines()[0]
    return f"{hardware}, PyTorch {torch.__version__}"


def run(options: argparse.Namespace) -> dict[str, Any]:
    device, cores = options.device, len(os.sched_getaffinity(0))
    threads = options.threads or (cores if device == "cpu" else 1)
    ranks = [rank.split(",") for rank in options.sides]
    cells = [cell for job in options.jobs or JOBS for cell in cells_of(job, ranks, device)]
    tasks = {}
    for process in share_processes(cells, device):
        job = process[0].job
        name = f"{job} {' and '.join(cell.side for cell in process)}"
        work = partial(measure, process, device, threads)
        tasks[Task(name, work, partial(preload, job))] = process

    record = Record(cells, device, threads)
    limits_turns = device == "cuda" and options.seconds < math.inf
    pool = Pool(options.processes or cores * 9 // 4, STARTED + options.seconds, limits_turns)
    print(f"{record.results['machine']}\n{network_report.HEAD}", flush=True)
    for task, message in pool.run(tasks):
        if isinstance(message, str):
            for cell in tasks[task]:
                if record.fields(cell).get("stage") != "done":
                    record.add(cell, {"failure": record.fields(cell).get("failure", message)})
        else:
            record.add(*message)
        if options.output:
            with replacing(options.output) as file:
                file.write(json.dumps(record.results).encode())
    return record.results


def merged(paths: list[Path]) -> dict[str, Any]:
    """A later run's side replaces an earlier one's, if it was timed and checked there."""
    results, *later = (json.loads(path.read_text()) for path in paths)
    for other in later:
        if other["machine"] != results["machine"]:
            sys.exit(f"the runs are from {results['machine']} and from {other['machine']}")
        for name, job in other["jobs"].items():
            sides = results["jobs"].setdefault(name, job)["sides"]
            for side, fields in job["sides"].items():
                if side not in sides or {"seconds", "errors"} <= fields.keys():
                    sides[side] = fields
    return results


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("jobs", nargs="*", help=f"started in the order given: {', '.join(JOBS)}")
    add("--device", choices=["cpu", "cuda"], default="cuda", help="the CPU runs small sizes")
    add("--sides", nargs="+", default=RANKS, help=SIDES_HELP)
    add("--seconds", type=float, default=math.inf, help="when to give up what is unfinished")
    add("--processes", type=int, help="at a time; each may take 3 GB")
    add("--threads", type=int, help="of the CPU")
    add("--kernels", type=int, default=0, metavar="N", help="list the converted sides' N slowest")
    add("-o", "--output", type=Path, help="a JSON file, which is rewritten as results come")
    add("--saved", type=Path, nargs="+", help="only report on such files; later ones count")
    add("--chart", type=Path, help="an SVG file to draw")
    options = parser.parse_args()
    sides = [each.partition("@") for each in ",".join(options.sides).split(",")]
    if unknown := {*options.jobs, *(job for *_, job in sides if job)} - set(JOBS):
        parser.error(f"there is no job {unknown.pop()}")
    if unknown := {side for side, *_ in sides} - set(SIDES):
        parser.error(f"there is no side {unknown.pop()}")
    if options.device == "cuda" and not options.saved and not shutil.which("nvidia-smi"):
        parser.error("there is no NVIDIA driver; try --device cpu")

    results = merged(options.saved) if options.saved else run(options)
    print(*network_report.tables(results, options.kernels), sep="\n")
    if options.chart:
        options.chart.write_text("\n".join(network_report.chart(results)) + "\n")


if __name__ == "__main__":
    main()
