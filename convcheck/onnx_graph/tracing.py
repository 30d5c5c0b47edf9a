"""Carries many input sizes through a graph in one pass.

Each tensor has a column: one fact for each probe, or a single fact if all probes agree. A node is
worked out once for each distinct row of operands, and every stride makes those fewer.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import TypeVar

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.layers import Fact, Key, Layer, Misfit, Shape, Sized, Trace, UnknownLayer, known
from convcheck.onnx_graph import facts, window_ops
from convcheck.onnx_graph.facts import UNKNOWN, DoesNotFit, InputTooSmall
from convcheck.onnx_graph.nodes import Node, Scope
from convcheck.onnx_graph.shape_rules import SHAPE_KEEPING, Facts, infer

Column = list[Fact]
Misfits = dict[int, Misfit]
T = TypeVar("T")
_ABSENT = [UNKNOWN]


def size_layer(node: Node, layer: Layer, operands: Facts) -> tuple[Sized, Facts | DoesNotFit]:
    sized = Sized(operands[0].shape, None, window_ops.kernel_of(node, layer, operands))
    try:
        shape = window_ops.output_shape(node, layer, sized, operands)
    except DoesNotFit as error:
        same_rank = sized.kernel and len(sized.kernel.size) + 2 == len(sized.input or ())
        return sized if same_rank else sized._replace(input=None), error
    return Sized(sized.input, shape, sized.kernel), window_ops.output_facts(node, shape, operands)


class Tracer:
    def __init__(
        self,
        trace: Trace,
        layers: Sequence[Layer],
        opsets: Mapping[str, int],
        measured: Mapping[Key, Shape],
        fallback: Mapping[Key, Fact],
    ) -> None:
        """`measured` overrules what is computed; `fallback` stands in for what is unknown."""
        self.trace, self.opsets, self.measured, self.fallback = trace, opsets, measured, fallback
        self.layers = {layer.key: (i, layer) for i, layer in enumerate(layers)}
        self.count = len(trace.probes)
        self.steps = 0

    def run(self, scope: Scope, inputs: Mapping[str, Column]) -> Misfits:
        """Fill in the columns of one graph, and return the probes that do not fit it."""
        tensors, path = self.trace.tensors, scope.path
        for value in scope.proto.input:
            tensors[path, value.name] = inputs.get(value.name) or [facts.of_type(value.type)]
        for sparse in scope.proto.sparse_initializer:
            tensors[path, sparse.values.name] = [Fact(sparse.values.data_type, tuple(sparse.dims))]
        for name, tensor in scope.constants.items():
            tensors[path, name] = [facts.of_tensor(tensor)]
        for name in scope.borrowed:
            tensors[path, name] = tensors.get(scope.key(name), _ABSENT)
        misfits: Misfits = {}
        for node in scope.nodes:
            if len(misfits) == self.count > 1:
                break
            self.steps += 1
            if self.steps > limits.NODES:
                raise ConvcheckError(f"the graph has more than {limits.NODES:,} nodes")
            operands = [tensors.get((path, name), _ABSENT) for name in node.inputs]
            outputs = self._step(scope, node, operands, misfits)
            for name, column in zip(
                node.outputs, (*outputs, *repeat(_ABSENT, len(node.outputs))), strict=False
            ):
                if name:
                    tensors[path, name] = self._amended((path, name), column)
        return misfits

    def _amended(self, key: Key, column: Column) -> Column:
        if key in self.measured:
            return [column[0]._replace(shape=self.measured[key])]
        if key in self.fallback and known(column[0].shape) is None:
            return [self.fallback[key]]
        return column

    def _step(
        self, scope: Scope, node: Node, operands: list[Column], misfits: Misfits
    ) -> list[Column]:
        if node.op in SHAPE_KEEPING and operands and _is_activation(operands[0][0]):
            return operands[:1]
        if node.bodies:
            return self._control_flow(node, operands, misfits)
        rows = self._rows(operands)
        results: dict[Facts, Facts | DoesNotFit] = {}
        entry = self.layers.get((scope.path, node.output))
        unknown = entry is not None and isinstance(entry[1], UnknownLayer)
        if entry and not unknown:
            self._layer(node, *entry, rows, results)
        else:
            for row in dict.fromkeys(rows):
                try:
                    results[row] = infer(node, row, self.opsets)
                except DoesNotFit as error:
                    results[row] = error
        fitting = {row: r for row, r in results.items() if not isinstance(r, DoesNotFit)}
        if len(fitting) < len(results):
            for probe, row in enumerate(self._wide(rows)):
                if row not in fitting and probe not in misfits:
                    misfits[probe] = Misfit(
                        node=node.name,
                        reason=str(results[row]),
                        position=self.steps,
                        input_too_small=isinstance(results[row], InputTooSmall),
                    )
        outputs = [fitting.get(row, ()) for row in rows]
        columns = [
            [found[i] if i < len(found) else UNKNOWN for found in outputs]
            for i in range(len(node.outputs))
        ]
        if entry and unknown and operands:
            pairs = self._wide(self._rows([operands[0], columns[0] if columns else _ABSENT]))
            self.trace.layers[entry[0]] = [Sized(x.shape, y.shape, None) for x, y in pairs]
        return columns

    def _layer(
        self,
        node: Node,
        index: int,
        layer: Layer,
        rows: list[Facts],
        results: dict[Facts, Facts | DoesNotFit],
    ) -> None:
        sizes, cramped = {}, set()
        for row in dict.fromkeys(rows):
            sizes[row], results[row] = size_layer(node, layer, row)
            windows = layer.windows(sizes[row])
            if windows and not windows.fits:
                cramped.add(row)
        self.trace.layers[index] = self._wide([sizes[row] for row in rows])
        if cramped:
            probes = (
                self.trace.idle.setdefault(layer.scope, set())
                if layer.scope
                else self.trace.cramped
            )
            probes.update(i for i, row in enumerate(self._wide(rows)) if row in cramped)

    def _wide(self, column: list[T]) -> list[T]:
        return column * self.count if len(column) == 1 else column

    def _rows(self, columns: Sequence[Column]) -> list[Facts]:
        if all(len(column) == 1 for column in columns):
            return [tuple([column[0] for column in columns])]
        return list(zip(*map(self._wide, columns), strict=True))

    def _body(self, body: Scope, inputs: Iterable[Column]) -> tuple[list[Column], Misfits]:
        names = [value.name for value in body.proto.input]
        misfits = self.run(body, dict(zip(names, inputs, strict=False)))
        outputs = [self.trace.tensors.get((body.path, v.name), _ABSENT) for v in body.proto.output]
        return outputs, misfits

    def _control_flow(self, node: Node, operands: list[Column], misfits: Misfits) -> list[Column]:
        if node.op == "If" and operands and node.bodies.keys() == {"then_branch", "else_branch"}:
            return self._branches(node, self._wide(operands[0]), misfits)
        body = node.bodies.get("body")
        if node.op == "Loop" and body:
            counters = [[facts.of_type(value.type)] for value in body.proto.input[:2]]
            carried, gathered = self._repeat(body, counters, operands[2:], [], 1, misfits)
            return carried + [[_with_axis(fact, 0, None) for fact in y] for y in gathered]
        if node.op == "Scan" and body and self.opsets[""] >= 9:
            return self._scan(node, body, operands, misfits)
        for other in node.bodies.values():
            self._body(other, [])
        return []

    def _branches(self, node: Node, condition: Column, misfits: Misfits) -> list[Column]:
        branches = [node.bodies["else_branch"], node.bodies["then_branch"]]
        outputs, failed = zip(*(self._body(branch, []) for branch in branches), strict=True)
        pairs = [list(map(self._wide, pair)) for pair in zip(*outputs, strict=False)]
        merged: list[Column] = [[] for _ in pairs]
        for probe, fact in enumerate(condition):
            possible = [int(bool(fact.value[0]))] if fact.value else [0, 1]
            running = [side for side in possible if probe not in failed[side]]
            if not running:
                misfits.setdefault(probe, failed[possible[0]][probe])
            for side in {0, 1}.difference(running):
                self.trace.idle.setdefault(branches[side].path, set()).add(probe)
            for column, pair in zip(merged, pairs, strict=True):
                found = [pair[side][probe] for side in running] or [UNKNOWN]
                column.append(facts.either(found[0], found[-1]))
        return merged

    def _repeat(
        self,
        body: Scope,
        head: list[Column],
        state: list[Column],
        tail: list[Column],
        skip: int,
        misfits: Misfits,
    ) -> tuple[list[Column], list[Column]]:
        """Forget whatever changes from one iteration to the next, until nothing does."""
        while True:
            outputs, failed = self._body(body, [*head, *state, *tail])
            for probe, misfit in failed.items():
                misfits.setdefault(probe, misfit)
            pairs = zip(state, outputs[skip:], strict=False)
            settled = [list(map(facts.either, *map(self._wide, pair))) for pair in pairs]
            if settled == [self._wide(column) for column in state[: len(settled)]]:
                return settled, outputs[skip + len(state) :]
            state = settled

    def _scan(
        self, node: Node, body: Scope, operands: list[Column], misfits: Misfits
    ) -> list[Column]:
        count = node.attributes.get("num_scan_inputs")
        if not isinstance(count, int) or not 0 < count <= len(operands):
            raise node.malformed(f"num_scan_inputs is {count}")
        scanned = operands[-count:]
        axes = node.attributes.get("scan_input_axes") or [0] * count
        steps = [
            [_without_axis(fact, axis) for fact in x]
            for x, axis in zip(scanned, axes, strict=False)
        ]
        state, gathered = self._repeat(body, [], operands[:-count], steps, 0, misfits)
        lengths = [
            x.shape[axes[0] % len(x.shape)] if x.shape else None for x in self._wide(scanned[0])
        ]
        placed = node.attributes.get("scan_output_axes") or [0] * len(gathered)
        return state + [
            list(map(_with_axis, self._wide(y), repeat(axis), lengths))
            for y, axis in zip(gathered, placed, strict=False)
        ]


def _is_activation(fact: Fact) -> bool:
    return fact.value is None and len(fact.shape or ()) > 2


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
