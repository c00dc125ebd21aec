"""Runs the examples of the manual. The blocks of a page continue each other."""

import ctypes
import os
import re
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch

import faltung
from faltung import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pytest.fixture
def single_rank(tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/rank", world_size=1, rank=0)
    yield
    torch.distributed.destroy_process_group()


@pages_with("python")
def test_python(page, own_cache, single_rank):
    if page.name == "jax.md":
        pytest.importorskip("faltung.jax")
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pages_with("c")
def test_c(page, tmp_path):
    """The examples leave out most checks, so the thread's last error must stay as it is."""
    body = "\n".join(blocks(page, "c"))
    head = '#include "faltung.h"\n#include <stdio.h>\nconst char *run(void) {\n'
    source, library = tmp_path / "page.c", tmp_path / "page.so"
    source.write_text(f"{head}{body}\nreturn fal_last_error(); }}\n")
    flags = ["-Wall", "-Werror", "-shared", "-fPIC", f"-I{ROOT / 'include'}"]
    compiler = os.environ.get("CC", "cc")
    subprocess.run([compiler, *flags, source, faltung._C.__file__, "-o", library], check=True)
    run = ctypes.CDLL(library).run
    run.restype = ctypes.c_char_p
    assert re.fullmatch(b"|.*(driver|NVRTC|GPU).*", run())  # "auto" looks for a GPU first


def test_commands(tmp_path, monkeypatch, own_cache):
    """Benchmarks only list their layers, and nothing is compiled."""
    nibabel, image = pytest.importorskip("nibabel"), pytest.importorskip("PIL.Image")
    monkeypatch.chdir(tmp_path)
    shapes = {"x": (1, 1, 6, 6, 6), "w": (2, 1, 3, 3, 3), "b": (2,), "blur": (3, 3)}
    for name, shape in shapes.items():
        np.save(name, np.ones(shape, "float32"))
    nibabel.Nifti1Image(np.ones((6, 6, 6), "float32"), np.eye(4)).to_filename("scan.nii.gz")
    image.new("RGB", (8, 8)).save("photo.png")
    Path("layers.txt").write_text("cin cout size kernel\n2 2 8 3\n")

    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("faltung ")]
    assert len(commands) >= 9
    for words in commands:
        if words[0] == "exec" or "sm_90" in words:
            cli._parser().parse_args(words)
        else:
            on_cpu = ["--device", "cpu"] + ["--list"] * (words[0] == "bench")
            assert cli.main(words + on_cpu) == 0, words


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\(([^)]+)\)", page.read_text()):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            if not target.exists() or (anchor and anchor not in anchors):
                broken.append(f"{page.name}: {link}")
    assert broken == []
