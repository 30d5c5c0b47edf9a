"""One run of the model as it is written, which measures each flagged layer on its way."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from convcheck import limits
from convcheck.checking.confirming import layer
from convcheck.checking.flags import Flag
from convcheck.errors import CannotRun
from convcheck.formats.model import Model
from convcheck.layers import Layer, Trace
from convcheck.onnx_graph.facts import Array, size_in_bytes
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.results.check import Confirmation
from convcheck.running import cost, inputs
from convcheck.running.recording import Recording
from convcheck.running.samples import Progress, Samples

_DEPTH_SAMPLES = 48  # points that fit across the plot of drift against depth


class RunOptions(NamedTuple):
    """What the user asked of every run."""

    samples: Samples
    pictures: bool  # also measure the heat maps and the drift by depth
    progress: Progress | None = None

    @property
    def data(self) -> Mapping[str, Array]:
        """What layers are measured on, by input name."""
        return self.samples.first


@dataclass
class ModelRun:
    """One run of the whole model and what was measured on its way, or why there was none."""

    model: Model
    trace: Trace
    feeds: Mapping[str, Array] = field(default_factory=dict)
    on_users_data: bool = False
    recording: Recording | None = None  # its tensors are the outputs of the `samples`
    failure: CannotRun | None = None
    samples: Sequence[Layer] = ()  # for the plot of drift against depth
    measured: dict[Flag, Confirmation] = field(default_factory=dict)
    why_not_measured: dict[Flag, str] = field(default_factory=dict)

    def release(self) -> None:
        """Free its tensors for the next run."""
        self.feeds, self.recording = {}, None


def run_model(model: Model, trace: Trace, flags: Sequence[Flag], options: RunOptions) -> ModelRun:
    """Run the model at the trace's size, which is where the flags show."""
    flags = [each for each in flags if layer.can_measure(each)]
    runnable = model.at(trace.probes[0])
    run = ModelRun(runnable, trace if runnable is model else runnable.trace(trace.probes))
    try:
        if options.pictures and flags and runnable.graph:
            run.samples = _depth_samples(runnable.graph, run.trace)
        run.feeds = inputs.feeds(model.inputs, trace.probes[0], options.data)
        run.on_users_data = all(x is options.data.get(name) for name, x in run.feeds.items())
        run.recording = _record_and_measure(run, flags, options.pictures)
    except CannotRun as error:
        run.failure, run.measured = error.with_traceback(None), {}
    return run


def _depth_samples(graph: OnnxGraph, trace: Trace) -> list[Layer]:
    """Layers spread over the model's depth, whose outputs take a quarter of the room at most."""
    layers = [each for each in graph.layers if not each.scope and each.key in graph.nodes]
    samples = layers[:: -(-len(layers) // _DEPTH_SAMPLES) or 1]
    room = cost.room_left(graph, trace, limits.TENSOR_MEMORY) // 4
    while sum(size_in_bytes(trace.tensors[each.key][0]) for each in samples) > room:
        samples = samples[1::2]
    return samples


def _record_and_measure(run: ModelRun, flags: Sequence[Flag], pictures: bool) -> Recording:
    """Measure each flag as soon as its operands exist, so that they need not be kept."""
    tensors = {each: name for each in flags if (name := run.model.tensor_of(each.site))}
    needs = {each: set(run.model.operands_to_record(name)) for each, name in tensors.items()}
    waiting: dict[str, set[Flag]] = {}  # by operand
    for each, names in needs.items():
        for name in names:
            waiting.setdefault(name, set()).add(each)
    operands: dict[str, Array] = {}

    def measure(flag: Flag, room: int) -> None:
        try:
            if operation := run.model.operation(tensors[flag], Recording(tensors=operands)):
                run.measured[flag] = layer.on_activations(flag, operation, room, pictures)
        except CannotRun as error:
            run.why_not_measured[flag] = str(error)
        for name in needs[flag]:
            waiting[name].discard(flag)
            if not waiting[name]:
                del operands[name]

    for each, names in needs.items():
        if not names:
            measure(each, limits.TENSOR_MEMORY)
    kept, sampled = Recording(), {each.tensor for each in run.samples}
    for piece in run.model.record(run.trace, run.feeds, sampled | waiting.keys()):
        kept.shapes |= piece.shapes
        kept.outputs |= piece.outputs
        kept.tensors |= {name: x for name, x in piece.tensors.items() if name in sampled}
        operands |= {name: x for name, x in piece.tensors.items() if name in waiting}
        in_use = sum(x.nbytes for x in {**run.feeds, **kept.outputs, **kept.tensors}.values())
        room = limits.TENSOR_MEMORY - in_use - piece.carried_bytes
        for name in piece.tensors:
            for each in [f for f in waiting.get(name, ()) if needs[f] <= operands.keys()]:
                measure(each, room)
    return kept
