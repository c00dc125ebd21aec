"""Measures what planning, tuning and calling cost on a GPU. Needs PyTorch.

Each experiment runs in a process of its own, on a cache that starts empty. This one needs no GPU:

    python bench/planning_cost.py volumes [SEED [LAYER...]]

It takes every 3D layer of the families `volume` and `depthwise` unless some are named, and compiles
over a thousand kernels for them.
"""

import dataclasses
import itertools
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

import faltung
from faltung.bench import layers, plans
from faltung.bench.cells import LAYOUTS, PASSES, Cell, Settings


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def host_seconds(x: torch.Tensor, w: torch.Tensor, out: torch.Tensor, tune: bool) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    faltung.conv(x, w, padding="same", out=out, tune=tune)
    return time.perf_counter() - start


def first_call(tune: bool) -> str:
    """Of a 3D layer, opening the context included."""
    x, w = normal(2, 32, 128, 128, 128), normal(32, 32, 3, 3, 3)
    return f"{host_seconds(x, w, torch.empty_like(x), tune) * 1e3:.1f} ms"


def lengths(tune: bool) -> str:
    """Most of the lengths fall in a bucket that is known by then, so the median is one of those."""
    w = normal(128, 128, 7)
    times = []
    for length in random.Random(0).sample(range(1000, 16001), 200):
        x = normal(1, 128, length)
        times.append(host_seconds(x, w, torch.empty_like(x), tune))
    return f"median {statistics.median(times) * 1e6:.0f} us"


def repeated_call(tune: bool) -> str:
    x, w = normal(1, 64, 32, 32), normal(64, 64, 3, 3)
    out = torch.empty_like(x)
    rounds = []
    for _ in range(20):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(200):
            faltung.conv(x, w, padding=1, out=out, tune=tune)
        rounds.append((time.perf_counter() - start) / 200)
    return f"{min(rounds) * 1e6:.1f} us"


def at_random_sizes(layer: layers.Layer, count: int, seed: int) -> list[layers.Layer]:
    generator = random.Random(seed)
    sizes = [tuple(generator.randint(64, 192) for _ in layer.size) for _ in range(count)]
    return [dataclasses.replace(layer, n=1, size=size) for size in sizes]


def estimated_loss(plan: faltung.Explanation) -> float:
    estimates = {(each.algorithm, each.config): each.estimate for each in plan.candidates}
    return estimates[plan.algorithm, plan.config] / min(estimates.values()) - 1


def count_compiling(kind: layers.Layer, layout: str, compute: str, seed: int) -> str:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["FALTUNG_CACHE_DIR"] = cache
        totals, losses = set(), []
        for layer in at_random_sizes(kind, 25, seed):
            call = plans.sketch(
                Cell(layer, "bfloat16", layout, compute), Settings("sm_90", tune=False)
            )
            faltung.prepare([call])
            totals.add(len(list(Path(cache).glob("kernels/*"))))
            losses.append(estimated_loss(plans.explain(call)))
    return (
        f"{kind.name:16}{layout:7}{compute:12}{len(totals):9}{max(totals):9}"
        f"{statistics.mean(losses):11.1%}{max(losses):12.1%}"
    )


def volumes(seed: int, names: list[str]) -> None:
    """Each count needs a new process, since a process keeps its kernels."""
    chosen = layers.select(layers.read(), ["volume", "depthwise"], names)
    kinds = [layer for layer in chosen if len(layer.size) == 3]
    print("Of 25 volumes, those that compile anything, their kernels, and the estimates' loss")
    print(f"{'layer':16}{'layout':7}{'pass':12}compiling  kernels  mean loss  worst loss")
    counts = itertools.product(kinds, LAYOUTS, PASSES, [seed])
    with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
        for line in [pool.apply_async(count_compiling, each) for each in counts]:
            print(line.get(), flush=True)


EXPERIMENTS: dict[str, Callable[[bool], str]] = {
    function.__name__: function for function in (first_call, lengths, repeated_call)
}


def run(name: str, mode: str, cache: str, log: bool = False) -> str:
    """The experiment's own result or, with the log on, the counts that the log gives."""
    environment = os.environ | {"FALTUNG_CACHE_DIR": cache, "FALTUNG_LOG": str(int(log))}
    environment["CUDA_CACHE_DISABLE"] = "1"  # NVRTC has a cache of its own
    command = [sys.executable, __file__, name, mode]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    if not log:
        return done.stdout.strip()
    compiles, searches = (done.stderr.count(f"faltung: {word}:") for word in ("compile", "search"))
    return f"{compiles} kernels compiled, {searches} searches"


def main() -> None:
    for mode in ("untuned", "tuned"):
        with tempfile.TemporaryDirectory() as cache:
            print(f"first call, {mode}: {run('first_call', mode, cache)}")
            print(f"  in the next process: {run('first_call', mode, cache)}")
        with tempfile.TemporaryDirectory() as cache:
            print(f"200 lengths, {mode}: {run('lengths', mode, cache, log=True)}")
            print(f"  a new length, in the next process: {run('lengths', mode, cache)}")
    with tempfile.TemporaryDirectory() as cache:
        print(f"repeated call from Python: {run('repeated_call', 'untuned', cache)}")
    subprocess.run([sys.executable, __file__, "volumes"], check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["volumes"]:
        volumes(int(sys.argv[2]) if sys.argv[2:] else 0, sys.argv[3:])
    elif len(sys.argv) == 3:
        print(EXPERIMENTS[sys.argv[1]](sys.argv[2] == "tuned"))
    else:
        main()
