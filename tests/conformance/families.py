"""Seeded generators of layers, and ways to vary them."""

import math
import random

from .case import ACTIVATIONS, HALF_TYPES, PASSES, RESULT, TYPES, Case

NAMED_PADDINGS = ("valid", "full", "half", "same", "causal")
ORDERS = ("first", "last")
EXACT_ACTIVATIONS = (None, "relu", "leaky_relu", "prelu")
REPEATING_MODES = ("reflect", "replicate", "circular", "symmetric")


def _generate(draw, count, seed):
    rng = random.Random(seed)
    cases = []
    while len(cases) < count:
        case = draw(rng, len(cases))
        if case and case.valid:
            cases.append(case.but(seed=rng.randrange(10_000)))
    return cases


def one(family, rng):
    """A layer of one of these families, from anywhere in its cycle."""
    draws = {small: _draw_small, dense: _draw_dense, grouped: _draw_grouped, filters: _draw_filter}
    draw = draws[family]
    return _generate(lambda own, _: draw(own, own.randrange(10_000)), 1, rng.random())[0]


def small(count, seed):
    """Small layers of any geometry, type and layout."""
    return _generate(_draw_small, count, seed)


def _draw_small(rng, index):
    rank = 1 + index % 3

    def per_axis(*choices):
        return tuple(rng.choice(choices) for _ in range(rank))

    groups = rng.choice([1, 1, 1, 2, 3, 5])
    case = Case(
        n=rng.choice([None, 1, 2, 2, 3]),
        cin=groups * rng.choice([1, 1, 2, 3, 5, 9]),
        cout=groups * rng.choice([1, 1, 2, 3, 7, 17]),
        groups=groups,
        size=per_axis(*range(1, (70, 20, 10)[rank - 1])),
        taps=per_axis(*(1, 2, 3, 3, 4, 5, 7, 11)[: (8, 7, 5)[rank - 1]]),
        stride=per_axis(1, 1, 2, 3, 4) if rng.random() < 0.6 else 1,
        dilation=per_axis(1, 2, 3, 5) if rng.random() < 0.4 else 1,
        padding=_draw_padding(rng, rank),
        transposed=rng.random() < 0.35,
        flip=rng.random() < 0.25,
        dtype=TYPES[index % 4],
        wide=index % 4 >= 2 and rng.random() < 0.4,
    )
    if not case.transposed:
        modes = ["zeros", "zeros", "reflect", "replicate", "circular"]
        case = case.but(padding_mode=rng.choice(modes))
    elif case.padding not in ("same", "causal"):
        extra = tuple(rng.randrange(max(axis.stride, axis.dilation)) for axis in case.axes)
        case = case.but(output_padding=extra)
    orders = [rng.choice(ORDERS)] * 3 if rng.random() < 0.5 else rng.choices(ORDERS, k=3)
    return case.but(**dict(zip("xwy", orders, strict=True))) if case.products < 1e6 else None


def _draw_padding(rng, rank):
    sides = tuple((rng.randrange(5), rng.randrange(5)) for _ in range(rank))
    return rng.choice([rng.randrange(4), rng.choice(NAMED_PADDINGS), sides])


def dense(count, seed):
    """Half-precision layers with stride 1 and aligned rows or pixels, which tiled kernels take."""
    return _generate(_draw_dense, count, seed)


def usual():
    """The commonest dense layers, as a 3D U-Net has them, large enough to fill a GPU."""
    layer = Case(n=2, cout=32, size=(21, 64, 128), taps=3, padding=1, dtype="bfloat16")
    return [layer.but(cin=cin, x=order, w=order, y=order) for cin in (32, 64) for order in ORDERS]


def for_every_engine():
    """Each engine serves one of these. All their tensors are whole multiples of 16 bytes."""
    lines = [
        "n=2 cin=40 cout=24 size=5x10x24 taps=3 padding=1 dtype=bfloat16",
        "n=2 cin=24 cout=24 groups=24 size=13x24 taps=7 padding=3 dtype=float16",
        "n=2 cin=24 cout=40 size=13x24 taps=3 padding=1 precision=tf32",
        "n=2 cin=24 cout=40 size=13x24 taps=3 padding=1",
        "n=2 cin=24 cout=40 size=13x24 taps=3 padding=1 upsample=2 dtype=bfloat16",
    ]
    layers = [Case.parse(f"forward {line} via=plan") for line in lines]
    return [layer.but(x=order, w=order, y=order) for layer in layers for order in ORDERS]


def ragged():
    """Layers whose tensors end within any vector."""
    lines = [
        "n=3 cin=21 cout=19 size=7x13 taps=3 padding=1 dtype=bfloat16",
        "n=3 cin=21 cout=19 size=7x13 taps=3 stride=2 dtype=float16 x=last y=last w=last",
        "n=1 cin=7 cout=7 groups=7 size=9x15 taps=5 padding=2 dtype=bfloat16",
        "n=1 cin=3 cout=5 size=3x9x15 taps=3 padding=1",
        "n=1 cin=1021 cout=43 size=7x7 taps=3 padding=1 dtype=bfloat16",
        "n=1 cin=9 cout=9 groups=9 size=7x19x37 taps=5 padding=2 dtype=float16 x=last y=last",
        "n=1 size=37x131 taps=1x67 padding=same padding_mode=symmetric",
    ]
    return [Case.parse(f"forward {line} via=plan") for line in lines]


def _draw_dense(rng, index):
    rank = (3, 2, 3, 2, 3, 1, 3)[index % 7]
    scale = (0, 1, 1, 2, 1)[index % 5]  # about one tile, several, or more than a GPU runs at once
    channels = (8, 24, 32, 40) if scale == 0 else (8, 24, 32, 40, 64, 72, 136)
    taps = 3 if index % 3 == 0 else tuple(rng.choice([1, 2, 3, 3, 4, 5]) for _ in range(rank))
    depth = rng.choice([(1, 3), (3, 5, 7), (9, 13, 19)][scale])
    height = rng.choice([(1, 5, 7), (9, 19, 35, 67), (67, 99) if rank == 3 else (259, 387)][scale])
    width = rng.choice([(8, 16), (16, 24, 40, 56, 72), (104, 136)][scale])
    case = Case(
        n=rng.choice([(1, 2), (1, 2, 3), (3,)][scale]),
        cin=rng.choice(channels),
        cout=rng.choice(channels),
        size=(depth, height, width * (1, 8, 128)[scale] if rank == 1 else width)[-rank:],
        taps=taps,
        dilation=tuple(rng.choices([1, 2, 3], k=rank)) if index % 11 in (4, 9) else 1,
        transposed=rng.random() < 0.25,
        flip=rng.random() < 0.15,
        dtype=rng.choice(HALF_TYPES),
        wide=rng.random() < 0.5,
        w=rng.choice(ORDERS),
    )
    x, y = [ORDERS, ORDERS[::-1]][index // 8 % 2] if index % 8 == 7 else [ORDERS[index % 2]] * 2
    if "first" in (x, y):
        case = _align_rows(rng, case, x, y)
    else:
        odd = (*case.size[:-1], case.size[-1] + rng.choice([0, -3, 1]))
        case = case.but(size=odd, padding=_draw_padding(rng, rank))
    return case.but(x=x, y=y) if case.products < 2e10 else None


def _align_rows(rng, case, x, y):
    """Pads so that the output's width, like the input's, is a multiple of 8."""
    sides = [(rng.randrange(4), rng.randrange(4)) for _ in case.size]
    width = case.axes[-1]
    total = width.dilation * (width.taps - 1) + rng.choice([0, 0, 8])
    before = rng.randint(0, total)
    sides[-1] = (before, total - before)
    if x == y == "first" and rng.random() < 0.4:
        return case.but(padding=rng.choice(["same", "same", "causal"]))
    return case.but(padding=tuple(sides))


def grouped(count, seed):
    """Depthwise layers, channel multipliers and narrow groups, from small planes to long rows."""
    return _generate(_draw_grouped, count, seed)


def _draw_grouped(rng, index):
    rank = (2, 3, 1, 2, 2)[index % 5]
    inputs, outputs = rng.choice([(1, 1)] * 5 + [(1, 2), (1, 3), (2, 1), (4, 4), (3, 5), (8, 8)])
    groups = rng.choice([3, 16, 17, 54, 96, 300] if inputs == outputs == 1 else [2, 7, 32])
    sizes = [(100, 750, 5000), (7, 14, 29, 56, 65, 300), (4, 9, 16, 33)][rank - 1]
    taps = [(2, 4, 31, 87), (3, 3, 3, 5, 7, 13, 31), (3, 3, 5)][rank - 1]
    case = Case(
        n=rng.choice([1, 2, 5]),
        cin=groups * inputs,
        cout=groups * outputs,
        groups=groups,
        size=tuple(rng.choices(sizes, k=rank)),
        taps=rng.choice(taps) if rng.random() < 0.8 else tuple(rng.choices((1, *taps), k=rank)),
    )
    case = _vary_geometry(rng, case, index)
    return case if case.valid and case.products < 2e7 and _elements(case) < 1e6 else None


def blocked(count, seed):
    """Dense layers of every type that outgrow a CPU's caches, in pixels, channels or both."""
    return _generate(_draw_blocked, count, seed)


def _draw_blocked(rng, index):
    rank = (3, 2, 1, 2, 3)[index % 5]
    channels = (1, 3, 21, 32, 48, 72, 130, 272, 530)
    sizes = [(130, 1000, 9000), (7, 14, 33, 56, 150), (3, 8, 13, 24, 50)][rank - 1]
    case = Case(
        n=rng.choice([1, 1, 2, 5]),
        cin=rng.choice(channels),
        cout=rng.choice(channels),
        size=tuple(rng.choices(sizes, k=rank)),
        taps=3 if index % 2 else tuple(rng.choices([1, 1, 2, 3, 5, 7], k=rank)),
    )
    case = _vary_geometry(rng, case, index)
    return case if case.valid and 2e7 < case.products < 2e8 and _elements(case) < 1e6 else None


def filters(count, seed):
    """Filters as SciPy has them: one for each channel, along any of the axes, often a box."""
    return _generate(_draw_filter, count, seed)


def _draw_filter(rng, index):
    rank = 1 + index % 3
    sizes = [(1, 30, 700, 4096, 9001), (1, 3, 20, 47, 128, 300), (2, 3, 12, 21, 40, 72)][rank - 1]
    taps = [(2, 5, 17, 33, 64, 301, 1100), (1, 2, 3, 3, 7, 12, 25), (1, 2, 3, 3, 5)][rank - 1]
    groups = rng.choice([1, 1, 1, 3])
    case = Case(
        n=rng.choice([1, 1, 3, 19]),
        cin=groups,
        cout=groups * rng.choice([1, 1, 1, 1, 2]),
        groups=groups,
        size=tuple(rng.choices(sizes, k=rank)),
        taps=tuple(rng.choices(taps, k=rank)),
        padding=rng.choice(["same", "same", "half", "full", "valid", "causal"]),
        flip=rng.random() < 0.3,
        dtype=rng.choice([*TYPES, *TYPES[:2] * 2]),
        x=rng.choice(["first", "first", "first", "last", "shuffled"]),
        y=rng.choice(["first", "first", "first", "last", "shuffled"]),
    )
    if index % 2:
        along, length = rng.randrange(rank), rng.choice([2, 3, 9, 17, 32, 45, 130, 301])
        case = case.but(taps=tuple(length if a == along else 1 for a in range(rank)))
        case = case.but(w="first+uniform") if index % 4 == 1 else case
    return case if case.valid and case.products < 4e6 and _elements(case) < 2e5 else None


def upsampled(cases):
    """Halves the inputs along some axes, and lets the layers upsample them. Most lose the stride,
    the dilation and the padding mode that would rule out summed weights."""
    return [case if case.transposed else _upsample(case) for case in cases]


def _upsample(case):
    rng = random.Random(f"upsample {case.seed}")
    factors = [rng.choice([1, 2, 2]) for _ in case.size]
    factors[rng.randrange(len(factors))] = 2
    size = tuple(math.ceil(size / factor) for size, factor in zip(case.size, factors, strict=True))
    case = case.but(size=size, upsample=tuple(factors))
    if rng.random() < 0.4:
        return case
    dilations = zip(case.per_axis("dilation"), factors, strict=True)
    dilation = tuple(1 if factor == 2 else dilation for dilation, factor in dilations)
    case = case.but(stride=1, dilation=dilation, padding_mode="zeros")
    reaches = [axis.dilation * (axis.taps - 1) for axis in case.axes]
    sides = zip(case.axes, reaches, strict=True)
    case = case.but(padding=tuple((min(axis.before, most), axis.after) for axis, most in sides))
    return case if case.valid else case.but(padding="same")


def repadded(cases):
    """Gives the cases any padding mode or value, often wider than the input, and zero taps."""
    return [case if case.transposed else _repad(case) for case in cases]


def _repad(case):
    rng = random.Random(case.seed)
    mode = rng.choice(["zeros", "zeros", "symmetric", "symmetric", *REPEATING_MODES])
    if rng.random() < 0.4:
        most = [min(3 * size + 2, 4000 ** (1 / len(case.size))) for size in case.size]
        more = [(rng.randrange(int(limit)), rng.randrange(int(limit))) for limit in most]
        sides = zip(case.axes, more, strict=True)
        wider = case.but(padding=tuple((a.before + b, a.after + c) for a, (b, c) in sides))
        case = wider if wider.products < max(2 * case.products, 1e6) else case
    if mode == "zeros" and case.compute != "input_grad" and case.data not in ("counts", "mask"):
        plain = case.data == "normal" and not (case.activation or case.bias or case.addend)
        values = [1, 2, *([-0.3, "nan", "inf", "-inf"] if plain else [])]
        case = case.but(padding_value=rng.choice(values))
    skips = case.compute == "forward" and rng.random() < 0.5
    return case.but(padding_mode=mode, skip_zero_taps=skips)


def _vary_geometry(rng, case, index):
    """Mostly what networks use: stride 1, padding that keeps the size, and one layout."""
    x, y = rng.choices(ORDERS, k=2) if rng.random() < 0.15 else [ORDERS[index % 2]] * 2
    transposed = rng.random() < 0.2
    modes = ["zeros"] * 7 + ["reflect", "replicate", "circular"]
    return case.but(
        stride=rng.choice([1, 1, 1, 1, 2, 2, 3]),
        dilation=rng.choice([1, 1, 1, 1, 1, 2, 5]),
        padding=rng.choice(["half", "half", "same", "causal", _draw_padding(rng, len(case.size))]),
        padding_mode="zeros" if transposed else rng.choice(modes),
        transposed=transposed,
        flip=rng.random() < 0.15,
        dtype=rng.choice([*TYPES, "float32"]),
        wide=rng.random() < 0.4,
        x=x,
        w=rng.choice(ORDERS),
        y=y,
    )


def _elements(case):
    return sum(math.prod(case.shape(role)) for role in "xwy")


def in_passes(cases, passes=PASSES):
    return [case.but(compute=compute) for case in cases for compute in passes]


def in_turn(cases, passes=PASSES):
    """Gives each case one of the passes, out of step with the generators' own cycles."""
    order = [passes[index % len(passes)] for index in range(len(cases))]
    random.Random(len(cases)).shuffle(order)
    return [case.but(compute=compute) for case, compute in zip(cases, order, strict=True)]


def varied(cases, **changes):
    return [case.but(**changes) for case in cases]


def fused(cases, data="normal"):
    """Adds scales and an addend and, in the forward pass, per-channel terms and an activation."""
    return [fuse(case, index, data) for index, case in enumerate(cases)]


def fuse(case, index, data):
    rng = random.Random(case.seed)
    own = getattr(case, RESULT[case.compute]) or "first"
    other = "last" if own == "first" else "first"
    addend = (None, own, "out", other, "shuffled+sliced", "out", own)[index % 7]
    beta = 0 if addend is None or index % 11 == 10 else rng.choice([1, -2, 0.5])
    case = case.but(data=data, alpha=rng.choice([1, 0.5, -2]), beta=beta, addend=addend)
    if case.compute == "forward":
        choices = EXACT_ACTIVATIONS if data == "integers" else ACTIVATIONS
        activation = choices[index % len(choices)]
        case = case.but(activation=activation, bias=(None, "first", "first+sliced")[index % 3])
        case = case.but(scale=(None, "first", None, None, "first+sliced")[index % 5])
        if activation in ("prelu", "snake"):
            case = case.but(activation_weight=rng.choice(["first", "first+sliced", "shared"]))
        if activation == "leaky_relu" and (data == "integers" or index % 2):
            case = case.but(negative_slope=0.25)
        if data == "normal" and activation:
            # Keep the sums where the activations bend.
            terms = case.products / math.prod(case.shape("y"))
            case = case.but(alpha=round(case.alpha / terms**0.5, 4))
    return case


def normalising(cases):
    """Those that can take an input norm, each with one."""
    return [_normalise(case) for case in cases if not case.transposed and case.cin and case.n != 0]


def _normalise(case):
    rng = random.Random(f"{case}")
    groups = rng.choice([n for n in range(1, case.cin + 1) if case.cin % n == 0])
    return case.but(
        input_norm=rng.choice(["batch", "instance", groups, groups]),
        input_affine=rng.choice([None, "first", "first+sliced"]),
        input_activation=rng.choice(ACTIVATIONS[: 6 if case.data == "normal" else 3]),
        workspace_limit=None,
    )


def viewed(cases, view, roles="xwy", orders=None):
    """Turns some of each case's tensors into views. A result cannot be broadcast."""
    result = []
    for case in cases:
        rng = random.Random(case.seed)
        able = [role for role in roles if view != "broadcast" or role != case.result]
        chosen = rng.sample(able, rng.randint(1, len(able)))
        layouts = {
            r: f"{rng.choice(orders) if orders else getattr(case, r)}+{view}" for r in chosen
        }
        result.append(case.but(via="plan" if view == "reversed" else case.via, **layouts))
    return result
