"""Runs an ONNX graph piece by piece, and hands over its tensors as they are made."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, ValueInfoProto, helper

from convcheck import limits
from convcheck.errors import OverBudget
from convcheck.layers import Trace, known
from convcheck.onnx_graph.explicit import explicit_editor
from convcheck.onnx_graph.facts import Array, size_in_bytes
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Scope
from convcheck.onnx_graph.rewrite import Editor
from convcheck.onnx_graph.weights import IN_MEMORY, Weights, reference
from convcheck.running import cost, pieces
from convcheck.running.exact_integers import use_unsigned_weights
from convcheck.running.pieces import Cuts, Piece
from convcheck.running.recording import Recording
from convcheck.running.runnable_copy import made_runnable
from convcheck.runtimes.onnxruntime import Session

_SHAPE = "convcheck_shape_of/"
_OWN = "convcheck_own_value_of/"


def run(
    model: OnnxGraph,
    trace: Trace,
    feeds: Mapping[str, Array],
    wanted: Collection[str],
    *,
    as_stored: bool = False,
    budget: int = limits.TENSOR_MEMORY,
    keep_all: bool = False,
    resume: Callable[[str], Array | None] | None = None,
    alter: Callable[[str, Array], Array] | None = None,
    cuts: Cuts = Cuts.BY_MEMORY,
) -> Iterator[Recording]:
    """Run piece by piece, for the outputs, the layers' shapes, and the wanted tensors.

    Those that do not fit are left out, unless the caller has made room to `keep_all`. A piece's
    tensors are dropped as the next one starts. Layers that runtimes disagree on follow
    the ONNX text, unless they are to run `as_stored`. With `resume`, the run goes on from
    resume(name) in place of each wanted tensor. `alter` changes each tensor that leaves a piece.
    Raises CannotRun.
    """
    editor = Editor(model.proto, model.root, trace) if as_stored else explicit_editor(model, trace)
    room = cost.room_left(model, trace, budget, editor.edits) + 2 * limits.PIECE_BYTES
    seconds = cost.seconds_allowed(model, trace)
    proto = made_runnable(editor.result(), model, trace)
    if as_stored:
        use_unsigned_weights(proto.graph, trace)
    graph, wanted = Scope(proto.graph), set(wanted)
    runner = _PieceRunner(
        model=proto,
        graph=graph,
        weights=model.weights,
        alter=alter,
        carried=dict(feeds),
        unsized=set() if cuts is Cuts.NOWHERE else _sized(model, trace),
    )
    yield Recording(tensors={name: x for name, x in feeds.items() if name in wanted})
    for piece in pieces.cut(graph, trace, cuts, runner.carried):
        kept = [name for node in piece.nodes for name in node.outputs if name in wanted]
        if not keep_all:
            kept = _those_that_fit(kept, piece, trace, room)
        seen = runner.run(piece, kept, seconds, resume)
        if seen.carried_bytes > budget:  # of sizes that were unknown when the run was costed
            raise OverBudget("its activations outgrew the memory budget as it ran")
        yield seen
        seen.tensors.clear()


def _those_that_fit(names: list[str], piece: Piece, trace: Trace, room: int) -> list[str]:
    """Where the graph cannot be cut, a piece may make more tensors than can be kept.

    One always can be: the piece was to hold it anyway.
    """
    # Such a piece runs in an arena, which grows by doubling.
    left = room if piece.bounded else room // 2
    kept: list[str] = []
    for name in names:
        fact = trace.tensors["", name][0]
        may_be_huge = not piece.bounded and known(fact.shape) is None
        size = room if may_be_huge else size_in_bytes(fact)
        if size <= left or not kept:
            kept.append(name)
            left -= size
    return kept


def _sized(model: OnnxGraph, trace: Trace) -> set[str]:
    """The tensors whose shapes a run reports: each layer's input and output."""
    names = set()
    for layer in model.layers:
        if not layer.scope and (node := model.root.producers.get(layer.tensor)):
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
    alter: Callable[[str, Array], Array] | None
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
    ) -> Recording:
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
            folder, long = self.weights.folder, not piece.bounded
            session = Session(proto, folder=folder, long=long)
            values = session.run(feeds, seconds)
        values |= {name: values.pop(alias) for name, alias in own.items()}
        if self.alter:
            values |= {name: self.alter(name, values[name]) for name in made if name in values}
        for name in piece.finished:
            self.carried.pop(name, None)
        self.carried |= {name: resumed.get(name, values[name]) for name in piece.passes_on}
        return Recording(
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
