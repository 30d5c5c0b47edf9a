"""Makes a throwaway copy of a graph that onnxruntime can run, and runs it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from onnx import GraphProto, ModelProto, helper

from convcheck import limits
from convcheck.geometry import Framework
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.graph.facts import UNKNOWN, Array, size_in_bytes
from convcheck.graph.nodes import Scope, graphs_in, tensors_in
from convcheck.layers import Trace, known
from convcheck.readers.model import Observation
from convcheck.readers.onnx import cost, upgrade
from convcheck.readers.weights import IN_MEMORY, reference
from convcheck.rewrite import CannotWrite, Editor
from convcheck.runtimes import CannotRun
from convcheck.runtimes.onnxruntime import Session

if TYPE_CHECKING:
    from convcheck.readers.onnx.model import OnnxModel

_SHAPE = "convcheck_shape_of/"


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
    wanted: Sequence[str],
    *,
    as_stored: bool = False,
    budget: int = limits.MEMORY,
) -> Observation:
    """Run once for the outputs, the layers' shapes, and the wanted tensors that fit the budget.

    Layers that runtimes disagree on follow the ONNX text, unless they are to run `as_stored`.
    """
    room, kept = cost.room_left(model, trace, budget), []
    seconds = cost.seconds_allowed(model, trace)
    for name in dict.fromkeys(wanted):
        size = size_in_bytes(trace.tensors["", name][0])
        if name in model.root.producers and size <= room:
            room -= size
            kept.append(name)
    editor = Editor(model.proto, model.root, trace) if as_stored else explicit_editor(model, trace)
    proto, held = _for_onnxruntime(model, editor.result(), trace)
    graph = proto.graph
    outputs = [value.name for value in graph.output]
    nodes = [model.root.producers.get(layer.key[1]) for layer in model.layers if not layer.scope]
    sized = dict.fromkeys(
        name for node in nodes if node for name in (*node.inputs[:1], node.output)
    )
    # Weights made by other nodes have a shape, and so a kernel, that only a run may show.
    sized |= {
        name: None
        for node in filter(None, nodes)
        for name in node.inputs[1:]
        if name and known(trace.tensors["", name][0].shape) is None
    }
    graph.node.extend(helper.make_node("Shape", [name], [_SHAPE + name]) for name in sized)
    for name in [*dict.fromkeys(kept).keys() - outputs, *(_SHAPE + name for name in sized)]:
        graph.output.add(name=name)
    values = Session(proto, model.weights.folder).run({**feeds, **held}, seconds)
    return Observation(
        {("", name): tuple(values[_SHAPE + name].tolist()) for name in sized},
        {**feeds, **{name: values[name] for name in kept}},
        {name: values[name] for name in outputs if isinstance(values[name], np.ndarray)},
    )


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


def _for_onnxruntime(
    model: OnnxModel, proto: ModelProto, trace: Trace
) -> tuple[ModelProto, dict[str, Array]]:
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
    held = {}
    for at, tensor in reversed(list(enumerate(graph.initializer))):
        if reference(tensor).get("location") == IN_MEMORY:
            held[tensor.name] = weights.held[tensor.name]()
            graph.input.append(helper.make_tensor_value_info(tensor.name, tensor.data_type, None))
            del graph.initializer[at]
    folder = weights.folder
    moved = {old: path.relative_to(folder or "").as_posix() for old, path in weights.files.items()}
    for entry in (entry for tensor in tensors_in(graph) for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = moved.get(entry.value, entry.value)
    return proto, held
