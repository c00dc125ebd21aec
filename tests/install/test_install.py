"""Each way to install, used from outside the checkout: `make test-install`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.separate

ROOT = Path(__file__).parents[2]
CONSUMER = Path(__file__).with_name("consumer")
JOB = """
import importlib.metadata, numpy, faltung
print(faltung.conv(numpy.array([[1.0, 2, 4, 8]]), numpy.array([[[-1.0, 1]]])).tolist())
print(sorted({each.name for each in importlib.metadata.distributions()} - {"pip", "setuptools"}))
"""


def run(*command, cwd=None, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.check_output(command, cwd=cwd, env=environment | variables, text=True)


@pytest.fixture(scope="module")
def distributions(tmp_path_factory):
    """The wheel is built from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return folder


@pytest.mark.parametrize("source", ["*.whl", "*.tar.gz", "git"])
def test_pip(source, distributions, tmp_path):
    wanted = f"git+file://{ROOT}" if source == "git" else next(distributions.glob(source))
    run(sys.executable, "-m", "venv", tmp_path)
    run(tmp_path / "bin/pip", "install", "--no-cache-dir", wanted)
    printed = run(tmp_path / "bin/python", "-c", JOB, cwd=tmp_path)
    assert printed == "[[1.0, 2.0, 4.0]]\n['faltung', 'numpy']\n"
    command = tmp_path / "bin/faltung"
    assert "nnunet.enc1" in run(command, "bench", "--list", cwd=tmp_path)
    assert (
        Path(run(command, "exec", "printenv", "PYTHONPATH").strip()) / "sitecustomize.py"
    ).exists()


@pytest.mark.parametrize("jax", ["jax", "jax==0.10.*"])
def test_one_wheel_serves_the_newest_jax_and_the_oldest(jax, distributions, tmp_path):
    run(sys.executable, "-m", "venv", tmp_path)
    run(tmp_path / "bin/pip", "install", next(distributions.glob("*.whl")), jax)
    job = "import faltung.jax; print(faltung.jax.conv([[1.0, 2, 4, 8]], [[[-1.0, 1]]]))"
    assert run(tmp_path / "bin/python", "-c", job, cwd=tmp_path) == "[[1. 2. 4.]]\n"


@pytest.fixture(scope="module")
def documented(tmp_path_factory):
    """Runs the shell lines of the C manual as a new user. Gives their home and what they print."""
    home = tmp_path_factory.mktemp("home")
    checkout = home / "faltung"
    shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".*", "build"))
    (lines,) = re.findall(r"^```sh\n(.*?)^```", (ROOT / "docs/c-api.md").read_text(), re.S | re.M)
    return home, run("sh", "-ec", lines, cwd=checkout, HOME=str(home), LD_LIBRARY_PATH="")


def test_the_documented_lines_build_and_run_a_program(documented):
    _, printed = documented
    picture = printed.partition("Edges found on ")[2].splitlines()[1:]
    assert picture[5] == " . .#### . . . .#### . ."


@pytest.fixture(scope="module")
def libraries(documented):
    """The library folder of a tree that was moved after it was installed."""
    home, _ = documented
    return (home / ".local").rename(home / "moved") / "lib"


def test_the_shared_library_is_versioned_and_exports_only_its_header(libraries):
    library = libraries / "libfaltung.so"
    assert "[libfaltung.so.0]" in run("readelf", "--dynamic", library)
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    declared = re.findall(r"^FAL_API .*?(\w+)\(", (ROOT / "include/faltung.h").read_text(), re.M)
    assert sorted(exported) == sorted(declared)


def test_the_static_library_takes_only_names_of_its_own(libraries):
    names = run(
        "nm", "--extern-only", "--defined-only", "--just-symbols", libraries / "libfaltung.a"
    )
    assert [name for name in names.split() if not name.startswith("fal_")] == []


@pytest.mark.parametrize("language", ["C", "CXX"])
def test_the_cmake_package(language, libraries, tmp_path):
    options = f"-DLANGUAGE={language}", f"-DCMAKE_PREFIX_PATH={libraries.parent}"
    run("cmake", "-S", CONSUMER, "-B", tmp_path, *options)
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "with_faltung") == run(tmp_path / "with_faltung_static") == "1 2 4\n"


@pytest.mark.parametrize("compiler", ["cc", "c++"])
@pytest.mark.parametrize("static", [False, True])
def test_pkg_config(compiler, static, libraries, tmp_path):
    query = ["pkg-config", "--cflags", "--libs", *["--static"] * static, "faltung"]
    flags = run(*query, PKG_CONFIG_PATH=str(libraries / "pkgconfig"))
    flags = flags.replace("-lfaltung", "-l:libfaltung.a") if static else flags
    run(compiler, CONSUMER / "main.c", "-o", tmp_path / "main", *flags.split())
    assert run(tmp_path / "main", LD_LIBRARY_PATH="" if static else str(libraries)) == "1 2 4\n"
