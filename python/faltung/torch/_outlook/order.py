"""The order in which a model is likely to call its modules: mostly that of their registration."""

import math
from collections.abc import Iterable, Iterator

from torch import nn
from torch.nn.modules.conv import _ConvNd


def likely_order(roots: Iterable[nn.Module]) -> list[nn.Module]:
    """The roots and all modules beneath them, each once."""
    found: dict[int, nn.Module] = {}

    def visit(module: nn.Module) -> None:
        if id(module) not in found:
            found[id(module)] = module
            for child in _interleaved(
                [each for each in module._modules.values() if each is not None]
            ):
                visit(child)

    for root in roots:
        visit(root)
    return [*found.values()]


def _interleaved(children: list[nn.Module]) -> Iterator[nn.Module]:
    """ModuleLists that all widen, or all narrow, hold the parts of an encoder's or a decoder's
    stages, and so take turns."""
    trends = [_trend(child) for child in children]
    for place, (child, trend) in enumerate(zip(children, trends, strict=True)):
        if not trend:
            yield child
        elif trends.index(trend) == place:
            lists = [each for each, its in zip(children, trends, strict=True) if its == trend]
            lists.sort(key=_place_in_encoder if trend > 0 else _place_in_decoder)
            yield from _in_turns([[*each.children()] for each in lists])


def _place_in_encoder(parts: nn.Module) -> tuple[int, bool]:
    return _widths(parts)[0], _resamples(parts)


def _place_in_decoder(parts: nn.Module) -> bool:
    return not _resamples(parts)


def _in_turns(lists: list[list[nn.Module]]) -> Iterator[nn.Module]:
    """A longer list has as many parts in each stage as it can, and the rest in the last."""
    stages = min(map(len, lists))
    for stage in range(1, stages + 1):
        for parts in lists:
            count = len(parts) // stages
            yield from parts[(stage - 1) * count : stage * count if stage < stages else None]


def _widths(module: nn.Module) -> list[int]:
    return [each.in_channels for each in module.modules() if isinstance(each, _ConvNd)]


def _trend(module: nn.Module) -> int:
    """1 for a ModuleList whose layers widen, -1 if they narrow, and otherwise 0."""
    widths = _widths(module) if isinstance(module, nn.ModuleList) else []
    return (widths[-1] > widths[0]) - (widths[-1] < widths[0]) if widths else 0


def _resamples(module: nn.Module) -> bool:
    return any(
        isinstance(each, nn.Upsample) or (isinstance(each, _ConvNd) and math.prod(each.stride) > 1)
        for each in module.modules()
    )


def side_outputs(modules: Iterable[nn.Module]) -> set[int]:
    """The ids of the heads before the last, as for deep supervision. Models often skip them."""
    *layers, last = (each for each in modules if isinstance(each, _ConvNd))
    found = set()
    for layer in reversed(layers):
        if layer.in_channels == last.out_channels:
            break
        if layer.out_channels == last.out_channels != last.in_channels and {*layer.kernel_size} == {
            1
        }:
            found.add(id(layer))
    return found
