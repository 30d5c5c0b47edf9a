"""Gathers what one replay showed into a result."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping

from convcheck.diffing import wording
from convcheck.diffing.feeding import Feeder, Feeds, is_flag
from convcheck.diffing.output_verdicts import OutputVerdicts
from convcheck.layers import Precision
from convcheck.replay import collapse
from convcheck.replay.collapse import Collapse
from convcheck.replay.steps import Step
from convcheck.replay.walk import Replay
from convcheck.results.diff import DiffResult, Divergence, FedInput, LayerError, LayerNoise
from convcheck.running import measures
from convcheck.running.noise import RELATIVE

ONE_SAMPLE = "The batch sizes differ, so the first sample was compared."
_COARSEST_FIRST: tuple[Precision, ...] = ("integer", "half", "single")


def coarsest(precisions: Collection[Precision]) -> Precision:
    return min(precisions, key=_COARSEST_FIRST.index)


def result(
    replay: Replay,
    feeder: Feeder,
    feeds: Feeds,
    skipped: Collection[str],
    min_cosine: float,
    cosines: Mapping[str, float | None] | None = None,
) -> DiffResult:
    """The caller fills in the two models' names. `cosines` are over all samples, by output."""
    source, port = replay.pairing.source, replay.pairing.port
    partners = set(replay.outputs.values())
    unpaired = {
        "source": tuple(name for name in source.outputs if name not in replay.outputs),
        "converted": tuple(name for name in port.outputs if name not in partners),
    }
    noise = _noise(replay)
    collapses = list(collapse.find_all(replay.pairing))
    found = _in_layers(replay, collapses, feeder.is_dynamic(feeds.pairs))
    verdicts = OutputVerdicts(replay, feeder, feeds, cosines or {})
    verdicts.lost_after([each.join for each in collapses])
    if not found:
        found += verdicts.spoiled(noise, min_cosine)
    found += verdicts.misnamed(skipped)
    first = max((pair.source_shape for pair in feeds.pairs), key=len)
    return DiffResult(
        source="",
        converted="",
        precision=coarsest([feeder.source.precision, feeder.converted.precision]),
        inputs=feeds.pairs,
        outputs=verdicts.pairs,
        unpaired=unpaired,
        divergences=tuple(found),
        runs=(tuple(_fed(feeder, feeds, step) for step in source.inputs.values()),),
        samples=first[0] if len(first) > 1 and not feeds.batches else 1,
        layers=_own_errors(replay),
        noise=noise,
        matched_tensors=len({match.step for match in replay.equals if match.step.parents}),
        error_by_depth=_accumulated_errors(replay),
        notes=(
            *_notes(replay, feeder, feeds, unpaired["converted"], skipped),
            *wording.ruinous(noise),
        ),
        tolerance=replay.pairing.tolerance,
    )


def _in_layers(replay: Replay, collapses: Iterable[Collapse], dynamic: bool) -> list[Divergence]:
    """In the source's running order, and one for each layer and cause."""
    framework = replay.pairing.port.model.framework
    found = [(x.culprits[0], wording.describe(x, framework, dynamic)) for x in replay.faults]
    found += [(x.join, wording.collapsed(x)) for x in collapses]
    found.sort(key=lambda each: each[0].position)
    distinct: dict[tuple[str, str], Divergence] = {}
    for _, each in found:
        distinct.setdefault((each.source_layer, each.cause), each)
    return list(distinct.values())


def _fed(feeder: Feeder, feeds: Feeds, step: Step) -> FedInput:
    low, high = (
        (float(x) for x in (step.value.min(), step.value.max())) if step.value.size else (0, 0)
    )
    given = {*feeder.data, *(pair.source for pair in feeds.pairs if feeder.is_given(pair))}
    return FedInput(step.layer, step.value.shape, low, high, seeded=step.layer not in given)


def _own_errors(replay: Replay) -> tuple[LayerError, ...]:
    rows = [
        (x.step, LayerError(x.step.layer, x.target.layer, x.fit.relative, equal=True))
        for x in replay.equals
        if x.fit
    ]
    for fault in replay.faults:
        step, error = fault.culprits[0], measures.largest_error(fault.ours, fault.pair.value)[1]
        rows.append((step, LayerError(step.layer, fault.pair.target.layer, error, equal=False)))
    worst: dict[str, tuple[Step, LayerError]] = {}
    for step, row in sorted(rows, key=lambda each: (not each[1].equal, each[1].own_error or 0)):
        worst[row.source_layer] = step, row
    return tuple(row for _, row in sorted(worst.values(), key=lambda each: each[0].position))


def _accumulated_errors(replay: Replay) -> tuple[tuple[str, float | None], ...]:
    errors = {}
    matches = [*replay.equals, *(fault.pair for fault in replay.faults)]
    for match in sorted((x for x in matches if x.step.parents), key=lambda x: x.step.position):
        ours, theirs = match.step.value, match.value
        errors[match.step.layer] = (
            0.0 if theirs is ours else measures.largest_error(ours, theirs)[1]
        )
    return tuple(errors.items())


def _noise(replay: Replay) -> tuple[LayerNoise, ...]:
    worst: dict[str, LayerNoise] = {}
    fits = [(x.step.layer, x.fit) for x in replay.equals if x.fit and replay.pairing.rounds]
    for layer, fit in sorted(fits, key=lambda each: -each[1].loss):
        if fit.loss > RELATIVE["float32"]:
            worst.setdefault(layer, LayerNoise(layer, -20 * math.log10(fit.loss), fit.clipped))
    return tuple(worst.values())


def _notes(
    replay: Replay, feeder: Feeder, feeds: Feeds, extra: Collection[str], skipped: Collection[str]
) -> Iterator[str]:
    source = replay.pairing.source
    yield from (*feeder.source.notes, *feeder.converted.notes)
    if (feeder.source.precision, feeder.converted.precision) == ("integer", "single"):
        yield "The source is quantised and the port is not. The original model should come first."
    if source.recording.refusal:
        yield f"The source ran with its windows spelled out, as {source.recording.refusal}."
    for step in replay.unjudged:
        yield f"'{step.layer}' could not be judged past an earlier drift; mend that, and run again."
    if feeds.batches:
        yield ONE_SAMPLE
    for side, model in (("source", feeder.source), ("converted", feeder.converted)):
        paired = {getattr(pair, side) for pair in feeds.pairs}
        for given in (x for x in model.inputs if x.name not in paired):
            value = "was false" if is_flag(given) else "got seeded values"
            if given.name in (feeder.data if side == "source" else feeder.converted_data):
                value = "came from --data"
            yield f"The {side} model's input '{given.name}' has no partner, and {value}."
    for name in (name for name in source.outputs if name not in replay.outputs):
        if name in skipped or not feeder.whole:
            yield f"The source model's output '{name}' was not compared."
    for name in extra:
        yield f"The converted model's output '{name}' has no partner, and was not compared."
