"""PyTorch and CuPy on a GPU: their streams, their allocators and CUDA graphs."""

import gc
from functools import partial

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

import faltung

pytestmark = pytest.mark.gpu

DELAY = 500_000_000  # cycles; far longer than the host needs to queue a call

rng = np.random.default_rng(0)
X = rng.integers(-1, 2, (2, 32, 8, 16, 16)).astype(np.float16)
W = rng.integers(-1, 2, (32, 32, 3, 3, 3)).astype(np.float16)


@pytest.fixture(scope="module")
def expected():
    return faltung.conv(X, W, padding=1, precision="strict")


@pytest.fixture
def tensors(expected):
    """X, W and their result. The kernels are loaded by now, which may wait for the whole GPU."""
    x, w, y = (torch.tensor(array, device="cuda") for array in (X, W, expected))
    assert torch.equal(faltung.conv(x, w, padding=1), y)
    torch.zeros_like(x).copy_(x)
    torch.cuda._sleep(1)
    torch.cuda.synchronize()
    return x, w, y


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def with_workspace(x, w, out):
    """A call that is bound to a plan with a workspace, and that workspace's size."""
    call = partial(faltung.conv, x, w, padding=1, out=out)
    for each in faltung.explain(call).candidates:
        if each.workspace:
            return partial(call, algorithm=f"{each.algorithm}:{each.config}"), each.workspace
    pytest.skip("no engine of this GPU needs a workspace for this layer")


def test_the_current_stream_is_used_and_not_waited_for(tensors):
    x, w, y = tensors
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        late = torch.zeros_like(x)
        faltung.conv(late, w, padding=1)  # fills this stream's pool
        torch.cuda._sleep(DELAY)
        late.copy_(x)
        result = faltung.conv(late, w, padding=1)
        assert not stream.query()
        assert torch.equal(result, y)


@pytest.mark.parametrize("form", ["stream", "handle", "default"])
def test_a_given_stream_replaces_the_current_one(tensors, form):
    x, w, y = tensors
    current = torch.cuda.Stream()
    stream = torch.cuda.default_stream() if form == "default" else torch.cuda.Stream()
    with torch.cuda.stream(stream):
        late = torch.zeros_like(x)
        faltung.conv(late, w, padding=1)
        torch.cuda._sleep(DELAY)
        late.copy_(x)
    with torch.cuda.stream(current):
        given = stream if form == "stream" else stream.cuda_stream
        result = faltung.conv(late, w, padding=1, stream=given)
        assert torch.cuda.current_stream() == current
    stream.synchronize()
    assert torch.equal(result, y)
    owners = [
        segment["stream"]
        for segment in torch.cuda.memory_snapshot()
        if 0 <= result.data_ptr() - segment["address"] < segment["total_size"]
    ]
    assert owners == [stream.cuda_stream]


def test_a_graph_captures_a_call_with_its_result_and_workspace(tensors):
    x, w, y = tensors
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = faltung.conv(x, w, padding=1)
    for operand in x, w:
        operand.neg_()
        y.neg_()
        graph.replay()
        assert torch.equal(result, y)


@pytest.mark.parametrize("groups", [1, 32])
@pytest.mark.parametrize("gradient", [False, True])
def test_a_graph_replays_every_engine(tensors, gradient, groups):
    x, w, y = tensors
    w = w[:, : 32 // groups].contiguous()
    call = (
        partial(faltung.conv_weight_grad, x, y, w.shape)
        if gradient
        else partial(faltung.conv, x, w)
    )
    call = partial(call, padding=1, groups=groups)
    engines = {each.algorithm for each in faltung.explain(call).candidates}
    engines |= {"cudnn"} & set(faltung.algorithms("cuda"))
    for engine in sorted(engines):
        call(algorithm=engine)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = call(algorithm=engine)
        x.copy_(x.roll(1, -1))
        graph.replay()
        assert torch.equal(result, call(algorithm=engine)), engine


def test_the_workspace_comes_from_torch_and_goes_back(tensors):
    x, w, y = tensors
    call, size = with_workspace(x, w, torch.empty_like(y))
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    assert torch.cuda.max_memory_allocated() >= before + size
    assert torch.cuda.memory_allocated() == before
    assert torch.equal(call(), y)


def test_without_room_for_a_workspace():
    # A layer of its own, because a plan remembers for a while that it found no room.
    x, w = X[:1, :, :4], W[:16]
    y = torch.tensor(faltung.conv(x, w, padding=1, precision="strict"), device="cuda")
    x, w = (torch.tensor(array, device="cuda") for array in (x, w))
    named, _ = with_workspace(x, w, torch.zeros_like(y))
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(0.0)
    try:
        # Cached blocks belong to a stream, and this one has none.
        with torch.cuda.stream(torch.cuda.Stream(priority=-1)):
            with pytest.raises(MemoryError, match="workspace"):
                named()
            result = named(algorithm=None)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    torch.cuda.synchronize()
    assert torch.equal(result, y)


def test_mixed_devices_are_refused(tensors):
    x, w, y = tensors
    with pytest.raises(ValueError, match="w is on cpu, but x is on cuda:0"):
        faltung.conv(x, w.cpu())
    with pytest.raises(ValueError, match="out is on cuda:0, but x is on cpu"):
        faltung.conv(x.cpu(), w.cpu(), padding=1, out=y)


def test_pinned_memory_is_the_cpus(tensors):
    x, w, y = (tensor.cpu() for tensor in tensors)
    assert torch.equal(faltung.conv(x.pin_memory(), w, padding=1, precision="strict"), y)


def test_explain_tells_why_an_engine_declines(tensors):
    x, w, _ = tensors
    call = partial(faltung.conv, x.double(), w.double())
    reason = faltung.explain(call).declined["banded"]
    for attempt in call, partial(faltung.explain, call):
        with pytest.raises(faltung.UnsupportedError) as raised:
            attempt(algorithm="banded")
        assert reason in str(raised.value)


def test_cupy_results_and_views(cupy, expected):
    x, w = cupy.asarray(X), cupy.asarray(W)
    result = faltung.conv(x, w, padding=1)
    assert type(result) is cupy.ndarray
    assert result.flags.c_contiguous
    assert_array_equal(result.get(), expected, strict=True)
    assert faltung.conv(x[..., ::-1], w[..., ::-1], padding=1, out=result) is result
    assert_array_equal(result.get()[..., ::-1], expected)
    last = cupy.asarray(np.ascontiguousarray(X.transpose(0, 2, 3, 4, 1))).transpose(0, 4, 1, 2, 3)
    result = faltung.conv(last, w, padding=1).transpose(0, 2, 3, 4, 1)
    assert result.flags.c_contiguous
    assert_array_equal(result.get(), expected.transpose(0, 2, 3, 4, 1))
    assert faltung.conv(x[:0], w, padding=1).shape == expected[:0].shape


def test_what_cupy_refuses(cupy):
    x, w = cupy.asarray(X), cupy.asarray(W)
    with pytest.raises(TypeError, match="x has the type int16"):
        faltung.conv(x.view(np.int16), w)
    with pytest.raises(TypeError, match="w is a NumPy array, but x is a CuPy array"):
        faltung.conv(x, W)
    with pytest.raises(MemoryError):
        faltung.conv(x, w, padding=2000)


@pytest.mark.parametrize("form", ["current", "stream", "handle"])
def test_cupy_streams(cupy, tensors, expected, form):
    x, w, late = cupy.asarray(X), cupy.asarray(W), cupy.zeros(X.shape, X.dtype)
    cupy.cuda.Device().synchronize()
    stream = cupy.cuda.Stream(non_blocking=True)
    with torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(DELAY)
    late.data.copy_from_device_async(x.data, x.nbytes, stream)
    if form == "current":
        with stream:
            result = faltung.conv(late, w, padding=1)
    else:
        result = faltung.conv(late, w, padding=1, stream=stream if form == "stream" else stream.ptr)
    assert cupy.cuda.get_current_stream().ptr != stream.ptr
    stream.synchronize()
    assert_array_equal(result.get(), expected)


def test_the_workspace_comes_from_cupy_and_goes_back(cupy, expected):
    call, size = with_workspace(cupy.asarray(X), cupy.asarray(W), cupy.empty(X.shape, X.dtype))
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        result = call()
    assert_array_equal(result.get(), expected)
    assert pool.total_bytes() >= size
    assert pool.used_bytes() == 0
