"""Faltung as a guest in a process: imports, threads, fork and exit."""

import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import faltung
from faltung._devices import library_path

PRELUDE = """
import os, sys, threading
import numpy as np
import faltung
x, w = np.ones((2, 8, 40, 40), "f"), np.ones((8, 8, 3, 3), "f")
"""


def run_python(code):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_cpu_loads_no_framework_and_no_cuda():
    code = """
        faltung.conv(x, w), faltung.info("cpu"), faltung.explain(faltung.conv, x, w)
        print({"torch", "jax", "cupy", "ml_dtypes", "nvidia"} & set(sys.modules))
        print([line for line in open("/proc/self/maps") if "libcuda" in line or "nvrtc" in line])
    """
    assert run_python(code) == "set()\n[]"


def test_threads_that_race_to_open_a_device_share_one_context():
    code = """
        from concurrent.futures import ThreadPoolExecutor
        from faltung._devices import context_of
        start = threading.Barrier(8)
        def work(_):
            start.wait()
            y = faltung.conv(x, w, precision="strict")
            return id(context_of("cpu")), y.min(), y.max()
        with ThreadPoolExecutor(8) as pool:
            (only,) = set(pool.map(work, range(8)))
        print(*only[1:])
    """
    assert run_python(code) == "72.0 72.0"


def test_pytorchs_tensors_are_computed_on_its_threads():
    pytest.importorskip("torch", minversion="2.10")
    code = """
        import torch
        torch.set_num_threads(3)
        torch.ones(1 << 20).exp()
        faltung.set_num_threads(8)
        x = np.ones((8, 8, 200, 200), "f")
        threads = len(os.listdir("/proc/self/task"))
        y = faltung.conv(torch.from_numpy(x), torch.from_numpy(w), algorithm="direct")
        print(y.min().item(), y.max().item(), len(os.listdir("/proc/self/task")) - threads)
        faltung.conv(x, w, algorithm="direct")
        print(len(os.listdir("/proc/self/task")) - threads)
    """
    assert run_python(code) == "72.0 72.0 0\n7"


def test_a_forked_child_computes():
    code = """
        faltung.set_num_threads(4)
        faltung.conv(x, w, precision="strict")
        if (child := os.fork()) == 0:
            os._exit(int(faltung.conv(x, w, precision="strict").min()))
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert run_python(code) == "72"


@pytest.mark.gpu
def test_a_forked_child_is_refused_its_parents_gpu():
    code = """
        import torch
        on_gpu = [torch.from_numpy(array).cuda() for array in (x, w)]
        y = faltung.conv(*on_gpu, algorithm="direct", workspace_limit=0)
        if (child := os.fork()) == 0:
            try:
                faltung.conv(*on_gpu, algorithm="direct", workspace_limit=0, out=y)
            except RuntimeError:
                os._exit(int(faltung.conv(x, w, precision="strict").min()))
            os._exit(1)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), y.min().item())
    """
    assert run_python(code) == "72 72.0"


@pytest.mark.gpu
def test_exit_with_work_in_flight_on_the_gpu():
    code = """
        import torch
        x, w = torch.from_numpy(x).cuda(), torch.from_numpy(w).cuda()
        faltung.conv(x, w, algorithm="direct")
        torch.cuda._sleep(1 << 30)
        for _ in range(100):
            faltung.conv(x, w, algorithm="direct")
        print(torch.cuda.current_stream().query())
    """
    assert run_python(code) == "False"


def test_sixteen_threads_share_a_context(device):
    torch = pytest.importorskip("torch")
    start = threading.Barrier(16)

    def work(index):
        stream = torch.cuda.Stream() if device == "cuda" else None
        with torch.cuda.stream(stream):
            x = torch.full((2, 16, 12, 16 + index % 4), index, dtype=torch.float16, device=device)
            w = torch.ones(8, 16, 3, 3, dtype=torch.float16, device=device)
            start.wait()
            results = [faltung.conv(x, w, precision="strict") for _ in range(20)]
            return torch.cat(results).unique().tolist()

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(16))) == [[144 * index] for index in range(16)]


def test_exit_while_other_threads_compute():
    code = """
        import atexit
        working = threading.Event()
        def work():
            while True:
                faltung.conv(x, w)
                working.set()
        for _ in range(3):
            threading.Thread(target=work, daemon=True).start()
        working.wait()
        atexit.register(lambda: print(faltung.conv(x, w, precision="strict").min()))
    """
    assert run_python(code) == "72.0"


def test_the_gil_is_released():
    """With so long a switch interval, the other thread runs only when a call lets it."""
    x, w = np.ones((1, 8, 64, 64), "f"), np.ones((8, 8, 3, 3), "f")
    out = faltung.conv(x, w)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(faltung.conv(x, w, out=out) is out and ran for _ in range(5000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_pips_libraries_are_found_anywhere_on_the_path(tmp_path, monkeypatch):
    folders = [tmp_path / "a/nvidia/cu13/lib", tmp_path / "b/nvidia/cuda_nvrtc/lib"]
    for folder in folders:
        folder.mkdir(parents=True)
    for package in ("nvidia", "scipy_openblas32"):
        monkeypatch.delitem(sys.modules, package, raising=False)
    monkeypatch.setattr(sys, "path", [str(tmp_path / "a"), str(tmp_path / "b")])
    assert library_path() == f"{folders[0]}:{folders[1]}"
    monkeypatch.setattr(sys, "path", [])
    assert library_path() == ""
