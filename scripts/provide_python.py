"""Usage: provide_python.py VENV [demo] [gpu] [test] [lint] [models] [install]

Makes the virtual environment if there is none, and installs in it what Faltung needs to build and
run, and for these jobs. Faltung itself stays out. If nothing is missing, pip uses no network.
"""

import fcntl
import subprocess
import sys
import tomllib
import venv
from pathlib import Path

FRAMEWORKS = ["torch", "expecttest", "jax"]  # PyTorch's own samples import the second

JOBS = {
    "demo": ["nibabel", "pillow>=10.1"],
    "gpu": ["torch"],  # which brings NVRTC
    "test": [
        *("pytest", "pytest-xdist", "ml_dtypes", "imagecodecs", "scipy-openblas32"),
        *("onnxruntime", "onnxscript", "scipy", "hypothesis", *FRAMEWORKS),
    ],
    "models": [
        *("pytest", "torch", "torchvision", "monai", "transformers", "diffusers"),
        *("dynamic_network_architectures", "scikit-image", "nibabel"),
    ],
    "install": ["pytest", "build"],
    # Another release of a linter has other findings. Linters read the frameworks' files.
    "lint": ["ruff~=0.17.8", "mypy~=2.5.0", *FRAMEWORKS],
}


def requirements(jobs: list[str]) -> list[str]:
    settings = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())
    wanted = settings["build-system"]["requires"] + settings["project"]["dependencies"]
    return [*wanted, *(name for job in jobs for name in JOBS[job])]


def main() -> int:
    folder, jobs = Path(sys.argv[1]), sys.argv[2:]
    python = folder / "bin" / "python"
    pip = [python, "-m", "pip", "--disable-pip-version-check", "install", *requirements(jobs)]
    folder.parent.mkdir(parents=True, exist_ok=True)
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # other checkouts may be setting up too
        if not python.exists() or not python.with_name("pip").exists():
            venv.create(folder, clear=True, symlinks=True, with_pip=True)
        oldest = folder / "oldest-nvrtc"  # apart, so that it cannot displace PyTorch's
        if "test" in jobs and not oldest.exists():
            wheel = ["--no-deps", "--target", str(oldest), "nvidia-cuda-nvrtc-cu12==12.0.76"]
            subprocess.run([python, "-m", "pip", "install", *wheel], check=True)
        if subprocess.run([*pip, "--no-index"], capture_output=True, check=False).returncode == 0:
            return 0
        print(f"Installing Python packages in {folder}", flush=True)
        return subprocess.run(pip, check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
