"""Tuning and its cache on real devices. tests/c has the tuner's rules, on a clock of its own."""

import functools
import os
import re
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

import faltung
from faltung import cli
from faltung._frameworks.sketch import Sketch

pytestmark = pytest.mark.usefixtures("own_cache")

FORMAT_1 = Path(__file__).parent / "data" / "tuning-format-1.txt"
RELEASE_EXPORT = FORMAT_1.with_name("tuning-4cc0558.txt")  # as that release wrote it


def integers(device, *shape):
    values = torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(len(shape)))
    return values.to(device, torch.float32 if device == "cpu" else torch.float16)


def searches(capfd):
    return capfd.readouterr().err.count("faltung: search:")


def command(capfd, line):
    status = cli.main(line.split())
    output = capfd.readouterr()
    return status, output.out + output.err


def test_each_call_tunes_once_and_adds_once(device, monkeypatch, capfd):
    monkeypatch.setenv("FALTUNG_LOG", "1")
    x, w = integers(device, 1, 16, 8, 8), integers(device, 16, 16, 3, 3)
    layer = {"padding": 1, "precision": "strict"}
    for call in (
        functools.partial(faltung.conv, x, w, **layer),
        functools.partial(faltung.conv_transpose, x, w, **layer),
        functools.partial(faltung.conv_weight_grad, x, x, **layer),
        functools.partial(faltung.conv_input_grad, x, w, flip=True, **layer),
        functools.partial(faltung.bias_grad, x),
    ):
        expected = call(algorithm="direct")
        out = torch.zeros_like(expected)
        for times in (1, 2):
            assert torch.equal(call(out=out, beta=1, tune=True), times * expected)
        assert searches(capfd) == 1


def test_moments_are_tuned_on_scratch_and_under_a_key_of_their_own(device, monkeypatch, capfd):
    monkeypatch.setenv("FALTUNG_LOG", "1")
    x, w = integers(device, 2, 16, 8, 8), integers(device, 16, 16, 3, 3)
    moments = torch.full((2, 2, 16), 7.0, device=device)
    faltung.conv(x, w, tune=True)
    assert faltung.explain(faltung.conv, x, w, moments=moments, tune=True).source == "search"
    assert (moments == 7).all()
    y = faltung.conv(x, w, moments=moments, tune=True)
    assert searches(capfd) == 2
    torch.testing.assert_close(moments, faltung.moments(y))


def test_each_option_of_a_layer_has_its_own_result(capfd):
    x, w = integers("cpu", 1, 4, 4), integers("cpu", 4, 4, 3)
    options = [{}, {"padding_mode": "symmetric"}, {"padding_value": 1}, {"skip_zero_taps": True}]
    options += [{"upsample": 2}, {"scale": w[0, :, 0]}]
    for keywords in options:
        expected = faltung.conv(x, w, padding=1, algorithm="direct", **keywords)
        assert torch.equal(faltung.conv(x, w, padding=1, tune=True, **keywords), expected)
    assert command(capfd, "cache export")[1].count("\nproblem ") == len(options)


def test_a_plain_problem_is_spelled_as_in_the_release(capfd):
    x, w = integers("cpu", 1, 32, 28, 28), integers("cpu", 32, 32, 3, 3)
    faltung.conv(x, w, w[:, 0, 0, 0], tune=True)
    key = command(capfd, "cache export")[1].splitlines()[1]
    assert key[key.index(" pass=") :] + "\n" in RELEASE_EXPORT.read_text()
    assert ",norm" not in key


@pytest.mark.parametrize("moved", ["x", "w", "out"])
def test_prepare_serves_the_call_if_one_array_is_misaligned(device, moved, monkeypatch, capfd):
    monkeypatch.setenv("FALTUNG_LOG", "1")
    shapes = {"x": (2, 16, 40), "w": (16, 16, 3), "out": (2, 16, 40)}
    arrays = {name: integers(device, *shape) for name, shape in shapes.items()}
    arrays[moved] = integers(device, arrays[moved].numel() + 1)[1:].view(shapes[moved])
    call = functools.partial(faltung.conv, **arrays, padding=1, tune=True)
    faltung.prepare([call])
    assert searches(capfd) == 1
    call()
    assert searches(capfd) == 0


def test_prepare_tunes_and_writes_nothing(device):
    x, w = integers(device, 2, 16, 40), integers(device, 16, 16, 5)
    out = integers(device, 2, 16, 36)
    before = out.clone()
    assert faltung.explain(faltung.conv, x, w).source == "model"
    faltung.prepare([functools.partial(faltung.conv, x, w, out=out, tune=True)])
    assert torch.equal(out, before)

    plan = faltung.explain(faltung.conv, x, w)
    times = [each.measured for each in plan.candidates if each.measured]
    assert (plan.source, times) == ("search", sorted(times))
    assert (plan.candidates[0].algorithm, plan.candidates[0].config) == (
        plan.algorithm,
        plan.config,
    )
    assert "us measured" in str(plan)


def test_scratch_comes_from_the_framework_and_goes_back():
    x, w = np.ones((1, 1, 500_000), "f"), np.ones((1, 1, 1), "f")
    out = np.empty_like(x)
    tracemalloc.start()
    faltung.conv(x, w, out=out, tune=True, workspace_limit=0)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < x.nbytes / 10
    assert x.nbytes < peak < 1.5 * x.nbytes


def test_many_lengths_start_few_searches(device, monkeypatch, capfd):
    monkeypatch.setenv("FALTUNG_LOG", "1")
    w = integers(device, 2, 2, 3)
    for length in np.random.default_rng(0).choice(np.arange(1000, 16001), 200, replace=False):
        faltung.conv(integers(device, 1, 2, int(length)), w, tune=True)
    assert 2 <= searches(capfd) <= 8


def test_untuned_lengths_share_their_configs(nvrtc):
    w = Sketch("sm_90", "bfloat16", (128, 128, 7), (896, 7, 1))
    chosen = {}
    for length in range(1000, 16001, 157):
        x = Sketch("sm_90", "bfloat16", (1, 128, length), (128 * length, length, 1))
        plan = faltung.explain(faltung.conv, x, w, padding="same")
        kind = length <= 4096, length % 8 == 0
        chosen.setdefault(kind, set()).add((plan.algorithm, plan.config))
    assert [len(configs) for configs in chosen.values()] == [1] * 4


def test_untuned_lengths_share_their_kernels(nvrtc, own_cache):
    script = """
import functools, faltung
from faltung._frameworks.sketch import Sketch
w = Sketch("sm_90", "bfloat16", (128, 128, 7), (896, 7, 1))
xs = [Sketch("sm_90", "bfloat16", (1, 128, n), (128 * n, n, 1)) for n in range(1000, 16001, 75)]
faltung.prepare(functools.partial(faltung.conv, x, w, padding="same") for x in xs)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    assert 0 < len(list((own_cache / "kernels").iterdir())) <= 8


@pytest.mark.gpu
def test_a_capture_tunes_nothing_and_replays(monkeypatch, capfd):
    monkeypatch.setenv("FALTUNG_LOG", "1")
    x, w = integers("cuda", 1, 32, 16, 16), integers("cuda", 32, 32, 3, 3)
    call = functools.partial(faltung.conv, x, w, padding=1, precision="strict")
    call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = call(tune=True)
    assert searches(capfd) == 0
    expected = -call(tune=True)
    assert searches(capfd) == 1
    x.neg_()
    graph.replay()
    assert torch.equal(y, expected)


def test_a_table_is_tuned_for_later_processes_without_pytorch(device, tmp_path):
    (tmp_path / "layers.txt").write_text("name cin cout size kernel\nstem 8 16 24x24 3\n")
    (tmp_path / "torch.py").write_text("raise ImportError")
    line = f"-m faltung tune layers.txt --device {device} --type float32 --layout first --threads 1"
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), *filter(None, sys.path)])
    }
    done = subprocess.run(
        [sys.executable, *line.split()],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.count(" us ") == 4

    x, w = torch.ones(1, 8, 28, 20, device=device), torch.ones(16, 8, 3, 3, device=device)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    faltung.set_num_threads(1)
    try:
        for bias in (None, torch.ones(16, device=device)):
            assert faltung.explain(faltung.conv, x, w, bias).source == "store"
    finally:
        torch.set_num_threads(threads)
        faltung.set_num_threads(0)


def test_an_absent_gpu_compiles_and_stores_no_result(nvrtc, capfd, tmp_path):
    (tmp_path / "layers").write_text("cin cout size kernel\n3 5 20 3\n")
    options = "--device sm_90 --algorithm direct --type float64 --pass input_grad --layout last"
    status, output = command(capfd, f"tune {tmp_path}/layers {options}")
    assert (status, output.count("not timed")) == (0, 1)
    assert "tuning results: 0\n" in command(capfd, "cache")[1]


def results_in(text):
    return sorted(text.rpartition("end ")[0].split("problem "))


def imported(capfd, path):
    """The numbers of results and of usable ones."""
    status, output = command(capfd, f"cache import {path}")
    assert status == 0, output
    pattern = r"imported tuning results: (\d+)\nusable by this version on this machine: (\d+)\n"
    count, usable = map(int, re.match(pattern, output).groups())
    assert ("Tune their layers again" in output) == (usable < count)
    return count, usable


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["ascii", "utf-8-sig"])
def test_an_export_of_the_release_is_imported_whole(capfd, tmp_path, encoding, newline):
    text = RELEASE_EXPORT.read_text()
    (tmp_path / "saved").write_text(text, encoding, newline=newline)
    assert imported(capfd, tmp_path / "saved") == (8, 0)
    assert results_in(command(capfd, "cache export")[1]) == results_in(text)


def test_an_import_counts_the_results_that_will_be_used(device, capfd, tmp_path):
    x, w = integers(device, 1, 4, 8, 8), integers(device, 4, 4, 3, 3)
    faltung.conv(x, w, tune=True)
    text = command(capfd, "cache export")[1]
    for version, usable, source in ("0.0.1", 0, "model"), (faltung.__version__, 1, "store"):
        (tmp_path / "export").write_text(re.sub(r"version=\S+", f"version={version}", text))
        command(capfd, "cache clear")
        assert imported(capfd, tmp_path / "export") == (1, usable)
        assert faltung.explain(faltung.conv, x, w).source == source


@pytest.mark.parametrize("flag", ["", "--fast-transforms"])
def test_a_table_is_tuned_for_calls_with_the_same_fast_transforms(capfd, tmp_path, flag):
    (tmp_path / "layers").write_text("cin cout size kernel\n2 2 64 9\n")
    options = f"--device cpu --pass forward --layout first {flag}"
    assert command(capfd, f"tune {tmp_path}/layers {options}")[0] == 0
    x, w = np.ones((1, 2, 64), "f"), np.ones((2, 2, 9), "f")
    for fast in False, True:
        source = faltung.explain(faltung.conv, x, w, fast_transforms=fast).source
        assert (source != "model") == (fast == bool(flag))


def test_format_1_is_imported_and_exported_again(capfd, own_cache, tmp_path):
    assert imported(capfd, FORMAT_1) == (3, 0)
    assert f"folder: {own_cache}\ntuning results: 3\n" in command(capfd, "cache show")[1]
    assert command(capfd, f"cache export {tmp_path}/out") == (0, "")
    text = (tmp_path / "out").read_text()
    assert results_in(text) == results_in(FORMAT_1.read_text())
    assert command(capfd, "cache export") == (0, text)
    assert command(capfd, "cache clear") == (0, "")
    assert "tuning results: 0\n" in command(capfd, "cache")[1]


def test_a_damaged_import_names_the_file_and_the_line(capfd, tmp_path):
    (tmp_path / "bad").write_text(FORMAT_1.read_text().replace("259428", "fast"))
    status, output = command(capfd, f"cache import {tmp_path}/bad")
    assert status == 1
    assert f'{tmp_path}/bad: line 7 starts with "fast direct:"' in output
    assert "tuning results: 0\n" in command(capfd, "cache")[1]
