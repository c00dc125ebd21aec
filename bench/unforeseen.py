"""Counts the kernels that a first step on an H100 would have to wait for. It needs no GPU.

The step runs on the CPU, where each of Faltung's calls only compiles for sm_90, and does so after
all guesses have been compiled. So what a call still compiles was not foreseen. A layer whose input
was not foreseen starts a new round of guesses, and on a GPU waits for its own kernels too.
"""

import argparse
import multiprocessing
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from networks import JOBS, Job

import faltung.torch
from faltung import _C
from faltung._devices import context_of
from faltung.torch import _binding, _kernel
from faltung.torch._outlook import outlook


def count_kernels() -> int:
    _C.prefetch_wait()
    return len(list(Path(os.environ["FALTUNG_CACHE_DIR"]).glob("kernels/*")))


def compile_step(job: Job, foresees: bool) -> str:
    waits: list[int] = []  # the kernels of each call

    def only_compiling(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(settings: Any, *arguments: Any) -> Any:
            before = count_kernels()
            result = function((context_of("sm_90"), *settings[1:5], True), *arguments)
            waits.append(count_kernels() - before)
            return result

        return call

    rounds = mock.patch.object(
        outlook.Outlook, "_guess", autospec=True, side_effect=outlook.Outlook._guess
    )
    model = faltung.torch.convert(job.build().train(job.trains))
    autocasts = job.trains or job.dtype is torch.float16
    dtype = torch.float32 if autocasts else job.dtype
    with (
        tempfile.TemporaryDirectory() as cache,
        mock.patch.dict(os.environ, FALTUNG_CACHE_DIR=cache),
        mock.patch.multiple(
            _binding, run=only_compiling(_binding.run), norm=only_compiling(_binding.norm)
        ),
        mock.patch.object(_kernel, "UNITS", ()),
        mock.patch.object(outlook, "compiling_device", lambda _: "sm_90" if foresees else None),
        rounds as guess,
    ):
        with torch.autocast("cpu", job.dtype, autocasts), torch.set_grad_enabled(job.trains):
            y = model.to(dtype)(torch.zeros(job.shape, dtype=dtype))
        forward = len(waits)
        if job.trains:
            y.backward(torch.zeros_like(y))
        return (
            f"{guess.call_count} rounds of guesses, {count_kernels()} kernels; not foreseen: "
            f"{sum(waits[:forward])} in {sum(map(bool, waits[:forward]))} forward calls, "
            f"and {sum(waits[forward:])} backward"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", default="nnunet", choices=JOBS)
    name = parser.parse_args().job
    for foresees, label in (False, "without guesses"), (True, "with guesses"):
        with multiprocessing.get_context("fork").Pool(1) as pool:  # a process keeps its kernels
            print(f"{name} {label}: {pool.apply(compile_step, (JOBS[name], foresees))}", flush=True)


if __name__ == "__main__":
    main()
