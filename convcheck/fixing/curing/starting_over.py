"""Cures a model as it is, and again if its external data, functions or opset stand in the way."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from onnx import ModelProto

from convcheck.checking.measuring.bench import REFUSAL
from convcheck.checking.measuring.parts import Part
from convcheck.errors import CannotRun
from convcheck.fixing.curing.attempt import Attempt, Patient
from convcheck.onnx_graph import opsets
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.shape_rules import last_changed_in

_WIDELY_TAKEN = 11  # an older model is raised to this one, and a newer is lowered no further


def cure(patient: Patient) -> tuple[Attempt, Attempt]:
    """The attempt on the model as it is, and the one that left the fewest faults."""
    first = best = Attempt(patient)
    graph = patient.graph

    def again(proto: ModelProto) -> Attempt:
        other = Attempt(patient._replace(graph=OnnxGraph(proto, graph.weights), file=None))
        return min(best, other, key=_badness)

    if any(fault.trait == "external data" for _, fault in first.faults):
        graph = OnnxGraph(graph.source, replace(graph.weights, inline=True))
        best = Attempt(patient._replace(graph=graph, file=None))
    if graph.source is not graph.proto and any(not fault.layers for _, fault in best.faults):
        best = again(graph.proto)
    if best.faults and (opset := _opset_that_may_help(best)):
        try:
            best = again(opsets.changed(graph.proto, opset, first.before[0].subject.trace))
        except CannotRun as error:
            best.notes.append(f"Opset {opset} might help, but {error}.")
    return first, best


def _badness(attempt: Attempt) -> tuple[bool, int]:
    faults = [fault for _, fault in attempt.faults]
    return any(fault.is_of_opset for fault in faults), len(faults)


def _opset_that_may_help(attempt: Attempt) -> int | None:
    """The nearest at which some refusal goes, or else one that has the nodes for more forms."""
    refusals = [
        (x.bench, fault)
        for x, fault in attempt.faults
        if fault.trial.rule == REFUSAL and not fault.trait
    ]
    if refusals and attempt.patient.graph.opsets[""] < _WIDELY_TAKEN:
        return _WIDELY_TAKEN
    found = []
    distinct = {(bench, tuple(x.op for x in fault.layers)): fault for bench, fault in refusals}
    for (bench, _), fault in distinct.items():
        parts = _lowered(fault.trial.part, every_opset=not fault.layers)
        taken = (x for x in parts if bench.run(x, "at a lower opset").rule != REFUSAL)
        found += [part.graph.opsets[""] for part in [next(taken, None)] if part]
    return min(found, default=attempt.rewriter.needed_opset or None)


def _lowered(part: Part, *, every_opset: bool) -> Iterator[Part]:
    """The highest first. Unless at `every_opset`, only where one of its operators changes."""
    ops = {node.op for _, node in part.graph.nodes.values()}
    for opset in range(part.graph.opsets[""] - 1, _WIDELY_TAKEN - 1, -1):
        if every_opset or any(last_changed_in("", op, opset + 1) == opset + 1 for op in ops):
            try:
                yield replace(part, proto=opsets.changed(part.proto, opset, part.trace), file=None)
            except CannotRun:
                return
