"""The working space that onnxruntime's operators take."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from onnx import TensorProto

from convcheck.graph.facts import size_in_bytes
from convcheck.graph.nodes import Node
from convcheck.graph.window_ops import WINDOW_OPS
from convcheck.layers import Fact, known

_WRITE_STRAIGHT_TO_THEIR_OUTPUT = {
    *WINDOW_OPS,
    *"Relu LeakyRelu PRelu Clip Sigmoid Tanh BatchNormalization Add Sub Mul Div".split(),
    *"Concat Slice Pad Reshape Transpose Identity".split(),
}


def working_bytes(node: Node, operands: Sequence[Fact], output: Fact, rewritten: bool) -> int:
    """What a node needs beside its operands and output. A `rewritten` layer is several nodes."""
    needed = 0
    if rewritten:  # a padded copy of its input, and its output before a crop
        needed = size_in_bytes(operands[0]) + size_in_bytes(output)
    elif output.dtype != TensorProto.FLOAT or node.op not in _WRITE_STRAIGHT_TO_THEIR_OUTPUT:
        needed = size_in_bytes(output)  # a copy in another layout or type
    if node.op in ("ConvTranspose", "ConvInteger"):  # these lay out every cell of every window
        placed = operands[0] if node.op == "ConvTranspose" else output
        windows = prod(known(placed.shape and placed.shape[2:]) or ())
        needed += 4 * windows * prod((known(operands[1].shape) or ())[1:])
    return needed
