"""Cuts a graph into pieces that run one after another.

onnxruntime hands back nothing until a run ends, so one run would hold every wanted tensor and every
weight at once. Within a run, freed tensors leave holes in the heap that the next ones do not fit.
And its time to load a graph grows faster than the graph does.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

from onnx import TensorProto

from convcheck import limits
from convcheck.layers import Fact, Trace
from convcheck.onnx_graph.facts import UNKNOWN, size_in_bytes
from convcheck.onnx_graph.nodes import Node, Scope

# What onnxruntime can hand over as an array, and take back.
_CARRIED = {
    *(TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BOOL),
    *(TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64),
    *(TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64),
}


@dataclass
class Piece:
    """Nodes that follow each other in a graph, and the tensors that cross their edge."""

    nodes: list[Node] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)  # inputs, weights, and earlier pieces' tensors
    passes_on: list[str] = field(default_factory=list)  # what it makes and later pieces read
    finished: list[str] = field(default_factory=list)  # what it reads and no later piece does
    bounded: bool = True  # false if it could not be ended wherever it had grown large enough


def cut(graph: Scope, trace: Trace) -> Iterator[Piece]:
    """A piece ends at the first place where it can, once it has touched enough memory."""

    def fact(name: str) -> Fact:
        return trace.tensors.get(("", name), [UNKNOWN])[0]

    steps = [(node, node.reads()) for node in graph.running_order]
    last_reader = {name: node for node, reads in steps for name in reads}
    fed = graph.given - graph.constants.keys()
    piece, held = Piece(), 0
    alive: set[str] = set()  # made in this piece, and still to be read
    blocking: set[str] = set()  # those of them that cannot leave it
    for node, reads in steps:
        if not blocking and (held >= limits.PIECE_BYTES or len(piece.nodes) >= limits.PIECE_NODES):
            piece.passes_on = sorted(alive)
            yield piece
            piece, held, alive = Piece(), 0, set()
        piece.nodes.append(node)
        for name in reads:
            if name not in alive and name not in piece.reads:
                piece.reads.add(name)
                held += 0 if name in fed else size_in_bytes(fact(name))
            if last_reader[name] is node:
                alive.discard(name)
                blocking.discard(name)
                if name in piece.reads:
                    piece.finished.append(name)
        for name in node.outputs:
            held += size_in_bytes(fact(name))
            if name in last_reader:
                alive.add(name)
                if fact(name).dtype not in _CARRIED:
                    blocking.add(name)
                    piece.bounded = False
    yield piece
