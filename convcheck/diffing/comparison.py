"""Runs two models on one kind of input, and gathers what their tensors show into a result."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from convcheck.diffing import wording
from convcheck.diffing.coverage import Untested
from convcheck.diffing.feeding import Feeder, Feeds, is_flag
from convcheck.errors import ConvcheckError, about
from convcheck.formats.model import Model
from convcheck.onnx_graph.facts import Array
from convcheck.replay import divergence
from convcheck.replay.distance import Tolerance
from convcheck.replay.pairing import Pairing
from convcheck.replay.steps import Steps
from convcheck.results import DiffResult, InputPair, OutputPair
from convcheck.running.recording import Recording


class _Trial(NamedTuple):
    """One way to feed both models, and how their tensors then paired."""

    feeds: Feeds
    pairing: Pairing
    outputs: list[OutputPair]

    @property
    def agrees(self) -> bool:
        return bool(self.outputs) and all(pair.equal for pair in self.outputs)

    @property
    def equals(self) -> int:
        return sum(partner.equal for partner in self.pairing.partners.values())


class Outcome(NamedTuple):
    """A comparison's result, and what its input left untested."""

    result: DiffResult
    untested: Untested


class Comparison(NamedTuple):
    """Two models, how to make their inputs, and how close their tensors must be."""

    feeder: Feeder
    tolerance: Tolerance
    labels: tuple[str, str]

    @property
    def whole(self) -> bool:
        """Whether both run to their ends, as a Caffe net that is cut does not."""
        return not (self.feeder.source.cuts or self.feeder.converted.cuts)

    def outcome(self, plans: list[tuple[InputPair, ...]]) -> Outcome:
        """Under the plan that makes the two agree best."""
        best, failure, empty = None, None, False
        for plan in plans:
            try:
                trial = self._trial(self.feeder.feeds(plan))
            except ConvcheckError as error:
                failure = failure or error
                continue
            untested = Untested.of(trial.pairing.source, trial.pairing.converted)
            found = self._conclude(trial, untested)
            score = (trial.agrees, trial.equals, bool(found.divergence and found.divergence.proved))
            if best is None or score > best[0]:
                best = score, found, untested
                empty = not (trial.pairing.source.outputs or trial.pairing.converted.outputs)
            if trial.agrees or score[2]:
                break
        if best is None:
            raise failure or ConvcheckError("nothing could be compared")
        (_, equals, proved), result, untested = best
        if not (equals or proved or any(pair.max_abs_error is not None for pair in result.outputs)):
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
        return Outcome(result, untested)

    def _trial(self, feeds: Feeds) -> _Trial:
        batches = feeds.batches or (1, 1)
        with about(self.labels[0]):
            source = _run(self.feeder.source, feeds.source, batches[0])
        with about(self.labels[1]):
            converted = _run(self.feeder.converted, feeds.converted, batches[1])
        for a, b in self.feeder.names.items():
            if not any((a, b) == (p.source, p.converted) for p in feeds.pairs) and not (
                a in source.outputs and b in converted.outputs
            ):
                raise ConvcheckError(f"--pair {a}={b} names neither two inputs nor two outputs")
        pairing = Pairing(source, converted, self.tolerance)
        pairing.pair(feeds.pairs)
        return _Trial(feeds, pairing, pairing.outputs(self.feeder.names, self.whole))

    def _conclude(self, trial: _Trial, untested: Untested) -> DiffResult:
        pairing = trial.pairing
        parting = divergence.find(pairing, trial.outputs)
        found = parting and wording.describe(parting, self.feeder.converted.framework)
        unpaired = {
            "source": tuple(
                n for n in pairing.source.outputs if all(n != p.source for p in trial.outputs)
            ),
            "converted": tuple(
                n for n in pairing.converted.outputs if all(n != p.converted for p in trial.outputs)
            ),
        }
        return DiffResult(
            source=self.labels[0],
            converted=self.labels[1],
            equal=found is None,
            precision=self.tolerance.precision,
            inputs=trial.feeds.pairs,
            outputs=tuple(
                map(pairing.tolerance.without_excuse, trial.outputs) if found else trial.outputs
            ),
            unpaired=unpaired,
            divergence=found,
            matched_tensors=trial.equals,
            error_by_depth=pairing.by_depth(),
            notes=tuple(self._notes(trial, unpaired, untested)),
            tolerance=self.tolerance.given,
        )

    def _notes(
        self, trial: _Trial, unpaired: Mapping[str, tuple[str, ...]], untested: Untested
    ) -> Iterator[str]:
        feeds = trial.feeds
        yield from (*self.feeder.source.notes, *self.feeder.converted.notes)
        if top := self.feeder.positive_to:
            yield f"Signed inputs left some layer untested, so these lie between 0 and {top}."
        if untested.starved:
            yield (
                f"'{untested.starved.layer}' read one value throughout, so a drift there could"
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


def _run(model: Model, feeds: Mapping[str, Array], batch: int) -> Steps:
    """Every tensor of a model on these inputs; of a `batch` above 1, the first sample's."""
    shapes = {name: x.shape for name, x in feeds.items()}
    model = model.at(shapes)
    return Steps(model, Recording.joined(model.record(model.trace([shapes]), feeds, None)), batch)
