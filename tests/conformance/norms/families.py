"""Seeded random cases. A family draws the sizes, and `draw` all else."""

import math
import random

from ..case import HALF_TYPES, TYPES
from ..memory import VIEWS
from .case import KINDS, PASSES, PER_CHANNEL, NormCase
from .data import KINDS as DATA
from .reference import ACTIVATIONS

FULL_SIZE = ("x", "y", "addend", "input_grad", "addend_grad")
PARAMETERS = (*PER_CHANNEL, "weight_grad", "bias_grad", "activation_weight_grad")


def small(rng):
    """Ragged, with sets of a few elements."""
    size = [rng.choice([1, 2, 3, 5, 8, 9, 17]) for _ in range(rng.choice([0, 1, 1, 2, 2, 3]))]
    return rng.randint(1, 4), rng.choice([1, 2, 3, 4, 6, 7, 8, 12, 15, 16, 20, 33, 40]), size


def ordinary(rng):
    """As in real networks, with whole vectors of channels and mostly of pixels."""
    size = rng.choice([(256,), (1000,), (7, 7), (16, 16), (20, 24), (4, 4, 4), (6, 8, 8)])
    return rng.choice([1, 2, 3]), rng.choice([24, 32, 64, 80, 96, 128, 320]), size


def lopsided(rng):
    """Samples, channels or pixels by the thousand, so that any of them takes many blocks."""
    return rng.choice(
        [
            (1, rng.choice([1, 3, 8]), (rng.choice([40_000, 70_001]),)),
            (2, rng.choice([4, 16]), rng.choice([(96, 128), (19, 23, 29)])),
            (rng.choice([700, 2049]), rng.choice([5, 16]), rng.choice([(), (3,), (2, 4)])),
            (rng.choice([1, 3]), rng.choice([1030, 4096, 9000]), rng.choice([(), (5,), (4, 4)])),
        ]
    )


def draw(rng, family=small, **fixed):
    """A dense case in one layout and with one type, unless `fixed` says otherwise."""
    while True:
        n, channels, size = family(rng)
        divisors = [d for d in range(1, min(channels, 40) + 1) if channels % d == 0]
        case = NormCase(
            compute=rng.choices(PASSES, [4, 5, 1])[0],
            kind=rng.choices(KINDS, [1, 3, 3, 2, 2, 1, 1])[0],
            n=n,
            channels=channels,
            size=tuple(size),
            groups=rng.choice([*divisors, channels]),
            frozen=rng.random() < 0.25,
            epsilon=rng.choice([1e-5, 1e-5, 1e-6, 0.5]),
            momentum=rng.choice([0.1, 0.75]),
            activation=rng.choice(list(ACTIVATIONS)),
            negative_slope=rng.choice([0.01, 0.25, -2]),
            dtype=rng.choice([*TYPES, "float32", "bfloat16"]),
            x=rng.choice(["first", "last"]),
            addend=rng.choice([None, None, "same"]),
            running=rng.random() < 0.5,
            shared=rng.random() < 0.3,
            seed=rng.randrange(10**6),
            via=rng.choice(["python", "plan"]),
        )
        case = _tidy(case.but(**fixed), rng)
        if not case.has_statistics or case.set_size > 1:
            return case


def _tidy(case, rng):
    """Resets what means nothing for the case, which keeps its line short."""
    if case.compute == "moments":
        kept = ("n", "channels", "size", "dtype", "x", "workspace_limit", "data", "seed", "via")
        moments = case.moments or rng.choice(["sample", "batch"])
        kind = "batch" if moments == "batch" else "instance"
        return NormCase("moments", kind, moments=moments, **{k: getattr(case, k) for k in kept})
    frozen = case.frozen and case.kind == "batch"
    running = case.running and case.kind == "batch" and not frozen
    meaningless = {
        "groups": case.kind != "group",
        "frozen": not frozen,
        "running": not running or case.compute != "norm_forward",
        "momentum": not running,
        "negative_slope": case.activation != "leaky_relu",
        "shared": case.activation not in ("prelu", "snake"),
    }
    case = case.but(**{name: getattr(NormCase, name) for name, is_ in meaningless.items() if is_})
    if case.data == "inf" and (case.kind == "none" or frozen):  # at -inf, activations may differ
        return case.but(data="nan")
    return case


def cases(count, seed, family=small, change=None, **choices):
    """Each of `choices` is a sequence, whose values are taken in turn."""
    rng = random.Random(seed)
    drawn = [
        draw(rng, family, **{name: of[index % len(of)] for name, of in choices.items()})
        for index in range(count)
    ]
    return [change(case, rng) for case in drawn] if change else drawn


def _some(roles, rng, chance=0.5):
    return [role for role in roles if rng.random() < chance]


def _roles(case):
    return [*case.inputs, *case.results]


def mixed_types(case, rng):
    case = case.but(dtype=rng.choice(HALF_TYPES))
    if case.compute == "moments":
        return case
    parameters = _some(PARAMETERS, rng, rng.choice([0.5, 1]))
    wide = [*rng.choice([[], ["x"], ["y"]]), *(r for r in parameters if r in _roles(case))]
    return case.but(wide="+".join(wide))


def _laid_out(case, layout):
    return case.but(**{role: layout(role) for role in FULL_SIZE if role in _roles(case)})


def mixed_layouts(case, rng):
    return _laid_out(case, lambda _: rng.choice(["first", "last", "last", "shuffled"]))


def viewed(case, rng, view=None):
    """Some tensors, or all, become views. Only the C interface takes negative strides."""
    view = view or rng.choice([*VIEWS, "fenced"])
    chance = rng.choice([0.4, 1])

    def layout(role):
        old = case.layout(role)
        return f"{old}+{view}" if rng.random() < chance else old

    case = _laid_out(case, layout).but(per_channel=f"first+{view}")
    return case.but(via="plan") if view == "reversed" else case


def in_place(case, rng):
    if case.compute == "norm_forward":
        options = [{"y": "on_x"}] * (case.type_of("x") == case.type_of("y"))
        options += [{"y": "on_addend"}] * bool(case.addend)
    else:
        alike = [role for role in FULL_SIZE[3:] if case.type_of(role) == case.type_of("y")]
        options = [{role: "on_y"} for role in alike if role in case.results]
    if not options:
        return case
    ((role, place),) = rng.choice(options).items()
    target = place.removeprefix("on_")
    layout = case.layout(target).replace("+broadcast", "")
    return case.but(**{target: layout, role: place})


def fewer_tensors(case, rng):
    if case.compute == "moments":
        return case
    case = case.but(without="+".join(_some(["weight", "bias"], rng)))
    optional = case.results if case.compute == "norm_backward" else ["statistics"]
    kept = rng.choice(case.results if case.compute == "norm_backward" else ["y"])
    left_out = _some([role for role in optional if role != kept], rng)
    return case.but(without="+".join(filter(None, [case.without, *left_out])))


def given_moments(case, rng):
    if case.compute != "norm_forward" or not case.has_statistics:
        return case
    return case.but(moments=rng.choice(["sample", "batch"]) if case.kind == "batch" else "sample")


def for_every_kernel():
    """Between them, their configs have each kernel, each exchange and each way to load an item."""
    shapes = [
        "kind=instance n=2 channels=2 size=270001 activation=gelu addend=same",
        "kind=group groups=1 n=1 channels=64 size=128x128 x=last activation=silu",
        "kind=batch n=40 channels=24 size=7x7 activation=relu",
        "kind=layer n=2 channels=96 size=12x20",
        "kind=rms n=2 channels=40 size=150 x=last activation=prelu shared=True",
        "kind=l2 n=1 channels=96 size=3x9x10 x=last activation=silu",
    ]
    lines = [f"{compute} {shape}" for shape in shapes for compute in PASSES[:2]]
    lines += [
        "norm_forward kind=batch n=3 channels=24 size=500 moments=sample running=True",
        "moments kind=instance n=2 channels=5 size=9001 moments=sample",
    ]
    return [NormCase.parse(f"{line} dtype=bfloat16") for line in lines]


def anything(rng, elements=math.inf):
    """For the soak."""
    while True:
        (family,) = rng.choices([small, ordinary, lopsided], [14, 4, 1])
        case = draw(
            rng,
            family,
            data=rng.choice(["normal"] * 7 + list(DATA)),
            workspace_limit=rng.choice([None] * 6 + [0, 1 << rng.randrange(6, 20)]),
        )
        if case.elements <= elements:
            break
    for change in given_moments, fewer_tensors, mixed_types, mixed_layouts, viewed, in_place:
        case = change(case, rng) if rng.random() < 0.25 else case
    return case
