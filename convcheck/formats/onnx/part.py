"""Runs the nodes that make one tensor of an ONNX graph, from other values of those they read."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from onnx import ModelProto, helper

from convcheck import limits
from convcheck.errors import CannotRun
from convcheck.onnx_graph import opsets
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node, graphs_in, tensors_in
from convcheck.running.recording import Recording, as_numbers, is_numbers
from convcheck.runtimes import loops
from convcheck.runtimes.onnxruntime import Session

_LOOP_ALLOWANCE = 20  # times what `check` gives a loop, as other values may keep it going for ever


def run(graph: OnnxGraph, tensor: str, values: Mapping[str, Array], recording: Recording) -> Array:
    """See `Model.rerun`."""
    nodes: list[Node] = []
    feeds: dict[str, Array] = {}
    model = ModelProto(ir_version=graph.proto.ir_version, opset_import=graph.proto.opset_import)

    def add_maker(made: str) -> None:
        node = graph.root.producers.get(made)
        if node is None:
            raise CannotRun(f"'{made}' has no value")
        if node in nodes:
            return
        for name in sorted(node.reads()):
            if name in values:
                # A Split only moves codes, and can as well move real numbers unclipped.
                real = node.op == "Split" and recording.origins[name].grid
                x = values[name]
                feeds[name] = np.asarray(x, order="C") if real else recording.encoded(name, x)
            elif is_numbers(recording.tensors.get(name)):
                feeds[name] = recording.tensors[name]
            elif stored := graph.root.constants.get(name):
                model.graph.initializer.append(stored)
            else:
                add_maker(name)
        nodes.append(node)

    try:
        add_maker(tensor)
    except RecursionError:
        raise CannotRun("too many of the tensors before it could not be recorded") from None
    model.graph.node.extend(node.proto for node in nodes)
    for name, x in feeds.items():
        dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
        model.graph.input.append(helper.make_tensor_value_info(name, dtype, [None] * x.ndim))
    model.graph.output.add(name=tensor)
    model.ir_version = max(model.ir_version, 4)  # before that, each weight had to be an input
    opsets.stamp_for_onnxruntime(model)
    for stored in tensors_in(model):
        graph.weights.embed(stored)
    for each in graphs_in(model.graph):
        each.ClearField("value_info")
    may_loop = any(node.bodies for node in nodes)
    seconds = loops.seconds(_LOOP_ALLOWANCE * limits.LOOP_SECONDS) if may_loop else None
    return recording.decoded(tensor, as_numbers(Session(model).run(feeds, seconds)[tensor]))
