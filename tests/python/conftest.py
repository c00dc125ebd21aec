import pytest

import faltung


@pytest.fixture
def bench_folder(tmp_path, monkeypatch, own_cache):
    import torch

    from faltung.bench import floor

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(floor, "MATRIX_SIDE", {"cpu": 64, "cuda": 64})
    monkeypatch.setattr(floor, "COPY_BYTES", {"cpu": 4096, "cuda": 4096})
    # The benchmark owns its process, and here it does not.
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    flags = cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32
    threads = torch.get_num_threads()
    yield
    cudnn.benchmark, cudnn.allow_tf32, matmul.allow_tf32 = flags
    torch.set_num_threads(threads)
    faltung.set_num_threads(0)
