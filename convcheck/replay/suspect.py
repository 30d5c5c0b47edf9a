"""A place where two runs part, and reruns of it under a hypothesis."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from convcheck.geometry import Windows
from convcheck.onnx_graph.facts import Array
from convcheck.replay.blocks import Block, whole_block
from convcheck.replay.fit import within_grids
from convcheck.replay.pairing import BLOCK_STEPS, Match, Pairing, grids_of
from convcheck.replay.rerun import Rerun
from convcheck.replay.steps import Step, is_constant
from convcheck.running import measures
from convcheck.running.operation import Operation
from convcheck.running.roles import Role

_FEWEST_CELLS = 4  # one of so many hypotheses could meet fewer by chance
_AS_GOOD = 1.2  # times the least error: a more specific cause that comes this near wins
_MOST_CHANGED = 1 / 4  # of its largest change: the cells on which a hypothesis is put to the test
_FAR_CLOSER = 3  # times nearer to the port than the source itself is, on those cells


@dataclass(frozen=True)
class Hypothesis:
    """A cause, with the changes to the source that would give the port's values."""

    cause: str
    culprit: Step
    changes: Mapping[Step, Operation]
    message: str
    ported: Windows | None = None
    values: Mapping[Step, Array] = field(default_factory=dict)  # tensors that are replaced whole
    targets: tuple[Step, ...] | None = None  # if it holds only for some of the port's steps
    stated: bool = False  # the port's file says so, and it is no guess
    may_flatten: bool = False  # one value throughout is what it gives, and no coincidence


class Proof(NamedTuple):
    """A hypothesis, and the two tensors that it brought together."""

    hypothesis: Hypothesis
    match: Match

    @property
    def error(self) -> float:
        return self.match.fit.rms if self.match.fit else 0


class Suspect:
    """The source's steps that may be at fault, and the port's that they may have become."""

    rerun: Rerun  # the source, from the tensors that the port had before the fault
    inputs: list[Match]  # those tensors
    source_steps: list[Step]  # up to and including the first layer after them, as a rule
    region: list[Step]  # those and the next layer's, as the port may have merged the two
    port_steps: list[Step]  # the port's, as far as `source_steps` go
    targets: list[Step]  # the port's tensors that a hypothesis may reproduce, the best first

    def __init__(
        self,
        pairing: Pairing,
        stall: Step,
        pair: Match | None = None,
        layers: int = 1,
        rivals: Sequence[Step] = (),
    ) -> None:
        """`stall` has no match, and the fault lies at `pair` if that is known, within `layers`.

        `rivals` are further tensors of the port that may be the one which the layer made.
        """
        self.pairing, self.pair = pairing, pair
        self.rerun = pairing.rerun(stall)
        self.inputs = pairing.inputs_of(pair.target if pair else stall)
        # Where values are only reordered or padded, the fault is that of the layer that reads them.
        inner = pair.ours.computing + pair.theirs.computing if pair else []
        self._end = pair if any("pad" not in step.op for step in inner) else None
        if self._end:
            depths = {x: whole_block(x, self.rerun.known).depth for x in self._end.ours.steps}
        else:
            depths = pairing.ahead(stall, 2)
        theirs = self._end.theirs.steps if self._end else pairing.block(stall).steps[:BLOCK_STEPS]
        self.region = list(depths)
        self.source_steps = [step for step, depth in depths.items() if depth <= layers]
        self.port_steps = [step for step in theirs if pairing.block(step).depth <= layers]
        # Between two linear layers in a row, a converter may move the bias along.
        near = (x for x in theirs if x in self.port_steps or _is_linear(pairing.block(x)))
        # A port that leaves a step out has its pair at a tensor that is matched already.
        self.targets = [
            *dict.fromkeys([*([pair.target] if pair else []), *filter(self._is_end, near), *rivals])
        ]

    def _is_end(self, target: Step) -> bool:
        """Not if the port goes on to add a bias or to crop, which a hypothesis would then lack."""
        if not target.computes:
            return not target.children
        return not any(x.scales or "slice" in x.op for x in target.followers)

    def value(self, step: Step) -> Array:
        return self.rerun.value(step)

    def operations(self) -> Iterator[tuple[Step, Operation]]:
        """The steps that may be at fault, each on the input that the port gave it."""
        for step in self.source_steps:
            if operation := self.rerun.operation(step):
                yield step, self.rerun.fed(step, operation.idiom) if operation.idiom else operation

    def port_operations(self) -> Iterator[tuple[Step, Operation]]:
        for step in self.port_steps:
            if operation := step.operation:
                yield step, operation.idiom or operation

    def aligned(self, step: Step) -> Iterator[tuple[Step, Array]]:
        """Each target that has the step's size, in the step's layout."""
        for target in self.targets:
            for _, alignment in self.pairing.ranked(step, target, self.rerun)[:2]:
                yield target, alignment.apply(self.pairing.shown(target))

    def prove(self, hypotheses: Iterable[Hypothesis]) -> Proof | None:
        """The one that explains most. Under noise a wrong cause can come near, but not nearest."""
        proofs = []
        for hypothesis in hypotheses:
            if match := self._reproduce(hypothesis):
                proofs.append(Proof(hypothesis, match))
                if match.target is self.targets[0] and not self.pairing.rounds:
                    return proofs[-1]
        reached = {proof.match.target for proof in proofs}
        best = next((target for target in self.targets if target in reached), None)
        rivals = [proof for proof in proofs if proof.match.target is best]
        least = min((proof.error for proof in rivals), default=0)
        return next((proof for proof in rivals if proof.error <= _AS_GOOD * least), None)

    def _reproduce(self, hypothesis: Hypothesis) -> Match | None:
        rerun = self.rerun.changed(hypothesis.changes, hypothesis.values)
        if rerun is None:
            return None
        changed = {*hypothesis.changes, *hypothesis.values}
        ends = []
        for step in dict.fromkeys([*hypothesis.values, *hypothesis.changes, *self.region]):
            block = whole_block(step, self.rerun.known)
            allowed = step in self.source_steps or step in changed or self.follows_linearly(step)
            if allowed and changed <= {step, *block.steps, *block.feeders}:
                ends.append(step)
        for target in self.targets if hypothesis.targets is None else hypothesis.targets:
            for step in (x for x in ends if x.computes or not target.computes or x in changed):
                if self._leaves_steps_out(step, target):
                    continue
                strict = not target.computes and not target.children
                match = self.pairing.match_if_equal(step, target, rerun, strict)
                # Where the noise drowns the signal, any hypothesis would pass.
                vague = match and match.fit and match.fit.vague and not hypothesis.stated
                sound = match and not vague and not self.pairing.by_symmetry(match, self.rerun)
                if match and sound and self._is_far_closer(match, rerun, strict, hypothesis):
                    return match
        return None

    def follows_linearly(self, step: Step) -> bool:
        return _is_linear(whole_block(step, self.rerun.known))

    def _leaves_steps_out(self, step: Step, target: Step) -> bool:
        """Whether the source goes on from here to the place of the fault, by more than a ReLU."""
        if not self._end or target is not self._end.target:
            return False
        rest = self.rerun.block_since(step, self._end.step).computing
        return any(not later.op.startswith("relu") for later in rest)

    def _is_far_closer(
        self, match: Match, rerun: Rerun, strict: bool, hypothesis: Hypothesis
    ) -> bool:
        """Slipping under the noise proves nothing: it must be far closer where it changes most."""
        step, target, before = match.step, match.target, self.value(match.step)
        few = match.value.size < (_FEWEST_CELLS if before.shape == match.value.shape else 1)
        flat = is_constant(match.value) and np.isfinite(match.value).all()
        if few or (flat and not hypothesis.may_flatten):
            return False
        unchanged = self.pairing.ranked(step, target, self.rerun, strict)
        shown = self.pairing.shown(target)
        if before.shape != match.value.shape or not unchanged:
            return True
        if not unchanged[0][0] and np.array_equal(unchanged[0][1].apply(shown), before):
            return False
        grids = grids_of(step, target)
        ours, theirs = within_grids(rerun.value(step), match.value, grids)
        before = within_grids(before, match.value, grids)[0]
        change, now, was = (
            np.nan_to_num(measures.errors(*pair), nan=np.inf)
            for pair in ((ours, before), (ours, theirs), (before, theirs))
        )
        most = change >= _MOST_CHANGED * change.max()
        return bool(_FAR_CLOSER * now[most].mean(dtype=float) < was[most].mean(dtype=float))


def _is_linear(block: Block) -> bool:
    """Whether it is two layers with no activation between them."""
    steps = block.computing
    last = max((x.position for x in steps if x.role is Role.MIXES), default=0)
    plain = (x.role is Role.MIXES or x.scales or x.position > last for x in steps)
    fused = (x.operation and x.operation.after for x in steps if x.position < last)
    return block.depth == 2 and all(plain) and not any(fused)
