"""Untuned inputs of changing sizes share their configs and kernels on a GPU."""

import functools
import random
import re
import statistics
import subprocess
import sys

import pytest

import faltung
from faltung._frameworks.sketch import Sketch
from faltung.bench.cells import strides

pytestmark = pytest.mark.usefixtures("nvrtc")


def call(size, layout="first", channels=48, stride=1, arch="sm_90"):
    shapes = (1, channels, *size), (64, channels, *[3] * len(size))
    x, w = (Sketch(arch, "float16", shape, strides(shape, layout)) for shape in shapes)
    return functools.partial(faltung.conv, x, w, padding=1, stride=stride)


def explain(*args, **kwargs):
    each = call(*args, **kwargs)
    return faltung.explain(each.func, *each.args, **each.keywords)


def loss(plan):
    estimates = {(each.algorithm, each.config): each.estimate for each in plan.candidates}
    return estimates[plan.algorithm, plan.config] / min(estimates.values()) - 1


def sizes(axes, low, high, count=40):
    generator = random.Random(5)
    return [tuple(generator.randint(low, high) for _ in range(axes)) for _ in range(count)]


def in_new_process(script):
    command = [
        sys.executable,
        "-c",
        f"import runpy\nglobals().update(runpy.run_path({__file__!r}))\n{script}",
    ]
    return subprocess.check_output(command, text=True).splitlines()


@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("layout", ["first", "last"])
@pytest.mark.parametrize(
    ("axes", "low", "high", "stride"), [(3, 40, 250, 1), (3, 70, 250, 2), (2, 300, 2000, 1)]
)
def test_sizes_share_configs_at_a_small_loss(arch, layout, axes, low, high, stride):
    many = sizes(axes, low, high, 200)  # each alignment of rows has its own configs
    plans = [explain(size, layout, stride=stride, arch=arch) for size in many]
    lowest = {plan.candidates[0].config for plan in plans}
    assert len({plan.config for plan in plans}) < max(len(lowest), 3)
    assert statistics.mean(map(loss, plans)) <= 0.03
    assert max(map(loss, plans)) < 0.1


def test_round_and_small_sizes_get_the_lowest_estimate():
    round_sizes = [(5, 8 * a, 8 * b) for a, b in sizes(2, 5, 30)]
    squares = [(side, side) for side in range(33, 250, 7)]
    for size in *round_sizes, *squares, *sizes(3, 2, 32):
        assert loss(explain(size, "last")) == 0


@pytest.mark.parametrize(
    "function", [faltung.conv, faltung.conv_weight_grad], ids=lambda function: function.__name__
)
def test_tiled_takes_the_tiles_of_other_sizes_but_no_broken_ones(function):
    def with_tiled(size, config=None):
        x, w = call(size, channels=64).args
        operands = (x, w) if function is faltung.conv else (x, x, w.shape)
        algorithm = f"tiled:{config}" if config else "tiled"
        return functools.partial(function, *operands, padding=1, algorithm=algorithm)

    def plan(each):
        return faltung.explain(each.func, *each.args, **each.keywords)

    config = plan(with_tiled((45, 70, 70))).config
    for size in sizes(3, 40, 250, 10):
        named = plan(with_tiled(size, config))
        assert named.config == config
        assert config in [each.config for each in named.candidates]
    for tile in (0, 4, 16), (2, -4, -16), (2, 4, 12), (1, 3, 8), (1 << 16, 1 << 16, 1 << 16):
        fields = "depth={},height={},width={}".format(*tile)
        broken = re.sub(r"depth=\d+,height=\d+,width=\d+", fields, config)
        with pytest.raises(faltung.UnsupportedError, match="not one of its configs"):
            faltung.prepare([with_tiled((45, 70, 70), broken)])


def test_plans_do_not_depend_on_the_order_of_sizes():
    script = (
        "for s in sizes(3, 70, 250)[::{}]: print(s, explain(s, stride=2).config, explain(s).config)"
    )
    one, other = (in_new_process(script.format(step)) for step in (1, -1))
    assert len(one) == 40
    assert one == other[::-1]


def test_few_volumes_compile_anything(own_cache):
    totals = in_new_process(f"""
import os
for size in sizes(3, 64, 192, 25):
    faltung.prepare([call(size, channels=16)])
    print(len(os.listdir({str(own_cache / "kernels")!r})))
""")
    assert int(totals[0]) <= 3  # one size alone compiles nothing for others
    assert len(set(totals)) <= 4


def test_a_wrong_guess_makes_no_call_compile_for_its_class(own_cache):
    (total,) = in_new_process(f"""
import os
faltung._plans.guess(call((70, 81, 91), channels=16))
faltung._C.prefetch_wait()
faltung.prepare([call((70, 81, 96), channels=16)])
print(len(os.listdir({str(own_cache / "kernels")!r})))
""")
    assert 3 <= int(total) <= 6


def test_long_signals_share_a_few_configs_that_fill_their_waves():
    def plan(length):
        shapes = (16, 1024, length), (128, 1024, 3)
        x, w = (Sketch("sm_90", "float16", shape, strides(shape, "last")) for shape in shapes)
        return faltung.explain(faltung.conv, x, w, padding=1)

    plans = [plan(length) for (length,) in sizes(1, 2000, 4096)]
    assert len({(each.algorithm, each.config) for each in plans}) <= 4
    assert statistics.mean(map(loss, plans)) < 0.05
