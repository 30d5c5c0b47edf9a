"""Pairs the tensors of two runs by value and order. Names play no part."""

from __future__ import annotations

from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, product
from typing import NamedTuple

from convcheck.replay.distance import Distance, Tolerance
from convcheck.replay.steps import Step, Steps
from convcheck.results import InputPair, OutputPair
from convcheck.running.roles import Role

_NEARBY = 24  # steps of the converted model looked at for each of the source's
_ALIKE = 2  # and on either side by size and magnitude
_ANCHORS = 4


class Partner(NamedTuple):
    step: Step
    distance: Distance
    equal: bool


def downstream(starts: Iterable[Step]) -> Iterator[Step]:
    """The steps themselves and all that follows, the nearest first."""
    queue = deque(dict.fromkeys(starts))
    seen = set(queue)
    while queue:
        yield (step := queue.popleft())
        for child in islice((child for child in step.children if child not in seen), _NEARBY):
            seen.add(child)
            # A change of layout is no distance at all.
            (queue.appendleft if child.role is Role.LAYOUT else queue.append)(child)


def computing(steps: Iterable[Step]) -> Iterator[Step]:
    return (step for step in steps if step.role is not Role.LAYOUT or not step.parents)


@dataclass
class Pairing:
    source: Steps
    converted: Steps
    tolerance: Tolerance
    partners: dict[Step, Partner] = field(default_factory=dict)  # the nearest, equal or not
    matched: set[Step] = field(default_factory=set)  # on either side
    anchors: dict[Step, list[Step]] = field(
        default_factory=dict
    )  # where the converted run has got to
    noise: dict[Step, tuple[float, float]] = field(default_factory=dict)  # relative and absolute

    def pair(self, inputs: Iterable[InputPair]) -> None:
        starts = [
            {step.layer: step for step in run.steps if step.op == "Input"}
            for run in (self.source, self.converted)
        ]
        for pair in inputs:
            if (ours := starts[0].get(pair.source)) and (theirs := starts[1].get(pair.converted)):
                self.matched |= {ours, theirs}
                self.anchors[ours] = [theirs]
        self._by_magnitude = sorted(computing(self.converted.steps), key=_magnitude)
        for step in (step for step in self.source.steps if step.op != "Input"):
            anchors = (anchor for parent in step.parents for anchor in self.anchors.get(parent, ()))
            self.anchors[step] = sorted(set(anchors), key=lambda anchor: -anchor.position)[
                :_ANCHORS
            ]
            self.noise[step] = self.inherited(step)
            if step.role is not Role.LAYOUT:
                self._find_partner(step)
            elif self.matched.issuperset(step.parents):
                self.matched.add(step)
        for step in self.converted.steps:
            recodes = step.role is Role.LAYOUT or step.op.lower().startswith("quantize")
            if recodes and self.matched.issuperset(step.parents):
                self.matched.add(step)

    def inherited(self, step: Step) -> tuple[float, float]:
        noises = [self.noise.get(parent, (0, 0)) for parent in step.parents] or [(0, 0)]
        return max(relative for relative, _ in noises), max(absolute for _, absolute in noises)

    def allowed(self, step: Step, other: Step) -> float:
        return self.tolerance.allowed(step, other, *self.inherited(step))

    def _find_partner(self, step: Step) -> None:
        steps = islice(computing(downstream(self.anchors[step])), _NEARBY)
        nearby = [other for other in steps if other.stored.size == step.stored.size]
        at = bisect_left(self._by_magnitude, _magnitude(step), key=_magnitude)
        # A constant tensor equals every other of its size, so only its place can pair it.
        alike = [] if step.constant else self._by_magnitude[max(0, at - _ALIKE) : at + _ALIKE]
        candidates = sorted(dict.fromkeys(nearby + alike), key=lambda x: abs(x.rms - step.rms))
        equals = islice(
            filter(None, (self._equal_partner(step, other) for other in candidates)),
            1 if self.tolerance.precision == "single" else 3,
        )
        if partner := min(equals, key=lambda equal: equal.distance.carried, default=None):
            self.partners[step], self.anchors[step] = partner, [partner.step]
            self.matched |= {step, partner.step}
            carried = partner.distance.carried
            self.noise[step] = carried, min(partner.distance.largest, carried * step.scale)
            return
        self.noise[step] = self.noise[step][0], 0
        # Past a drift, the closest in value among the next few stands for it in the plot.
        unmatched = [other for other in nearby if other not in self.matched][: _ANCHORS + 2]
        estimates = {other: self.tolerance.estimate(step.value, step, other) for other in unmatched}
        other = min(
            (other for other in unmatched if estimates[other]),
            key=lambda x: estimates[x][0][0],
            default=None,
        )
        if other and (measured := self.tolerance.measure(step.value, step, other)):
            self.partners[step] = Partner(other, measured[0], False)
            self.anchors[step] = [other, *self.anchors[step]][:_ANCHORS]

    def _equal_partner(self, step: Step, other: Step) -> Partner | None:
        allowed = self.allowed(step, other)
        distance = self.tolerance.within(step.value, step, other, allowed)
        return distance and Partner(other, distance, True)

    def outputs(self, names: Mapping[str, str], whole: bool) -> list[OutputPair]:
        """As told, then those of one size by value, then the rest by likeness of shape.

        Unless both models are `whole`, an output that the other computes on its way is left out.
        """
        ours, theirs = dict(self.source.outputs), dict(self.converted.outputs)

        def rank(pair: OutputPair) -> tuple[bool, bool, bool, float]:
            told, namesakes = (
                names.get(pair.source) == pair.converted,
                pair.source == pair.converted,
            )
            return not told, not pair.equal, not namesakes, pair.relative_error or 0

        likely = (
            self._output_pair(a, b)
            for a, b in product(ours, theirs)
            if ours[a].stored.size == theirs[b].stored.size or b in (a, names.get(a))
        )
        pairs = []
        for pair in sorted(likely, key=rank):
            on_the_way = ours.get(pair.source) in self.matched or (
                theirs.get(pair.converted) in self.matched
            )
            if on_the_way and not (whole or pair.equal or pair.source in names):
                continue
            if pair.source in ours and pair.converted in theirs:
                pairs.append(pair)
                del ours[pair.source], theirs[pair.converted]
        for a, step in ours.items():
            new = any if whole else all
            options = [b for b in theirs if new(x not in self.matched for x in (step, theirs[b]))]
            if options:
                b = max(
                    options, key=lambda b: len({*step.stored.shape} & {*theirs[b].stored.shape})
                )
                pairs.append(self._output_pair(a, b))
                del theirs[b]
        order = {name: at for at, name in enumerate(self.source.outputs)}
        return sorted(pairs, key=lambda pair: order[pair.source])

    def _output_pair(self, a: str, b: str) -> OutputPair:
        ours, theirs = self.source.outputs[a], self.converted.outputs[b]
        shapes = ours.value.shape, theirs.value.shape
        measured = self.tolerance.measure(ours.value, ours, theirs, strict=True)
        if measured is None:
            return OutputPair(a, b, *shapes, False, None, None)
        computed = ours
        while computed.role is Role.LAYOUT and computed.parents:
            computed = computed.parents[0]
        equal = measured[0].error <= self.allowed(computed, theirs)
        return OutputPair(a, b, *shapes, equal, measured[0].largest, measured[0].relative)

    def by_depth(self) -> tuple[tuple[str, float | None], ...]:
        """The error at each source layer that has a counterpart."""
        best: dict[Step, Step] = {}
        for step, partner in self.partners.items():
            rival = best.setdefault(partner.step, step)
            if partner.distance.error <= self.partners[rival].distance.error:
                best[partner.step] = step
        kept = set(best.values())
        errors = {
            step.layer: partner.distance.relative
            for step, partner in self.partners.items()
            if step in kept and (partner.equal or partner.step not in self.matched)
        }
        return tuple(errors.items())


def _magnitude(step: Step) -> tuple[int, float]:
    return step.value.size, step.rms
