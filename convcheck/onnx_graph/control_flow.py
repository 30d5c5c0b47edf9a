"""Traces If, Loop and Scan, from what their subgraphs give."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import repeat

from convcheck.layers import Fact
from convcheck.onnx_graph import facts
from convcheck.onnx_graph.columns import Column, Misfits, per_probe
from convcheck.onnx_graph.facts import UNKNOWN
from convcheck.onnx_graph.nodes import Node, Scope

_MODERN_SCAN_OPSET = 9  # before it, Scan had a batch axis and took the sequences' lengths
_ELSE, _THEN = 0, 1


@dataclass
class Traced:
    """The outputs of a subgraph, or of a node that has subgraphs."""

    outputs: list[Column]
    misfits: Misfits = field(default_factory=dict)
    idle: dict[str, set[int]] = field(default_factory=dict)  # by branch: probes that skip it


@dataclass(frozen=True)
class ControlFlow:
    """The rules for nodes with subgraphs. `trace_body` traces a subgraph from its inputs."""

    trace_body: Callable[[Scope, Iterable[Column]], Traced]
    probes: int
    opset: int

    def trace(self, node: Node, operands: list[Column]) -> Traced:
        """A node's outputs. Those of an unknown operator stay unknown, but its layers are sized."""
        if node.op == "If" and operands and node.bodies.keys() == {"then_branch", "else_branch"}:
            return self._if(node, self._per_probe(operands[0]))
        body = node.bodies.get("body")
        if node.op == "Loop" and body:
            return self._loop(body, operands)
        if node.op == "Scan" and body and self.opset >= _MODERN_SCAN_OPSET:
            return self._scan(node, body, operands)
        for other in node.bodies.values():
            self.trace_body(other, [])
        return Traced(outputs=[])

    def _per_probe(self, column: Column) -> Column:
        return per_probe(column, self.probes)

    def _if(self, node: Node, condition: Column) -> Traced:
        """At each probe, what holds in every branch that may be taken and that fits."""
        branches = [node.bodies["else_branch"], node.bodies["then_branch"]]
        traced = [self.trace_body(branch, []) for branch in branches]
        pairs = [
            list(map(self._per_probe, pair))
            for pair in zip(traced[_ELSE].outputs, traced[_THEN].outputs, strict=False)
        ]
        result = Traced(outputs=[[] for _ in pairs])
        for probe, fact in enumerate(condition):
            possible = [_ELSE, _THEN]
            if fact.value:
                possible = [_THEN if fact.value[0] else _ELSE]
            running = [side for side in possible if probe not in traced[side].misfits]
            if not running:
                result.misfits[probe] = traced[possible[0]].misfits[probe]
            for side in {_ELSE, _THEN}.difference(running):
                result.idle.setdefault(branches[side].path, set()).add(probe)
            for column, pair in zip(result.outputs, pairs, strict=True):
                found = [pair[side][probe] for side in running] or [UNKNOWN]
                column.append(facts.either(found[0], found[-1]))
        return result

    def _loop(self, body: Scope, operands: list[Column]) -> Traced:
        """Its body takes a counter and a condition before the state, and gives a condition."""
        counters = [[facts.of_type(value.type)] for value in body.proto.input[:2]]
        state, gathered, misfits = self._iterate(
            body, operands[2:], inputs_before=counters, outputs_before=1
        )
        stacked = [[_with_axis(fact, 0, None) for fact in column] for column in gathered]
        return Traced(outputs=state + stacked, misfits=misfits)

    def _scan(self, node: Node, body: Scope, operands: list[Column]) -> Traced:
        """Its body takes the state, and then one slice of each scanned input."""
        count = node.attributes.get("num_scan_inputs")
        if not isinstance(count, int) or not 0 < count <= len(operands):
            raise node.malformed(f"num_scan_inputs is {count}")
        scanned = operands[-count:]
        input_axes = node.attributes.get("scan_input_axes") or [0] * count
        slices = [
            [_without_axis(fact, axis) for fact in column]
            for column, axis in zip(scanned, input_axes, strict=False)
        ]
        state, gathered, misfits = self._iterate(body, operands[:-count], inputs_after=slices)
        lengths = [
            fact.shape[input_axes[0] % len(fact.shape)] if fact.shape else None
            for fact in self._per_probe(scanned[0])
        ]
        output_axes = node.attributes.get("scan_output_axes") or [0] * len(gathered)
        stacked = [
            list(map(_with_axis, self._per_probe(column), repeat(axis), lengths))
            for column, axis in zip(gathered, output_axes, strict=False)
        ]
        return Traced(outputs=state + stacked, misfits=misfits)

    def _iterate(
        self,
        body: Scope,
        state: list[Column],
        *,
        inputs_before: Sequence[Column] = (),
        inputs_after: Sequence[Column] = (),
        outputs_before: int = 0,
    ) -> tuple[list[Column], list[Column], Misfits]:
        """Forget whatever changes in the state from one iteration to the next, until nothing does.

        Returns that state, the body's outputs after the state, and each probe's first misfit.
        """
        misfits: Misfits = {}
        while True:
            traced = self.trace_body(body, [*inputs_before, *state, *inputs_after])
            for probe, misfit in traced.misfits.items():
                misfits.setdefault(probe, misfit)
            outputs = traced.outputs[outputs_before:]
            settled = [
                list(map(facts.either, self._per_probe(old), self._per_probe(new)))
                for old, new in zip(state, outputs, strict=False)
            ]
            if settled == [self._per_probe(column) for column in state[: len(settled)]]:
                return settled, outputs[len(state) :], misfits
            state = settled


def _without_axis(fact: Fact, axis: int) -> Fact:
    if not fact.shape:
        return Fact(fact.dtype)
    axis %= len(fact.shape)
    return Fact(fact.dtype, fact.shape[:axis] + fact.shape[axis + 1 :])


def _with_axis(fact: Fact, axis: int, size: int | None) -> Fact:
    if fact.shape is None:
        return Fact(fact.dtype)
    axis %= len(fact.shape) + 1
    return Fact(fact.dtype, (*fact.shape[:axis], size, *fact.shape[axis:]))
