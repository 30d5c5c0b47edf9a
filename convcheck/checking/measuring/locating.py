"""Finds the layers that a toolchain gets wrong or refuses, in one model at one size."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from functools import cache, partial

from convcheck.checking.measuring import flow, shrinking
from convcheck.checking.measuring.bench import DRIFT, REFUSAL, Bench, Trial
from convcheck.checking.measuring.ruling_out import ruled_out
from convcheck.checking.measuring.subject import Subject
from convcheck.checking.measuring.suspects import Suspects
from convcheck.checking.measuring.trials import Fault, Trials
from convcheck.onnx_graph.facts import numpy_type
from convcheck.onnx_graph.nodes import Node

_MOST_SEARCHES = 8  # for groups of layers that fail only together; each takes a dozen conversions
_MOST_CONFIRMATIONS = 3  # among like layers, before all of them count as right in place


class Search:
    """Making one does all the work. Read `whole`, `faults` and `notes`."""

    def __init__(self, bench: Bench, subject: Subject, layers_are_known: bool = False) -> None:
        """If the `layers_are_known` from a like size, none runs alone unless the whole differs."""
        self.bench, self.subject = bench, subject
        self.faults: list[Fault] = []
        self.notes: list[str] = []
        self._of_the_file: list[Fault] = []  # the search goes on in a copy that lacks their traits
        self.runs_dynamic = bench.toolchain.dynamic and subject.is_dynamic  # as a whole
        self.trials = Trials(bench, subject)
        self._suspects = Suspects(self.trials)
        self._cleared: set[Node] = set()  # right in place, but not if a fault before is taken out
        # As a rule the whole model converts, so its layers need not wait for it.
        whole = subject.whole(dynamic=self.runs_dynamic)
        run_whole = cache(partial(bench.job, whole, "the whole model"))
        if layers_are_known and not bench.judged(whole, *run_whole(), rounding=None).rule:
            self._suspects.dismiss_all()
        ran, alone = bench.workers.both(run_whole, self._suspects.first_of_each_kind)
        if subject.is_dynamic and not bench.toolchain.dynamic:
            self.notes.append(
                f"{bench.title} got the model with its sizes fixed, as it must in your conversion."
            )
        self.rounding = self.trials.rounding = bench.rounding_in(alone.values())
        self.whole = bench.judged(whole, *ran, rounding=None)
        if not self._plainly_explained():
            self._search(bench.judged(whole, *ran, self.rounding))
        if self._of_the_file:
            self.faults, self.whole = [*self._of_the_file, *self.faults], self._of_the_file[0].trial
        self.faults.sort(key=lambda x: subject.position[x.layers[-1]] if x.layers else -1)

    @property
    def unmeasured(self) -> set[Node]:
        """The layers that gave no output by themselves."""
        if any(fault.is_of_opset for fault in self.faults):
            return set(self.subject.layers)
        return self._suspects.refused()

    def _plainly_explained(self) -> bool:
        """The usual case, and the quickest: it is right once one kind of layer is taken out."""
        rule = self.whole.rule
        if not rule or self.runs_dynamic or self.whole.part.weights.are_external:
            return False
        suspects = self._suspects.by_kind(with_refusals=rule == REFUSAL)
        if len(suspects) != 1 or suspects[0][0].trial.rule != rule:
            return False
        rest = self.trials.together(self._unblamed(suspects[0]))
        # With no rest, it may be the opset that is refused.
        if rest and rest.rule is None and (rest.agreement.is_plain or rule == REFUSAL):
            self.faults += suspects[0]
        return bool(self.faults)

    def _search(self, whole: Trial) -> None:
        self.whole, layers = (
            self._fixed_if_need_be(self._inline_if_need_be(whole)),
            self.subject.layers,
        )
        is_refused = self.whole.rule == REFUSAL
        if is_refused and (trial := self.bench.refusal_of_opset(self.subject.graph.proto)):
            self.faults.append(Fault((), trial))
        elif len(layers) == 1:
            self.faults += [Fault(tuple(layers), self.whole)] if self.whole.rule else []
        else:
            if not self.whole.agreement.is_plain and self.bench.precision == "float32":
                self._suspects.tell_all_apart()
            for kind in self._suspects.by_kind(with_refusals=is_refused):
                # A layer may fail only because it was cut out, so it must fail in its place too.
                if any(map(self._fails_in_place, kind[:_MOST_CONFIRMATIONS])):
                    self.faults += kind
            self._search_the_rest()

    def _inline_if_need_be(self, whole: Trial) -> Trial:
        """Not every toolchain reads weights from a second file."""
        if not (whole.rule and whole.part.weights.are_external):
            return whole
        inline = self.bench.run(whole.part.with_weights_inline(), "the whole model", self.rounding)
        if inline.rule != whole.rule and inline.rule != REFUSAL:
            self._of_the_file.append(Fault((), whole, "external data"))
        return inline

    def _fixed_if_need_be(self, whole: Trial) -> Trial:
        """To need fixed sizes is no fault in a converter, whose user can name them."""
        bench = self.bench
        if not (self.runs_dynamic and whole.rule):
            return whole
        part = replace(self.subject.whole(dynamic=False), weights=whole.part.weights)
        fixed = bench.run(part, "the whole model", self.rounding)
        if whole.rule == DRIFT:
            self.trials.dynamic = fixed.rule != DRIFT
            return whole
        self.runs_dynamic = False
        if fixed.rule != REFUSAL and not bench.toolchain.converts:
            self._of_the_file.append(Fault((), whole, "open sizes"))
        elif fixed.rule != REFUSAL:
            self.notes.append(f"{bench.title} takes it only at a fixed size: {whole.ending.words}.")
        return fixed

    def _fails_in_place(self, fault: Fault) -> bool:
        """In the model cut after it, with the faults before it taken out."""
        if ruled_out(fault, self.whole, self.bench.precision):
            return False
        layers, last = {*self._unblamed(self.faults), *fault.layers}, fault.layers[-1]
        if fault.trial.rule == REFUSAL:  # a toolchain may only refuse to end a model there
            last = next((reader for reader in self.subject.readers(last) if reader in layers), last)
        elif trial := self._right_after_faults(fault, layers):
            self._cleared.update(() if trial.rule else fault.layers)
            return trial.rule is not None
        trial = self.trials.together(layers, last)
        if trial is None or trial.rule == fault.trial.rule:
            return trial is not None
        # A refusal further up hides the answer, and the model fails in any case.
        return trial.rule == REFUSAL and self.whole.rule is not None

    def _right_after_faults(self, fault: Fault, layers: set[Node]) -> Trial | None:
        """Taking those out would leave it cut out, so it is judged on what they really give it."""
        kept = self._cleared.union(*(x.layers for x in self.faults if x.trial.rule == DRIFT))
        alone, producers = fault.trial.part, self.subject.graph.root.producers
        follows = kept.issuperset(map(producers.get, alone.inputs))
        return self.trials.on_what_it_gets(alone, layers | kept) if follows else None

    def _search_the_rest(self) -> None:
        """Whatever fails once the known faults are taken out is one more."""
        if not (self.whole.rule or self._hiding):
            return
        for _ in range(_MOST_SEARCHES):
            rest = self._unblamed(self.faults)
            trial = self.trials.together(rest) if self.faults or self._hiding else self.whole
            # In a model that converts, a refusal comes from the cuts.
            if trial is None or trial.rule not in (DRIFT, self.whole.rule or DRIFT):
                break
            fault = shrinking.smallest(self.trials, rest, trial)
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
        """The layers that keep outputs from showing a fault: by chance, or by telling little."""
        subject, found = self.subject, set[Node]()
        values, unsure = subject.values, self.whole.agreement.unsure

        def tells_little(name: str) -> bool:
            is_whole_numbers = name in values and numpy_type(values.facts[name].dtype).kind != "f"
            return is_whole_numbers or values.is_blank(name) or name in unsure

        if not self.whole.rule:
            outputs, root = self.whole.part.outputs, subject.graph.root
            found = flow.leading_to(root, outputs, lambda name: not tells_little(name))
        return subject.random | found.intersection(subject.layers)

    def _unblamed(self, faults: Collection[Fault]) -> list[Node]:
        blamed = self._hiding.union(self._cleared, *(fault.layers for fault in faults))
        return [node for node in self.subject.layers if node not in blamed]
