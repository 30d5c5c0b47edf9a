"""Spells out the layers whose nodes alone would not give their windows in every runtime.

Those are a Caffe net's, a port's, and ONNX layers that runtimes disagree on.
"""

from __future__ import annotations

from collections.abc import Callable

from convcheck.errors import CannotRun
from convcheck.geometry import Framework, Windows
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.layers import Trace, WindowLayer
from convcheck.onnx_graph.builder import CannotWrite
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.rewrite import Editor, simplest_form


def explicit_editor(
    graph: OnnxGraph,
    trace: Trace,
    target: Framework | None = None,
    *,
    only: Callable[[Windows, OnnxPadding, int], object] = disagreement,
) -> Editor:
    """Edits after which every runtime computes each layer's windows at the trace's size.

    An ONNX layer is edited `only` if that holds of its windows, its attributes and its opset.
    """
    editor = Editor(graph.proto, graph.root, trace, graph if target else None)
    for layer, sized in zip(graph.layers, trace.at(), strict=True):
        windows = layer.windows(sized)
        if windows is None or not isinstance(layer, WindowLayer) or layer.key not in graph.nodes:
            continue
        padding = layer.padding
        if isinstance(padding, OnnxPadding) and not only(windows, padding, layer.opset):
            continue
        try:
            editor.write(layer.key, simplest_form(editor.goal(layer.key, [windows], target)))
        except CannotWrite as error:
            if target:  # it can still be written for no target, and be reported
                editor.write(layer.key, simplest_form(editor.goal(layer.key, [windows])))
            elif not layer.scope:  # a branch may never be taken at this size
                raise CannotRun(f"'{layer.name}' cannot be run: {error}") from None
    return editor
