"""A Caffe net: judged by its own layers, and run through the graph it is lowered to."""

from __future__ import annotations

from convcheck.graph.nodes import Node
from convcheck.layers import Layer, Shapes
from convcheck.readers.caffe.caffemodel import Blobs
from convcheck.readers.caffe.conversion import Conversion
from convcheck.readers.caffe.prototxt import Net
from convcheck.readers.onnx.model import OnnxModel
from convcheck.readers.weights import Weights

_NAMED_CUTS = 4


class CaffeModel(OnnxModel):
    native = "caffe"

    def __init__(self, net: Net, blobs: Blobs | None, weights: Weights, shapes: Shapes) -> None:
        self._net, self._blobs, self._shapes = net, blobs, shapes
        weights = Weights(weights.files)  # seeded ones depend on the input size
        self._conversion = conversion = Conversion(net, blobs, weights, shapes)
        self.cut, self.seeded_weights = conversion.cut, conversion.graph.seeded
        if self.cut:
            named = [f"'{layer.name}' ({layer.type})" for layer in self.cut[:_NAMED_CUTS]]
            where = ", ".join(named + ["..."] * (len(self.cut) > _NAMED_CUTS))
            lost = f"Layers not run: {conversion.not_run}."
            self.notes = (f"The net is cut at {where}, unknown to convcheck. {lost}",)
        super().__init__(conversion.model(), weights)

    def _find_layers(self) -> tuple[Layer, ...]:
        return tuple(self._conversion.windows)

    def layer_name(self, node: Node) -> str:
        return self._conversion.origins[node.output]

    def at(self, shapes: Shapes) -> CaffeModel:
        if shapes == self._shapes:
            return self
        return CaffeModel(self._net, self._blobs, self.weights, shapes)
