"""Carries many input sizes through a graph in one pass.

Each tensor has a column: one fact for each probe, or a single fact if all probes agree. A node is
worked out once for each distinct row of operands, and every stride makes those fewer.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, repeat

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.layers import (
    Fact,
    Key,
    Layer,
    Misfit,
    Shape,
    Shapes,
    Sized,
    Trace,
    UnknownLayer,
    known,
)
from convcheck.onnx_graph import facts, window_ops
from convcheck.onnx_graph.columns import ABSENT, Column, Misfits, per_probe, rows_of
from convcheck.onnx_graph.control_flow import ControlFlow, Traced
from convcheck.onnx_graph.facts import UNKNOWN, DoesNotFit, InputTooSmall
from convcheck.onnx_graph.nodes import Node, Scope
from convcheck.onnx_graph.shape_rules import SHAPE_KEEPING, Facts, infer

_Results = dict[Facts, Facts | DoesNotFit]  # a node's outputs, for each distinct row of operands


def size_layer(node: Node, layer: Layer, operands: Facts) -> tuple[Sized, Facts | DoesNotFit]:
    """A layer's sizes for these operands, and its outputs or the reason why it has none."""
    kernel = window_ops.kernel_of(node, layer, operands)
    sized = Sized(input=operands[0].shape, output=None, kernel=kernel)
    try:
        shape = window_ops.output_shape(node, layer, sized, operands)
    except DoesNotFit as error:
        same_rank = kernel and len(kernel.size) + 2 == len(sized.input or ())
        return sized if same_rank else sized._replace(input=None), error
    outputs = window_ops.output_facts(node, shape, operands)
    return Sized(input=sized.input, output=shape, kernel=kernel), outputs


class Tracer:
    """Works out one `Trace`, node by node."""

    def __init__(
        self,
        probes: Sequence[Shapes],
        layers: Sequence[Layer],
        opsets: Mapping[str, int],
        measured: Mapping[Key, Shape],
        fallback: Mapping[Key, Fact],
    ) -> None:
        """`measured` overrules what is computed; `fallback` stands in for what is unknown."""
        self.opsets, self.measured, self.fallback = opsets, measured, fallback
        self.layers = {layer.key: (position, layer) for position, layer in enumerate(layers)}
        self.probes = len(probes)
        self.trace = Trace(probes=probes, layers=[[each.unsized] * self.probes for each in layers])
        self.nodes_traced = 0

    def run(self, root: Scope, inputs: Mapping[str, Column]) -> Trace:
        """The trace of the main graph, whose inputs have these columns."""
        self.trace.misfits = self._graph(root, inputs)
        return self.trace

    def _enter(self, scope: Scope, inputs: Mapping[str, Column]) -> None:
        """Fill in the columns that a graph starts with: inputs, constants and outer tensors."""
        tensors, path = self.trace.tensors, scope.path
        for value in scope.proto.input:
            tensors[path, value.name] = inputs.get(value.name) or [facts.of_type(value.type)]
        for sparse in scope.proto.sparse_initializer:
            tensors[path, sparse.values.name] = [Fact(sparse.values.data_type, tuple(sparse.dims))]
        for name, tensor in scope.constants.items():
            fed = None if path else inputs.get(name)  # in place of the stored value
            tensors[path, name] = fed or [facts.of_tensor(tensor)]
        for name in scope.borrowed:
            tensors[path, name] = tensors.get(scope.key(name), ABSENT)

    def _graph(self, scope: Scope, inputs: Mapping[str, Column]) -> Misfits:
        """Fill in the columns of one graph, and return each probe's first misfit in it."""
        self._enter(scope, inputs)
        tensors, path = self.trace.tensors, scope.path
        misfits: Misfits = {}
        for node in scope.nodes:
            # A single probe goes on past its misfit, since its layers are still reported.
            if self.probes > 1 and len(misfits) == self.probes:
                break
            self.nodes_traced += 1
            if self.nodes_traced > limits.NODES:
                raise ConvcheckError(f"the graph has more than {limits.NODES:,} nodes")
            operands = [tensors.get((path, name), ABSENT) for name in node.inputs]
            outputs, failed = self._step(scope, node, operands)
            if failed:
                misfits |= {probe: failed[probe] for probe in failed if probe not in misfits}
            for name, column in zip(node.outputs, chain(outputs, repeat(ABSENT)), strict=False):
                if name:
                    tensors[path, name] = self._amended((path, name), column)
        return misfits

    def _amended(self, key: Key, column: Column) -> Column:
        """The column, unless a measured shape overrules it or a fallback knows more."""
        if key in self.measured:
            return [column[0]._replace(shape=self.measured[key])]
        if key in self.fallback and known(column[0].shape) is None:
            return [self.fallback[key]]
        return column

    def _step(
        self, scope: Scope, node: Node, operands: list[Column]
    ) -> tuple[list[Column], Misfits | None]:
        """One node's output columns, and the probes at which it does not fit, if any."""
        if node.op in SHAPE_KEEPING and operands and _is_activation(operands[0][0]):
            return operands[:1], None
        if node.bodies:
            return self._control_flow(node, operands)
        rows = rows_of(operands, self.probes)
        position, layer = self.layers.get((scope.path, node.output), (0, None))
        if layer is None or isinstance(layer, UnknownLayer):
            results = self._infer(node, rows)
        else:
            results = self._size_layer(node, position, layer, rows)
        fitting = {row: each for row, each in results.items() if not isinstance(each, DoesNotFit)}
        outputs_by_row = [fitting.get(row, ()) for row in rows]
        columns = [
            [outputs[i] if i < len(outputs) else UNKNOWN for outputs in outputs_by_row]
            for i in range(len(node.outputs))
        ]
        if isinstance(layer, UnknownLayer) and operands:
            self._size_unknown_layer(position, operands[0], columns[0] if columns else ABSENT)
        return columns, self._misfits(node, rows, results) if len(fitting) < len(results) else None

    def _infer(self, node: Node, rows: list[Facts]) -> _Results:
        """The outputs of a node that has no windows that convcheck knows."""
        results: _Results = {}
        for row in dict.fromkeys(rows):
            try:
                results[row] = infer(node, row, self.opsets)
            except DoesNotFit as error:
                results[row] = error
        return results

    def _size_layer(self, node: Node, position: int, layer: Layer, rows: list[Facts]) -> _Results:
        """A layer's outputs. Its sizes, and where its kernel has no room, go into the trace."""
        results: _Results = {}
        sizes, cramped = {}, set()
        for row in dict.fromkeys(rows):
            sizes[row], results[row] = size_layer(node, layer, row)
            windows = layer.windows(sizes[row])
            if windows and not windows.fits:
                cramped.add(row)
        self.trace.layers[position] = per_probe([sizes[row] for row in rows], self.probes)
        if cramped:
            probes = (i for i, row in enumerate(per_probe(rows, self.probes)) if row in cramped)
            if layer.scope:  # the model may well take another branch there
                self.trace.idle.setdefault(layer.scope, set()).update(probes)
            else:
                self.trace.cramped.update(probes)
        return results

    def _size_unknown_layer(self, position: int, inputs: Column, outputs: Column) -> None:
        pairs = per_probe(rows_of([inputs, outputs], self.probes), self.probes)
        self.trace.layers[position] = [
            Sized(input=x.shape, output=y.shape, kernel=None) for x, y in pairs
        ]

    def _misfits(self, node: Node, rows: list[Facts], results: _Results) -> Misfits:
        """The probes whose operands the node refused."""
        by_row = {
            row: Misfit(
                node=node.name,
                reason=str(error),
                position=self.nodes_traced,
                input_too_small=isinstance(error, InputTooSmall),
            )
            for row, error in results.items()
            if isinstance(error, DoesNotFit)
        }
        probes = enumerate(per_probe(rows, self.probes))
        return {probe: misfit for probe, row in probes if (misfit := by_row.get(row))}

    def _control_flow(self, node: Node, operands: list[Column]) -> tuple[list[Column], Misfits]:
        rules = ControlFlow(trace_body=self._body, probes=self.probes, opset=self.opsets.get("", 1))
        traced = rules.trace(node, operands)
        for path, probes in traced.idle.items():
            self.trace.idle.setdefault(path, set()).update(probes)
        return traced.outputs, traced.misfits

    def _body(self, body: Scope, inputs: Iterable[Column]) -> Traced:
        """Trace a subgraph, from the columns of its inputs in their order."""
        names = [value.name for value in body.proto.input]
        misfits = self._graph(body, dict(zip(names, inputs, strict=False)))
        tensors = self.trace.tensors
        outputs = [tensors.get((body.path, value.name), ABSENT) for value in body.proto.output]
        return Traced(outputs=outputs, misfits=misfits)


def _is_activation(fact: Fact) -> bool:
    """Whether a tensor is too large to have its values followed, so that its fact can be shared."""
    return fact.value is None and len(fact.shape or ()) > 2
