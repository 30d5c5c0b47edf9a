"""Cuts a graph into pieces that run one after another.

onnxruntime hands back nothing until a run ends, so one run would hold every wanted tensor and every
weight at once. Within a run, freed tensors leave holes in the heap that the next ones do not fit.
And its time to load a graph grows faster than the graph does.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto

from onnx import TensorProto

from convcheck import limits
from convcheck.layers import Fact, Trace, known
from convcheck.onnx_graph.facts import UNKNOWN, Array, size_in_bytes
from convcheck.onnx_graph.nodes import Node, Scope
from convcheck.onnx_graph.shape_rules import SHAPE_KEEPING
from convcheck.onnx_graph.window_ops import WINDOW_OPS

# What onnxruntime can hand over as an array, and take back.
_CARRIED = {
    *(TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE, TensorProto.BOOL),
    *(TensorProto.INT8, TensorProto.INT16, TensorProto.INT32, TensorProto.INT64),
    *(TensorProto.UINT8, TensorProto.UINT16, TensorProto.UINT32, TensorProto.UINT64),
}
# Their output has no more cells than an operand, or all of a Concat's, unless two are broadcast.
_NO_LARGER = SHAPE_KEEPING | {
    *"Add Sub Mul Div Pow Cast Concat Slice Split Reshape Transpose Squeeze Unsqueeze".split(),
    *"Flatten Shape ReduceMean ReduceMax ReduceSum".split(),
}


class Cuts(Enum):
    """Where pieces end, which changes values only in half precision.

    onnxruntime keeps float32 between most float16 nodes of one piece, and rounds at its end.
    """

    BY_MEMORY = auto()
    EVERYWHERE = auto()  # two graphs then round the tensors that they share alike
    NOWHERE = auto()  # it rounds as its file does


@dataclass
class Piece:
    """Nodes that follow each other in a graph, and the tensors that cross their edge."""

    nodes: list[Node] = field(default_factory=list)
    reads: set[str] = field(default_factory=set)  # inputs, weights, and earlier pieces' tensors
    passes_on: list[str] = field(default_factory=list)  # what it makes and later pieces read
    finished: list[str] = field(default_factory=list)  # what it reads and no later piece does
    bounded: bool = True  # false if it could not be ended wherever it had grown large enough


def cut(graph: Scope, trace: Trace, cuts: Cuts, carried: Mapping[str, Array]) -> Iterator[Piece]:
    """A piece ends at the first place where it can, once it has touched enough memory.

    `carried` is kept up to date by the run, and shows sizes that the trace does not know.
    """
    estimates: dict[str, int] = {}

    def fact(name: str) -> Fact:
        return trace.tensors.get(("", name), [UNKNOWN])[0]

    def size(name: str) -> int:
        if ("", name) not in trace.tensors or known(fact(name).shape) is not None:
            return size_in_bytes(fact(name))
        if name in carried:
            return size_in_bytes(fact(name)._replace(shape=carried[name].shape))
        return estimates.get(name, limits.PIECE_BYTES)  # it may be any, so it fills a piece

    def is_full() -> bool:
        if cuts is Cuts.BY_MEMORY:
            return held >= limits.PIECE_BYTES or len(piece.nodes) >= limits.PIECE_NODES
        return cuts is Cuts.EVERYWHERE and bool(piece.nodes)

    # What a layer reads or makes is an array of numbers, even if its type is unknown.
    layers = (node for node in graph.nodes if node.op in WINDOW_OPS)
    arrays = {name for node in layers for name in (node.input(0), node.output)}
    steps = [(node, node.reads()) for node in graph.running_order]
    last_reader = {name: node for node, reads in steps for name in reads}
    fed = graph.given - graph.constants.keys()
    piece, held = Piece(bounded=cuts is not Cuts.NOWHERE), 0
    alive: set[str] = set()  # made in this piece, and still to be read
    blocking: set[str] = set()  # those of them that cannot leave it
    for node, reads in steps:
        if not blocking and is_full():
            piece.passes_on = sorted(alive)
            yield piece
            piece, held, alive = Piece(), 0, set()
        piece.nodes.append(node)
        if node.op in _NO_LARGER:
            together = sum if node.op == "Concat" else max
            estimates |= dict.fromkeys(node.outputs, together([0, *map(size, node.inputs)]))
        for name in reads:
            if name not in alive and name not in piece.reads:
                piece.reads.add(name)
                held += 0 if name in fed else size(name)
            if last_reader[name] is node:
                alive.discard(name)
                blocking.discard(name)
                if name in piece.reads:
                    piece.finished.append(name)
        for name in node.outputs:
            held += size(name)
            if name in last_reader:
                alive.add(name)
                dtype = fact(name).dtype
                if dtype not in _CARRIED and (dtype or name not in arrays):
                    blocking.add(name)
                    piece.bounded = False
    yield piece
