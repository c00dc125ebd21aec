"""Times a training step of a 3D U-Net in Flax, with lax's convolutions and with Faltung's.

The network is nnU-Net's, as in networks.py, with float32 parameters and bfloat16 activations.
A step is the cross-entropy's gradient and an update by SGD with momentum. A time is the median by
the host's clock. XLA tunes its convolutions, as it does by default, and Faltung's are untuned.

First the two sides' outputs and gradients are compared, from the same parameters.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import faltung.jax

WIDTHS, CLASSES = (32, 64, 128, 256, 320, 320), 3
ROUNDS, STEPS = 5, 4
SIDES = {"lax": jax.lax.conv_general_dilated, "faltung": faltung.jax.conv_general_dilated}
OPTIMIZER = optax.sgd(1e-3, momentum=0.9)

# Of the relative L2 difference. Each side rounds to bfloat16 about 70 times on the way, and an
# activation whose sign differs has another slope.
TOLERANCES = {"logits": 0.05, "gradient": 0.1}


class UNet(nn.Module):
    convolve: Callable[..., Any]
    widths: tuple[int, ...]

    @nn.compact
    def __call__(self, x: Any) -> Any:
        conv = functools.partial(nn.Conv, dtype=jnp.bfloat16, conv_general_dilated=self.convolve)

        def level(x: Any, width: int, stride: int) -> Any:
            for each in stride, 1:
                x = conv(width, (3, 3, 3), each, padding=1)(x)
                x = nn.leaky_relu(nn.InstanceNorm(epsilon=1e-5, dtype=jnp.bfloat16)(x))
            return x

        skips = [x := level(x, self.widths[0], 1)]
        for width in self.widths[1:]:
            skips.append(x := level(x, width, 2))
        for skip in skips[-2::-1]:
            width = skip.shape[-1]
            # What nn.ConvTranspose(width, (2, 2, 2), (2, 2, 2)) asks of lax.
            x = conv(width, (2, 2, 2), input_dilation=2, padding=1)(x)
            x = level(jnp.concatenate([x, skip], -1), width, 1)
        return conv(CLASSES, (1, 1, 1))(x)


def step(model: UNet, state: Any, x: Any, labels: Any) -> tuple[Any, Any]:
    def loss(parameters: Any) -> tuple[Any, Any]:
        logits = model.apply(parameters, x)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits.astype("float32"), labels)
        return losses.mean(), logits

    parameters, momentum = state
    gradient, logits = jax.grad(loss, has_aux=True)(parameters)
    updates, momentum = OPTIMIZER.update(gradient, momentum)
    return (optax.apply_updates(parameters, updates), momentum), logits


def initial_state(model: UNet, x: Any, rng: np.random.Generator) -> Any:
    """Flax's own initial values, but drawn by NumPy, which has nothing to compile."""

    def draw(path: Any, like: Any) -> Any:
        if path[-1].key != "kernel":
            return np.full(like.shape, path[-1].key == "scale", np.float32)
        return rng.standard_normal(like.shape, np.float32) * (like.size / like.shape[-1]) ** -0.5

    shapes = jax.eval_shape(model.init, jax.random.key(0), x)
    momentum = jax.eval_shape(OPTIMIZER.init, shapes)
    zeros = jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), momentum)
    return jax.tree.map_with_path(draw, shapes), zeros


def flat(tree: Any) -> Any:
    return np.concatenate([np.array(each, np.float32).ravel() for each in jax.tree.leaves(tree)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=2)
    parser.add_argument("--size", type=int, default=128, help="of each spatial axis")
    parser.add_argument("--levels", type=int, default=len(WIDTHS))
    arguments = parser.parse_args()

    rng = np.random.default_rng(0)
    volumes = rng.standard_normal((arguments.batch, *[arguments.size] * 3, 1), np.float32)
    batch = jax.device_put((volumes, np.digitize(volumes[..., 0], [0, 1]).astype(np.int32)))
    models = {name: UNet(side, WIDTHS[: arguments.levels]) for name, side in SIDES.items()}
    initial = initial_state(models["lax"], volumes, rng)

    def compile_step(model: UNet) -> Any:
        jitted = jax.jit(functools.partial(step, model), donate_argnums=0)
        return jitted.lower(initial, *batch).compile()

    start = time.perf_counter()
    with ThreadPoolExecutor() as pool:
        programs = dict(zip(models, pool.map(compile_step, models.values()), strict=True))
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}, {volumes.shape}")
    print(f"XLA compiled both in {time.perf_counter() - start:.1f} s", flush=True)

    states, results, first = {}, {}, {}
    for name, program in programs.items():
        start = time.perf_counter()
        state = jax.device_put(jax.tree.map(np.copy, initial))
        states[name], logits = jax.block_until_ready(program(state, *batch))
        first[name] = time.perf_counter() - start
        # After one step, the momentum is the gradient.
        results[name] = {"logits": flat(logits), "gradient": flat(states[name][1])}

    seconds: dict[str, list[float]] = {name: [] for name in programs}
    for _ in range(ROUNDS):
        for name, program in programs.items():
            start = time.perf_counter()
            for _ in range(STEPS):
                states[name], _ = program(states[name], *batch)
            jax.block_until_ready(states[name])
            seconds[name].append((time.perf_counter() - start) / STEPS)

    medians = {name: statistics.median(each) for name, each in seconds.items()}
    print(f"{'':8} {'step, ms':>9} {'speed-up':>9} {'first step, s':>14} {'temporaries, MB':>16}")
    for name, median in medians.items():
        temporaries = programs[name].memory_analysis().temp_size_in_bytes / 1e6
        print(
            f"{name:8} {median * 1e3:9.2f} {medians['lax'] / median:9.2f} {first[name]:14.1f} "
            f"{temporaries:16,.0f}"
        )
    differences = {
        what: np.linalg.norm(results["faltung"][what] - theirs) / np.linalg.norm(theirs)
        for what, theirs in results["lax"].items()
    }
    print("Relative differences:", *(f"{what} {each:.1e}" for what, each in differences.items()))
    if not all(differences[what] < most for what, most in TOLERANCES.items()):
        raise SystemExit("The two sides disagree")


if __name__ == "__main__":
    main()
