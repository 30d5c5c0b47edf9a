"""Dumps of the planted ports, as onnxruntime computes them. Nothing here uses convcheck."""

import random

import numpy as np
import onnx
import onnxruntime
import planted_nets
from models import normal
from onnx import helper, numpy_helper

# The port that each precision starts from, and the bits of a float32 that it then drops.
PRECISIONS = {
    "fp32": ("float32", 0),
    "tf32": ("fp16", 13),
    "fp16": ("fp16", 13),
    "bf16": ("int8", 16),
    "int8": ("int8", 0),
}
FUSED = {"Relu", "Clip", "LeakyRelu", "HardSwish", "BatchNormalization"}


def case(architecture, precision, seed, faults=None, fused=True):
    """The source, its input, the port's tensors in order, and what was planted."""
    kind, bits = PRECISIONS[precision]
    if precision == "int8":
        source, port, planted = planted_nets.case(architecture, kind, seed, faults)
    else:
        source, port, planted = planted_nets.case(architecture, kind, seed, faults, stored=False)
    x = normal(*(d.dim_value or 1 for d in source.graph.input[0].type.tensor_type.shape.dim))
    tensors = run(port, x, bits, stores=precision != "tf32")
    readers = {}
    for node in port.graph.node:
        for name in node.input:
            readers.setdefault(name, set()).add(node.op_type)
    hidden = {name for name, ops in readers.items() if fused and ops <= FUSED}
    if precision == "int8":
        hidden = {n.output[0] for n in port.graph.node if n.op_type != "DequantizeLinear"}
        hidden -= {output.name for output in port.graph.output}
    shown = {name: y for name, y in tensors.items() if name not in hidden and y.dtype.kind == "f"}
    return source, x, shown, planted


def rounded(x, bits):
    if not bits or x.dtype != np.float32:
        return x
    kept = (np.array(x, order="C").view(np.uint32) + (1 << bits - 1)) >> bits << bits
    return np.asarray(kept, np.uint32).view(np.float32)


def run(model, x, bits=0, stores=True):
    """Node by node. Products round their operands, and each result is rounded if it `stores`."""
    values = {t.name: numpy_helper.to_array(t) for t in model.graph.initializer}
    given = model.graph.input[0]
    if given.type.tensor_type.shape.dim[-1].dim_value == x.shape[1]:
        x = np.moveaxis(x, 1, -1).copy()
    values[given.name], computed = x, {given.name: None}
    for node in model.graph.node:
        feeds = {name: values[name] for name in node.input if name}
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
            feeds = {name: rounded(value, bits) for name, value in feeds.items()}
        types = {name: helper.np_dtype_to_tensor_dtype(y.dtype) for name, y in feeds.items()}
        inputs = [helper.make_tensor_value_info(name, kind, None) for name, kind in types.items()]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        graph = helper.make_graph([node], "node", inputs, outputs)
        one = helper.make_model(graph, opset_imports=model.opset_import, ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        results = onnxruntime.InferenceSession(one.SerializeToString(), options).run(None, feeds)
        for name, y in zip(node.output, results, strict=True):
            values[name] = rounded(y, bits * stores)
            if computed.keys() & feeds.keys():
                computed[name] = values[name]
    del computed[given.name]
    return computed


def disguised(tensors, seed, flat=False):
    """In any order, under names that say nothing."""
    rng = random.Random(seed)
    arrays = rng.sample(list(tensors.values()), len(tensors))
    return {f"t{at}": y.ravel() if flat else y for at, y in enumerate(arrays)}
