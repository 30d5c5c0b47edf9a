"""A port that takes other sizes by its declaration, and has one of them baked in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from convcheck.diffing import wording
from convcheck.geometry import Ints
from convcheck.layers import spell
from convcheck.replay.pairing import Pairing
from convcheck.replay.steps import Step
from convcheck.results.diff import DiffResult, Divergence

_TAKE_A_SIZE = ("reshape", "resize", "upsample", "expand", "broadcast", "tile", "flatten")


class Counterpart(NamedTuple):
    """A layer of the port in one run, without its values."""

    source_layer: str  # the source's at the same place
    takes_a_size: bool
    shape: Ints
    source_shape: Ints
    reads: tuple[str, ...]


Counterparts = Mapping[str, Counterpart]  # by the port's layer, in running order


def counterparts(pairing: Pairing) -> Counterparts:
    ours: dict[Step, Step] = {}
    found = {}
    for target in pairing.port.steps:
        before = [ours[parent] for parent in target.parents if parent in ours]
        if target in pairing.matches:
            ours[target] = pairing.matches[target][-1].step
        elif before:
            sized = (x for x in before[0].children if _takes_a_size(x) and _takes_a_size(target))
            ours[target] = next(sized, before[0])
        else:
            continue
        found[target.layer] = Counterpart(
            source_layer=ours[target].layer,
            takes_a_size=_takes_a_size(target),
            shape=target.value.shape,
            source_shape=ours[target].value.shape,
            reads=tuple(parent.layer for parent in target.parents),
        )
    return found


def _takes_a_size(step: Step) -> bool:
    return any(word in step.op for word in _TAKE_A_SIZE)


def refusal(usual: Counterparts, reason: str, sizes: str) -> Divergence:
    """The port does not run at these sizes. The blame goes back from the node that it names."""
    named = [name for name in usual if f"'{name}'" in reason]
    for name in named:
        named += [x for x in usual[name].reads if x in usual and x not in named]
    baked = [name for name in named or usual if usual[name].takes_a_size]
    layer = next(iter(baked or named), None) or next(iter(usual))
    message = f"The source runs at {sizes}, and the converted model does not: {reason}."
    return wording.divergence("fixed-size", usual[layer].source_layer, layer, message)


def explained(result: DiffResult, now: Counterparts, usual: Counterparts) -> DiffResult:
    """Names the cause of a drift at a Reshape or Resize whose shape agreed at the usual size."""

    def agrees(each: Counterpart) -> bool:
        return _long(each.shape) == _long(each.source_shape)

    def is_baked(name: str) -> bool:
        known = name in now and name in usual
        return known and now[name].takes_a_size and agrees(usual[name]) and not agrees(now[name])

    def named(found: Divergence) -> Divergence:
        layer = now.get(found.converted_layer or "")
        baked = layer and next(filter(is_baked, (found.converted_layer or "", *layer.reads)), None)
        if not baked:
            return found
        shapes = f"{spell(now[baked].shape)}, and the source's {spell(now[baked].source_shape)}"
        message = f"The converted layer keeps its size: it gives {shapes}."
        return wording.divergence("fixed-size", now[baked].source_layer, baked, message)

    return replace(result, divergences=tuple(map(named, result.divergences)))


def _long(shape: Ints) -> list[int]:
    return sorted(n for n in shape if n != 1)
