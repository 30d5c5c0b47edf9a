"""`diff`: feed both, pair their tensors, find and explain the first that differs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from convcheck import readers, request
from convcheck.compare import divergence, signatures
from convcheck.compare.blindness import Blindness
from convcheck.compare.distance import Yardstick
from convcheck.compare.feeding import Feeder, Feeds, is_flag
from convcheck.compare.pairing import Pairing
from convcheck.compare.sides import open_sides
from convcheck.compare.sides.side import Side
from convcheck.compare.steps import Recording
from convcheck.confirm import inputs
from convcheck.errors import ConvcheckError, about
from convcheck.layers import Input, Precision, known, spell
from convcheck.readers import FilePath, Source
from convcheck.results import DiffResult, InputPair, Layout, OutputPair

_MOST_PLANS = 8
_GROSS = 0.01
_COARSEST_FIRST: tuple[Precision, ...] = ("integer", "half", "single")


class _Trial(NamedTuple):
    feeds: Feeds
    pairing: Pairing
    outputs: list[OutputPair]

    @property
    def agrees(self) -> bool:
        return bool(self.outputs) and all(pair.equal for pair in self.outputs)

    @property
    def twins(self) -> int:
        return sum(partner.equal for partner in self.pairing.partners.values())


class _Outcome(NamedTuple):
    result: DiffResult
    blindness: Blindness

    def shows_more_than(self, other: _Outcome) -> bool:
        found, ours, theirs = self.result.divergence, self.blindness, other.blindness
        if found is None:
            return not ours.undefined and bool(
                theirs.undefined or (theirs.starved and not ours.starved)
            )
        # An input that the model was not made for can magnify rounding past the tolerance.
        errors = (pair.relative_error for pair in self.result.outputs)
        gross = any(error is None or error > _GROSS for error in errors)
        return found.proved or gross or bool(theirs.undefined)


def diff(
    source: Source,
    converted: Source,
    *,
    weights: FilePath | None = None,
    input_shapes: request.GivenShapes | None = None,
    data: inputs.Data = (),
    layout: Layout | None = None,
    pairs: Mapping[str, str] | None = None,
    tolerance: float | None = None,
    signature: str | None = None,
) -> DiffResult:
    """Whether a port computes what its source does; if not, where they part and why.

    `input_shapes` and `data` are in the source's names and layout. `weights` belong to the first
    of the two that is a prototxt. Without a `signature`, all that both models have are compared.
    Raises ConvcheckError if nothing could be compared.
    """
    asked, arrays = request.parse(input_shapes or {}), inputs.load(data)
    labels, openers = (readers.label(source), readers.label(converted)), []
    for model, label, wanted in zip((source, converted), labels, (asked, {}), strict=True):
        with about(label):
            is_caffe = readers.format_of(model) == "caffe"
            openers.append(open_sides(model, weights if is_caffe else None, wanted, dict(arrays)))
            weights = None if is_caffe else weights
    if weights:
        raise ConvcheckError("--weights goes with a Caffe prototxt")

    @lru_cache(maxsize=2)  # one model may be compared with each signature of the other
    def side(at: int, name: str) -> Side:
        with about(labels[at]):
            return openers[at][name]()

    def compare(ours: str, theirs: str) -> DiffResult:
        feeder = _feeder(side(0, ours), side(1, theirs), asked, arrays, pairs or {}, layout)
        return _compare(feeder, labels, tolerance)

    return signatures.compare_all(list(openers[0]), list(openers[1]), signature, compare)


def _compare(feeder: Feeder, labels: tuple[str, str], tolerance: float | None) -> DiffResult:
    """One signature of each model, on as many inputs as it takes to trust the verdict."""
    sides = (feeder.source, feeder.converted)
    precision = next(each for each in _COARSEST_FIRST if each in (side.precision for side in sides))
    comparison = _Comparison(feeder, Yardstick(precision, tolerance), labels)
    plans = list(islice(feeder.plans(), _MOST_PLANS))
    if not plans:
        ours, theirs = (", ".join(map(_describe, side.inputs)) or "none" for side in sides)
        raise ConvcheckError(
            f"nothing could be compared: the inputs do not correspond ({ours} against {theirs})"
        )
    outcome = comparison.outcome(plans)
    # Signed values may show nothing. Half precision would overflow on those of an image.
    tops = [1] if outcome.blindness.undefined else []
    if precision == "single":
        tops.append(255)
    for top in tops:
        if outcome.result.equal and outcome.blindness and not feeder.data:
            positive = comparison._replace(feeder=replace(feeder, positive_to=top))
            with suppress(ConvcheckError):
                if (again := positive.outcome(plans)).shows_more_than(outcome):
                    comparison, outcome = positive, again
    result, blindness = outcome
    # Padding that is right at an even size is often wrong at an odd one.
    grown = [plan for plan in islice(feeder.plans(grow=1), _MOST_PLANS) if plan not in plans]
    if result.equal and grown:
        with suppress(ConvcheckError):
            larger = comparison.outcome(grown).result
            result = result if larger.equal else larger
    if result.equal:
        _require_evidence(result, blindness, sides)
    if result.equal and feeder.unset_flags(result.inputs):
        return _with_flags_on(comparison, result)
    return result


def _with_flags_on(comparison: _Comparison, result: DiffResult) -> DiffResult:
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


def _require_evidence(result: DiffResult, blindness: Blindness, sides: Sequence[Side]) -> None:
    """Finding no drift is not yet finding the models equal."""
    if blindness.undefined:
        raise ConvcheckError(
            f"nothing could be compared from '{blindness.undefined.layer}' on, which gives NaN in"
            " both models; give an input that suits them as --data"
        )
    if cut := next((side for side in sides if side.not_run), None):
        raise ConvcheckError(
            f"no drift was found, but '{cut.not_run[0]}' could not be compared. {cut.notes[0]}"
        )
    if not result.outputs:
        note = next(side.notes[0] for side in sides if not side.whole)
        raise ConvcheckError(f"no drift was found, but no output could be compared. {note}")


def _describe(given: Input) -> str:
    return f"{given.name} {spell(given.dims and [n or '?' for n in given.dims])}"


def _feeder(
    source: Side,
    converted: Side,
    asked: request.Request,
    data: inputs.Named,
    pairs: Mapping[str, str],
    layout: Layout | None,
) -> Feeder:
    sizes = dict(request.fixed(request.match(asked, source.inputs)))
    if any(known(shape) is None for shape in sizes.values()):
        raise ConvcheckError("diff runs at one input size, not a range")
    loose = {x.name: (None,) * len(x.dims or ()) for x in source.inputs if source.resizable}
    arrays, _ = inputs.match(data, source.inputs, loose | sizes)
    return Feeder(
        source,
        converted,
        sizes | {name: x.shape for name, x in arrays.items()},
        arrays,
        pairs,
        layout,
    )


class _Comparison(NamedTuple):
    feeder: Feeder
    yardstick: Yardstick
    labels: tuple[str, str]

    @property
    def whole(self) -> bool:
        return self.feeder.source.whole and self.feeder.converted.whole

    def outcome(self, plans: list[tuple[InputPair, ...]]) -> _Outcome:
        """Under the plan that makes the two agree best."""
        best, failure, empty = None, None, False
        for plan in plans:
            try:
                trial = self._trial(self.feeder.feeds(plan))
            except ConvcheckError as error:
                failure = failure or error
                continue
            blindness = Blindness.of(trial.pairing.source, trial.pairing.converted)
            found = self._conclude(trial, blindness)
            score = (trial.agrees, trial.twins, bool(found.divergence and found.divergence.proved))
            if best is None or score > best[0]:
                best = score, found, blindness
                empty = not (trial.pairing.source.outputs or trial.pairing.converted.outputs)
            if trial.agrees or score[2]:
                break
        if best is None:
            raise failure or ConvcheckError("nothing could be compared")
        (_, twins, proved), result, blindness = best
        if not (twins or proved or any(pair.max_abs_error is not None for pair in result.outputs)):
            raise ConvcheckError(
                "nothing could be compared: no tensor of one model corresponds to one of the other"
            )
        if result.equal and not result.outputs and self.whole:
            if empty:
                raise ConvcheckError(
                    "no drift was found, but every output of both models is empty; give an input"
                    " in which they find something as --data"
                )
            raise ConvcheckError(
                "nothing could be compared: no outputs correspond; name two with --pair"
            )
        return _Outcome(result, blindness)

    def _trial(self, feeds: Feeds) -> _Trial:
        runs: list[Recording] = []
        sides = (self.feeder.source, self.feeder.converted)
        for at, (side, fed) in enumerate(zip(sides, (feeds.source, feeds.converted), strict=True)):
            with about(self.labels[at]):
                runs.append(side.record(fed))
            for step in runs[-1].steps:
                step.unrounded = side.unrounded(step.tensor)
            if feeds.batches:
                runs[-1].keep_first_sample(feeds.batches[at])
        for a, b in self.feeder.names.items():
            if not any((a, b) == (p.source, p.converted) for p in feeds.pairs) and not (
                a in runs[0].outputs and b in runs[1].outputs
            ):
                raise ConvcheckError(f"--pair {a}={b} names neither two inputs nor two outputs")
        pairing = Pairing(runs[0], runs[1], self.yardstick)
        pairing.pair(feeds.pairs)
        return _Trial(feeds, pairing, pairing.outputs(self.feeder.names, self.whole))

    def _conclude(self, trial: _Trial, blindness: Blindness) -> DiffResult:
        pairing = trial.pairing
        found = divergence.find(pairing, trial.outputs, self.feeder.converted.framework)
        unpaired = {
            "source": tuple(
                n for n in pairing.source.outputs if all(n != p.source for p in trial.outputs)
            ),
            "converted": tuple(
                n for n in pairing.converted.outputs if all(n != p.converted for p in trial.outputs)
            ),
        }
        return DiffResult(
            *self.labels,
            equal=found is None,
            precision=self.yardstick.precision,
            inputs=trial.feeds.pairs,
            outputs=tuple(
                map(pairing.yardstick.without_excuse, trial.outputs) if found else trial.outputs
            ),
            unpaired=unpaired,
            divergence=found,
            matched_tensors=trial.twins,
            error_by_depth=pairing.by_depth(),
            notes=tuple(self._notes(trial, unpaired, blindness)),
            tolerance=self.yardstick.tolerance,
        )

    def _notes(
        self, trial: _Trial, unpaired: Mapping[str, tuple[str, ...]], blindness: Blindness
    ) -> Iterator[str]:
        feeds = trial.feeds
        yield from (*self.feeder.source.notes, *self.feeder.converted.notes)
        if top := self.feeder.positive_to:
            yield f"Signed inputs left some layer untested, so these lie between 0 and {top}."
        if blindness.starved:
            yield (
                f"'{blindness.starved.layer}' read one value throughout, so a drift there could"
                " hide; --data gives a real input."
            )
        crossed = (p for p in trial.outputs if p.source != p.converted)
        for pair in (p for p in crossed if p.source in trial.pairing.converted.outputs):
            yield (
                f"The names are crossed: the source's '{pair.source}' is the converted model's"
                f" '{pair.converted}', not its '{pair.source}'."
            )
        if feeds.batches:
            yield "The batch sizes differ, so the first sample was compared."
        for side, model in (("source", self.feeder.source), ("converted", self.feeder.converted)):
            paired = {getattr(pair, side) for pair in feeds.pairs}
            for given in (x for x in model.inputs if x.name not in paired):
                value = "was false" if is_flag(given) else "got seeded values"
                if side == "source" and given.name in self.feeder.data:
                    value = "came from --data"
                yield f"The {side} model's input '{given.name}' has no partner, and {value}."
            for name in unpaired[side]:
                yield f"The {side} model's output '{name}' has no partner, and was not compared."
