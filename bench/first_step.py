"""Times the first training step of a network of networks.py on a GPU, by the host's clock.

Each figure is from a new process, and leaves out imports, building the model and starting CUDA.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

# By name: whether the process finds the kernels of the one before it.
WAYS = {"convert": False, "prepare": False, "next_process": True, "pytorch": False}


def seconds(*functions: Callable[[], object]) -> float:
    start = time.perf_counter()
    for function in functions:
        function()
    return time.perf_counter() - start


def measure(job: str, way: str) -> None:
    import torch
    from network_step import SIDES, Step
    from networks import JOBS
    from whole_models import preload

    preload(job)
    torch.backends.cudnn.benchmark = way == "pytorch"
    step = Step(JOBS[job], SIDES["eager" if way == "pytorch" else "convert"], "cuda")
    step.synchronize()
    first = seconds(step.compile_kernels, step) if way == "prepare" else seconds(step)
    later = min(seconds(step) for _ in range(3))
    print(f"{job} {way:12}  first step {first:6.2f} s, later ones {later:.3f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", default="nnunet")
    parser.add_argument("--only", choices=WAYS, help="in this process, on the present cache")
    options = parser.parse_args()
    if options.only:
        measure(options.job, options.only)
        return
    with tempfile.TemporaryDirectory() as root:
        caches = 0
        for way, is_warm in WAYS.items():
            caches += not is_warm
            environment = os.environ | {"FALTUNG_CACHE_DIR": f"{root}/{caches}"}
            environment["CUDA_CACHE_PATH"] = f"{root}/cuda{caches}"  # NVRTC has a cache of its own
            command = [sys.executable, __file__, options.job, "--only", way]
            subprocess.run(command, env=environment, check=True)


if __name__ == "__main__":
    main()
