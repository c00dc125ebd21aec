"""What `compare` and `prepare` share in running a model on an example."""

import contextlib
from typing import Any

import torch


def arguments_of(example_input: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(example_input, dict):
        return (), example_input
    return example_input if isinstance(example_input, tuple) else (example_input,), {}


def forked_generators() -> contextlib.AbstractContextManager[None]:
    gpus = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return torch.random.fork_rng(devices=gpus)
