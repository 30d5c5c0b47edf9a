"""Finds the layers that a toolchain gets wrong or refuses, in one model at one size."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from convcheck.checking.measuring import reference
from convcheck.checking.measuring.agreement import in_layout_of
from convcheck.checking.measuring.bench import Bench, Trial
from convcheck.checking.measuring.subject import Subject
from convcheck.onnx_graph.nodes import Node
from convcheck.replay.steps import is_constant

REFUSAL, DRIFT = "toolchain-refusal", "toolchain-drift"
_MOST_SEARCHES = 8  # for groups of layers that fail only together; each takes a dozen conversions
_MOST_CONFIRMATIONS = 3  # among like layers, before all of them count as right in place
_SMALL_GROUP = 8  # of which each layer is tried for whether it is needed

Group = tuple[Node, ...]  # in running order


class Fault(NamedTuple):
    """The fewest layers that fail by themselves. With none, it is the model as a whole."""

    layers: Group
    trial: Trial

    @property
    def is_of_opset(self) -> bool:
        return not self.layers and not self.trial.part.is_whole


class Search:
    """Making one does all the work. Read `whole`, `faults` and `notes`."""

    def __init__(self, bench: Bench, subject: Subject) -> None:
        self.bench, self.subject = bench, subject
        self.faults: list[Fault] = []
        self.notes: list[str] = []
        self.runs_dynamic = bench.toolchain.dynamic and subject.is_dynamic  # as a whole
        self.dynamic = False  # whether parts must keep their sizes open to show the fault
        self.unmeasured: set[Node] = set()  # layers that could not be run by themselves
        self._cleared: set[Node] = (
            set()
        )  # right in place, and wrong once a fault before is taken out
        self._trials: dict[Hashable, Trial | None] = {}
        self._kinds = self._distinct_layers() if len(subject.layers) > 1 else []
        # As a rule the whole model converts, so its layers need not wait for it.
        whole = subject.whole(dynamic=self.runs_dynamic)
        ran, first = bench.workers.both(
            partial(bench.job, whole, "the whole model"), self._run_first_of_each_kind
        )
        self.rounding = bench.rounding_in(first.values())
        self.whole = bench.judged(whole, *ran, rounding=None)
        if not self._plainly_explained(first):
            self._search(bench.judged(whole, *ran, self.rounding), first)
        self.faults.sort(key=self._position)

    def _plainly_explained(self, first: dict[Group, Trial]) -> bool:
        """The usual case, and the quickest: it is right once one kind of layer is taken out."""
        is_dynamic_drift = self.runs_dynamic and self.whole.rule
        suspects = self._suspects(first) if self.whole.rule and not is_dynamic_drift else []
        if len(suspects) != 1 or suspects[0][0].trial.rule != self.whole.rule:
            return False
        rest = self._trial(self._unblamed(suspects[0]))
        # With no rest, it may be the opset that is refused.
        if rest and rest.rule is None and (rest.agreement.is_plain or self.whole.rule == REFUSAL):
            self.faults += suspects[0]
        return bool(self.faults)

    def _search(self, whole: Trial, first: dict[Group, Trial]) -> None:
        self.whole, layers = self._fixed_if_need_be(whole), self.subject.layers
        if self.whole.rule and self._opset_is_refused():
            return
        if len(layers) == 1:
            self.faults += [Fault(tuple(layers), self.whole)] if self.whole.rule else []
            return
        for kind in self._suspects(self._run_first_of_each_kind() if self.dynamic else first):
            # A layer may fail only because it was cut out, so it must fail in its place too.
            if any(map(self._fails_in_place, kind[:_MOST_CONFIRMATIONS])):
                self.faults += kind
        self._search_the_rest()

    def _position(self, fault: Fault) -> int:
        return (
            self.subject.position[fault.layers[-1]] if fault.layers else len(self.subject.position)
        )

    def _fixed_if_need_be(self, whole: Trial) -> Trial:
        """A toolchain may take the model only once its sizes are fixed, which is no fault."""
        bench = self.bench
        if not (self.runs_dynamic and whole.rule):
            return whole
        fixed = bench.run(self.subject.whole(dynamic=False), "the whole model", self.rounding)
        if whole.rule == DRIFT:
            self.dynamic = fixed.rule != DRIFT
            return whole
        self.runs_dynamic = False
        if fixed.rule != REFUSAL:
            self.notes.append(f"{bench.title} takes it only at a fixed size: {whole.ending.words}.")
        return fixed

    def _opset_is_refused(self) -> bool:
        refused = self.whole.rule == REFUSAL
        trial = self.bench.refusal_of_opset(self.subject.graph.proto) if refused else None
        if trial:
            self.faults.append(Fault((), trial))
            self.unmeasured.update(self.subject.layers)
        return trial is not None

    def _distinct_layers(self) -> list[list[Group]]:
        """Like layers together, and those of one operator side by side."""
        subject, kinds = self.subject, dict[Hashable, list[Group]]()
        layers = set(subject.layers)
        groups: list[Group] = [
            (node,) for node in subject.layers if node not in self.subject.random
        ]
        # Padding belongs to the layer that reads it, and converters treat the two as one.
        pads = (node for node in subject.layers if node.op == "Pad")
        groups += [(pad, x) for pad in pads for x in subject.readers(pad)[:1] if x in layers]
        for group in groups:
            if likeness := subject.likeness(group):
                kinds.setdefault(likeness, []).append(group)
        return sorted(kinds.values(), key=lambda kind: kind[0][-1].op)

    def _run_first_of_each_kind(self) -> dict[Group, Trial]:
        return self._run_alone([kind[0] for kind in self._kinds])

    def _run_alone(self, groups: Sequence[Group]) -> dict[Group, Trial]:
        keys = {group: (frozenset(group), group[-1], self.dynamic) for group in groups}
        new = (group for group in groups if keys[group] not in self._trials)
        parts = {x: part for x in new if (part := self.subject.part(x, dynamic=self.dynamic))}
        trials = zip(parts, self.bench.run_each(list(parts.values())), strict=True)
        self._trials |= {keys[group]: trial for group, trial in trials}
        return {group: trial for group in groups if (trial := self._trials.get(keys[group]))}

    def _suspects(self, first: dict[Group, Trial]) -> list[list[Fault]]:
        """What fails by itself, like ones together. A refusal counts only if the whole has one."""
        kinds = []
        for kind in (kind for kind in self._kinds if kind[0] in first):
            rule = first[kind[0]].rule
            if rule == DRIFT or (rule and self.whole.rule == REFUSAL):
                kinds.append(kind)
            elif rule and len(kind[0]) == 1:
                self.unmeasured.update(node for (node,) in kind)
        drifting = [x for kind in kinds if first[kind[0]].rule == DRIFT for x in kind[1:]]
        own = first | self._run_alone(drifting)  # each has its own error
        faults = [[Fault(x, own.get(x, first[kind[0]])) for x in kind] for kind in kinds]
        alone = {x.layers[0] for kind in faults for x in kind if len(x.layers) == 1}
        least = (
            [x for x in kind if x.trial.rule and (len(x.layers) == 1 or alone.isdisjoint(x.layers))]
            for kind in faults
        )
        return sorted(filter(None, least), key=lambda kind: self._position(kind[0]))

    def _fails_in_place(self, fault: Fault) -> bool:
        """In the model cut after it, with the faults before it taken out."""
        layers, last = {*self._unblamed(self.faults), *fault.layers}, fault.layers[-1]
        if fault.trial.rule == REFUSAL:  # a toolchain may only refuse to end a model there
            last = next((reader for reader in self.subject.readers(last) if reader in layers), last)
        elif trial := self._right_after_faults(fault, layers):
            self._cleared.update(() if trial.rule else fault.layers)
            return trial.rule is not None
        trial = self._trial(layers, last)
        if trial is None or trial.rule == fault.trial.rule:
            return trial is not None
        # A refusal further up hides the answer, and the model fails in any case.
        return trial.rule == REFUSAL and self.whole.rule is not None

    def _right_after_faults(self, fault: Fault, layers: set[Node]) -> Trial | None:
        """Taking those out would leave it cut out, so it is judged on what they really give it."""
        subject, alone = self.subject, fault.trial.part
        drifting = {node for x in self.faults if x.trial.rule == DRIFT for node in x.layers}
        drifting |= self._cleared
        if not drifting.issuperset(map(subject.graph.root.producers.get, alone.inputs)):
            return None
        part = subject.giving([*alone.inputs, *alone.outputs], layers | drifting, self.dynamic)
        ending, outputs = self.bench.job(part or alone, "a layer in its place")
        if not part or ending.status != "outputs":
            return None
        feeds = {}
        for name, actual in zip(alone.inputs, outputs, strict=False):
            own = alone.values[name]
            x = in_layout_of(own, actual, self.bench.toolchain.moves_channels, strict=False)
            if x.shape != own.shape or not np.isfinite(x).all():
                return None
            feeds[name] = np.asarray(x, own.dtype, order="C")
        replayed = replace(alone, values=reference.run(alone.graph, feeds))
        return self.bench.judged(replayed, ending, outputs[len(feeds) :], self.rounding)

    def _search_the_rest(self) -> None:
        """Whatever fails once the known faults are taken out is one more."""
        if not (self.whole.rule or self._hiding):
            return
        for _ in range(_MOST_SEARCHES):
            rest = self._unblamed(self.faults)
            trial = self._trial(rest) if self.faults or self._hiding else self.whole
            # In a model that converts, a refusal comes from the cuts.
            if trial is None or trial.rule not in (DRIFT, self.whole.rule or DRIFT):
                break
            fault = self._smallest(rest, trial)
            if fault is None or (trial.rule == REFUSAL and not self._fails_in_place(fault)):
                self._note_that_more_may_fail()
                break
            self.faults.append(fault)
        else:
            self._note_that_more_may_fail()
        # A model that fails never passes for want of a layer to blame.
        if self.whole.rule not in (None, *(fault.trial.rule for fault in self.faults)):
            self.faults.append(Fault((), self.whole))

    def _note_that_more_may_fail(self) -> None:
        if self.faults:
            note = f"{self.bench.title} may fail on more layers; mend these, and check it again."
            self.notes.append(note)

    @property
    def _hiding(self) -> set[Node]:
        """The layers that keep the outputs from showing a fault: by chance, or by saturating."""
        producers, values = self.subject.graph.root.producers, self.subject.values
        outputs = () if self.whole.rule else self.whole.part.outputs
        blank = (name for name in outputs if name in values and is_constant(values[name]))
        return self.subject.random | {producers[name] for name in blank if name in producers}

    def _smallest(self, layers: list[Node], failing: Trial) -> Fault | None:
        """The fewest of these layers that still fail in the same way."""
        best = Fault((), failing)

        def fails(some: Sequence[Node], last: Node | None = None) -> bool:
            nonlocal best
            trial = self._trial(some, last)
            if trial and trial.rule == failing.rule:
                best = Fault(tuple(self.subject.before(last, some) if last else some), trial)
                return True
            return False

        count = bisect_left(range(len(layers) + 1), True, 1, key=lambda n: fails(layers[:n]))
        if not best.layers:
            return None
        layers, last = layers[:count], layers[count - 1]
        ends_here = fails(self.subject.before(last, layers), last)
        ending = partial(fails, last=last if ends_here else None)
        layers = list(best.layers)
        # Most groups are short, so the search for its start goes back from its end.
        length = 1
        while length < len(layers) and not ending(layers[-length:]):
            length *= 2
        lengths = range(length // 2 + 1, min(length, len(layers)))
        bisect_left(lengths, True, key=lambda n: ending(layers[-n:]))
        for node in best.layers[:-1] if len(best.layers) <= _SMALL_GROUP else ():
            ending([other for other in best.layers if other is not node])
        return best

    def _unblamed(self, faults: Collection[Fault]) -> list[Node]:
        blamed = self._hiding.union(self._cleared, *(fault.layers for fault in faults))
        return [node for node in self.subject.layers if node not in blamed]

    def _trial(self, layers: Collection[Node], last: Node | None = None) -> Trial | None:
        """None if those layers compute nothing but sizes."""
        if last:
            layers = self.subject.before(last, layers)
        key = frozenset(layers), last, self.dynamic
        if key not in self._trials:
            part = self.subject.part(layers, last, dynamic=self.dynamic)
            what = f"{len(layers)} of its layers"
            self._trials[key] = self.bench.run(part, what, self.rounding) if part else None
        return self._trials[key]
