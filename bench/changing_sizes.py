"""What changing sizes cost on the CPU, in float32. The models need PyTorch and transformers.

Every call has a size that the process has not seen, and the first calls count like the others. On
one thread the times are processor time.
"""

import argparse
import copy
import functools
import random
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import nn

import faltung
import faltung.torch

Call = functools.partial[Any]
Clock = Callable[[], float]

SIZES = 300


def layer(function: Any, shape: tuple[int, ...], weight: tuple[int, ...], **options: Any) -> Call:
    x, w = torch.empty(shape), torch.empty(weight)
    return functools.partial(function, x, w, **options)


def gradient(length: int) -> Call:
    x = torch.empty(1, 128, length)
    return functools.partial(faltung.conv_weight_grad, x, x, (128, 128, 7), padding=3)


conv, transpose = faltung.conv, faltung.conv_transpose
LONG, SHORT = range(1000, 16000), range(100, 500)
LAYERS: dict[str, tuple[range, Callable[[int], Call]]] = {
    "7 taps": (LONG, lambda n: layer(conv, (1, 128, n), (128, 128, 7), padding=3)),
    "its weight gradient": (LONG, gradient),
    "3 taps, short": (SHORT, lambda n: layer(conv, (1, 256, n), (256, 256, 3), padding=1)),
    "stride 5": (LONG, lambda n: layer(conv, (1, 1, 10 * n), (512, 1, 10), stride=5)),
    "transposed": (SHORT, lambda n: layer(transpose, (1, 256, n), (256, 128, 16), stride=8)),
    "pointwise": (LONG, lambda n: layer(conv, (1, 256, n), (512, 256, 1))),
    "depthwise": (LONG, lambda n: layer(conv, (1, 256, n), (256, 1, 31), groups=256)),
    "spectrogram": (LONG, lambda n: layer(conv, (1, 64, n, 80), (64, 64, 3, 3), padding=1)),
}


def seconds(call: Callable[[], object], clock: Clock) -> float:
    start = clock()
    call()
    return clock() - start


def planning_seconds(call: Call, clock: Clock) -> float:
    """What preparing takes beyond Python's share, which an empty batch shows: it needs no plan."""
    empty = layer(conv, (0, 1, 1), (1, 1, 1))
    _, idle, busy = (
        seconds(functools.partial(faltung.prepare, [each]), clock) for each in (empty, empty, call)
    )
    return busy - idle


def vocoder() -> nn.Module:
    """HiFi-GAN V2, which is made for CPUs."""
    sizes = {"upsample_rates": (8, 8, 2, 2), "upsample_kernel_sizes": (16, 16, 4, 4)}
    config = transformers.SpeechT5HifiGanConfig(upsample_initial_channel=128, **sizes)
    return transformers.SpeechT5HifiGan(config)


def encoder() -> nn.Module:
    """The convolutions of wav2vec 2.0."""
    config = transformers.Wav2Vec2Config(num_hidden_layers=0)
    return transformers.Wav2Vec2Model(config).feature_extractor


MODELS: dict[str, tuple[Callable[[], nn.Module], range, Callable[[int], torch.Tensor]]] = {
    "HiFi-GAN V2": (vocoder, range(20, 200), lambda n: torch.randn(1, n, 80)),
    "wav2vec 2.0": (encoder, range(4000, 32000), lambda n: torch.randn(1, n)),
}


@torch.inference_mode()
def time_model(name: str, count: int, clock: Clock) -> None:
    make, lengths, make_input = MODELS[name]
    theirs = make().eval()
    ours = faltung.torch.convert(copy.deepcopy(theirs))
    x = make_input(lengths.start - 1)
    torch.testing.assert_close(ours(x), theirs(x), atol=1e-4, rtol=1e-4)
    times = []
    for length in random.Random(0).sample(lengths, count):
        x = make_input(length)
        sides = (theirs, theirs, ours, ours)
        times.append([seconds(functools.partial(side, x), clock) for side in sides])
    peer, peer_again, new, again = (statistics.mean(t) * 1e3 for t in zip(*times, strict=True))
    print(
        f"{name}: {new:.1f} ms, PyTorch {peer:.1f} ms, speed-up {peer / new:.2f}; "
        f"the same length again {again:.1f} ms, PyTorch {peer_again:.1f} ms"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--lengths", type=int, default=40, help="for each model")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    clock = time.thread_time if arguments.threads == 1 else time.perf_counter
    print(f"{'planning a new size, us':24}{'median':>8}{'mean':>8}{'most':>8}")
    for name, (sizes, make_call) in LAYERS.items():
        chosen = random.Random(0).sample(sizes, SIZES)
        times = [planning_seconds(make_call(size), clock) * 1e6 for size in chosen]
        figures = (statistics.median(times), statistics.mean(times), max(times))
        print(f"{name:24}" + "".join(f"{figure:8.0f}" for figure in figures))
    for name in MODELS if arguments.lengths else ():
        time_model(name, arguments.lengths, clock)


if __name__ == "__main__":
    main()
