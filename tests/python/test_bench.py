import json
import os
import statistics
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch

import faltung
from faltung import cli
from faltung.bench import floor, layers, report, runner, timing
from faltung.bench.cells import Cell, Outcome

LAYERS = """\
name   family op    n cin cout groups size  kernel stride pad   dilation output_pad
plain  volume conv  2 3   4    1      5x6x7 3      1x2x1  0x1x2 1        0
up     image  convT 2 6   4    2      5x6   3x4    2      1     2x1      1x0
spread audio  conv  3 6   9    3      40    4      3      7     5        0
"""


@pytest.fixture(autouse=True)
def table_of_layers(bench_folder):
    Path("layers.txt").write_text(LAYERS)


def bench(flags, device="cpu"):
    return cli.main(f"bench --layers layers.txt --device {device} -o out.json {flags}".split())


def cells():
    return json.loads(Path("out.json").read_text())["cells"]


def test_every_cell_is_checked_and_timed(device, capsys):
    assert bench("--type float64 bfloat16", device) == 0
    assert len(cells()) == 3 * 3 * 2 * 2
    for cell in cells():
        assert (cell["status"], cell["note"]) == ("ok", None)
        assert cell["engine"] in faltung.algorithms(device)
        assert min(cell["seconds"], cell["peer_seconds"], cell["floor_seconds"]) > 0
        assert min(cell["extra_bytes"], cell["peer_extra_bytes"]) >= 0
        if cell["type"] == "float64":
            assert max(cell["error"], cell["peer_error"]) < 1e-14
    assert capsys.readouterr().out.count("(all)") == 4


def test_tuning_is_the_default_and_can_be_left_out(own_cache):
    assert bench("--layer up --no-peer --no-tune") == 0
    assert not (own_cache / "results").exists()
    untuned = [f"{cell['engine']}:{cell['config']}" for cell in cells()]
    assert bench("--layer up --no-peer") == 0
    assert len(list((own_cache / "results").iterdir())) == len(cells())
    assert [cell["untuned"] for cell in cells()] == untuned
    assert bench("--layer up --no-peer --no-tune") == 0
    assert [f"{cell['engine']}:{cell['config']}" for cell in cells()] == untuned
    assert all(cell["untuned_seconds"] == cell["seconds"] for cell in cells())


def test_the_chart_shows_each_cell_and_never_outlives_its_figures():
    assert bench("--layer up --no-tune") == 0
    chart = ElementTree.parse("out.svg")
    assert len(chart.findall(".//{*}circle")) == len(cells()) == 6
    ratios = [
        cell["peer_seconds"] / cell["seconds"] for cell in cells() if cell["layout"] == "last"
    ]
    assert f"{statistics.geometric_mean(ratios):.2f}x" in chart.getroot().itertext()
    assert bench("--layer up --no-tune --no-peer") == 0
    assert not Path("out.svg").exists()


ONE_CELL = "--layer plain --pass forward --layout first --no-tune"


@pytest.mark.parametrize("flags", ["", "--no-peer"])
def test_another_svg_is_neither_overwritten_nor_removed(flags, capsys):
    drawing = '<svg xmlns="http://www.w3.org/2000/svg"><text>Speed-up over PyTorch </text></svg>'
    Path("out.svg").write_text(drawing)
    assert bench(f"{ONE_CELL} {flags}") == 0
    assert Path("out.svg").read_text() == drawing
    assert ("out.svg is not an earlier chart" in capsys.readouterr().err) == (not flags)


def test_the_table_of_layers_is_not_overwritten(capsys):
    assert bench("-o ./layers.txt") == 1
    assert "would overwrite the table" in capsys.readouterr().err
    assert Path("layers.txt").read_text() == LAYERS


def test_a_descriptor_gets_one_document_and_no_chart():
    with open("out.json", "wb") as file:
        Path("link").symlink_to(f"/dev/fd/{file.fileno()}")
        assert bench(f"{ONE_CELL} -o link") == 0
    assert len(cells()) == 1
    assert not [name for name in os.listdir() if name.endswith(".svg")]


def test_fast_transforms_reach_the_planner_and_the_file(capsys):
    Path("layers.txt").write_text("cin,cout,size,kernel\n1,1,8000,2001")
    flags = "--pass forward --layout first --no-tune --no-peer"
    for fast in False, True:
        assert bench(flags + " --fast-transforms" * fast) == 0
        assert json.loads(Path("out.json").read_text())["conditions"]["fast_transforms"] is fast
        assert (cells()[0]["engine"] == "fft") == fast
    assert bench(f"{flags} --resume") == 1
    assert "fast_transforms True, but this run has False" in capsys.readouterr().err


def test_filters_and_no_peer():
    assert bench("--family volume,audio --layer *a* --pass forward --layout last --no-peer") == 0
    found = [(c["layer"]["name"], c["pass"], c["layout"], c["peer_seconds"]) for c in cells()]
    assert found == [("plain", "forward", "last", None), ("spread", "forward", "last", None)]


@pytest.mark.parametrize("flag", ["--pass", "--layout", "--type", "--algorithm", "--layer"])
def test_an_unknown_value_is_refused(flag, capsys):
    assert bench(f"{flag} odd") == 1
    assert "'odd'" in capsys.readouterr().err
    assert not Path("out.json").exists()


def spoil_last_column(y):
    y[..., -1] = 0


def spoil_one_element(y):
    y[0, 1, 37, 41] += 1


def leave_one_nan(y):
    y[0, 1, 37, 41] = torch.nan


@pytest.mark.parametrize(
    ("spoil", "flags"),
    [(spoil_last_column, "--no-peer"), (leave_one_nan, "--no-peer"), (spoil_one_element, "")],
)
def test_a_wrong_result_gets_no_time(monkeypatch, spoil, flags):
    Path("layers.txt").write_text("cin,cout,size,kernel\n4,4,200x200,3")
    sample = runner.verify.Sample

    def spoil_and_sample(cell, tensors):
        spoil(tensors["y"])
        return sample(cell, tensors)

    monkeypatch.setattr(runner.verify, "Sample", spoil_and_sample)
    assert bench(f"--pass forward --layout first {flags}") == 1
    assert [(cell["status"], cell["seconds"]) for cell in cells()] == [("wrong", None)]


def test_an_interrupted_run_is_resumed(monkeypatch, capsys):
    measured, measure = [], runner.measure

    def measure_until_interrupted(cell, settings):
        measured.append(cell)
        if len(measured) == 3:
            raise KeyboardInterrupt
        return measure(cell, settings)

    monkeypatch.setattr(runner, "measure", measure_until_interrupted)
    assert bench("--layer up --no-peer --threads 1") == 130
    finished = cells()
    assert len(finished) == 2
    assert bench("--layer up --no-peer --threads 2 --resume") == 1
    assert "threads 1, but this run has 2" in capsys.readouterr().err
    assert bench("--layer up --no-peer --threads 1 --resume") == 0
    assert (cells()[:2], len(cells()), len(measured)) == (finished, 6, 7)


def test_resume_leaves_another_file_alone(capsys):
    Path("out.json").write_text("[1, 2]")
    assert bench("--resume") == 1
    assert "not a benchmark's output" in capsys.readouterr().err
    assert Path("out.json").read_text() == "[1, 2]"


def test_the_summary_has_geometric_means_and_the_worst_cell():
    layer = layers.read(Path("layers.txt"))[0]
    outcomes = {
        "forward": Outcome(seconds=1, peer_seconds=8, floor_seconds=1),
        "input_grad": Outcome(seconds=9, peer_seconds=18, floor_seconds=1),
        "weight_grad": Outcome("declined"),
    }
    text = report.summary({Cell(layer, "float16", "last", p): o for p, o in outcomes.items()})
    _, means, left_out = (" ".join(line.split()) for line in text.splitlines())
    assert means == "float16 volume last 2 4.00 3.00 plain input_grad: speed-up 2.00"
    assert left_out == "declined, and in no mean: 1 of 3 cells"


def test_the_floor_is_the_larger_of_two_times():
    cell = Cell(layers.read(Path("layers.txt"))[0], "float16", "last", "forward")
    assert floor.Rates({"float16": 1}, 1e9).floor(cell) == cell.layer.flops
    assert floor.Rates({"float16": 1e9}, 1).floor(cell) == 2 * (1260 + 324 + 648)


def test_cpu_sides_take_turns():
    order = []
    timing.seconds([lambda: order.append("a"), lambda: order.append("b")], "cpu")
    assert order == ["a", "b"] * (1 + timing.CPU_RUNS)
