"""Runs two models on one kind of input, and replays the source on the port's tensors."""

from __future__ import annotations

import gc
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from convcheck.diffing import findings, fixed_sizes, integer_inputs, own_inputs
from convcheck.diffing.coverage import Untested
from convcheck.diffing.feeding import Feeder, Feeds
from convcheck.diffing.fixed_sizes import Counterparts
from convcheck.diffing.input_pairs import Plan
from convcheck.diffing.readings import Reading, readings
from convcheck.errors import CannotRun, ConvcheckError, about, unknown
from convcheck.formats.model import Model
from convcheck.onnx_graph.facts import Array
from convcheck.replay.pairing import Pairing
from convcheck.replay.steps import Steps
from convcheck.replay.walk import Replay
from convcheck.results.diff import DiffResult
from convcheck.running.recording import Recording

_WORTH_COLLECTING = 2**26  # bytes of tensors


class Refused(ConvcheckError):
    """A model does not run on an input."""


class SourceRefused(Refused):
    """The source does not."""


class PortRefused(Refused):
    """The source does, and the port does not."""


class Criteria(NamedTuple):
    """What the user asked of the verdict."""

    labels: tuple[str, str]
    tolerance: float | None
    skipped: Collection[str]
    min_cosine: float
    several_signatures: bool  # a skipped output may then belong to another
    cosines: Mapping[str, float | None] | None = None  # over all samples, once they are known


class Outcome(NamedTuple):
    """A comparison's result, and what further runs need to know of it."""

    result: DiffResult
    untested: Untested
    integer_ranges: Mapping[str, range]
    counterparts: Counterparts
    readings: Mapping[str, Reading]  # only on the user's data


class Comparison(NamedTuple):
    """Two models, how to make their inputs, and what counts as equal."""

    feeder: Feeder
    criteria: Criteria

    def outcome(self, plans: list[Plan]) -> Outcome:
        """Under the plan that makes the two agree best."""
        outcomes, failure = [], None
        for plan in plans:
            try:
                outcome, size = self._outcome(self.feeder.feeds(plan))
            except ConvcheckError as error:
                failure = failure or error
                continue
            if size > _WORTH_COLLECTING and (len(plans) > 1 or self.feeder.is_dynamic(plan)):
                gc.collect()  # steps refer to each other, so their tensors would outlive the run
            outcomes.append(outcome)
            if all(each.proved for each in outcome.result.divergences):
                break
        if not outcomes:
            raise failure or ConvcheckError("nothing could be compared")
        return max(outcomes, key=lambda each: _agreement(each.result))

    def _outcome(self, feeds: Feeds) -> tuple[Outcome, int]:
        """Also gives the bytes that the run took."""
        feeder, criteria = self.feeder, self.criteria
        try:
            with about(criteria.labels[0]):
                source = run(feeder.source, feeds.source)
        except ConvcheckError as error:
            raise SourceRefused(str(error)) from None
        try:
            with about(criteria.labels[1]):
                port = run(feeder.converted, feeds.converted)
                if port.recording.refusal:  # what ran in its place is not what would be shipped
                    raise CannotRun(port.recording.refusal)
        except ConvcheckError as error:
            raise PortRefused(str(error)) from None
        self._require_names(feeds, source, port)
        pairing = Pairing(source, port, criteria.tolerance, feeds.batches or (1, 1))
        pairing.start(feeds.pairs)
        for pair in filter(feeder.differs, feeds.pairs):
            own_inputs.keep_apart(pairing, pair)
        replay = Replay(pairing, feeder.planner.names, criteria.skipped, feeder.whole)
        untested = Untested.of(replay)
        result = findings.result(
            replay, feeder, feeds, criteria.skipped, criteria.min_cosine, criteria.cosines
        )
        result = replace(
            result,
            source=criteria.labels[0],
            converted=criteria.labels[1],
            notes=(*result.notes, *untested.notes),
        )
        size = sum(step.value.nbytes for step in source.steps)
        on_data = feeder.data or feeder.converted_data
        return Outcome(
            result=result,
            untested=untested,
            integer_ranges=integer_inputs.ranges(source),
            counterparts=fixed_sizes.counterparts(pairing),
            readings=readings(replay, feeds.batches or (1, 1)) if on_data else {},
        ), size

    def _require_names(self, feeds: Feeds, source: Steps, port: Steps) -> None:
        inputs = [(pair.source, pair.converted) for pair in feeds.pairs]
        for a, b in self.feeder.planner.names.items():
            if (a, b) not in inputs and not (a in source.outputs and b in port.outputs):
                raise ConvcheckError(f"--pair {a}={b} names neither two inputs nor two outputs")
        for name in self.criteria.skipped:
            if name not in source.outputs and not self.criteria.several_signatures:
                raise ConvcheckError(f"--skip-output: {unknown('output', name, source.outputs)}")


def _agreement(result: DiffResult) -> tuple[int, bool, int]:
    proved = all(each.proved for each in result.divergences)
    return -len(result.divergences), proved, result.matched_tensors


def run(model: Model, feeds: Mapping[str, Array]) -> Steps:
    """Every tensor of a model on these inputs."""
    shapes = {name: x.shape for name, x in feeds.items()}
    model = model.at(shapes)
    return Steps(model, Recording.joined(model.record(model.trace([shapes]), feeds, None)))
