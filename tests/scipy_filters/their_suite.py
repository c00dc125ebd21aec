"""A plugin of pytest that runs SciPy's own tests of our functions on ours, and counts the calls.

pytest -c /dev/null -p tests.scipy_filters.their_suite --pyargs MODULE...
"""

import collections
import functools
import inspect
import re

import pytest
import scipy.ndimage
import scipy.signal

from faltung.scipy import _fallback, ndimage, signal

MODULES = ["scipy.ndimage.tests.test_filters", "scipy.signal.tests.test_signaltools"]

# Patterns of names, with the reason. docs/scipy.md lists them too.
INAPPLICABLE = {
    r"test_gaussian_laplace0[12].*(float32|complex64)": "needs SciPy's very bits in float32",
    r"test_gauss03": "needs float64 weights for float32 data",
}

calls = collections.Counter()


def counted(function):
    @functools.wraps(function)
    def call(*args, **kwargs):
        calls["in all"] += 1
        return function(*args, **kwargs)

    return call


def in_scipy(theirs, *args, **kwargs):
    try:
        result = theirs(*args, **kwargs)
    except Exception:
        calls["refused by SciPy"] += 1
        raise
    calls["computed by SciPy"] += 1
    return result


OURS = {
    getattr(theirs, name): counted(getattr(ours, name))
    for theirs, ours in ((scipy.ndimage, ndimage), (scipy.signal, signal))
    for name in ours.__all__
}
MENTION = re.compile(rf"\b({'|'.join(ndimage.__all__ + signal.__all__)})\b")


def substitute(names):
    """Puts ours in the place of SciPy's in a dictionary, and tells whether there were any."""
    found = {k: OURS[v] for k, v in names.items() if inspect.isfunction(v) and v in OURS}
    names.update(found)
    return bool(found)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Only after collection, as SciPy's decorators look its functions up in a table."""
    _fallback._in_scipy = in_scipy
    for module in {scipy.ndimage, scipy.signal, *(item.module for item in items)}:
        substitute(vars(module))
    mentions = functools.cache(lambda function: MENTION.search(inspect.getsource(function)))
    items[:] = [
        item
        for item in items
        if (hasattr(item, "callspec") and substitute(item.callspec.params))
        or mentions(item.function)
    ]
    for item in items:
        for pattern, reason in INAPPLICABLE.items():
            if re.match(pattern, item.name):
                item.add_marker(pytest.mark.skip(reason))


def pytest_terminal_summary(terminalreporter):
    ours = calls["in all"] - calls["refused by SciPy"] - calls["computed by SciPy"]
    terminalreporter.write_line(
        f"calls: {ours} computed by Faltung, {calls['computed by SciPy']} computed by SciPy, "
        f"{calls['refused by SciPy']} refused by SciPy"
    )
