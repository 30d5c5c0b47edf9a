"""Walks a net layer by layer, following its blobs and going around what it does not know."""

from __future__ import annotations

import re
from collections.abc import Sequence

from onnx import ModelProto, TensorProto, ValueInfoProto, helper

from convcheck.graph.facts import as_type
from convcheck.graph.window_ops import named_like_a_window
from convcheck.layers import Fact, Layer, Shapes
from convcheck.readers.caffe import window_layers
from convcheck.readers.caffe.caffemodel import Blobs
from convcheck.readers.caffe.lowering import OPSET, Lowering
from convcheck.readers.caffe.other_layers import LOWERINGS
from convcheck.readers.caffe.prototxt import Net, NetLayer
from convcheck.readers.weights import Weights

_LEFT_OUT = re.compile("loss|accuracy|^silence$|^hdf5output$")


class Conversion:
    def __init__(self, net: Net, blobs: Blobs | None, weights: Weights, inputs: Shapes) -> None:
        layers = [layer for layer in net.layers if not _LEFT_OUT.search(layer.kind)]
        self.windows: list[Layer] = []
        self.cut: list[NetLayer] = []  # the unknown layers
        self.not_run = 0
        self.origins: dict[str, str] = {}  # the name of the layer that each tensor belongs to
        self._inputs = inputs
        self._last_writer = {top: layer for layer in layers for top in layer.proto.top}
        self.graph = Lowering({*self._last_writer, *inputs}, weights, blobs)
        self.graph.facts = {name: Fact(TensorProto.FLOAT, shape) for name, shape in inputs.items()}
        # A blob with no tensor is a label, or lies past an unknown layer.
        fed = (top for layer in layers if layer.feeds for top in layer.proto.top)
        self._tensors: dict[str, str | None] = dict.fromkeys(fed) | {name: name for name in inputs}
        self._unread: dict[str, None] = {}
        for layer in layers:
            if not layer.feeds:
                self._step(layer)

    def _step(self, layer: NetLayer) -> None:
        g, tops = self.graph, layer.proto.top
        if missing := [name for name in layer.proto.bottom if name not in self._tensors]:
            raise layer.error(f"no layer before it makes its bottom '{missing[0]}'")
        if not tops:
            raise layer.error("it has no top")
        g.begin(layer)
        # In-place layers write one blob again and again; the last keeps its name.
        final = {top for top in tops if self._last_writer[top] is layer} - self._inputs.keys()
        names = [top if top in final else g.fresh("top") for top in tops]
        bottoms = [self._tensors[name] for name in layer.proto.bottom]
        reached = None if None in bottoms else list(filter(None, bottoms))
        first = len(g.nodes)
        lower = self._window if layer.kind in window_layers.KINDS else self._other
        made = lower(layer, reached, names)
        self._tensors |= dict.fromkeys(tops) | dict(zip(tops, made, strict=False))
        if not made:
            self.not_run += 1
            self.cut += [layer] * (reached is not None)
            return
        g.end()
        self.origins |= {name: layer.name for node in g.nodes[first:] for name in node.output}
        self._unread = dict.fromkeys(name for name in (*self._unread, *made) if name not in bottoms)

    def _window(self, layer: NetLayer, bottoms: list[str] | None, names: list[str]) -> list[str]:
        count = len(layer.proto.bottom)
        if len(names) < count:
            raise layer.error("it needs a top for each bottom")
        rank = len(self.graph.shape(bottoms[0])) - 2 if bottoms else 2
        tops = zip(layer.proto.top[:count], names, strict=False)
        windows = [window_layers.describe(layer, top, name, rank) for top, name in tops]
        self.windows += windows
        if bottoms is None or windows[0].obstacle:
            return []
        window_layers.lower(self.graph, windows, bottoms)
        return names[:count]

    def _other(self, layer: NetLayer, bottoms: list[str] | None, names: list[str]) -> list[str]:
        lower = LOWERINGS.get(layer.kind)
        if lower is None and _may_slide(layer):
            why = f"convcheck does not know how {layer.type} places its windows"
            self.windows.append(
                Layer(layer.name, layer.type, layer.proto.top[0], ("", names[0]), obstacle=why)
            )
        if lower is None or bottoms is None:
            return []
        try:
            found = lower(self.graph, layer.proto, bottoms)
            for result, name in zip(
                [found] if isinstance(found, str) else found, names, strict=True
            ):
                self.graph.publish(result, name)
        except (ValueError, IndexError):
            raise layer.error("its bottoms, tops and parameters do not go together") from None
        return names

    def model(self) -> ModelProto:
        g, outputs = self.graph, list(self._unread or self._inputs)
        needed, nodes = set(outputs), []
        for node in reversed(g.nodes):
            if not needed.isdisjoint(node.output):
                needed.update(node.input)
                nodes.append(node)
        nodes.reverse()
        names = set()
        for node in nodes:  # Caffe lets layers share a name; onnxruntime does not
            node.name = g.fresh(node.name) if node.name in names else node.name
            names.add(node.name)

        def described(tensors: Sequence[str]) -> list[ValueInfoProto]:
            return [helper.make_value_info(name, as_type(g.facts[name])) for name in tensors]

        graph = helper.make_graph(
            nodes, "caffe", described([*self._inputs]), described(outputs), g.initializers
        )
        opsets = [helper.make_opsetid("", OPSET)]
        return ModelProto(ir_version=7, producer_name="convcheck", graph=graph, opset_import=opsets)


def _may_slide(layer: NetLayer) -> bool:
    has_windows = any(map(layer.proto.HasField, ("convolution_param", "pooling_param")))
    return has_windows or named_like_a_window(layer.type)
