"""Walks two runs from their inputs to their outputs, and finds every place where they part."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from functools import reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.replay import diagnosis, outputs, placing
from convcheck.replay.blocks import behind, computes_since, descendants, whole_block
from convcheck.replay.causes.precision import overflows_half
from convcheck.replay.diagnosis import DEEPEST, Diagnosis
from convcheck.replay.pairing import BLOCK_STEPS, Match, Pairing
from convcheck.replay.steps import Step, Steps
from convcheck.replay.suspect import Proof
from convcheck.running.operation import Operation
from convcheck.running.roles import Role


class Fault(NamedTuple):
    """Two tensors that should be equal and are not, and the cause if one reproduces that."""

    pair: Match
    proof: Proof | None
    culprits: list[Step]  # the source's steps in which it may lie, the likeliest first
    ours: Array  # the source's value, on the input that the port gave it
    operation: Operation | None  # the first culprit's, on that input
    transposed_at: Step | None  # the port's step since which its input has had its axes swapped


class Replay:
    """One comparison of two runs. Making it does all the work."""

    def __init__(
        self, pairing: Pairing, told: Mapping[str, str], skipped: Collection[str], whole: bool
    ) -> None:
        """`pairing` has its inputs matched. See `outputs.pair` for the rest."""
        self.pairing = pairing
        self.faults: list[Fault] = []
        self.equals: list[Match] = []
        self.unjudged: list[Step] = []  # of the source: a fault before it left nothing to go on
        ours, theirs = pairing.source.outputs, pairing.port.outputs
        self._wanted = [step for name, step in ours.items() if name not in skipped]
        self._leads_to = _outputs_after(pairing.source, self._wanted)
        self._tried: dict[Step, object] = {}  # each unmatched step, with what it was tried on
        self._blamed: set[tuple[Step, Step]] = set()
        self._abandoned: set[Step] = set()
        self._match_all()
        self._prove_renamed_outputs()
        self.outputs = outputs.pair(pairing, told, skipped, whole)
        for a, b in self.outputs.items():
            while not self._is_settled(ours[a], theirs[b]):
                self._resolve(theirs[b], ours[a])
                self._match_all()

    def _prove_renamed_outputs(self) -> None:
        """If several are wrong, neither names nor values tell which is which, but a cause does."""
        pairing = self.pairing
        renamed = (
            x for name, x in pairing.port.outputs.items() if name not in pairing.source.outputs
        )
        wrong = [x for x in renamed if computes_since(x, pairing.matches)]
        for target in wrong if len(wrong) > 1 else ():
            if target not in self._abandoned and (found := diagnosis.by_cause(pairing, target)):
                self._blame(found)
                self._match_all()

    def _is_settled(self, ours: Step, theirs: Step) -> bool:
        while theirs not in self._abandoned and (ours, theirs) not in self._blamed:
            match = outputs.compare(self.pairing, ours, theirs)
            if match is None or not match.theirs.computing:
                return match is not None
            # Only the output vouches for the layers before it, so they get their second look.
            self._accept(match)
            self._match_all()
        return True

    def _match_all(self) -> None:
        while True:
            blamed = len(self._blamed)
            stall = self._advance()
            if len(self._blamed) > blamed:  # a match hid a fault, so what follows is open again
                continue
            if stall is None:
                return
            self._resolve(stall)

    def _advance(self) -> Step | None:
        """Match all that can be, which clears sound branches away. Gives the first stall."""
        blocked, blamed, stall = set(self._abandoned), len(self._blamed), None
        matches, spent = self.pairing.matches, self.pairing.port_spent
        for target in self.pairing.port.steps:
            if len(self._blamed) > blamed:
                break
            if target in matches or (target in spent and target in self._tried):
                continue
            if target in blocked or not blocked.isdisjoint(target.parents):
                blocked.add(target)
            elif target.computes and not self._try(target):
                blocked.add(target)
                stall = stall or (target if self._has_counterpart(target) else None)
        return stall

    def _try(self, target: Step) -> bool:
        """Look for the target's match. False if the runs have parted by here."""
        if not behind(target, self.pairing.matches, BLOCK_STEPS, DEEPEST):
            return False
        inputs = [id(match) for match in self.pairing.inputs_of(target)]
        if self._tried.get(target) != inputs and (match := self.pairing.find(target)):
            self._accept(match)
            return True
        self._tried[target] = inputs
        return not overflows_half(target)

    def _has_counterpart(self, stall: Step) -> bool:
        """Not if it lies on a branch that only the port has."""
        anchors = self.pairing.anchors
        starts = [match.step for match in self.pairing.inputs_of(stall)]
        unmatched = [x for step in starts for x in step.children if x not in anchors]
        later = reduce(or_, (self._leads_to[step] for step in unmatched or starts), 0)
        wanted = (step for at, step in enumerate(self._wanted) if later >> at & 1)
        return any(computes_since(step, anchors) for step in wanted)

    def _accept(self, match: Match) -> None:
        found = diagnosis.second_look(self.pairing, match)
        if found and (found.pair.step, found.pair.target) not in self._blamed:
            self._blame(found)
        else:
            self.pairing.anchor(match)
            self.equals.append(match)

    def _resolve(self, stall: Step, output: Step | None = None) -> None:
        """Get past a stall, or past an `output` of the source that differs from it."""
        found = diagnosis.diagnose(self.pairing, stall, output)
        if isinstance(found, Match):
            self._accept(found)
        elif found and (found.pair.step, found.pair.target) not in self._blamed:
            self._blame(found)
        else:
            self._abandon(stall, output)

    def _abandon(self, stall: Step, output: Step | None) -> None:
        """Nothing near has the port's shape, so all that follows goes unjudged."""
        pairing = self.pairing
        ahead = (step for step in pairing.ahead(stall, 1) if step.computes)
        before = (match.step for match in pairing.inputs_of(stall))
        step = next(ahead, output) or next(before, self._wanted[0])
        first = next(iter(pairing.block(stall).computing), stall)
        self.unjudged += [x for x in descendants([step])[1:] if x.computes][:1]
        self._abandoned.update(descendants([first]))
        self._blame(Diagnosis(placing.forced(pairing, step, first), None, pairing.rerun(first)))

    def _blame(self, found: Diagnosis) -> None:
        """Note a fault, unless it only follows from an earlier one. Go on from the port's value."""
        pair, proof, rerun = found
        ours = rerun.value(pair.step)
        pair = pair._replace(ours=whole_block(pair.step, rerun.known), fit=None)
        if self.faults and not proof and not rerun.stale.isdisjoint(pair.ours.steps):
            self.unjudged += pair.ours.computing[:1]
        elif not self._follows_from_earlier(pair):
            culprits = [proof.hypothesis.culprit] if proof else self._culprits(pair)
            operation, transposed_at = rerun.operation(culprits[0]), self._transposed_at(pair)
            self.faults.append(Fault(pair, proof, culprits, ours, operation, transposed_at))
        self._blamed.add((pair.step, pair.target))
        self.pairing.anchor(pair)

    def _follows_from_earlier(self, pair: Match) -> bool:
        """Such as what an infinity makes of later layers, or a wrong size of the output's shape."""
        if not self.faults:
            return False
        no_steps = not pair.ours.steps and all(step.recodes for step in pair.theirs.steps)
        after_a_fault = no_steps and pair.step in descendants([x.pair.step for x in self.faults])
        return after_a_fault or any(map(_overflowed, self.pairing.inputs_of(pair.target)))

    def _transposed_at(self, pair: Match) -> Step | None:
        """A stray Transpose does no harm until a layer that tells height from width."""
        found = None
        while True:
            inputs = (x for y in pair.theirs.feeders for x in self.pairing.matches.get(y, ()))
            earlier = (x for x in inputs if x.target.position < pair.target.position)
            if (swapped := next((x for x in earlier if x.alignment.swaps_axes), None)) is None:
                return found
            pair = swapped
            found = next((x for x in pair.theirs.steps if x.op == "transpose"), pair.target)

    def _culprits(self, pair: Match) -> list[Step]:
        """A step that only the port has is put down to the layer before it."""
        steps = pair.ours.computing
        if not pair.ours.steps:
            earlier = (x.ours.computing for x in reversed(self.equals) if x.step is pair.step)
            steps = next(filter(None, earlier), [])
        layers = sorted(steps, key=lambda x: (x.role is not Role.MIXES, "pad" in x.op))
        return layers or [*pair.ours.steps[:1]] or [pair.step]


def _outputs_after(run: Steps, outputs: list[Step]) -> dict[Step, int]:
    """For each step, those of the outputs that it leads to, as one bit for each."""
    bits = dict.fromkeys(run.steps, 0) | {step: 1 << at for at, step in enumerate(outputs)}
    for step in reversed(run.steps):
        for parent in step.parents:
            bits[parent] |= bits[step]
    return bits


def _overflowed(match: Match) -> bool:
    return bool(np.isfinite(match.step.value).all() and not np.isfinite(match.value).all())
