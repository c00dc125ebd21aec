"""Every kernel compiles with NVRTC 12.0, the oldest that is promised.

A process keeps the NVRTC that it has loaded, so the test runs this file as a program.
"""

import ctypes
import functools
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import faltung
from faltung._frameworks.sketch import Sketch

# scripts/provide_python.py installs it here, where it cannot displace PyTorch's.
FOLDER = Path(os.environ.get("FALTUNG_TEST_NVRTC", Path(sys.prefix, "oldest-nvrtc")))
LIBRARY = FOLDER / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12"
KERNELS = Path(__file__).parents[2] / "src/cuda"
NEED_A_GPU = {"cudnn_copy", "stall"}


def passes(device, dtype, algorithm, channels=64, groups=1, batch=2, **options):
    def dense(*shape):
        strides = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return Sketch(device, dtype, shape, strides)

    x, w = dense(batch, channels, 30, 30), dense(channels, channels // groups, 3, 3)
    options |= {"algorithm": algorithm, "groups": groups, "padding": 1}
    return {
        "forward": functools.partial(faltung.conv, x, w, bias=dense(channels), **options),
        "input": functools.partial(faltung.conv_input_grad, x, w, x.shape, **options),
        "weight": functools.partial(faltung.conv_weight_grad, x, x, w.shape, **options),
        "bias": functools.partial(faltung.bias_grad, x, algorithm=algorithm),
    }


def norms():
    x = Sketch("sm_90", "bfloat16", (1, 2, 1 << 20), (2 << 20, 1 << 20, 1))
    weight = Sketch("sm_90", "float32", (2,), (1,))
    statistics = Sketch("sm_90", "float32", (2, 2), (2, 1))
    apart = "norm:columns=1,cluster=0,flatten=0,samples=0,tiles=0"
    yield functools.partial(faltung.norm, x, "batch", weight, algorithm=apart)
    for kind, options in ("batch", {"statistics": statistics}), ("layer", {}):
        for limit in None, 0:
            options |= {"activation": "silu", "workspace_limit": limit}
            yield functools.partial(faltung.norm, x, kind, weight, **options)
            yield functools.partial(faltung.norm_grad, x, x, kind, weight, **options)


def with_field(call, field, value=1):
    """The call with a config in which the field has this value."""
    listed = faltung.explain(call.func, *call.args, **call.keywords).candidates
    found = next(found for found in listed if f"{field}={value}" in (found.config or ""))
    return functools.partial(call, algorithm=f"{found.algorithm}:{found.config}")


def calls():
    halves = functools.partial(passes, "sm_90", "bfloat16")
    layers = [
        *(halves(engine) for engine in ("halo", "implicit", "tiled", "gemm", "fft", "direct")),
        *(halves(engine, groups=64) for engine in ("banded", "depthwise")),
        passes("sm_90", "float32", "winograd"),
        passes("sm_75", "float16", "portable"),
    ]
    for layer in layers:
        yield from (layer["forward"], layer["weight"])
    yield halves("direct")["bias"]
    yield from norms()
    yield with_field(halves("implicit", channels=1024, batch=1)["weight"], "split_k_waves", 0)
    yield with_field(
        passes("sm_90", "float32", "implicit", precision="tf32")["weight"], "staged", 5
    )
    yield halves("upsample", upsample=2)["forward"]
    moments = Sketch("sm_90", "float32", (2, 1, 64), (64, 64, 1))
    for engine in ("halo", "implicit", "tiled"):
        yield with_field(halves(engine, moments=moments)["forward"], "moments")
    norm = faltung.InputNorm(moments, activation="silu")
    for engine, groups in ("tiled", 1), ("depthwise", 64):
        yield halves(engine, groups=groups, input_norm=norm)["forward"]
    signal = Sketch("sm_90", "float32", (1, 1, 4096), (0, 0, 1))
    box = Sketch("sm_90", "float32", (1, 1, 3000), (0, 0, 0))
    for engine in ("filter", "box"):
        yield functools.partial(faltung.conv, signal, box, skip_zero_taps=True, algorithm=engine)
    yield with_field(halves("depthwise", channels=1024, groups=32)["forward"], "packed")
    yield from (halves(engine, padding_mode="reflect")["input"] for engine in ("tiled", "fft"))


def test_every_kernel_compiles(own_cache, missing):
    if not LIBRARY.exists():
        missing(f"{LIBRARY} is missing")
    environment = os.environ | {"FALTUNG_LOG": "1"}
    run = subprocess.run(
        [sys.executable, __file__], env=environment, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stderr[-3000:]
    compiled = set(re.findall(r"compile: (\w+) for sm_90", run.stderr))
    names = {f"{path.parent.name}_{path.stem}" for path in KERNELS.glob("engines/*/*.cu")}
    assert compiled == (names | {path.stem for path in KERNELS.glob("*/*.cu")}) - NEED_A_GPU


if __name__ == "__main__":
    ctypes.CDLL(str(LIBRARY))
    assert "NVRTC 12.0" in faltung.info("sm_90")
    faltung.prepare(calls())
