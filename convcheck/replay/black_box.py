"""Proves a cause where the port shows one output and nothing of how it got there."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from convcheck.formats.model import Model
from convcheck.geometry import Windows
from convcheck.layers import Precision, Trace
from convcheck.onnx_graph.facts import Array
from convcheck.replay import causes, placing
from convcheck.replay.pairing import Pairing
from convcheck.replay.steps import Steps
from convcheck.replay.suspect import Suspect
from convcheck.results.diff import InputPair
from convcheck.running.recording import Origin, Recording


class Cause(NamedTuple):
    """What the port did instead, as a rerun of the source has reproduced it."""

    name: str
    message: str
    tensor: str  # that the layer at fault makes
    ported: Windows | None


class BlackBox(Model):
    """A port that is known only by a recording."""

    def __init__(self, recording: Recording, precision: Precision) -> None:
        self._recording, self._precision = recording, precision

    @property
    def precision(self) -> Precision:
        return self._precision

    def record(
        self, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str] | None
    ) -> Iterator[Recording]:
        yield self._recording


def prove(
    source: Model, feeds: Mapping[str, Array], output: str, actual: Array, *, half: bool
) -> Cause | None:
    """`source` is a layer or two, of which the port made `actual`. Raises CannotRun."""
    trace = source.trace([{name: x.shape for name, x in feeds.items()}])
    ours = Steps(source, Recording.joined(source.record(trace, feeds, None)))
    step = ours.outputs[output]
    seen = Recording(feeds=feeds, output_tensors={output: output})
    for name, x in feeds.items():
        seen.add(name, x, Origin(name, "Input"))
    with np.errstate(over="ignore"):
        value = actual.astype(np.float16) if half and actual.dtype.kind == "f" else actual
    seen.add(output, value, Origin(step.layer, step.origin.op, reads=tuple(feeds)))
    theirs = Steps(BlackBox(seen, "half" if half else "single"), seen)
    pairing = Pairing(ours, theirs, tolerance=None, batches=(1, 1))
    pairing.start(InputPair(name, name, x.shape, x.shape, "same") for name, x in feeds.items())
    target = theirs.outputs[output]
    proof = causes.prove_specific(Suspect(pairing, target, placing.forced(pairing, step, target)))
    # A layer's input is not the model's, which a port may expect in another range.
    if proof is None or proof.hypothesis.cause == "input-scaling":
        return None
    found = proof.hypothesis
    return Cause(found.cause, found.message, found.culprit.tensor, found.ported)
