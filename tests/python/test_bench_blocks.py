import json
from pathlib import Path

import pytest
import torch

from faltung import cli
from faltung.bench.blocks import calls, cells, peers, report
from faltung.bench.blocks.cells import Block, Cell, Outcome

pytestmark = pytest.mark.usefixtures("bench_folder")

BLOCKS = {block.name: block for block in cells.read([], cpu=False)}
SMALL = [
    Block("batch", "batch", 1, 3, 5, (4, 6), "relu", addend=True, trains=True),
    Block("instance", "instance", 1, 2, 4, (3, 4, 5), "prelu", addend=False, trains=True),
    Block("group", "group", 2, 2, 6, (33,), "gelu", addend=False, trains=True),
    Block("layer", "layer", 1, 2, 8, (3, 5), None, addend=False, trains=True),
    Block("rms", "rms", 1, 1, 8, (2, 3, 5), "silu", addend=False, trains=False),
    Block("none", None, 1, 1, 3, (40,), "snake", addend=False, trains=False),
]


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(cells, "read", lambda *_, **__: SMALL)


def bench(flags, device="cpu"):
    return cli.main(f"bench --blocks --device {device} -o out.json {flags}".split())


def results():
    return json.loads(Path("out.json").read_text())["cells"]


def test_every_cell_is_checked_and_timed(device, small_blocks, capsys):
    assert bench("--peer eager --type float64 bfloat16", device) == 0
    assert len(results()) == (4 * 2 + 2) * 2 * 2
    for cell in results():
        assert (cell["status"], cell["note"]) == ("ok", None)
        assert min(cell["seconds"], cell["peer_seconds"]["eager"], cell["floor_seconds"]) > 0
        if cell["type"] == "float64":
            assert cell["error"] < 1e-13
    assert capsys.readouterr().out.count("speed-up over eager") == 2


def test_each_peer_is_timed_unless_it_is_switched_off(small_blocks, monkeypatch):
    monkeypatch.setattr(peers, "compile_ahead", lambda *_: None)
    monkeypatch.setattr(peers, "_configure_compiler", lambda: None)
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    for flags, timed in (("", {"eager", "compile"}), ("--no-peer", set())):
        assert bench(f"--layout last {flags}") == 0
        assert all(set(cell["peer_seconds"]) == timed for cell in results())


def test_one_wrong_element_of_one_gradient_is_not_timed(small_blocks, monkeypatch):
    def spoilt(cell, tensors, call=calls.call):
        right, config = call(cell, tensors)
        grads = right()
        grads["bias"][-1] += 0.1
        return lambda: grads, config

    monkeypatch.setattr(calls, "call", spoilt)
    assert bench("--no-peer --pass backward") == 1
    assert {(cell["status"], cell["seconds"]) for cell in results()} == {("wrong", None)}


@pytest.mark.parametrize(
    ("name", "moves"),
    [
        ("nnunet.level0", [3, 5]),
        ("resnet50.res2", [4, 6]),
        ("wav2vec2.stem", [2, 3]),
        ("convnext.stage1", [2, 3]),
    ],
)
def test_the_floor_counts_the_bytes_that_must_move(name, moves):
    assert [Cell(BLOCKS[name], "bfloat16", "last", p).moves for p in cells.PASSES] == moves


def test_the_summary_holds_only_large_tensors_to_the_floor():
    times = {"nnunet.level0": 1.0, "nnunet.level1": 1.21, "nnunet.level5": 9.0}
    outcomes = {
        Cell(BLOCKS[name], "bfloat16", "first", "forward"): Outcome(
            floor_seconds=1, seconds=seconds, peer_seconds={"compile": 8}
        )
        for name, seconds in times.items()
    }
    _, floor, compiled = (
        " ".join(s.split()) for s in report.summary(outcomes, "cuda:0").splitlines()
    )
    assert floor.endswith("1.10 1.21 (nnunet.level1 forward first); goal 1.15 and 1.5: met")
    assert compiled.endswith("0.89 (nnunet.level5 forward first); goal 1.3 and 1: missed")


def test_blocks_are_listed_in_the_sizes_of_the_device(capsys):
    assert bench("--list --layer codec.*") == 0
    assert capsys.readouterr().out.splitlines()[1:] == [
        "codec.up4\t-\t1\t1\t96\t44100\tsnake\t0\t0"
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--resume", "--resume is for layers"),
        ("--pass weight_grad", "must be one of forward, backward"),
        ("--layer yolo.p3", "no block is called 'yolo.p3'; did you mean 'yolo.p2'"),
        ("--layer codec.up4 --pass backward", "none of these blocks trains"),
    ],
)
def test_refusals(flags, message, capsys):
    assert bench(flags) == 1
    assert message in capsys.readouterr().err
