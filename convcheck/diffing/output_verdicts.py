"""Judges the outputs end to end, for what no single layer shows."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from convcheck.diffing import wording
from convcheck.diffing.feeding import Feeder, Feeds
from convcheck.onnx_graph.facts import Array
from convcheck.replay import outputs
from convcheck.replay.blocks import descendants
from convcheck.replay.steps import Step
from convcheck.replay.walk import Replay
from convcheck.results.diff import Divergence, LayerNoise, OutputPair
from convcheck.running import measures
from convcheck.running.noise import RELATIVE

_FAR_OFF = 0.01  # an output's relative error


class OutputVerdicts:
    """Each pair of outputs with both models left to themselves, and what is wrong with them."""

    def __init__(
        self, replay: Replay, feeder: Feeder, feeds: Feeds, cosines: Mapping[str, float | None]
    ) -> None:
        self._replay, self._feeder, self._feeds = replay, feeder, feeds
        drifted = set(descendants([fault.pair.step for fault in replay.faults]))
        pairs = (_output_pair(replay, a, b, drifted) for a, b in replay.outputs.items())
        self.pairs = tuple(replace(x, cosine=cosines.get(x.source, x.cosine)) for x in pairs)

    def spoiled(self, noise: Sequence[LayerNoise], min_cosine: float) -> list[Divergence]:
        """Why an output is wrong though every layer replays equal. Its pair is marked unequal."""
        pairing = self._replay.pairing
        ruined = [x for x in self.pairs if x.cosine is not None and x.cosine < min_cosine]
        far_off = [x for x in self.pairs if (x.relative_error or 0) > _FAR_OFF]
        if far_off and not pairing.rounds and pairing.tolerance is None:
            # An error that is small in its layer, yet more than rounding, may end large.
            fits = [(match, match.fit.relative) for match in self._replay.equals if match.fit]
            match, error = max(fits, key=lambda each: each[1], default=(None, 0))
            if match and error > 2 * RELATIVE["float32"]:
                return self._blaming(far_off, wording.magnified(match, error, far_off[0]))
        if ruined and (self._feeder.data or self._feeder.converted_data):
            return self._blaming(
                ruined, wording.ruined(ruined[0], noise, pairing.source, min_cosine)
            )
        uneven = [x for x in self.pairs if self._is_uneven(x)]
        return self._blaming(uneven, wording.uneven(uneven[0])) if uneven else []

    def lost_after(self, joins: list[Step]) -> None:
        """An output that holds a collapsed branch is not equal, though it is within its grid."""
        outputs, later = self._replay.pairing.source.outputs, set(descendants(joins))
        self.pairs = tuple(
            replace(x, equal=False) if outputs[x.source] in later else x for x in self.pairs
        )

    def _blaming(self, wrong: list[OutputPair], found: Divergence) -> list[Divergence]:
        self.pairs = tuple(replace(x, equal=False) if x in wrong else x for x in self.pairs)
        return [found]

    def _is_uneven(self, pair: OutputPair) -> bool:
        """A port with a larger batch than the source's gets one sample throughout."""
        count = self._feeds.batches[1] if self._feeds.batches else 1
        y = self._replay.pairing.port.outputs[pair.converted].value
        if count == 1 or pair.source_shape == y.shape or not (y.ndim and y.size) or len(y) % count:
            return False
        samples = y.reshape(count, -1)
        return not measures.errors(samples, samples[0]).max() <= _FAR_OFF * measures.scale(y)

    def misnamed(self, skipped: Collection[str]) -> Iterator[Divergence]:
        """Each output that a caller who asks the port for it by name would not get."""
        pairing, paired = self._replay.pairing, self._replay.outputs
        for name in pairing.source.outputs:
            if name not in paired:
                if self._feeder.whole and name not in skipped:
                    yield wording.missing(name)
            elif (
                paired[name] != name
                and name in pairing.port.outputs
                and name not in self._feeder.planner.names
            ):
                yield wording.crossed(name, paired[name])


def _output_pair(replay: Replay, a: str, b: str, drifted: Collection[Step]) -> OutputPair:
    """End to end, with each model left to itself."""
    ours, theirs = replay.pairing.source.outputs[a], replay.pairing.port.outputs[b]
    shapes = ours.value.shape, theirs.value.shape
    match = outputs.end_to_end(replay.pairing, ours, theirs)
    if match is None or match.fit is None:
        return OutputPair(a, b, *shapes, equal=False, max_abs_error=None, relative_error=None)
    # Rounding that a deep net magnifies is no drift, so long as every layer replays equal.
    scores = ours.value.dtype.kind == "f" and ours.value.size > 0
    return OutputPair(
        a,
        b,
        *shapes,
        equal=match.equal or ours not in drifted,
        max_abs_error=match.fit.largest,
        relative_error=match.fit.relative,
        cosine=median_cosine(ours.value, match.value) if scores else None,
        top1_agreement=measures.top1_agreement(ours.value, match.value) if scores else None,
    )


def median_cosine(ours: Array, theirs: Array) -> float | None:
    rows = zip(np.atleast_2d(ours), np.atleast_2d(theirs), strict=True)
    cosines = [x for row in rows if (x := measures.centred_cosine(*row)) is not None]
    return float(np.median(cosines)) if cosines else None
