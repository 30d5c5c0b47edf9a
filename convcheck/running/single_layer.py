"""Runs one operation by itself in onnxruntime."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache
from math import prod

import numpy as np
from onnx import ModelProto, NodeProto, helper, shape_inference

from convcheck.geometry import Windows
from convcheck.layers import Fact, Shape, known
from convcheck.onnx_graph import rewrite
from convcheck.onnx_graph.builder import Builder
from convcheck.onnx_graph.facts import UNKNOWN, Array, as_type, of_array, of_type, size_in_bytes
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.opsets import OLDEST_RUNNABLE_OPSET
from convcheck.onnx_graph.window_ops import channels_of
from convcheck.running.cost import working_bytes
from convcheck.running.operation import Operation
from convcheck.runtimes.onnxruntime import Session

_SMALL = 2**16  # cells in an operand, below which making a session costs more than running it


def run(operation: Operation, form: rewrite.Form | None = None) -> Array:
    """The operation's output. `form` is how to write its windows, if not in the simplest way.

    Raises CannotRun, or CannotWrite for windows that no nodes give.
    """
    if operation.node.op_type == "Identity" and not (operation.before or operation.after):
        return operation.input
    main = operation.channels_first()
    for earlier in main.before:
        main = main.with_operand(0, run(earlier.with_operand(0, main.input)))
    feeds = _feeds(main)
    types = tuple((n, Fact(helper.np_dtype_to_tensor_dtype(x.dtype))) for n, x in feeds.items())
    small = all(x.size < _SMALL for x in feeds.values())
    make = _shared_session if small else _session
    windows = None if main.as_stored else main.windows
    session = make(_anonymous(main).SerializeToString(), types, main.opset, windows, form, small)
    y: Array = session.run(feeds)["out"]
    if operation.channels_last:
        y = np.moveaxis(y, 1, -1)
    if operation.shape:
        y = y.reshape(operation.shape)
    for later in operation.after:
        y = run(later.with_operand(0, y))
    return y


def inferred_shape(operation: Operation) -> Shape | None:
    """What onnx's shape inference says that the node gives."""
    inputs = ((name, of_array(x)) for name, x in _feeds(operation).items())
    model = _as_model([_anonymous(operation)], inputs, operation.opset)
    return of_type(shape_inference.infer_shapes(model).graph.output[0].type).shape


def bytes_to_compare(operation: Operation, windows: Windows) -> int:
    """The memory that running a layer two ways takes, beside its operands."""
    node = Node(operation.node)
    operands = tuple(UNKNOWN if x is None else of_array(x) for x in operation.operands)
    taken, given = channels_of(node, operands)
    planes = prod(known(operands[0].shape) or ()) // max(prod(windows.sizes), 1)
    output = Fact(shape=(1, planes * (given or 1) // (taken or 1), *windows.outputs))
    return 2 * size_in_bytes(output) + working_bytes(node, operands, output, rewritten=True)


def opset_for(windows: Windows, at_least: int) -> int:
    """One with all that any form of these windows may need: Pad's inputs, or a dilated average."""
    return max(at_least, 19 if windows.dilated else 11)


def _feeds(operation: Operation) -> dict[str, Array]:
    operands = enumerate(operation.operands)
    return {f"in{at}": np.asarray(x, order="C") for at, x in operands if x is not None}


def _anonymous(operation: Operation) -> NodeProto:
    """The node under names that all layers share, so that like layers share a session."""
    return NodeProto(
        op_type=operation.node.op_type,
        domain=Node(operation.node).domain,
        input=["" if x is None else f"in{at}" for at, x in enumerate(operation.operands)],
        output=["out"],
        attribute=operation.node.attribute,
    )


def _as_model(
    nodes: Sequence[NodeProto], inputs: Iterable[tuple[str, Fact]], opset: int
) -> ModelProto:
    values = [helper.make_value_info(name, as_type(fact)) for name, fact in inputs]
    graph = helper.make_graph(nodes, "layer", values, [])
    graph.output.add(name="out")
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return ModelProto(ir_version=10, graph=graph, opset_import=opsets)


def _session(
    serialised_node: bytes,
    types: tuple[tuple[str, Fact], ...],
    opset: int,
    windows: Windows | None,
    form: rewrite.Form | None,
    small: bool,
) -> Session:
    nodes = [NodeProto.FromString(serialised_node)]
    if windows:
        node, opset = Node(nodes[0]), opset_for(windows, opset)
        form = form or rewrite.simplest_form(rewrite.Goal.for_node(node, [windows], opset))
        nodes = rewrite.write_layer(Builder(opset), node, types[0][1].dtype, form)
    return Session(_as_model(nodes, types, max(opset, OLDEST_RUNNABLE_OPSET)), small=small)


# Only small layers share a session. One that outlives large tensors keeps the heap from shrinking.
_shared_session = lru_cache(maxsize=32)(_session)
