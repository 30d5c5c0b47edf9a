"""A Caffe net: judged by its own layers, and run through the graph it is lowered to."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace

from onnx import ModelProto, TensorProto, helper

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.graph.facts import as_type
from convcheck.graph.nodes import Node
from convcheck.graph.window_ops import named_like_a_window
from convcheck.layers import Fact, Layer, Shape, Shapes, spell
from convcheck.readers.caffe import window_layers
from convcheck.readers.caffe.caffemodel import Blob
from convcheck.readers.caffe.lowering import OPSET, Lowering
from convcheck.readers.caffe.other_layers import LOWERINGS
from convcheck.readers.caffe.prototxt import Net, NetLayer, data_shapes
from convcheck.readers.onnx.model import OnnxModel
from convcheck.readers.weights import Weights

Blobs = Mapping[str, list[list[Blob]]]
_LEFT_OUT = re.compile("loss|accuracy|^silence$|^hdf5output$")


def declared_inputs(net: Net, blobs: Blobs | None) -> dict[str, Shape | None]:
    """Every input's shape. Channels that are left open come from the weights, or are 3."""
    inputs = dict(net.inputs)
    for layer in net.layers:
        if not layer.proto.bottom:
            inputs |= data_shapes(layer)
    for name, shape in inputs.items():
        if shape and shape[1:2] == (None,):
            readers = (layer for layer in net.layers if layer.kind == "convolution")
            stored = (blobs[r.name][0][0].shape[1:2] for r in readers if blobs and r.name in blobs)
            inputs[name] = (shape[0], *(next(stored, None) or [3]), *shape[2:])
    return inputs


class CaffeModel(OnnxModel):
    native = "caffe"

    def __init__(self, net: Net, blobs: Blobs | None, weights: Weights, shapes: Shapes) -> None:
        self._net, self._blobs, self._shapes = net, blobs, dict(shapes)
        self._windows: list[Layer] = []
        self.cut: list[NetLayer] = []  # the unknown layers
        self._origins: dict[str, NetLayer] = {}  # the layer that each tensor belongs to
        weights = Weights(weights.files)
        super().__init__(self._lower(weights), weights)

    def _find_layers(self) -> tuple[Layer, ...]:
        return tuple(self._windows)

    def layer_name(self, node: Node) -> str:
        return self._origins[node.output].name

    def at(self, shapes: Shapes) -> CaffeModel:
        return (
            self
            if shapes == self._shapes
            else CaffeModel(self._net, self._blobs, self.weights, shapes)
        )

    def _lower(self, weights: Weights) -> ModelProto:
        layers = [layer for layer in self._net.layers if not _LEFT_OUT.search(layer.kind)]
        last_writer = {top: layer for layer in layers for top in layer.proto.top}
        g = Lowering({*last_writer, *self._shapes}, weights, self._blobs)
        for name, shape in self._shapes.items():
            if len(shape) > limits.RANK or not all(
                n is None or 0 < n <= limits.DIMENSION for n in shape
            ):
                raise ConvcheckError(f"input '{name}' cannot be {spell(shape)}")
            g.facts[name] = Fact(TensorProto.FLOAT, shape)
        # A blob that is known and has no tensor lies past an unknown layer.
        tensors: dict[str, str | None] = dict.fromkeys(
            top for layer in layers if not layer.proto.bottom for top in layer.proto.top
        )
        tensors |= {name: name for name in self._shapes}
        unread: dict[str, None] = {}
        lost = 0
        for layer in (layer for layer in layers if layer.proto.bottom):
            g.begin(layer)
            if missing := [name for name in layer.proto.bottom if name not in tensors]:
                raise layer.error(f"no layer before it makes its bottom '{missing[0]}'")
            # In-place layers write one blob again and again; the last keeps its name.
            names = [
                top if last_writer[top] is layer and top not in self._shapes else g.fresh("top")
                for top in layer.proto.top
            ]
            bottoms = [tensors[name] for name in layer.proto.bottom]
            first = len(g.nodes)
            made = self._lower_layer(g, layer, bottoms, names)
            tensors |= dict.fromkeys(layer.proto.top)
            tensors |= zip(layer.proto.top, made, strict=False)
            self._origins |= {name: layer for node in g.nodes[first:] for name in node.output}
            if made:
                g.end()
                unread = {name: None for name in (*unread, *made) if name not in bottoms}
            lost += not made
        self.seeded_weights = g.seeded
        if self.cut:
            named = ", ".join(
                f"'{layer.name}' ({layer.type})" for layer in self.cut[:4]
            ) + ", ..." * (len(self.cut) > 4)
            self.notes = (
                f"The net is cut at {named}, unknown to convcheck. Layers not run: {lost}.",
            )
        return _model(g, list(self._shapes), list(unread) or list(self._shapes))

    def _lower_layer(
        self, g: Lowering, layer: NetLayer, bottoms: list[str | None], names: list[str]
    ) -> list[str]:
        """The tensors of the layer's tops; none if it cannot be lowered."""
        present, tops = [x for x in bottoms if x], list(layer.proto.top)
        if not tops:
            raise layer.error("it has no top")
        if layer.kind in window_layers.KINDS:
            if len(tops) < len(bottoms):
                raise layer.error("it needs a top for each bottom")
            rank = len(g.shape(present[0])) - 2 if present else 2
            windows = [
                window_layers.describe(layer, *pair, rank)
                for pair in zip(tops[: len(bottoms)], names, strict=False)
            ]
            self._windows += windows
            self.cut += [layer] * bool(windows[0].obstacle and present)
            if present != bottoms or windows[0].obstacle:
                return []
            window_layers.lower(g, windows, present)
            return names[: len(windows)]
        if layer.kind not in LOWERINGS:
            self.cut += [layer] * (present == bottoms)
            if (
                named_like_a_window(layer.type)
                or layer.proto.HasField("convolution_param")
                or layer.proto.HasField("pooling_param")
            ):
                unknown = Layer(layer.name, layer.type, tops[0], ("", names[0]))
                self._windows.append(
                    replace(
                        unknown,
                        obstacle=f"convcheck does not know how {layer.type} places its windows",
                    )
                )
        if layer.kind not in LOWERINGS or present != bottoms:
            return []
        try:
            results = LOWERINGS[layer.kind](g, layer.proto, present)
            for result, name in zip(
                [results] if isinstance(results, str) else results, names, strict=True
            ):
                g.publish(result, name)
        except (ValueError, IndexError):
            raise layer.error("its bottoms, tops and parameters do not go together") from None
        return names


def _model(g: Lowering, inputs: list[str], outputs: list[str]) -> ModelProto:
    needed, nodes = set(outputs), []
    for node in reversed(g.nodes):
        if not needed.isdisjoint(node.output):
            needed.update(node.input)
            nodes.append(node)
    names = set()
    for node in reversed(nodes):  # Caffe lets layers share a name; onnxruntime does not
        node.name = g.fresh(node.name) if node.name in names else node.name
        names.add(node.name)
    ends = (
        [helper.make_value_info(name, as_type(g.facts[name])) for name in side]
        for side in (inputs, outputs)
    )
    graph = helper.make_graph(nodes[::-1], "caffe", next(ends), next(ends), g.initializers)
    return ModelProto(
        ir_version=7,
        producer_name="convcheck",
        graph=graph,
        opset_import=[helper.make_opsetid("", OPSET)],
    )
