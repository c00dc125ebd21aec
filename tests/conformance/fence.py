"""Memory that ends where nothing is mapped. It lasts as long as the process."""

import ctypes
import mmap
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from types import SimpleNamespace

import torch

GPU_PAGE = 2 << 20


def fenced(count, device):
    return _on_gpu(count) if device == "cuda" else _on_host(count)


def _on_host(count):
    mapped = -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = mmap.mmap(-1, mapped + mmap.PAGESIZE)
    block = torch.frombuffer(pages, dtype=torch.uint8, count=count, offset=mapped - count)
    no_access = 0
    fence = c_void_p(block.data_ptr() + count)
    assert ctypes.CDLL(None).mprotect(fence, c_size_t(mmap.PAGESIZE), no_access) == 0
    return block


def _on_gpu(count):
    """Reserves one page more than it maps."""
    torch.cuda.synchronize()  # which makes PyTorch's context current
    driver, ordinal = ctypes.CDLL("libcuda.so.1"), torch.cuda.current_device()
    mapped, none = c_size_t(-(-count // GPU_PAGE) * GPU_PAGE), c_uint64(0)
    pinned, on_device, read_and_write = 1, 1, 3
    properties = (c_int * 8)(pinned, 0, on_device, ordinal)
    access = (c_int * 3)(on_device, ordinal, read_and_write)
    address, handle, reserved = c_uint64(), c_uint64(), c_size_t(mapped.value + GPU_PAGE)
    assert driver.cuMemAddressReserve(byref(address), reserved, none, none, none) == 0
    assert driver.cuMemCreate(byref(handle), mapped, properties, none) == 0
    assert driver.cuMemMap(address, mapped, none, handle, none) == 0
    assert driver.cuMemSetAccess(address, mapped, access, c_size_t(1)) == 0
    start = address.value + mapped.value - count
    described = {"shape": (count,), "typestr": "|u1", "data": (start, False), "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=described), device="cuda")
