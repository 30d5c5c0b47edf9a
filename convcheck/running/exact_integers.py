"""Keeps onnxruntime's integer products exact on every processor.

Without VNNI, an x86 processor multiplies unsigned inputs by signed weights with an instruction that
saturates, which changed a layer by 18% in a faithful port. The same weights as unsigned codes, with
the zero point moved to match, are the same numbers and never saturate.
"""

from __future__ import annotations

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from convcheck.layers import Trace
from convcheck.onnx_graph.facts import UNKNOWN

# Where the weights and their zero point stand among an operator's inputs.
_WEIGHTS_AT = {
    **dict.fromkeys(["QLinearConv", "QLinearMatMul", "QGemm"], (3, 5)),
    **dict.fromkeys(["ConvInteger", "MatMulInteger", "DynamicQuantizeMatMul"], (1, 3)),
    "MatMulIntegerToFloat": (1, 5),
}
_OFFSET = "convcheck_128"


def use_unsigned_weights(graph: GraphProto, trace: Trace) -> None:
    """In a throwaway copy of a graph."""
    stored = {tensor.name: tensor.data_type for tensor in graph.initializer}

    def is_signed(name: str) -> bool:
        traced = trace.tensors.get(("", name), [UNKNOWN])[0].dtype
        return stored.get(name, traced) == TensorProto.INT8

    nodes: list[NodeProto] = []
    for node in graph.node:
        positions = _WEIGHTS_AT.get(node.op_type, ())
        names = [node.input[at] for at in positions if at < len(node.input) and node.input[at]]
        if len(names) == 2 and is_signed(names[0]) and not is_signed(node.input[0]):
            for at in positions:
                name = f"convcheck_unsigned/{len(nodes)}"
                nodes += [
                    helper.make_node("Cast", [node.input[at]], [f"{name}/a"], to=TensorProto.INT32),
                    helper.make_node("Add", [f"{name}/a", _OFFSET], [f"{name}/b"]),
                    helper.make_node("Cast", [f"{name}/b"], [name], to=TensorProto.UINT8),
                ]
                node.input[at] = name
        nodes.append(node)
    if len(nodes) > len(graph.node):
        edited = GraphProto(node=nodes)
        graph.ClearField("node")
        graph.node.extend(edited.node)
        graph.initializer.append(numpy_helper.from_array(np.array(128, np.int32), _OFFSET))
