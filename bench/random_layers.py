"""Prints a seeded table of layers that no engine was tuned on, for `faltung bench --layers`."""

import argparse
import dataclasses
import random
from collections.abc import Callable

from faltung.bench.layers import Layer, Shape, tabulate

SIZES = {1: (500, 20_000), 2: (7, 230), 3: (7, 70)}
TAPS = {
    1: [(2,), (3,), (5,), (9,), (17,), (31,), (87,)],
    2: [(3, 3), (3, 3), (5, 5), (7, 7), (13, 13), (21, 1), (1, 21), (5, 10)],
    3: [(3, 3, 3), (3, 3, 3), (5, 5, 5), (1, 3, 3), (3, 1, 1)],
}
DILATIONS = {1: (2, 16, 128), 2: (2, 3, 12), 3: (2, 4)}
WIDTHS = 24, 32, 48, 64, 72, 96, 128, 160, 192, 256, 384, 512

# The least and the most elements, and the most flops. Smaller layers only time their launches.
LIMITS = {"cuda": (2e6, 6e7, 3e11), "cpu": (2e5, 1e7, 5e9)}

Channels = tuple[int, int, int]  # of the input, of the output, and the groups


def layer_of(
    rng: random.Random,
    name: str,
    channels: Channels,
    kernel: Shape,
    stride: int = 1,
    dilation: int = 1,
) -> Layer:
    """With a random batch and size, and the padding that keeps the size at stride 1."""
    rank = len(kernel)
    return Layer(
        name,
        "",
        name == "transposed",
        rng.randint(1, 16),
        *channels,
        size=tuple(rng.randint(*SIZES[rank]) for _ in kernel),
        kernel=kernel,
        stride=(stride,) * rank,
        pad=tuple(dilation * (taps - 1) // 2 for taps in kernel),
        dilation=(dilation,) * rank,
        output_pad=(0,) * rank,
    )


def any_geometry(rng: random.Random, channels: Callable[[], Channels]) -> Layer:
    rank = rng.choice([1, 2, 2, 3])
    counts, kernel = channels(), rng.choice(TAPS[rank])
    kind = rng.choice(["plain", "plain", "strided", "dilated", "transposed"])
    dilation = rng.choice(DILATIONS[rank]) if kind == "dilated" else 1
    return layer_of(rng, kind, counts, kernel, 1 + (kind in ("strided", "transposed")), dilation)


def dense(rng: random.Random) -> Layer:
    return any_geometry(rng, lambda: (rng.randint(3, 200), rng.randint(3, 200), 1))


def grouped(rng: random.Random) -> Layer:
    def channels() -> Channels:
        if rng.random() < 0.5:
            groups = rng.randint(16, 400)
            return groups, groups * rng.choice([1, 1, 1, 2]), groups
        groups, width = rng.randint(2, 32), rng.choice([2, 3, 4, 8, 12, 16, 24, 32])
        return groups * width, groups * width, groups

    return any_geometry(rng, channels)


def large_depthwise(rng: random.Random) -> Layer:
    kernel = rng.choice([(13, 13), (17, 17), (23, 23), (31, 31), (51, 5), (7, 7, 7), (9, 9, 9)])
    return layer_of(rng, "large_depthwise", (rng.choice(WIDTHS),) * 3, kernel)


def dilated(rng: random.Random) -> Layer:
    rank, width = rng.choice([1, 2, 2, 3]), rng.choice(WIDTHS)
    return layer_of(rng, "dilated", (width, width, 1), (3,) * rank, 1, rng.choice(DILATIONS[rank]))


def stem(rng: random.Random) -> Layer:
    kernel = rng.choice([(7,), (15,), (3, 3), (5, 5), (7, 7), (3, 3, 3), (3, 7, 7), (5, 5, 5)])
    channels = rng.randint(1, 4), rng.choice(WIDTHS[:6]), 1
    return layer_of(rng, "stem", channels, kernel, rng.choice([1, 2]))


def patch(rng: random.Random) -> Layer:
    kernel = rng.choice([(4, 4), (8, 8), (14, 14), (16, 16), (2, 2, 2), (4, 4, 4), (2, 16, 16)])
    layer = layer_of(rng, "patch", (rng.randint(1, 4), 2 * rng.choice(WIDTHS), 1), kernel)
    size = tuple(taps * -(-size // taps) for size, taps in zip(layer.size, kernel, strict=True))
    return dataclasses.replace(layer, size=size, stride=kernel, pad=(0,) * len(kernel))


def small(rng: random.Random) -> Layer:
    """The late layers of classifiers: many small images, often pointwise or strided."""
    taps, stride = rng.choice([(1, 1), (1, 1), (1, 2), (3, 1), (3, 2)])
    channels = rng.choice(WIDTHS), 2 * rng.choice(WIDTHS), 1
    layer = layer_of(rng, "small", channels, (taps, taps), stride)
    return dataclasses.replace(layer, n=rng.randint(1, 128), size=(rng.randint(7, 28),) * 2)


FAMILIES = {f.__name__: f for f in (dense, grouped, large_depthwise, dilated, stem, patch, small)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("family", nargs="+", choices=FAMILIES)
    parser.add_argument("count", type=int, help="of each family")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", choices=LIMITS, default="cuda", help="that the sizes suit")
    arguments = parser.parse_args()

    rng = random.Random(arguments.seed)
    least, most, most_flops = LIMITS[arguments.device]
    layers: list[Layer] = []
    for done, family in enumerate(arguments.family, 1):
        while len(layers) < done * arguments.count:
            layer = FAMILIES[family](rng)
            if least < layer.elements < most and layer.flops < most_flops:
                name = f"{layer.name}.{len(layers)}"
                layers.append(dataclasses.replace(layer, name=name, family=family))
    print(tabulate(layers))


if __name__ == "__main__":
    main()
