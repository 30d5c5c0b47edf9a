"""The graph that a Caffe net is being lowered to, with every tensor's shape as it grows."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, numpy_helper

from convcheck import limits
from convcheck.geometry import Ints
from convcheck.graph import facts
from convcheck.graph.facts import UNKNOWN, Array, DoesNotFit
from convcheck.graph.nodes import Node
from convcheck.graph.shape_rules import infer
from convcheck.graph.tracing import size_layer
from convcheck.layers import Fact, Layer, Shape, known, spell
from convcheck.readers.caffe.caffemodel import Blob, Blobs
from convcheck.readers.caffe.prototxt import NetLayer
from convcheck.readers.weights import IN_MEMORY, Weights, refer
from convcheck.rewrite import Builder
from convcheck.runtimes import CannotRun

OPSET = 13
Seeding = Callable[[np.random.Generator, Ints], Array]


def normal(rng: np.random.Generator, shape: Ints) -> Array:
    """Scaled so that activations keep their size from layer to layer."""
    values = rng.standard_normal(shape, np.float32)
    values *= (2 / prod(shape[1:])) ** 0.5 if shape[1:] else 0.1
    return values


def positive(rng: np.random.Generator, shape: Ints) -> Array:
    return rng.uniform(0.5, 1, shape).astype(np.float32)


def _seeded(seeding: Seeding, seed: int, shape: Ints) -> Array:
    if 4 * prod(shape) > limits.MEMORY:
        raise CannotRun(f"seeded weights of {spell(shape)} are over the memory budget")
    return seeding(np.random.default_rng(seed), shape)


class Lowering(Builder):
    layer: NetLayer  # the one at hand

    def __init__(self, taken: set[str], weights: Weights, blobs: Blobs | None) -> None:
        super().__init__(OPSET, taken=taken)
        self.weights, self.seeded = weights, False
        self.facts: dict[str, Fact] = {}
        self.initializers: list[TensorProto] = []
        self._stored = None if blobs is None else {name: iter(sets) for name, sets in blobs.items()}
        self._blobs: list[Blob] | None = None
        self._used = 0

    def begin(self, layer: NetLayer) -> None:
        self.layer, self.stem, self._used = layer, layer.name, 0
        self._blobs, self._first_node = None, len(self.nodes)

    def end(self) -> None:
        if self._blobs is not None and self._used < len(self._blobs):
            raise self._misfit(
                f"they hold {len(self._blobs)} blobs for it, and it takes {self._used}"
            )

    def shape(self, x: str) -> Shape:
        return self.facts[x].shape or ()

    def axis(self, x: str, axis: int) -> int:
        rank = len(self.shape(x))
        if not -rank <= axis < rank:
            raise self.layer.error(f"its input {spell(self.shape(x))} has no axis {axis}")
        return axis % rank

    def sizes(self, shape: Shape) -> Ints:
        """Sizes that weights must have, and that therefore cannot vary."""
        sizes = known(shape)
        if sizes is None:
            raise self.layer.error("its weights fix its input size, so that cannot be a range")
        return sizes

    def add(self, node: NodeProto, window: Layer | None = None) -> str:
        operands = tuple(self.facts.get(name, UNKNOWN) for name in node.input)
        try:
            outputs = (
                size_layer(Node(node), window, operands)[1]
                if window
                else infer(Node(node), operands, {"": OPSET})
            )
        except DoesNotFit as error:
            outputs = error
        if isinstance(outputs, DoesNotFit):
            raise self.layer.error(str(outputs))
        self.facts |= zip(node.output, outputs or [UNKNOWN] * len(node.output), strict=False)
        result = self.facts[node.output[0]]
        if result.value is not None and node.op_type != "Constant":
            return self.constant(
                facts.as_array(result)
            )  # arithmetic on known sizes leaves no nodes
        return super().add(node)

    def publish(self, result: str, name: str) -> None:
        """Give one of the layer's results the name of its top."""
        last = self.nodes[-1] if len(self.nodes) > self._first_node else None
        if last is None or list(last.output) != [result]:
            self.op("Identity", result)
        self.nodes[-1].output[0], self.nodes[-1].name = name, self.layer.name
        self.facts[name] = self.facts[result]

    def scalar(self, value: float) -> str:
        return self.constant(value, np.float32)

    def array(self, values: Array) -> str:
        return self._keep(numpy_helper.from_array(values.astype(np.float32), self.fresh("weight")))

    def reshape(self, x: str, *parts: str | Sequence[int]) -> str:
        pieces = [part if isinstance(part, str) else self.constant(part) for part in parts]
        return self.op("Reshape", x, self.concat(pieces, 0))

    def stored_shape(self) -> Ints | None:
        """The shape of the layer's next blob, if there are weights."""
        return None if self._stored is None else self._next_blob().shape

    def weight(self, shape: Shape, seeding: Seeding = normal, trailing_ones: int = 0) -> str:
        """The layer's next blob. Its shape may have an unknown size only if it is seeded."""
        return self._keep(self._tensor(shape, seeding, trailing_ones))

    def weight_values(self, shape: Shape, seeding: Seeding) -> Array:
        return self.weights.read(self._tensor(shape, seeding, 0))

    def _keep(self, tensor: TensorProto) -> str:
        self.initializers.append(tensor)
        self.facts[tensor.name] = facts.of_tensor(tensor)._replace(value=None)
        return tensor.name

    def _tensor(self, shape: Shape, seeding: Seeding, trailing_ones: int) -> TensorProto:
        name = self.fresh("weight")
        dims = (*(-1 if n is None else n for n in shape), *[1] * trailing_ones)
        if self._stored is None:
            self.seeded = True
            self.weights.held[name] = partial(_seeded, seeding, len(self.weights.held), dims)
            return refer(TensorProto(name=name, dims=dims, data_type=TensorProto.FLOAT), IN_MEMORY)
        blob = self._next_blob()
        if not blob.fits(self.sizes(shape)):
            raise self._misfit(f"it takes {spell(shape)}, and they hold {spell(blob.shape)}")
        self._used += 1
        return blob.tensor(name, dims)

    def _next_blob(self) -> Blob:
        if self._blobs is None:
            self._blobs = next((self._stored or {}).get(self.layer.name, iter(())), [])
        if self._used >= len(self._blobs):
            raise self._misfit(f"they hold {len(self._blobs) or 'no'} blobs for it, too few")
        return self._blobs[self._used]

    def _misfit(self, reason: str) -> Exception:
        return self.layer.error(f"the weights do not fit the net: {reason}")


Lower = Callable[[Lowering, Any, list[str]], str | list[str]]  # a layer's message and its bottoms
