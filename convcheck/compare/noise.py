"""Layers whose drift could pass for quantisation noise.

That noise is large enough to cover a wrong border, or a shift deep in a net. So each pair of window
layers that gave equal values is also compared by its windows and weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from convcheck.compare.causes.operands import kernels_differ
from convcheck.compare.distance import FLOAT_ERROR
from convcheck.compare.pairing import Pairing, computing, downstream
from convcheck.compare.scene import Scene
from convcheck.compare.steps import Recipe, Role
from convcheck.geometry import exact

_NEARBY = 16
_FUSED = 3


def unlike_layers(pairing: Pairing) -> Iterator[Scene]:
    for step in (step for step in pairing.source.steps if step.role is Role.MIXES):
        start = (
            step.parents[0]
            if step.parents[0].pads and step.parents[0] not in pairing.matched
            else step
        )
        if start.parents[0] not in pairing.matched:
            continue
        nearby = islice(computing(downstream(pairing.anchors[start.parents[0]][:1])), _NEARBY)
        others = [x for x in nearby if x.role is Role.MIXES and x.stored.size == step.stored.size]
        ours = step.recipe if others else None
        if ours and ours.windows and not any(x.recipe and _alike(ours, x.recipe) for x in others):
            targets = list(islice(computing(downstream(others[:2])), 2 * _FUSED))
            yield Scene(pairing, start, targets, within_noise=True)


def unexcused(pairing: Pairing) -> Iterator[Scene]:
    """Layers that passed as noise, though both models were still in float32 there."""
    close = {x.step for x in pairing.partners.values() if x.distance.relative <= FLOAT_ERROR}
    for step, (other, distance, equal) in pairing.partners.items():
        loose = equal and step.unrounded and other.unrounded and distance.relative > FLOAT_ERROR
        # A layer that was fused with the next is only near its partner, which the next one equals.
        if loose and close.isdisjoint(islice(downstream([other]), _NEARBY)):
            yield Scene(pairing, step, [other], certain=True, within_noise=True)


def _alike(ours: Recipe, theirs: Recipe) -> bool:
    a, b = ours.windows, theirs.windows
    if not (a and b and (a.kernel, a.sizes) == (b.kernel, b.sizes)):
        return False
    return exact(a, b) and not kernels_differ(ours, theirs)
