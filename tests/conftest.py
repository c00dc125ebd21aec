"""What all Python tests share: markers, the `device` argument and a cache of their own."""

import contextlib
import functools
import os
import tempfile
from pathlib import Path

import pytest

# The workers of pytest-xdist take all cores, so a thread that spins while it waits holds one up.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# These take long, and at the end they would leave the other workers idle.
FIRST = "test_simulator.py", "test_demo.py", "test_their_suite.py"


@functools.cache
def missing_gpu():
    """Why no GPU can be used, or None if one can."""
    import faltung

    try:
        faltung.info("cuda")
    except RuntimeError as error:
        return str(error)
    return None


def pytest_addoption(parser):
    parser.addoption(
        "--simulate", action="store_true", help="run only what suits the simulated GPU, and on that"
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: needs an NVIDIA GPU, and is skipped without one")
    config.addinivalue_line("markers", "separate: slow or online, so it has a target of its own")
    config.addinivalue_line("markers", "real_device: cannot run on the simulator")
    config.addinivalue_line("markers", "simulated: runs only with --simulate")
    config.addinivalue_line("markers", "in_full(*engines): on a GPU, these take every case")
    # The workers of pytest-xdist inherit the environment, and so share what they compile.
    if not hasattr(config, "workerinput"):
        isolate_cache(config)


def isolate_cache(config):
    """Of a cache that FALTUNG_CACHE_DIR names, tests share the kernels but no tuning results."""
    cache = tempfile.TemporaryDirectory(prefix="faltung-tests-", ignore_cleanup_errors=True)
    patch = pytest.MonkeyPatch()
    config.add_cleanup(cache.cleanup)
    config.add_cleanup(patch.undo)
    if given := os.environ.get("FALTUNG_CACHE_DIR"):
        kernels = Path(given, "kernels").absolute()
        with contextlib.suppress(OSError):
            kernels.mkdir(parents=True, exist_ok=True)
        Path(cache.name, "kernels").symlink_to(kernels)
    patch.setenv("FALTUNG_CACHE_DIR", cache.name)
    patch.delenv("FALTUNG_TUNE", raising=False)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not item.config.getoption("simulate") and missing_gpu():
        pytest.skip(f"needs a GPU: {missing_gpu()}")


def pytest_generate_tests(metafunc):
    if "device" in metafunc.fixturenames:
        real = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
        metafunc.parametrize("device", ["sim"] if metafunc.config.getoption("simulate") else real)


def pytest_collection_modifyitems(config, items):
    """The simulator passes for "cuda", so its tests and the others never share a process."""
    if config.getoption("simulate"):
        items[:] = filter(suits_simulator, items)
    else:
        items[:] = [item for item in items if not item.get_closest_marker("simulated")]
        items.sort(key=lambda item: item.path.name not in FIRST)


def suits_simulator(item):
    if item.path.parent.name == "conformance":
        return "device" in item.fixturenames and not item.get_closest_marker("real_device")
    return item.path.parent.name == "simulator"


@pytest.fixture(scope="session")
def missing():
    """Call it with the reason why NVRTC cannot be used. It skips the test, or in CI fails it."""
    return pytest.fail if os.environ.get("CI") == "true" else pytest.skip


@pytest.fixture(scope="session")
def nvrtc(missing):
    """For a test that compiles kernels, which needs no GPU."""
    import faltung

    try:
        faltung.info("sm_90")
    except RuntimeError as error:
        missing(str(error))


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, for a test that tunes."""
    monkeypatch.setenv("FALTUNG_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
