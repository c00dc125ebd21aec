"""Lists all that a user's program may rely on, one fact a line.

`python -m tests.interface.listing > tests/interface/promised.txt` records it.
"""

import argparse
import dataclasses
import inspect
import pkgutil
import re
from pathlib import Path

import torch

import faltung
import faltung.torch
import faltung.torch.distributed
from faltung import cli
from faltung.scipy import ndimage, signal

ROOT = Path(__file__).parents[2]

# The library fills this one, so it may grow although it has no `size`.
GROWING = "fal_candidate"

TYPE_WORDS = r"typedef|void|bool|char|int|double|const|\w+_t|fal_\w+"


def _without_names(declaration):
    """`const fal_tensor *input, int count` gives `const fal_tensor *, int`."""
    types = re.sub(rf"\b(?!({TYPE_WORDS})\b)[a-z_]\w*", "", declaration)
    return re.sub(r" (?=[,)])", "", " ".join(types.split()))


def c_interface():
    header = (ROOT / "include/faltung.h").read_text().replace("\\\n", "")
    text = " ".join(re.sub(r"/\*.*?\*/|^#.*?$", "", header, flags=re.S | re.M).split())
    for name, value in re.findall(r"^#define (FAL_\w+) (\w+)(?: |$)", header, re.M):
        yield f"constant {name} = {value}"
    for name in re.findall(r"^#define (FAL_\w+_INIT)", header, re.M):
        yield f"macro {name}"
    for name, value in re.findall(r"(FAL_\w+) = (\d+)", text):
        yield f"constant {name} = {value}"
    for name, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", text):
        fields = [field.strip() for field in body.split(";")[:-1]]
        yield from (f"struct {name}, field {index}: {field}" for index, field in enumerate(fields))
        if fields[0] != "size_t size" and name != GROWING:
            yield f"struct {name} has {len(fields)} fields"
    for declaration in re.findall(r"(typedef [^{;]*|(?<=FAL_API )[^;]*);", text):
        yield _without_names(declaration) if "(" in declaration else declaration


def _signature(name, function):
    yield name
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        place = "keyword" if parameter.kind is parameter.KEYWORD_ONLY else f"argument {index}"
        yield f"{name}, {place}: {parameter.replace(annotation=parameter.empty)}"


def python_interface():
    for module in faltung, faltung.torch, faltung.torch.distributed, ndimage, signal:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if dataclasses.is_dataclass(value):
                yield from (f"{path}.{field.name}" for field in dataclasses.fields(value))
            elif inspect.isclass(value):
                base = next(b for b in value.__mro__ if not b.__module__.startswith("faltung"))
                yield f"{path} is a {base.__name__}"
                if issubclass(value, torch.nn.Module):
                    yield from _signature(path, value)
            else:
                yield from _signature(path, value)
    for name in "conv", "conv_input_grad", "conv_weight_grad":
        yield str(getattr(torch.ops.faltung, name).default._schema)


def pickled_names():
    """A model that was saved whole finds its parts by these."""
    converted = faltung.torch.convert(torch.nn.Conv1d(1, 1, 1))
    layers = [value for name, value in vars(faltung.torch).items() if name.startswith("Conv")]
    names = [f"{each.__module__}.{each.__name__}" for each in (type(converted._faltung), *layers)]
    hooks = [f"faltung.torch._convert.{name}" for name in ("_enter", "_leave")]  # of version 0.1
    assert all(map(pkgutil.resolve_name, hooks))
    return sorted(f"pickles name {name}" for name in names + hooks)


def jax_interface():
    import faltung.jax

    for name in faltung.jax.__all__:
        yield from _signature(f"faltung.jax.{name}", getattr(faltung.jax, name))


def command_interface(parser=None):
    parser = parser or cli._parser()
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                yield from command_interface(command)
        for word in action.option_strings or [action.dest.upper()]:
            yield f"{parser.prog} {word}"


def environment():
    sources = [path for folder in ("src", "python") for path in (ROOT / folder).rglob("*.[cp]*")]
    texts = [path.read_text() for path in sources if path.suffix in (".c", ".py")]
    names = {name for text in texts for name in re.findall(r'"(FALTUNG_[A-Z_]+)"', text)}
    return [f"environment {name}" for name in sorted(names)]


def everything():
    parts = c_interface, python_interface, pickled_names, jax_interface
    parts += command_interface, environment
    return [line for part in parts for line in part()]


if __name__ == "__main__":
    print(*everything(), sep="\n")
