"""The simulator catches what it claims to."""

import re

import pytest
import torch

from ..conformance.memory import poisoned
from . import allowing
from .gpu import DriverError

pytestmark = pytest.mark.simulated

POISON = -1
COPY = 'PTX("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(SHARED), "l"(x) : "memory");'
BULK = """PTX("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
    " [%0], [%1], 16, [%2];" ::"r"(SHARED), "l"(x), "r"(expect(SHARED + 16, {})) : "memory");"""
WAIT = 'PTX("griddepcontrol.wait;" ::: "memory");'
STORE = """PTX("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 16;"
    "cp.async.bulk.commit_group;" ::"l"(x), "r"(SHARED) : "memory");"""


def run(gpu, body, **options):
    x = poisoned(256, "sim").view(torch.int32).copy_(torch.arange(100, 164))
    gpu.run(f"KERNEL(int *x) {{ const u32 t = threadIdx.x; {body} }}", x, **options)
    return x.tolist()


@pytest.mark.parametrize(
    ("body", "threads", "words"),
    [
        ("x[t] = x[t + 33];", 32, r"kernel: reads 4 bytes out .* byte 256 .* line \d+: ld.global"),
        ("x[int(t) - 1] = 0;", 32, "writes 4 bytes out of bounds, at byte -4 "),
        ("*(u64 *)(x + t) = 0;", 2, "global address .* is misaligned"),
        ("*(u64 *)(words + t) = 0;", 2, "shared address .* is misaligned"),
        ("words[t + 225] = 0;", 32, "shared memory out of bounds, at byte 1024 of 1024"),
        ("int own[4] = {}; own[x[0]] = 1; x[0] = own[x[1] % 4];", 1, "local memory out of bounds"),
        ('PTX("bar.sync %0, 64;" ::"r"(t / 32));', 64, "deadlock"),
        ("x[t] = t;", 1025, "cannot run 1 blocks of 1025 threads"),
        ('PTX("pmevent 1;");', 1, "does not know pmevent"),
        ('PTX("add.cc.u32 %0, %0, 1;" : "+r"(*x));', 1, "does not know add.cc.u32"),
        ('PTX("add.sat.s32 %0, %0, 1;" : "+r"(*x));', 1, "does not know add.sat.s32"),
        ("wait(SHARED);", 1, "not initialised"),
        (BULK.format(32) + "wait(SHARED + 16);", 1, "deadlock"),
        (BULK.format(16), 1, "ends without waiting for a bulk load"),
        (STORE + 'words[0] = 1; PTX("cp.async.bulk.wait_group 0;" ::: "memory");', 1, "changed"),
    ],
)
def test_faults(gpu, body, threads, words):
    with pytest.raises(DriverError, match=words):
        run(gpu, body, threads=threads)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (f"words[t] = x[t]; {WAIT}", "before griddepcontrol.wait"),
        (f"if (t > 0) {WAIT} x[t] = 0;", "before griddepcontrol.wait"),
        (COPY + WAIT, "before griddepcontrol.wait"),
        (f"if (t == 0) {{ {BULK.format(16)} wait(SHARED + 16); }} {WAIT}", "before griddep"),
        (WAIT + "x[t] = __ldg(x + 32);", "takes for constant"),
    ],
)
def test_a_kernel_that_starts_early_races_with_its_predecessor(gpu, body, words):
    run(gpu, body)
    gpu.driver.cuCtxPushCurrent_v2(None)
    with pytest.raises(DriverError, match=words):
        run(gpu, body, early=True)


def test_an_early_kernel_may_use_only_what_the_calls_earlier_ones_did_not(gpu):
    x = torch.zeros(64)
    source = "KERNEL(int *x) { x[threadIdx.x] = 1; }"
    with allowing([], [(x.data_ptr(), x.nbytes)]):
        gpu.run(source, x.data_ptr())
        gpu.run(source, x[32:].data_ptr(), early=True)
        with pytest.raises(DriverError, match=r"before griddepcontrol\.wait"):
            gpu.run(source, x.data_ptr(), early=True)


def test_an_input_is_constant_only_once_the_callers_kernels_have_ended(gpu):
    x = torch.zeros(4)
    source = f"KERNEL(int *x) {{ {WAIT} words[0] = __ldg(x); }}"
    gpu.driver.cuCtxPushCurrent_v2(None)
    with pytest.raises(DriverError, match="takes for constant"):
        gpu.run(source, x.data_ptr(), read=[x], early=True)
    gpu.run(source, x.data_ptr(), read=[x])
    gpu.run(source, x.data_ptr(), read=[x], early=True)


def test_an_input_is_not_writable(gpu):
    x = torch.zeros(4)
    with pytest.raises(DriverError, match=r"writes 4 bytes .* read-only"):
        gpu.run("KERNEL(int *x) { *x = 1; }", x.data_ptr(), read=[x])


def test_too_much_shared_memory(gpu):
    with pytest.raises(DriverError, match="too much shared memory"):
        run(gpu, "x[t] = t;", shared=49 << 10)


def test_boxes_need_16_bytes(gpu):
    x = torch.zeros(8, dtype=torch.int32)
    with pytest.raises(DriverError, match="line_bytes % 16"):
        gpu.tensor_map(x, [3])
    source = """KERNEL(const __grid_constant__ Map map) {
        PTX("cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes"
            " [%0], [%1, {%2}], [%3];"
            ::"r"(SHARED), "l"(&map), "r"(1), "r"(expect(SHARED + 16, 16))); }"""
    with pytest.raises(DriverError, match="off 16 bytes"):
        gpu.run(source, gpu.tensor_map(x, [4]), threads=1, read=[x])


@pytest.mark.parametrize(
    ("start", "too_little", "enough"),
    [
        (
            COPY + 'PTX("cp.async.commit_group;");',
            'PTX("cp.async.wait_group 1;" ::: "memory");',
            'PTX("cp.async.wait_group 0;" ::: "memory");',
        ),
        (BULK.format(16), "", "wait(SHARED + 16);"),
    ],
)
def test_a_copy_lands_only_when_it_is_waited_for(gpu, start, too_little, enough):
    body = f"x[1] = words[0]; words[0] = 7; {start} {too_little} x[2] = words[0];"
    assert run(gpu, f"{body} {enough} x[3] = words[0];", threads=1)[1:4] == [POISON, POISON, 100]


@pytest.mark.parametrize("writer", [0, 32])
def test_a_missing_barrier_shows_within_two_runs(gpu, writer):
    write, read = f"if (t == {writer}) words[0] = 5;", "x[t] = *(volatile u32 *)words;"
    for between, values in [("", {5, POISON}), ("__syncthreads();", {5})]:
        assert {v for _ in range(2) for v in run(gpu, write + between + read, threads=64)} == values


def test_counters(gpu, monkeypatch, capfd):
    monkeypatch.setenv("FALTUNG_SIM_COUNTERS", "1")
    run(gpu, "words[t * 4] = x[t * 2];")
    report = capfd.readouterr().err
    assert re.search(r"st.shared\S+ +4 wavefronts \(ideal 1\)", report), report
    assert re.search(r"ld.global\S+ +8 sectors \(8.0 in 2.0 lines each\)", report), report
