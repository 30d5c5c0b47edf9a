"""Walks a source from its inputs to its outputs, and finds its tensors in a dump on the way."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, filterfalse, islice, product, takewhile
from math import inf, prod
from typing import NamedTuple

import numpy as np

from convcheck import limits
from convcheck.formats.dump.tensors import Tensor, plain_name
from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.replay import causes
from convcheck.replay.alignment import Alignment
from convcheck.replay.blocks import Block, whole_block
from convcheck.replay.dumps.catalogue import Catalogue, Likeness, distance
from convcheck.replay.dumps.judge import FUSED, Judge
from convcheck.replay.dumps.proving import DumpPairing
from convcheck.replay.fit import Fit
from convcheck.replay.pairing import CLEAN
from convcheck.replay.placing import UNRELATED
from convcheck.replay.rerun import Memory, Rerun
from convcheck.replay.steps import Step, Steps, is_constant
from convcheck.replay.suspect import Proof, Suspect
from convcheck.replay.walk import Fault
from convcheck.running.roles import Role

_JUDGED = 3  # of the nearest tensors, for one step
_MOST_PAIRS = 96  # tried for one step as the place of a fault, and twice that in all
_MOST_TARGETS = 24  # tensors that a cause may reproduce, where the place is not known
_FOLLOWED = 48  # steps after a pair, among which one must match
_MOST_PROVED = 2**24  # cells of a deep block, times its layers: each hypothesis runs all of it
_FEWEST_IN_ORDER = 5  # tensors, which chance would seldom put in running order
_CLEARLY = 0.7  # times an error


class Pair(NamedTuple):
    """A step of the source beside a tensor of the dump, whether or not they are equal."""

    step: Step
    tensor: Tensor
    alignment: Alignment
    theirs: Array  # in the source's layout
    ours: Array  # on the tensors that the dump has before it
    block: Block
    fit: Fit | None  # None for a fault

    @property
    def as_anchor(self) -> dict[Step, Array]:
        with np.errstate(invalid="ignore"):
            return {self.step: self.theirs.astype(self.ours.dtype, "C", copy=False)}

    @property
    def has_weights(self) -> bool:
        return any(x.role is Role.MIXES and "pool" not in x.op for x in self.block.steps)


class DumpReplay:
    """One comparison of a run with a dump. Making it does all the work."""

    def __init__(self, source: Steps, dump: Catalogue, judge: Judge, proves: bool = True) -> None:
        self.source, self.judge, self._dump, self._proves = source, judge, dump, proves
        self.pairs: dict[Step, Pair] = {}
        self.faults: dict[Step, Fault] = {}  # by the step of their pair
        self.taken: set[Tensor] = set()
        self.anchors = {step: step.value for step in source.steps if not step.parents}
        self.passed = set(self.anchors)  # the anchors, and all the steps that led to them
        self._outputs = set(source.outputs.values())
        self._memory = Memory()
        for step in source.inputs.values():
            self._take_copies(step.value)
        self._advance()
        while len(self.faults) < limits.DUMP_FAULTS and self._get_past_stall():
            self._advance()
        self._look_back()
        self._look_beyond()

    @property
    def equals(self) -> list[Pair]:
        return [pair for pair in self.pairs.values() if pair.fit]

    @property
    def left_over(self) -> list[Tensor]:
        return [tensor for tensor in self._dump.tensors if tensor not in self.taken]

    def candidates(self, step: Step, rerun: Rerun) -> Iterator[Likeness]:
        """The tensors that the step may be, the nearest first."""
        found = self._dump.nearest(rerun.value(step), self.taken)
        if step not in self._outputs:
            # An output's cells must be in its own order, and not only in that of an earlier tensor.
            theirs = {x for x in self._shapes_of_outputs(step) if len(x) > 1} - {step.value.shape}
            return (x for x in found if x.tensor.shape not in theirs)
        # An output has its axes swapped only if the whole dump has.
        usual = {x.alignment[:2] for x in self.pairs.values()}
        return (x for x in found if not x.alignment.swaps_axes or x.alignment[:2] in usual)

    def pair(self, step: Step, like: Likeness, rerun: Rerun) -> Pair:
        """Not yet judged."""
        theirs, ours = like.alignment.apply(self._dump.read(like.tensor)), rerun.value(step)
        block = whole_block(step, rerun.known)
        return Pair(step, like.tensor, like.alignment, theirs, ours, block, None)

    def rerun(self, supposed: Mapping[Step, Array] | None = None) -> Rerun:
        return Rerun(ChainMap(dict(supposed or {}), self.anchors), self._memory)

    # Matching

    def _ahead(self, deepest: float) -> Iterator[tuple[Step, int]]:
        """The steps not yet passed, each with the number of layers since the anchors."""
        depths: dict[Step, int] = {}
        for step in (x for x in self.source.steps if x not in self.anchors):
            before = (0 if x in self.anchors else depths[x] for x in step.parents)
            depths[step] = max(before) + (step.role is Role.MIXES)
            if depths[step] <= deepest and step not in self.passed:
                yield step, depths[step]

    def _advance(self) -> None:
        """Match all that lies within a fused block of the matches before it."""
        rerun = self.rerun()
        for step, _ in self._ahead(FUSED):
            if pair := self._match(step, rerun):
                self._accept(pair)
                rerun = self.rerun()

    def _match(self, step: Step, rerun: Rerun) -> Pair | None:
        for like in islice(self.candidates(step, rerun), _JUDGED):
            if like.error > UNRELATED:
                break
            pair = self.pair(step, like, rerun)
            if self._belongs_later(pair, like.error, rerun):
                continue
            fit = self.judge.fit(step, rerun, pair.theirs)
            if fit.equal and (step in self._outputs or not fit.vague):
                return pair._replace(fit=fit)
        return None

    def _belongs_later(self, pair: Pair, error: float, rerun: Rerun) -> bool:
        """Under noise, a tensor can pass for the one before its bias or its activation."""
        step = pair.step
        while error and len(later := [*step.followers]) == 1 and later[0].role is not Role.MIXES:
            step = later[0]
            if step.position > pair.step.position + _FOLLOWED or pair.step in self._outputs:
                break
            x = rerun.value(step)
            if x.shape != pair.ours.shape:
                break
            if distance(x, pair.theirs) < error * (1 if step.scales else _CLEARLY):
                return True
        return False

    def _accept(self, pair: Pair) -> None:
        assert pair.fit
        slight = pair.fit.excess > CLEAN and pair.block.depth <= 1 and not self.judge.rounds
        looks = self._proves and self.judge.tolerance is None and not self.source.rounds
        if slight and looks and (proof := causes.prove_slight(self._suspect(pair))):
            self._blame(pair, proof)
        else:
            self._anchor(pair)

    def _anchor(self, pair: Pair) -> None:
        # Going on from the source's own array lets its next step keep its recorded value too.
        same = pair.fit and not pair.fit.largest
        self.anchors[pair.step] = pair.ours if same else pair.as_anchor[pair.step]
        self.pairs[pair.step] = pair
        self.passed.update(pair.block.steps)
        self.taken.add(pair.tensor)
        # An output's own copy is kept for it, to show that its cells are in the right order.
        if not is_constant(pair.theirs):
            self._take_copies(pair.theirs, keep=self._shapes_of_outputs(pair.step))

    def _shapes_of_outputs(self, step: Step) -> set[Ints]:
        """Of those that are this tensor in another shape."""
        moved = [x for x in step.children if not x.computes]
        shapes = {x.value.shape for x in moved if x in self._outputs}
        return shapes.union(*map(self._shapes_of_outputs, moved))

    def _take_copies(self, x: Array, keep: set[Ints] | None = None) -> None:
        for like in takewhile(lambda each: not each.error, self._dump.nearest(x, self.taken)):
            if like.tensor.shape not in (keep or ()) and np.array_equal(
                like.alignment.apply(self._dump.read(like.tensor)), x, equal_nan=True
            ):
                self.taken.add(like.tensor)

    # Stalls

    def _get_past_stall(self) -> bool:
        """False if nothing more of the dump can be placed."""
        if not self.left_over or not any(self._ahead(inf)):
            return False
        # A fault lies before a pair after which later layers agree.
        near = self._pairs_to_try(FUSED)
        rerun = self.rerun()
        tried = (self.pair(step, like, rerun) for step, like in near)
        if pair := next(filter(self._is_supported, filterfalse(self._is_activated, tried)), None):
            self._diagnose(self._earliest(pair))
            return True
        # Or the dump leaves out many layers,
        matches = (self._match(step, rerun) for step, depth in self._ahead(inf) if depth > FUSED)
        if pair := next(filter(None, matches), None):
            self._accept(pair)
            return True
        # or no layer follows that could agree. A proof then shows the place as well.
        if self._blame_next_layer():
            return True
        if pair := self._best_guess(rerun):
            self._diagnose(self._earliest(pair))
        return pair is not None

    def _pairs_to_try(self, deepest: float) -> list[tuple[Step, Likeness]]:
        """The likeliest first: the nearest layer, a name in common, the dump's layout, values."""
        rerun, found = self.rerun(), []
        layouts = {x.alignment[:2] for x in self.pairs.values()}
        for step, depth in self._ahead(deepest):
            usual = (x for x in self.candidates(step, rerun) if not x.alignment.swaps_axes)
            for like in islice(usual, _MOST_PAIRS) if self._is_own(step) else ():
                shaped = len(like.tensor.shape) == 1 or like.alignment.keeps_axes(like.tensor.shape)
                hints = is_named(like.tensor, step), shaped, like.alignment[:2] in layouts
                order = depth, not hints[0], not hints[1], like.error - 0.1 * hints[2]
                found.append((order, step, like))
        found.sort(key=lambda each: each[0])
        return [(step, like) for _, step, like in found[: 2 * _MOST_PAIRS]]

    def _is_own(self, step: Step) -> bool:
        return step.computes or step in self._outputs

    def _is_supported(self, pair: Pair) -> bool:
        """Whether, going on from its tensor, a layer agrees, or a join with another branch."""
        if is_constant(pair.theirs):
            return False
        supposed = pair.as_anchor
        rerun, waiting = self.rerun(supposed), set(pair.step.children)
        for _ in range(_FOLLOWED):
            if not waiting:
                break
            waiting.remove(step := min(waiting, key=lambda x: x.position))
            block = whole_block(step, rerun.known)
            if step in self.anchors or block.depth > FUSED:
                continue
            waiting.update(step.children)
            later = self._match(step, rerun) if step.computes else None
            if later and later.fit and later.tensor is not pair.tensor and not later.fit.vague:
                joins = any(
                    x not in supposed and x not in pair.block.feeders for x in block.feeders
                )
                follows = (
                    block.depth or joins or _adds_its_input(pair, block)
                ) and later.theirs.any()
                # What agrees as well without the pair says nothing of it.
                if follows and not self.judge.fit(step, self.rerun(), later.theirs).equal:
                    return True
        return False

    def _earliest(self, pair: Pair) -> Pair:
        """The first tensor from which a fault's own follows, as a ReLU's does from its layer's."""
        rerun = self.rerun()
        for step in (x for x in pair.block.steps[:-1][-_FOLLOWED:] if x.computes):
            likes = islice(self.candidates(step, rerun), _MOST_PAIRS)
            for like in sorted(likes, key=lambda x: not is_named(x.tensor, step)):
                if like.tensor is pair.tensor or like.alignment.swaps_axes:
                    continue
                earlier = self.pair(step, like, rerun)
                if not self._is_activated(earlier) and self._gives(earlier, pair):
                    return earlier
        return pair

    def _is_activated(self, pair: Pair) -> bool:
        """Whether the next step would leave the tensor as it is, and so is likelier its maker."""
        rerun = self.rerun(pair.as_anchor)
        later = [x for x in pair.step.followers if x.role is Role.OTHER]
        return len(later) == 1 and np.array_equal(rerun.value(later[0]), pair.theirs)

    def _gives(self, earlier: Pair, pair: Pair) -> Fit | None:
        """The later pair's fit, if it is equal once the source goes on from the earlier."""
        known = {x: self.anchors[x] for x in pair.block.feeders}
        rerun = Rerun(known | earlier.as_anchor, self._memory)
        x = rerun.value(pair.step)
        if x.shape != pair.theirs.shape or distance(x, pair.theirs) > UNRELATED:
            return None
        fit = self.judge.fit(pair.step, rerun, pair.theirs)
        return fit if fit.equal and not fit.vague else None

    def _best_guess(self, rerun: Rerun) -> Pair | None:
        """The first step that a tensor is named for or resembles; or an output; or the next."""
        options = []
        for step, depth in self._ahead(inf):
            likes = islice(self.candidates(step, rerun), _MOST_PAIRS) if self._is_own(step) else ()
            for like in (x for x in likes if not x.alignment.swaps_axes):
                flat = len(like.tensor.shape) == 1
                if not (flat or like.alignment.keeps_axes(like.tensor.shape)):
                    continue
                if is_named(like.tensor, step) or _resembles(rerun.value(step), like):
                    options.append(((0, depth, like.error), step, like))
                elif step in self._outputs or depth <= 1:
                    options.append(
                        ((1 + (step not in self._outputs), depth, like.error), step, like)
                    )
        if not options:
            return None
        _, step, like = min(options, key=lambda each: each[0])
        # The tensor may be nearer still to a later step, as in a chain of residual blocks.
        rivals = (x for x in options if x[2].tensor is like.tensor and x[0][0] < 2)
        if not is_named(like.tensor, step):
            _, step, like = min(
                rivals,
                key=lambda x: (x[1] not in self._outputs, x[2].error),
                default=(0, step, like),
            )
        return self.pair(step, like, rerun)

    def _look_back(self) -> None:
        """Tensors left over inside a block that matched, whose end may have hidden a fault."""
        for pair in self.equals if self.left_over else ():
            rerun = Rerun({x: self.anchors[x] for x in pair.block.feeders}, self._memory)
            inner = [x for x in pair.block.steps[:-1] if x not in self.anchors]
            for step in inner:
                if found := self._match(step, rerun):
                    self.taken.add(found.tensor)
            for step in inner:
                rest = whole_block(pair.step, {*pair.block.feeders, step}).computing
                if not (step.computes and any(x.role is not Role.OTHER for x in rest)):
                    continue
                likes = islice(self.candidates(step, rerun), _JUDGED)
                tried = (self.pair(step, like, rerun) for like in likes)
                if hidden := next((x for x in tried if self._was_hidden(x, pair)), None):
                    self._blame(hidden, self._prove(hidden))
                    break

    def _look_beyond(self) -> None:
        """A tensor in an output's place that equals nothing: the port has a step more.

        That place is the output's name or, in a dump that is in running order, the very end.
        """
        places = {tensor: at for at, tensor in enumerate(self._dump.tensors)}
        in_order = len(self.pairs) >= _FEWEST_IN_ORDER and all(
            parent not in self.pairs or places[self.pairs[parent].tensor] <= places[pair.tensor]
            for pair in self.pairs.values()
            for parent in pair.block.feeders
        )
        for step in (x for x in self.source.outputs.values() if x in self.pairs):
            rerun = self.rerun()
            unnamed = in_order and not is_named(self.pairs[step].tensor, step)
            last = self._dump.tensors[-1] if unnamed else None
            likes = self.candidates(step, rerun)
            named = (x for x in likes if x.tensor is last or is_named(x.tensor, step))
            if self.pairs[step].fit and (like := next(named, None)):
                pair = self.pair(step, like, rerun)._replace(block=self.pairs[step].block)
                own = Rerun({x: self.anchors[x] for x in pair.block.feeders}, self._memory)
                if not self.judge.fit(step, own, pair.theirs).equal:
                    self._blame(pair, None)

    def _was_hidden(self, earlier: Pair, pair: Pair) -> bool:
        """Had the port undone the change, the source would fit worse with it, and not better."""
        if earlier.alignment.swaps_axes or distance(earlier.theirs, earlier.ours) == 0:
            return False
        if (
            earlier.theirs.shape == pair.theirs.shape
            and distance(earlier.theirs, pair.theirs) < 0.1
        ):
            return False
        fit = self._gives(earlier, pair)
        return bool(
            fit and pair.fit and fit.rms < _CLEARLY * pair.fit.rms and pair.fit.excess > CLEAN
        )

    # Causes

    def _diagnose(self, pair: Pair) -> None:
        """If no cause reproduces a fault, it may be two, and the dump may show the first."""
        proof = self._prove(pair)
        if proof or len(pair.block.computing) < 2 or not self._blame_next_layer(within=pair):
            self._blame(pair, proof)

    def _suspect(self, pair: Pair, exactly: bool = True) -> Suspect:
        """Unless `exactly`, the tensor may as well be that of a step next to the pair's."""
        pairing = self._pairing(pair.block.feeders, [(pair.tensor, self._dump.read(pair.tensor))])
        (target,) = pairing.targets
        match = pairing.match(pair.step, target, pairing.rerun(target), pair.alignment, False)
        known = match._replace(fit=pair.fit) if exactly else None
        return Suspect(pairing, target, known, layers=max(pair.block.depth, 1))

    def _pairing(self, feeders: Sequence[Step], shown: list[tuple[Tensor, Array]]) -> DumpPairing:
        return DumpPairing(self.judge, self.anchors, feeders, shown)

    def _prove(self, pair: Pair) -> Proof | None:
        if not (self._proves and is_provable(pair.block)):
            return None
        proof = causes.prove_specific(self._suspect(pair))
        if proof or pair.block.depth > 1 or pair.step in self._outputs | self.passed:
            return proof
        return causes.prove_specific(self._suspect(pair, exactly=False))

    def reproduces(self, pair: Pair, judge: Judge) -> bool:
        """Whether a cause explains a pair's whole error, under a stricter judge than its own."""
        pairing = DumpPairing(
            judge,
            {x: self.anchors[x] for x in pair.block.feeders},
            pair.block.feeders,
            [(pair.tensor, pair.theirs)],
        )
        (target,) = pairing.targets
        match = pairing.nearest(pair.step, target, pairing.rerun(target))
        suspect = Suspect(pairing, target, match, layers=max(pair.block.depth, 1))
        return is_provable(pair.block) and causes.prove_specific(suspect) is not None

    def _blame_next_layer(self, within: Pair | None = None) -> bool:
        """Try the causes on the layers just ahead, against any tensor that could be theirs."""
        steps = [x for x, _ in self._ahead(1) if not within or x in within.block.steps[:-1]]
        if not (steps and self._proves):
            return False
        rerun = self.rerun()
        sized = (like.tensor for step, like in self._pairs_to_try(1) if step in steps)
        shown = [(x, self._dump.read(x)) for x in islice(dict.fromkeys(sized), _MOST_TARGETS)]
        windows = (x for x in steps if x.role is Role.MIXES)
        shapes = dict.fromkeys(rerun.value(x).shape for x in windows)
        resized = (
            (tensor, self._dump.read(tensor).reshape(shape))
            for tensor, ours in product(self.left_over, shapes)
            for shape in _nearby_shapes(ours, tensor, self.source.model.channels_last)
        )
        shown = [*chain(shown, islice(resized, _MOST_TARGETS))]
        shown = [each for each in shown if not within or each[0] is not within.tensor]
        if not shown:
            return False
        feeders = dict.fromkeys(
            x for step in steps for x in whole_block(step, self.anchors).feeders
        )
        pairing = self._pairing(list(feeders), shown)
        suspect = Suspect(pairing, next(iter(pairing.targets)), rivals=list(pairing.targets))
        proof = causes.prove_specific(suspect)
        # A device may show a layer before its bias, which it then adds.
        if proof is None or (within and proof.hypothesis.cause == "missing-bias"):
            return False
        match = proof.match
        if match.step in self.passed:
            return False
        ours, block = rerun.value(match.step), whole_block(match.step, self.anchors)
        tensor = pairing.targets[match.target]
        self._blame(
            Pair(match.step, tensor, match.alignment, match.value, ours, block, None), proof
        )
        return True

    def _blame(self, pair: Pair, proof: Proof | None) -> None:
        """Note a fault, and go on from the dump's tensor."""
        rerun = self.rerun()
        if proof and proof.match.step not in self.passed:
            step, alignment = proof.match.step, proof.match.alignment
            block = whole_block(step, self.anchors)
            pair = Pair(
                step, pair.tensor, alignment, proof.match.value, rerun.value(step), block, None
            )
        match = proof.match if proof else self._suspect(pair).pair
        assert match
        layers = sorted(
            pair.block.computing, key=lambda x: (x.role is not Role.MIXES, "pad" in x.op)
        )
        culprits = [proof.hypothesis.culprit] if proof else layers or [pair.step]
        if proof or not self._follows_an_overflow(pair):
            self.faults[pair.step] = Fault(
                pair=match._replace(ours=pair.block, value=pair.theirs, fit=None),
                proof=proof,
                culprits=culprits,
                ours=pair.ours,
                operation=rerun.operation(culprits[0]),
                transposed_at=None,
            )
        self._anchor(pair._replace(fit=None))

    def _follows_an_overflow(self, pair: Pair) -> bool:
        return bool(self.faults) and any(
            np.isfinite(x.value).all() and not np.isfinite(self.anchors[x]).all()
            for x in pair.block.feeders
        )


def is_named(tensor: Tensor, step: Step) -> bool:
    """Whether a tensor has the name of the step's own, or of the output that it is."""
    outputs = (name for name, each in step.run.outputs.items() if each is step)
    return plain_name(tensor.name) in map(plain_name, (step.tensor, *outputs))


def is_provable(block: Block) -> bool:
    layers = sum(step.role is Role.MIXES for step in block.steps)
    work = layers * sum(step.value.size for step in block.steps)
    return block.depth <= FUSED or (layers <= _MOST_TARGETS and work <= _MOST_PROVED)


def _adds_its_input(pair: Pair, later: Block) -> bool:
    """As a residual block does. A gate that is multiplied by its own input does not count."""
    return bool(pair.block.depth) and not set(later.feeders).isdisjoint(pair.block.feeders)


def _resembles(ours: Array, like: Likeness) -> bool:
    """An offset in common must not make two tensors alike."""
    if ours.dtype.kind != "f" or not np.isfinite(ours).all() or is_constant(ours):
        return False
    return like.error < UNRELATED * distance(ours, np.broadcast_to(ours.mean(), ours.shape))


def _nearby_shapes(ours: Ints, tensor: Tensor, channels_last: bool) -> Iterator[Ints]:
    """Those that the tensor may have, if it is a layer's with a few windows more or fewer."""
    if not 3 <= len(ours) <= 5 or tensor.size == prod(ours):
        return
    channels, sizes = (ours[-1], ours[1:-1]) if channels_last else (ours[1], ours[2:])
    for change in product((1, -1, 0, 2, -2), repeat=len(sizes)):
        other = tuple(map(sum, zip(sizes, change, strict=True)))
        for shape in ((ours[0], channels, *other), (ours[0], *other, channels)):
            if min(shape) > 0 and tensor.shape in (shape, shape[1:], (prod(shape),)):
                yield shape
