"""Times the first training step of a network of networks.py on a GPU, by the host's clock.

Each figure is from a new process, and leaves out imports, building the model and starting CUDA.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable

from whole_models import preload  # isort: skip (it keeps the GPU usable after a fork)

import torch
from network_step import SIDES, Step
from networks import JOBS

# By name: the cache that it uses. The first to use one finds it empty.
WAYS = {"convert": "first", "prepare": "second", "next_process": "second", "pytorch": "third"}


def seconds(*functions: Callable[[], object]) -> float:
    start = time.perf_counter()
    for function in functions:
        function()
    return time.perf_counter() - start


def measure(job: str, way: str, cache: str) -> None:
    os.environ["FALTUNG_CACHE_DIR"] = cache
    os.environ["CUDA_CACHE_PATH"] = f"{cache}-cuda"  # NVRTC has a cache of its own
    torch.backends.cudnn.benchmark = way == "pytorch"
    step = Step(JOBS[job], SIDES["eager" if way == "pytorch" else "convert"], "cuda")
    step.synchronize()
    first = seconds(step.compile_kernels, step) if way == "prepare" else seconds(step)
    later = min(seconds(step) for _ in range(3))
    print(f"{job} {way:12}  first step {first:6.2f} s, later ones {later:.3f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", default="nnunet", choices=JOBS)
    parser.add_argument("--repeats", type=int, default=1)
    options = parser.parse_args()
    preload(options.job)
    for _ in range(options.repeats):
        with tempfile.TemporaryDirectory() as root:
            for way, cache in WAYS.items():
                arguments = options.job, way, f"{root}/{cache}"
                process = multiprocessing.get_context("fork").Process(None, measure, args=arguments)
                process.start()
                process.join()
                if process.exitcode:
                    raise SystemExit(process.exitcode)


if __name__ == "__main__":
    main()
