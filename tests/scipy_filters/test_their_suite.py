import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from .their_suite import MODULES


@pytest.mark.parametrize("marks", ["not slow", pytest.param("slow", marks=pytest.mark.separate)])
def test_our_functions_pass_the_tests_of_scipy(marks):
    plugins = ["-p", "tests.scipy_filters.their_suite", "-p", "no:cacheprovider", "--assert=plain"]
    command = [sys.executable, "-m", "pytest", "-q", "-c", os.devnull, *plugins, "-m", marks]
    run = subprocess.run(
        [*command, "--pyargs", *MODULES],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"},
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-6000:] + run.stderr
    counts = re.search(r"calls: (\d+) computed by Faltung, (\d+) computed by SciPy.*", run.stdout)
    print(counts[0], run.stdout.splitlines()[-1], sep="\n")
    ours, theirs = map(int, counts.groups())
    assert ours > 2000
    assert theirs < ours / 20
