"""Which of a dump's tensors are which of the source's, as far as that is known."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice, takewhile

import numpy as np

from convcheck.formats.dump.tensors import Tensor, plain_name
from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.replay.blocks import whole_block
from convcheck.replay.dumps.catalogue import Catalogue, Likeness, distance
from convcheck.replay.dumps.judge import Judge
from convcheck.replay.dumps.pairs import Pair
from convcheck.replay.fit import Fit
from convcheck.replay.placing import UNRELATED
from convcheck.replay.rerun import Memory, Rerun
from convcheck.replay.steps import Step, Steps, is_constant
from convcheck.running.roles import Role

JUDGED = 3  # of the nearest tensors, for one step
FOLLOWED = 48  # steps after a pair, among which one must match
CLEARLY = 0.7  # times an error
_NEXT_IN_ORDER = 4  # tensors: a layer's, and those of its bias and activation


class Matches:
    """The pairs so far. The source goes on from their tensors, which are its anchors."""

    def __init__(self, source: Steps, dump: Catalogue, judge: Judge) -> None:
        self.source, self.dump, self.judge = source, dump, judge
        self.pairs: dict[Step, Pair] = {}
        self.taken: set[Tensor] = set()
        self.layouts: set[tuple[Ints, Ints]] = set()  # of the pairs
        self.anchors = {step: step.value for step in source.steps if not step.parents}
        self.passed = set(self.anchors)  # the anchors, and all the steps that led to them
        self.outputs = set(source.outputs.values())
        self._memory = Memory()
        for step in source.inputs.values():
            self._take_copies(step.value)

    @property
    def equals(self) -> list[Pair]:
        return [pair for pair in self.pairs.values() if pair.fit]

    @property
    def left_over(self) -> list[Tensor]:
        return [tensor for tensor in self.dump.tensors if tensor not in self.taken]

    def candidates(self, step: Step, rerun: Rerun) -> Iterator[Likeness]:
        """The tensors that the step may be, the nearest first."""
        return self._allowed(step, self.dump.nearest(rerun.value(step), self.taken))

    def hinted(self, step: Step, rerun: Rerun) -> Iterator[Likeness]:
        """Those that its name or its place suggests, however far a fault has moved their values.

        Its place is just after the tensor that was matched last, if the dump is in running order.
        """
        latest = self.dump.places[next(reversed(self.pairs.values())).tensor] if self.pairs else -1
        following = self.dump.tensors[latest + 1 : latest + 1 + _NEXT_IN_ORDER]
        named = self.dump.by_name.get(plain_name(step.tensor), ())
        x = rerun.value(step)
        for tensor in dict.fromkeys([*named, *following]):
            if tensor.size == x.size and tensor not in self.taken:
                yield from self._allowed(step, self.dump.likenesses(x, tensor))

    def _allowed(self, step: Step, found: Iterable[Likeness]) -> Iterator[Likeness]:
        if step not in self.outputs:
            # An output's cells must be in its own order, and not only in that of an earlier tensor.
            theirs = {x for x in self._shapes_of_outputs(step) if len(x) > 1} - {step.value.shape}
            return (x for x in found if x.tensor.shape not in theirs)
        # An output has its axes swapped only if the whole dump has.
        return (x for x in found if not x.alignment.swaps_axes or x.alignment[:2] in self.layouts)

    def pair(self, step: Step, like: Likeness, rerun: Rerun) -> Pair:
        """Not yet judged."""
        theirs, ours = like.alignment.apply(self.dump.read(like.tensor)), rerun.value(step)
        block = whole_block(step, rerun.known)
        return Pair(step, like.tensor, like.alignment, theirs, ours, block, None)

    def rerun(self, supposed: Mapping[Step, Array] | None = None) -> Rerun:
        return Rerun(ChainMap(dict(supposed or {}), self.anchors), self._memory)

    def rerun_block(self, pair: Pair, supposed: Mapping[Step, Array] | None = None) -> Rerun:
        """From what the pair's block reads, whatever has been anchored since."""
        known = {x: self.anchors[x] for x in pair.block.feeders}
        return Rerun({**known, **(supposed or {})}, self._memory)

    def ahead(self, deepest: float) -> Iterator[tuple[Step, int]]:
        """The steps not yet passed, each with the number of layers since the anchors."""
        depths: dict[Step, int] = {}
        for step in (x for x in self.source.steps if x not in self.anchors):
            before = (0 if x in self.anchors else depths[x] for x in step.parents)
            depths[step] = max(before) + (step.role is Role.MIXES)
            if depths[step] <= deepest and step not in self.passed:
                yield step, depths[step]

    def match(self, step: Step, rerun: Rerun) -> Pair | None:
        for like in islice(self.candidates(step, rerun), JUDGED):
            if like.error > UNRELATED:
                break
            pair = self.pair(step, like, rerun)
            if self._belongs_later(pair, like.error, rerun):
                continue
            fit = self.judge.fit(step, rerun, pair.theirs)
            if fit.equal and (step in self.outputs or not fit.vague):
                return pair._replace(fit=fit)
        return None

    def gives(self, earlier: Pair, pair: Pair) -> Fit | None:
        """The later pair's fit, if it is equal once the source goes on from the earlier."""
        rerun = self.rerun_block(pair, earlier.as_anchor)
        x = rerun.value(pair.step)
        if x.shape != pair.theirs.shape or distance(x, pair.theirs) > UNRELATED:
            return None
        fit = self.judge.fit(pair.step, rerun, pair.theirs)
        return fit if fit.equal and not fit.vague else None

    def anchor(self, pair: Pair) -> None:
        # Going on from the source's own array lets its next step keep its recorded value too.
        same = pair.fit and not pair.fit.largest
        self.anchors[pair.step] = pair.ours if same else pair.as_anchor[pair.step]
        self.pairs[pair.step] = pair
        self.layouts.add(pair.alignment[:2])
        self.passed.update(pair.block.steps)
        self.taken.add(pair.tensor)
        # An output's own copy is kept for it, to show that its cells are in the right order.
        if not is_constant(pair.theirs):
            self._take_copies(pair.theirs, keep=self._shapes_of_outputs(pair.step))

    def _belongs_later(self, pair: Pair, error: float, rerun: Rerun) -> bool:
        """Under noise, a tensor can pass for the one before its bias or its activation."""
        step = pair.step
        while error and (later := _only_follower(step)) and later.role is not Role.MIXES:
            step = later
            if step.position > pair.step.position + FOLLOWED or pair.step in self.outputs:
                break
            x = rerun.value(step)
            if x.shape != pair.ours.shape:
                break
            if distance(x, pair.theirs) < error * (1 if step.scales else CLEARLY):
                return True
        return False

    def _shapes_of_outputs(self, step: Step) -> set[Ints]:
        """Of those that are this tensor in another shape."""
        moved = [x for x in step.children if not x.computes]
        shapes = {x.value.shape for x in moved if x in self.outputs}
        return shapes.union(*map(self._shapes_of_outputs, moved))

    def _take_copies(self, x: Array, keep: set[Ints] | None = None) -> None:
        for like in takewhile(lambda each: not each.error, self.dump.nearest(x, self.taken, 0)):
            if like.tensor.shape not in (keep or ()) and np.array_equal(
                like.alignment.apply(self.dump.read(like.tensor)), x, equal_nan=True
            ):
                self.taken.add(like.tensor)


def _only_follower(step: Step) -> Step | None:
    """A gate, as in x * sigmoid(x), counts as one step."""
    followers = sorted(step.followers, key=lambda x: x.position)
    if len(followers) == 2 and set(followers[1].parents) == {step, followers[0]}:
        return followers[1] if followers[0].role is not Role.MIXES else None
    return followers[0] if len(followers) == 1 else None
