"""Layers whose drift could pass for quantisation noise.

That noise is large enough to cover a wrong border, or a shift deep in a net. So each pair of window
layers that gave equal values is also compared by its windows and weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from convcheck.geometry import exact
from convcheck.replay.causes.operands import kernels_differ
from convcheck.replay.pairing import Pairing, computing, downstream
from convcheck.replay.suspect import Suspect
from convcheck.running.noise import NOISE
from convcheck.running.operation import Operation
from convcheck.running.roles import Role

FLOAT_ERROR = NOISE["single"].port_ceiling  # the most that float32 rounding ever explains
_NEARBY = 16
_FUSED = 3


def unlike_layers(pairing: Pairing) -> Iterator[Suspect]:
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
        ours = step.operation if others else None
        if (
            ours
            and ours.windows
            and not any(x.operation and _alike(ours, x.operation) for x in others)
        ):
            targets = list(islice(computing(downstream(others[:2])), 2 * _FUSED))
            yield Suspect(pairing, start, targets, within_noise=True)


def unexcused(pairing: Pairing) -> Iterator[Suspect]:
    """Layers that passed as noise, though both models were still in float32 there."""
    close = {x.step for x in pairing.partners.values() if x.distance.relative <= FLOAT_ERROR}
    for step, (other, distance, equal) in pairing.partners.items():
        loose = equal and step.unrounded and other.unrounded and distance.relative > FLOAT_ERROR
        # A layer that was fused with the next is only near its partner, which the next one equals.
        if loose and close.isdisjoint(islice(downstream([other]), _NEARBY)):
            yield Suspect(pairing, step, [other], certain=True, within_noise=True)


def _alike(ours: Operation, theirs: Operation) -> bool:
    a, b = ours.windows, theirs.windows
    if not (a and b and (a.kernel, a.sizes) == (b.kernel, b.sizes)):
        return False
    return exact(a, b) and not kernels_differ(ours, theirs)
