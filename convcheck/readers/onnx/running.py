"""Makes a throwaway copy of a graph that onnxruntime can run, and runs it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from convcheck import limits
from convcheck.geometry import Framework
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.graph.facts import UNKNOWN, Array, size_in_bytes
from convcheck.graph.nodes import Scope, graphs_in, tensors_in
from convcheck.layers import Trace, known
from convcheck.readers.model import Observation
from convcheck.readers.onnx import cost, pieces, upgrade
from convcheck.readers.onnx.pieces import Piece
from convcheck.readers.weights import IN_MEMORY, Weights, reference
from convcheck.rewrite import CannotWrite, Editor
from convcheck.runtimes import CannotRun
from convcheck.runtimes.onnxruntime import Session

if TYPE_CHECKING:
    from convcheck.readers.onnx.model import OnnxModel

_SHAPE = "convcheck_shape_of/"
_OWN = "convcheck_own_value_of/"


def explicit_editor(model: OnnxModel, trace: Trace, target: Framework | None = None) -> Editor:
    """Edits after which every runtime computes each layer's windows at the trace's size."""
    editor = Editor(model.proto, model.root, trace)
    for layer, sized in zip(model.layers, trace.at(), strict=True):
        windows, written = layer.windows(sized), layer.padding
        if windows is None or layer.key not in model.nodes:
            continue
        if not isinstance(written, OnnxPadding) or disagreement(windows, written, layer.opset):
            try:
                editor.write_windows(layer.key, [windows], target)
            except CannotWrite as error:
                if target:  # it can still be written as it is, and be reported
                    editor.write_windows(layer.key, [windows])
                elif not layer.scope:  # a branch may never be taken at this size
                    raise CannotRun(f"'{layer.name}' cannot be run: {error}") from None
    return editor


def run(
    model: OnnxModel,
    trace: Trace,
    feeds: Mapping[str, Array],
    wanted: Collection[str],
    *,
    as_stored: bool = False,
    budget: int = limits.TENSOR_MEMORY,
    resume: Callable[[str], Array | None] | None = None,
) -> Iterator[Observation]:
    """Run piece by piece, for the outputs, the layers' shapes, and the wanted tensors that fit.

    A piece's tensors are dropped as the next one starts. Layers that runtimes disagree on follow
    the ONNX text, unless they are to run `as_stored`. With `resume`, the run goes on from
    resume(name) in place of each wanted tensor. Raises CannotRun.
    """
    editor = Editor(model.proto, model.root, trace) if as_stored else explicit_editor(model, trace)
    room = cost.room_left(model, trace, budget, editor.edits) + 2 * limits.PIECE_BYTES
    seconds = cost.seconds_allowed(model, trace)
    proto = _for_onnxruntime(model, editor.result(), trace)
    graph, wanted = Scope(proto.graph), set(wanted)
    runner = _PieceRunner(proto, graph, model.weights, dict(feeds), _sized(model, trace))
    yield Observation(tensors={name: x for name, x in feeds.items() if name in wanted})
    for piece in pieces.cut(graph, trace):
        kept: list[str] = []
        left = room
        for name in (name for node in piece.nodes for name in node.outputs if name in wanted):
            # Where the graph cannot be cut, a piece may make more than can be kept. One tensor
            # always can be: the piece was to hold it anyway.
            size = size_in_bytes(trace.tensors["", name][0])
            if size <= left or not kept:
                kept.append(name)
                left -= size
        seen = runner.run(piece, kept, seconds, resume)
        yield seen
        seen.tensors.clear()


def _sized(model: OnnxModel, trace: Trace) -> set[str]:
    """The tensors whose shapes a run reports: each layer's input and output."""
    names = set()
    for layer in model.layers:
        if not layer.scope and (node := model.root.producers.get(layer.key[1])):
            names |= {*node.inputs[:1], node.output}
            # Weights made by other nodes have a shape, and so a kernel, that only a run may show.
            weights = filter(None, node.inputs[1:])
            names |= {name for name in weights if known(trace.tensors["", name][0].shape) is None}
    return names


@dataclass
class _PieceRunner:
    """Runs the pieces of one graph in turn, and carries tensors from each to the later ones."""

    model: ModelProto
    graph: Scope
    weights: Weights
    carried: dict[str, Array]
    unsized: set[str]  # the tensors whose shapes are still to be reported

    def __post_init__(self) -> None:
        self._inputs = {value.name: value for value in self.graph.proto.input}
        self._outputs = {value.name: value for value in self.graph.proto.output}
        self._sparse = {each.values.name: each for each in self.graph.proto.sparse_initializer}
        # An output may be an input or a weight. The first piece gives those.
        self._unmade = [name for name in self._outputs if name not in self.graph.producers]

    def run(
        self,
        piece: Piece,
        kept: list[str],
        seconds: float | None,
        resume: Callable[[str], Array | None] | None,
    ) -> Observation:
        """`resume` gives the value that readers get in place of a kept tensor, if any."""
        resumed = {name: x for name in kept if resume and (x := resume(name)) is not None}
        proto = ModelProto(
            ir_version=self.model.ir_version,
            opset_import=self.model.opset_import,
            functions=self.model.functions,
        )
        part = proto.graph
        part.node.extend(node.proto for node in piece.nodes)
        unmade, self._unmade = self._unmade, []
        feeds = self._declare_inputs(part, piece.reads.union(unmade), resumed)
        made = [name for node in piece.nodes for name in node.outputs]
        sized = [name for name in (*piece.reads, *made) if name in self.unsized]
        self.unsized.difference_update(sized)
        part.node.extend(helper.make_node("Shape", [name], [_SHAPE + name]) for name in sized)
        outputs = [name for name in (*unmade, *made) if name in self._outputs]
        own = {name: _OWN + name for name in resumed}
        for node in part.node if own else ():
            node.output[:] = [own.get(name, name) for name in node.output]
        for name in dict.fromkeys([*outputs, *kept, *piece.passes_on]):
            value = part.output.add()
            value.CopyFrom(self._outputs.get(name) or ValueInfoProto())
            value.name = own.get(name, name)
        part.output.extend(ValueInfoProto(name=_SHAPE + name) for name in sized)
        values: dict[str, Any] = {}
        if part.output:
            values = Session(proto, self.weights.folder, long=not piece.bounded).run(feeds, seconds)
        values |= {name: values.pop(alias) for name, alias in own.items()}
        for name in piece.finished:
            self.carried.pop(name, None)
        self.carried |= {name: resumed.get(name, values[name]) for name in piece.passes_on}
        return Observation(
            shapes={("", name): tuple(values[_SHAPE + name].tolist()) for name in sized},
            tensors={name: values[name] for name in kept},
            outputs={n: values[n] for n in outputs if isinstance(values[n], np.ndarray)},
            carried_bytes=sum(self.carried[n].nbytes for n in self.carried.keys() - self._inputs),
        )

    def _declare_inputs(
        self, part: GraphProto, reads: set[str], resumed: dict[str, Array]
    ) -> dict[str, Array]:
        """Give a piece its weights and inputs, and return what it is to be fed."""
        feeds = dict(resumed)
        for name in sorted(reads):
            stored = self.graph.constants.get(name)
            if name in self._sparse:
                part.sparse_initializer.append(self._sparse[name])
            elif stored is None:
                feeds[name] = self.carried[name]
            elif reference(stored).get("location") == IN_MEMORY:
                feeds[name] = self.weights.held[name]()
            else:
                part.initializer.append(stored)
        for name, array in feeds.items():
            dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
            part.input.append(
                self._inputs.get(name) or helper.make_tensor_value_info(name, dtype, None)
            )
        return feeds


def _name_uniquely(graph: GraphProto) -> None:
    seen = set()
    for node in graph.node:
        if node.name in seen:
            node.name = ""
        seen.add(node.name)


def _loosen_subgraph_outputs(graph: GraphProto, trace: Trace) -> None:
    """A Scan must know its body's ranks; nothing else is to be believed."""
    for _, node in Scope(graph).walk():
        for body in node.bodies.values():
            for value in (v for v in body.proto.output if v.type.HasField("tensor_type")):
                shape = trace.tensors.get((body.path, value.name), [UNKNOWN])[0].shape
                if shape is not None:
                    ranked = [None] * len(shape) if node.op == "Scan" else None
                    dtype = value.type.tensor_type.elem_type
                    value.type.CopyFrom(helper.make_tensor_type_proto(dtype, ranked))


def _for_onnxruntime(model: OnnxModel, proto: ModelProto, trace: Trace) -> ModelProto:
    graph, weights = proto.graph, model.weights
    if model.opsets[""] < 7:  # onnxruntime has no kernels that old
        proto = upgrade.converted(proto, 8, trace)
        graph = proto.graph
    upgrade.stamp_for_onnxruntime(proto)
    # With no shapes to go by, onnxruntime cannot act on stale or wrongly inferred ones.
    for part in graphs_in(graph):
        part.ClearField("value_info")
        _name_uniquely(part)
    if len(model.scopes) > 1:
        _loosen_subgraph_outputs(graph, trace)
    fed = [value for value in graph.input if value.name not in model.root.constants]
    del graph.input[:]
    graph.input.extend(fed)
    for value in (*graph.input, *graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    folder = weights.folder
    moved = {old: path.relative_to(folder or "").as_posix() for old, path in weights.files.items()}
    for entry in (entry for tensor in tensors_in(proto) for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = moved.get(entry.value, entry.value)
    return proto
