"""Compares two models on as many inputs as it takes to trust "equal"."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from convcheck.diffing.comparison import Comparison, Outcome
from convcheck.diffing.coverage import Untested
from convcheck.diffing.feeding import Feeder
from convcheck.errors import ConvcheckError
from convcheck.formats.model import Model
from convcheck.layers import Input, Precision, spell
from convcheck.replay.distance import Tolerance
from convcheck.results import DiffResult

_MOST_PLANS = 8  # ways to pair and lay out the inputs; each costs a run of both models
_BEYOND_ROUNDING = 0.01  # an output's relative error that no unsuitable input explains
_COARSEST_FIRST: tuple[Precision, ...] = ("integer", "half", "single")


def compare_on_enough_inputs(
    feeder: Feeder, labels: tuple[str, str], tolerance: float | None
) -> DiffResult:
    """One signature of each model, on as many inputs as it takes to trust the verdict."""
    sides = (feeder.source, feeder.converted)
    precision = next(each for each in _COARSEST_FIRST if each in (side.precision for side in sides))
    comparison = Comparison(feeder, Tolerance(precision, tolerance), labels)
    plans = list(islice(feeder.plans(), _MOST_PLANS))
    if not plans:
        ours, theirs = (", ".join(map(_describe, side.inputs)) or "none" for side in sides)
        raise ConvcheckError(
            f"nothing could be compared: the inputs do not correspond ({ours} against {theirs})"
        )
    outcome = comparison.outcome(plans)
    # Signed values may show nothing. Half precision would overflow on those of an image.
    tops = [1] if outcome.untested.undefined else []
    if precision == "single":
        tops.append(255)
    for top in tops:
        if outcome.result.equal and outcome.untested and not feeder.data:
            positive = comparison._replace(feeder=replace(feeder, positive_to=top))
            with suppress(ConvcheckError):
                if _shows_more(again := positive.outcome(plans), outcome):
                    comparison, outcome = positive, again
    result, untested = outcome
    # Padding that is right at an even size is often wrong at an odd one.
    grown = [plan for plan in islice(feeder.plans(grow=1), _MOST_PLANS) if plan not in plans]
    if result.equal and grown:
        with suppress(ConvcheckError):
            larger = comparison.outcome(grown).result
            result = result if larger.equal else larger
    if result.equal:
        _require_evidence(result, untested, sides)
    if result.equal and feeder.unset_flags(result.inputs):
        return _with_flags_on(comparison, result)
    return result


def _shows_more(again: Outcome, before: Outcome) -> bool:
    """Whether a run on another input found a drift to be believed, or left less untested."""
    found, now, then = again.result.divergence, again.untested, before.untested
    if found is None:
        return not now.undefined and bool(then.undefined or (then.starved and not now.starved))
    # An input that the model was not made for can magnify rounding past the tolerance.
    errors = (pair.relative_error for pair in again.result.outputs)
    large = any(error is None or error > _BEYOND_ROUNDING for error in errors)
    return found.proved or large or bool(then.undefined)


def _with_flags_on(comparison: Comparison, result: DiffResult) -> DiffResult:
    """A flag that both models take chooses between two branches, and either may drift."""
    flags = ", ".join(f"'{name}'" for name in comparison.feeder.unset_flags(result.inputs))
    turned_on = comparison._replace(feeder=replace(comparison.feeder, flags=True))
    try:
        other = turned_on.outcome([result.inputs]).result
    except ConvcheckError as error:
        note = f"They were compared only with {flags} false. With true, {error}."
        return replace(result, notes=(*result.notes, note))
    if other.equal:
        return result
    note = f"They are equal with {flags} false, and drift with true."
    return replace(other, notes=(*other.notes, note))


def _require_evidence(result: DiffResult, untested: Untested, sides: Sequence[Model]) -> None:
    """Finding no drift is not yet finding the models equal."""
    if untested.undefined:
        raise ConvcheckError(
            f"nothing could be compared from '{untested.undefined.layer}' on, which gives NaN in"
            " both models; give an input that suits them as --data"
        )
    for model in (model for model in sides if model.cuts):
        beyond = (x.name for x in model.layers if model.graph and x.key not in model.graph.nodes)
        if name := next(beyond, None):
            raise ConvcheckError(
                f"no drift was found, but '{name}' could not be compared. {model.notes[0]}"
            )
    if not result.outputs:
        note = next(side.notes[0] for side in sides if side.cuts)
        raise ConvcheckError(f"no drift was found, but no output could be compared. {note}")


def _describe(given: Input) -> str:
    return f"{given.name} {spell(given.dims and [n or '?' for n in given.dims])}"
