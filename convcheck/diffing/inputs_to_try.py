"""Compares two models on as many inputs as it takes to trust "equal"."""

from __future__ import annotations

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any

from convcheck.diffing import findings, fixed_sizes, other_sizes
from convcheck.diffing.all_samples import AllSamples
from convcheck.diffing.comparison import (
    Comparison,
    Criteria,
    Outcome,
    PortRefused,
    Refused,
    SourceRefused,
)
from convcheck.diffing.coverage import Untested
from convcheck.diffing.feeding import Feeder
from convcheck.diffing.given_data import Fitted
from convcheck.diffing.input_pairs import Growth, Plan
from convcheck.errors import ConvcheckError, about
from convcheck.formats.model import Model
from convcheck.layers import Input, spell
from convcheck.results.diff import DiffResult, Preprocessed
from convcheck.running.samples import Progress

_MOST_PLANS = 8  # ways to pair and lay out the inputs; each costs a run of both models
_LENGTH = 9
_MOST_FLAGS = 4  # that are also turned on one at a time
_BRIGHTEST = {"single": 255, "half": 16, "integer": 255}  # half precision would overflow on pixels


def compare_on_enough_inputs(
    data: Fitted, criteria: Criteria, progress: Progress | None = None
) -> DiffResult:
    """One signature of each model, on as many inputs as it takes to trust the verdict."""
    feeder = Feeder(data.planner, data.source.first, converted_data=data.converted.first)
    sides = (feeder.source, feeder.converted)
    plans = list(islice(feeder.planner.plans(), _MOST_PLANS))
    if not plans:
        ours, theirs = (", ".join(map(_describe, side.inputs)) or "none" for side in sides)
        raise ConvcheckError(
            f"nothing could be compared: the inputs do not correspond ({ours} against {theirs})"
        )
    # Of many samples it is the median cosine that counts, not that of the first.
    at_first = criteria._replace(min_cosine=-math.inf) if data.count > 1 else criteria
    try:
        runs = _Runs(Comparison(feeder, at_first), plans)
    except PortRefused:
        if found := _baked_batch(Comparison(feeder, at_first), plans[0]):
            return found
        raise
    runs.span_integers()
    runs.fill_gaps()
    runs.vary_sizes()
    runs.turn_flags_on()
    result = runs.on_all_samples(data, criteria, progress) if data.count > 1 else runs.merged()
    _require_evidence(result, runs.best.untested, sides)
    return replace(
        result,
        samples=data.count if feeder.data or feeder.converted_data else result.samples,
        preprocessing=tuple(_preprocessing(data)),
        notes=(*data.notes, *result.notes),
    )


def _baked_batch(comparison: Comparison, plan: Plan) -> DiffResult | None:
    """The drift of a port that refuses the example's batch, if it runs on one sample."""
    if single := comparison.feeder.planner.with_one_sample(plan):
        with suppress(Refused):
            runs = _Runs(comparison, [single])
            runs.vary_sizes()
            return None if (result := runs.merged()).equal else result
    return None


def _preprocessing(data: Fitted) -> Iterator[Preprocessed]:
    for name, steps in data.source.preprocessing.items():
        yield Preprocessed("source", name, steps)
    for name in data.converted.first:
        yield Preprocessed(
            "converted", name, data.converted.preprocessing.get(name, "its own data")
        )


class _Runs:
    """The results so far. Each further run starts from the input that has tested most."""

    def __init__(self, comparison: Comparison, plans: list[Plan]) -> None:
        self._comparison, self.best = comparison, comparison.outcome(plans)
        self._results, self._notes = [self.best.result], list[str]()

    def _with(self, **changes: Any) -> Comparison:
        return self._comparison._replace(feeder=replace(self._comparison.feeder, **changes))

    def _run(self, comparison: Comparison) -> Outcome:
        outcome = comparison.outcome([self.best.result.inputs])
        self._results.append(outcome.result)
        return outcome

    def span_integers(self) -> None:
        """The first run showed what they are used for."""
        feeder, known = self._comparison.feeder, self.best.integer_ranges
        given = {*feeder.data, *(x.source for x in self.best.result.inputs if feeder.is_given(x))}
        ranges = {name: each for name, each in known.items() if name not in given}
        # Where a model does not take the guessed ranges, the certain ones are still worth a run.
        certain = {name: each for name, each in ranges.items() if each.start == 0}
        for tried in filter(None, (ranges, certain) if certain != ranges else (ranges,)):
            spanning = self._with(integer_ranges=tried)
            with suppress(SourceRefused if tried == certain else Refused):
                self._comparison, self.best = spanning, self._run(spanning)
                return

    def fill_gaps(self) -> None:
        """Small signed values may show nothing, where positive or larger ones do."""
        if not self._comparison.feeder.seeds_floats(self.best.result.inputs):
            return
        brightest, untested = _BRIGHTEST[self.best.result.precision], self.best.untested
        tries = [
            *([self._with(positive_to=1)] if untested.undefined else []),
            self._with(positive_to=brightest),
            *([self._with(gain=brightest / 4)] if untested.unreached or untested.branch else []),
        ]
        for other in tries:
            if any((before := self.best.untested).gaps):
                with suppress(SourceRefused):
                    again = self._run(other)
                    # What glare makes a detector find says little of its thresholds.
                    if again.untested.gaps < before.gaps and not before.empty:
                        self._comparison, self.best = other, again

    def vary_sizes(self) -> None:
        feeder, plan = self._comparison.feeder, self.best.result.inputs
        if feeder.source.sized_by_example:  # so is its data; other sizes get seeded values
            feeder = replace(feeder, data={}, converted_data={})
        if not feeder.is_dynamic(plan):
            return
        for growth in other_sizes.growths(feeder.planner, plan):
            # A source that does not take all the changes at once may take some.
            alone = growth._replace(batch=None)
            tries = [growth, alone, alone._replace(width=alone.height), Growth(batch=growth.batch)]
            self._at_the_first_of(tries)
        # A recurrent state has its batch where another input has its length.
        lengths = (Growth(length=_LENGTH), Growth(batch=2, length=2))
        if feeder.planner.grown(plan, lengths[0]) != plan:
            self._at_the_first_of(lengths)

    def _at_the_first_of(self, growths: Sequence[Growth]) -> None:
        for growth in dict.fromkeys(growths):
            if self._at(growth):
                return

    def _at(self, growth: Growth) -> bool:
        """Whether the source could be run at that size."""
        usual = self.best
        plan = self._comparison.feeder.planner.grown(usual.result.inputs, growth)
        if plan is None or any(plan == each.inputs for each in self._results):
            return False
        sizes = ", ".join(spell(pair.source_shape) for pair in plan)
        try:
            outcome = self._with(data={}, converted_data={}).outcome([plan])
        except PortRefused as error:
            # After a fault that changes a size, the port's later layers may well not fit.
            if usual.result.equal:
                reason = str(error).removeprefix(f"{usual.result.converted}: ")
                found = fixed_sizes.refusal(usual.counterparts, reason, sizes)
                self._results.append(replace(usual.result, divergences=(found,), runs=()))
            return True
        except SourceRefused:
            return False
        if outcome.untested.gaps < usual.untested.gaps and not usual.untested.empty:
            self.best = usual._replace(untested=outcome.untested)
        result = fixed_sizes.explained(outcome.result, outcome.counterparts, usual.counterparts)
        found_there = (replace(x, message=f"At {sizes}: {x.message}") for x in result.divergences)
        self._results.append(replace(result, divergences=tuple(found_there)))
        return True

    def turn_flags_on(self) -> None:
        """A flag that both models take chooses between two branches, and either may drift."""
        names = self._comparison.feeder.unset_flags(self.best.result.inputs)
        alone = [[name] for name in names] if 1 < len(names) <= _MOST_FLAGS else []
        for chosen in filter(None, [names, *alone]):
            flags, equal = ", ".join(f"'{name}'" for name in chosen), self.merged().equal
            try:
                if not self._run(self._with(flags=chosen)).result.equal and equal:
                    self._notes.append(f"They are equal with {flags} false, and drift with true.")
            except ConvcheckError as error:
                self._notes.append(
                    f"They were compared only with {flags} false. With true, {error}."
                )

    def on_all_samples(
        self, data: Fitted, criteria: Criteria, progress: Progress | None
    ) -> DiffResult:
        """The outputs over every sample, with a replay of those on which they agree least."""
        gc.collect()  # steps refer to each other, so a replay's tensors outlive it
        first, seen = self.best, AllSamples(self._comparison, self.best, data, progress)
        criteria = criteria._replace(cosines=seen.cosines)
        ruined = any(x is not None and x < criteria.min_cosine for x in seen.cosines.values())
        for pick in seen.picks:
            if data.count <= data.source.batch and not (ruined or first.result.samples == 1):
                break  # the first replay had them all
            with about(f"sample {pick.label}"):
                plan = pick.feeder.plan_for_its_data(first.result.inputs)
                outcome = Comparison(pick.feeder, criteria).outcome([plan])
            found = (
                x if ruined else replace(x, message=f"On sample {pick.label}: {x.message}")
                for x in outcome.result.divergences
            )
            self._results.append(replace(outcome.result, divergences=tuple(found)))
            if outcome.untested.gaps < self.best.untested.gaps:
                self.best = outcome
            gc.collect()
        result = self.merged()
        differing = {x.source for each in self._results for x in each.outputs if not x.equal}
        outputs = (replace(x, equal=x.source not in differing) for x in result.outputs)
        return replace(
            result,
            outputs=tuple(map(seen.over_all, outputs)),
            notes=tuple(note for note in result.notes if note != findings.ONE_SAMPLE),
        )

    def merged(self) -> DiffResult:
        """The first run that drifts, with each layer that only a later one shows."""
        main = next((each for each in self._results if not each.equal), self.best.result)
        found = list(main.divergences)
        for result in self._results:
            known = {each.source_layer for each in found}
            proved = {each.source_layer: each for each in result.divergences if each.proved}
            found = [each if each.proved else proved.get(each.source_layer, each) for each in found]
            found += [each for each in result.divergences if each.source_layer not in known]
        order = {row.source_layer: at for at, row in enumerate(main.layers)}
        if len(found) > len(main.divergences):
            found.sort(key=lambda each: order.get(each.source_layer, len(order)))
        runs = dict.fromkeys(run for each in (main, *self._results) for run in each.runs)
        notes = (*main.notes, *self._notes)
        return replace(main, divergences=tuple(found), runs=tuple(runs), notes=notes)


def _require_evidence(result: DiffResult, untested: Untested, sides: Sequence[Model]) -> None:
    """Finding no drift is not yet finding the models equal, nor is finding no match a drift."""
    in_layers = any(each.max_abs_error is not None for each in result.divergences)
    measured = in_layers or any(
        x.max_abs_error is not None or x.worst_sample for x in result.outputs
    )
    proved = any(each.proved and each.converted_layer for each in result.divergences)
    if not (result.matched_tensors or measured or proved):
        raise ConvcheckError(
            "nothing could be compared: no tensor of one model corresponds to one of the other"
        )
    if not result.equal:
        return
    if untested.undefined:
        raise ConvcheckError(
            f"nothing could be compared from '{untested.undefined}' on, which gives NaN in"
            " both models; give an input that suits them as --data"
        )
    for model in (model for model in sides if model.cuts):
        beyond = (x.name for x in model.layers if model.graph and x.key not in model.graph.nodes)
        if name := next(beyond, None):
            raise ConvcheckError(
                f"no drift was found, but '{name}' could not be compared. {model.notes[0]}"
            )
    if not result.outputs:
        note = next((side.notes[0] for side in sides if side.cuts), "All were skipped.")
        raise ConvcheckError(f"no drift was found, but no output could be compared. {note}")
    if untested.blank:
        raise ConvcheckError(
            f"no drift was found, but this input shows nothing: '{untested.blank}' is empty or"
            " blank in both models; give an input in which they find something as --data"
        )


def _describe(given: Input) -> str:
    return f"{given.name} {spell(given.dims and [n or '?' for n in given.dims])}"
