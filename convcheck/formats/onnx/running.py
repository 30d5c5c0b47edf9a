"""Runs a whole ONNX model: once for its tensors, or many times for its outputs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING

from convcheck import limits
from convcheck.errors import CannotRun
from convcheck.formats.model import Runner
from convcheck.formats.onnx import number_types, origins
from convcheck.layers import Shapes, Trace
from convcheck.onnx_graph.facts import Array, size_in_bytes
from convcheck.onnx_graph.nodes import Node
from convcheck.running import graph_run
from convcheck.running.recording import Recording
from convcheck.running.repeated_run import RepeatedRun

if TYPE_CHECKING:
    from convcheck.formats.onnx.model import OnnxModel


def record(
    model: OnnxModel, trace: Trace, feeds: Mapping[str, Array], wanted: Collection[str] | None
) -> Iterator[Recording]:
    """See `Model.record`."""
    if wanted is not None:
        yield from graph_run.run(model.graph, trace, feeds, wanted)
        return
    recording = _every_tensor(model, trace, feeds)
    recording.feeds = feeds
    recording.tensors |= {**recording.outputs, **feeds}
    recording.output_tensors = {y.name: y.name for y in model.graph.proto.graph.output}
    origins.add_all(model.graph, recording, model.layer_name)
    yield recording


def _every_tensor(model: OnnxModel, trace: Trace, feeds: Mapping[str, Array]) -> Recording:
    """An ONNX file runs as stored if it can, since what a runtime makes of it is the point."""
    graph = model.graph
    nodes = [node for node in graph.root.nodes if node.op != "Constant"]
    read = {y.name for y in graph.proto.graph.output}.union(*map(Node.reads, nodes))
    facts = {
        y: trace.tensors["", y][0]
        for node in nodes
        for y in node.outputs
        if y in read or y == node.output
    }
    wanted = {y for y, fact in facts.items() if not number_types.is_packed(fact.dtype)}
    budget = limits.DIFF_MEMORY
    too_large = CannotRun(f"its tensors are over the budget of {budget / 2**30:g} GiB")
    if sum(size_in_bytes(facts[name]) for name in wanted) > budget:
        raise too_large

    def run(as_stored: bool) -> Recording:
        return Recording.joined(
            graph_run.run(
                graph, trace, feeds, wanted, as_stored=as_stored, budget=budget, keep_all=True
            )
        )

    try:
        recording = run(as_stored=model.framework is None)
    except CannotRun as refusal:
        recording = run(as_stored=False)
        recording.refusal = str(refusal)
    if not recording.tensors.keys() >= wanted:
        raise too_large
    return recording


def repeated(model: OnnxModel, shapes: Shapes) -> Runner:
    """See `Model.runner`."""
    trace, optimise = model.trace([shapes]), model.precision == "single"
    try:
        return RepeatedRun(model.graph, trace, as_stored=not model.framework, optimise=optimise)
    except CannotRun:
        return RepeatedRun(model.graph, trace, as_stored=False, optimise=optimise)
