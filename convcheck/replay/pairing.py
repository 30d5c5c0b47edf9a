"""Matches the port's tensors with the source's, by value and order. Names play no part."""

from __future__ import annotations

from bisect import bisect
from collections import ChainMap
from collections.abc import Container, Iterable, Iterator
from copy import copy
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from convcheck.isolation import progress
from convcheck.onnx_graph.facts import Array
from convcheck.replay import rounding
from convcheck.replay.alignment import Alignment, alignments, rebatched
from convcheck.replay.blocks import Block, behind, descendants, whole_block
from convcheck.replay.fit import Fit, fit, rough_error
from convcheck.replay.rerun import Memory, Rerun
from convcheck.replay.steps import Clamp, Step, Steps, is_constant
from convcheck.results.diff import InputPair
from convcheck.running.roles import Role

BLOCK_STEPS = 96  # more than any one layer is spelled in
CLEAN = 0.01  # of what is allowed: an error so small that no other tensor could fit better
_CANDIDATES = 64  # steps of the source that are tried for one of the port
_MANY_READERS, _NEAR_READERS = 32, 8  # of one tensor: from which on so few are tried first
# Under noise, what is added to the error of each further step that fits, and of one that a bias or
# a BatchNorm is still to follow. A wrong choice would apply that step twice, or not at all.
_LATER, _UNFINISHED = 0.1, 0.5
_PLAUSIBLE = {False: 0.02, True: 0.7}  # a sample's relative error, by whether a model rounds


class Match(NamedTuple):
    """A step of the source beside one of the port, whether or not they are equal."""

    step: Step  # the source's
    target: Step  # the port's
    alignment: Alignment
    value: Array  # the target's, in the source's layout
    fit: Fit | None  # None if they were not judged, as those of a fault or of two shapes are not
    ours: Block  # the steps that led to each since the matches before
    theirs: Block

    @property
    def equal(self) -> bool:
        return bool(self.fit and self.fit.equal)

    @property
    def telling(self) -> bool:
        """Whether it could not have come about by luck."""
        return bool(self.fit and self.equal and not (self.fit.vague or is_constant(self.value)))


class Pairing:
    """The matches so far between two runs, and the means to find the next."""

    def __init__(
        self, source: Steps, port: Steps, tolerance: float | None, batches: tuple[int, int]
    ) -> None:
        self.source, self.port, self.tolerance, self._batches = source, port, tolerance, batches
        self.rounds = source.rounds or port.rounds
        self.anchors: dict[Step, Array] = {}  # the source's steps, with the port's values
        self.matches: dict[Step, tuple[Match, ...]] = {}  # by the port's step
        self.moved = source.model.channels_last != port.model.channels_last  # their layouts differ
        self._spent: set[Step] = set()  # steps of the source whose every reader is accounted for
        self.port_spent: set[Step] = set()  # and those of the port
        self._latest = 0  # the position of the source's step that was matched last
        self._has_many_readers = any(len(x.children) > _MANY_READERS for x in source.steps)
        self._batched: set[Step] = set()  # steps of the port with another batch than the source's
        self._memory = Memory()
        self._port_reach = lru_cache(maxsize=4)(_recorded_reach)

    def start(self, inputs: Iterable[InputPair]) -> None:
        for pair in inputs:
            self.moved |= pair.layout != "same"
            step, target = self.source.inputs[pair.source], self.port.inputs[pair.converted]
            if step.value.size != target.value.size:
                self._batched.update(descendants([target]))
            self.anchor(self.nearest(step, target, self.rerun(target)))

    def anchor(self, match: Match) -> None:
        progress.alive()
        self.anchors[match.step], self._latest = match.value, match.step.position
        self.matches[match.target] = (*self.matches.get(match.target, ()), match)
        _spend(match.ours, self.anchors, self._spent)
        _spend(match.theirs, self.matches, self.port_spent)

    def supposing(self, match: Match) -> Pairing:
        """A copy with one more match."""
        other = copy(self)
        other.anchors, other.matches = dict(self.anchors), dict(self.matches)
        other._spent, other.port_spent = set(self._spent), set()
        other.anchor(match)
        return other

    def block(self, target: Step) -> Block:
        return whole_block(target, self.matches)

    def inputs_of(self, target: Step) -> list[Match]:
        """The matches that a step of the port is computed from."""
        return [match for x in self.block(target).feeders for match in self.matches.get(x, ())]

    def rerun(self, target: Step) -> Rerun:
        """The source, from the very tensors that a step of the port is computed from."""
        own = {match.step: match.value for match in self.inputs_of(target)}
        return Rerun(ChainMap(own, self.anchors), self._memory)

    def ahead(self, target: Step, depth: int, *, nearby: bool = False) -> dict[Step, int]:
        """The unmatched steps of the source that follow the target's inputs, with their depths.

        Of a tensor with very many readers, such as a mask, it takes only those `nearby`, as it does
        if another input leads to the same steps.
        """
        waiting = [match.step for match in self.inputs_of(target)]
        nearby = nearby or any(len(step.children) <= _MANY_READERS for step in waiting)
        seen, found = set(waiting), {}
        for step in waiting:
            for child in self._near_the_latest(step.children) if nearby else step.children:
                if child in seen:
                    continue
                seen.add(child)
                if child in self.anchors:  # the port may apply it later, as a ReLU after a pool
                    waiting += [] if child.role is Role.MIXES else [child]
                elif block := behind(child, self.anchors, BLOCK_STEPS, depth):
                    found[child] = block.depth
                    waiting += [child] if len(found) < _CANDIDATES else []
        return {x: found[x] for x in sorted(found.keys() - self._spent, key=lambda x: x.position)}

    def _near_the_latest(self, readers: list[Step]) -> list[Step]:
        """Two models mostly run in one order, so the next match lies just after the last."""
        if len(readers) <= _MANY_READERS:
            return readers
        at = bisect(readers, self._latest, key=lambda step: step.position)
        return readers[max(at - 1, 0) : at + _NEAR_READERS]

    def find(self, target: Step, extra_depth: int = 0) -> Match | None:
        """The source's step that gives this tensor, if one near enough does."""
        block = self.block(target)
        depth = block.depth + extra_depth
        near = self.ahead(target, depth, nearby=True)
        match = self._best_of(near, target, block)
        if not self._has_many_readers or (match and match.telling):
            return match
        ahead = self.ahead(target, depth)
        return match if ahead == near else self._best_of(ahead, target, block)

    def _best_of(self, ahead: dict[Step, int], target: Step, block: Block) -> Match | None:
        later = sorted(
            filter(lambda x: x.computes, ahead), key=lambda x: abs(ahead[x] - block.depth)
        )
        # A step may give the tensor that it read if it only rounds, or if it is an activation that
        # the source leaves to its grid.
        same = [match.step for match in self.inputs_of(target)][-1:]
        if block.computing:
            same = [step for step in same if step.dropped_activation and not block.depth]
        return self.best(
            later + same if block.computing else same + later, target, self.rerun(target)
        )

    def best(self, candidates: Iterable[Step], target: Step, rerun: Rerun) -> Match | None:
        """Under noise several may fit, and a later one must then fit clearly better."""
        # Once a fault has changed a size, the recorded ones no longer hold.
        resized = any(x.value.shape != x.step.value.shape for x in self.inputs_of(target))
        size, found = self.shown(target).size, list[tuple[float, Match]]()
        for step in candidates:
            if (resized or step.value.size == size) and (
                match := self.match_if_equal(step, target, rerun)
            ):
                assert match.fit
                if (match.fit.excess <= CLEAN and not self.rounds) or not match.fit.rms:
                    return match
                handicap = _LATER * len(found) + (_UNFINISHED if step.unfinished else 0)
                found.append((match.fit.rms * (1 + handicap), match))
        match = min(found, key=lambda each: each[0])[1] if found else None
        return None if match and self._too_early(match, rerun) else match

    def _too_early(self, match: Match, rerun: Rerun) -> bool:
        """Whether the port has yet to add a bias, say, that is smaller than the noise."""
        end = match.target
        while end.unfinished:
            end = next(end.followers)
        if end is match.target or end.value.shape != match.target.value.shape:
            return False
        later = self.match_if_equal(match.step, end, rerun)
        return bool(later and later.fit and match.fit and later.fit.rms < 2 * match.fit.rms)

    def by_symmetry(self, match: Match, rerun: Rerun) -> bool:
        """Whether two tensors agree only when transposed, though no step moved their cells."""
        steps = (*whole_block(match.step, rerun.known).steps, *match.theirs.steps)
        inputs = [x for x in self.inputs_of(match.target) if x.value.ndim == match.value.ndim]
        shown = self.shown(match.target)
        if not (inputs and all(x.computes for x in steps)):
            return False
        kept = (x.alignment._replace(shape=match.value.shape) for x in inputs)
        same = [x for x in kept if len(x.theirs) == shown.ndim and x.keeps_axes(shown.shape)]
        return bool(same) and not any(
            np.array_equal(x.apply(shown), match.value, True) for x in same
        )

    def match_if_equal(
        self, step: Step, target: Step, rerun: Rerun, strict: bool = False
    ) -> Match | None:
        """Their match, if they are equal in some layout. Most pairs are turned away on a sample."""
        ranked = self.ranked(step, target, rerun, strict)
        if not ranked or (ranked[0][0] > _PLAUSIBLE[self.rounds] and self._may_skip(strict)):
            return None
        # A sparse tensor can look the same in several layouts.
        alike = (each for error, each in ranked[:4] if error <= 1.01 * ranked[0][0])
        matches = (self.match(step, target, rerun, each) for each in alike)
        return next((match for match in matches if match.equal), None)

    def _may_skip(self, strict: bool) -> bool:
        return not strict and self.tolerance is None

    def nearest(self, step: Step, target: Step, rerun: Rerun) -> Match:
        """Their match in the layout that brings them closest. They must be of one size."""
        return self.match(step, target, rerun, self.ranked(step, target, rerun)[0][1])

    def ranked(
        self, step: Step, target: Step, rerun: Rerun, strict: bool = False
    ) -> list[tuple[float, Alignment]]:
        """Each layout with a sample's error in it, the best first."""
        ours, theirs, grids = rerun.value(step), self.shown(target), grids_of(step, target)
        options = alignments(ours.shape, theirs.shape, strict)
        found = [(rough_error(*each.samples(ours, theirs), grids), each) for each in options]
        return sorted(found, key=lambda each: each[0])

    def match(
        self, step: Step, target: Step, rerun: Rerun, alignment: Alignment, judged: bool = True
    ) -> Match:
        """In a given layout, whether or not they are equal."""
        ours, value = rerun.value(step), alignment.apply(self.shown(target))
        blocks = whole_block(step, rerun.known), self.block(target)

        def reaches() -> Iterator[Array]:
            theirs = self._port_reach(blocks[1])
            yield alignment.apply(self._rebatched(theirs) if target in self._batched else theirs)
            yield rounding.reach(blocks[0], rerun.value, rerun.operation)

        found = None
        if judged and ours.shape == value.shape:
            found = fit(ours, value, grids_of(step, target), reaches(), self.tolerance, self.rounds)
            found = found._replace(vague=found.vague or not rerun.stale.isdisjoint(blocks[0].steps))
        # Going on from the source's own array lets its next step keep its recorded value too.
        value = ours if found and not found.largest else value
        return Match(step, target, alignment, value, found, *blocks)

    def shown(self, target: Step) -> Array:
        """A tensor of the port, with the source's batch."""
        return self._rebatched(target.value) if target in self._batched else target.value

    def _rebatched(self, x: Array) -> Array:
        return rebatched(x, own=self._batches[1], other=self._batches[0])


def _spend(block: Block, matched: Container[Step], spent: set[Step]) -> None:
    for step in reversed(block.steps):
        if all(child in spent or child in matched for child in step.children):
            spent.add(step)


def grids_of(step: Step, target: Step) -> list[Clamp]:
    return [each for each in (step.grid_clamp, target.clamp) if each]


def _recorded_reach(block: Block) -> Array:
    return rounding.reach(block, lambda step: step.value, lambda step: step.operation)
