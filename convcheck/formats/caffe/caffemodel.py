"""A caffemodel's blobs by layer, with the large ones left in the file."""

from __future__ import annotations

from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto

from convcheck.errors import ConvcheckError
from convcheck.formats.caffe import schema
from convcheck.geometry import Ints
from convcheck.onnx_graph import wire
from convcheck.onnx_graph.weights import OWN_FILE, refer

_OLD_AXES = ("num", "channels", "height", "width")
_DATA = 5  # the field of a blob that holds its floats


class Blob(NamedTuple):
    """One array of weights, from a caffemodel or from a prototxt's `blobs`."""

    proto: Any

    @property
    def shape(self) -> Ints:
        if any(map(self.proto.HasField, _OLD_AXES)):
            return tuple(getattr(self.proto, axis) for axis in _OLD_AXES)
        return tuple(self.proto.shape.dim)

    @property
    def _span(self) -> wire.Span | None:
        """Where its data lies in the caffemodel, if it was left there."""
        end = getattr(self.proto, "end", 0)
        return wire.Span(self.proto.start, end) if end and not self.proto.double_data else None

    @property
    def cells(self) -> int:
        """How many numbers it holds, whatever its shape says."""
        span = self._span
        return span.length // 4 if span else len(self.proto.double_data or self.proto.data)

    def fits(self, shape: Ints) -> bool:
        """Whether it has this shape, but for the axes of size 1 that old files and forks add."""
        ours, theirs = ([n for n in dims if n != 1] for dims in (self.shape, shape))
        return ours == theirs and self.cells == prod(shape)

    def tensor(self, name: str, shape: Ints) -> TensorProto:
        """Its numbers in the given shape; a large blob is only referred to."""
        tensor = TensorProto(name=name, dims=shape, data_type=TensorProto.FLOAT)
        if span := self._span:
            return refer(tensor, OWN_FILE, span)
        with np.errstate(over="ignore"):
            tensor.raw_data = np.array(self.proto.double_data or self.proto.data, "<f4").tobytes()
        return tensor


class StoredLayer(NamedTuple):
    """A layer of a caffemodel. One without weights has no blobs."""

    name: str
    blobs: list[Blob]


def _blob(file: BinaryIO, span: wire.Span) -> bytes:
    """A blob's message, with the place of its data instead of the data."""
    split = wire.split_bulk(file, span, (_DATA,))
    if split is None:
        return wire.read(file, span)
    where = schema.binary()["Blob"](start=split[1].payload.start, end=split[1].payload.end)
    return split[0] + bytes(where.SerializeToString())


def parse(file: BinaryIO) -> list[StoredLayer]:
    """The layers in the file's order, which decides between weights of the same name."""
    layout = wire.Layout({100: wire.Layout(tensors={7: _blob}), 2: wire.Layout(tensors={6: _blob})})
    try:
        net = schema.binary()["Net"].FromString(
            wire.without_bulk(file, wire.Span(0, file.seek(0, 2)), layout)
        )
    except DecodeError:
        raise ConvcheckError("not a caffemodel, or a truncated one") from None
    if any(layer.HasField("layer") for layer in net.layers):
        raise ConvcheckError(
            "the nested format of 2013; convert it with Caffe's upgrade_net_proto_binary"
        )
    if not (net.layer or net.layers):
        raise ConvcheckError("not a caffemodel: it has no layers")
    return [
        StoredLayer(name=layer.name.decode(errors="replace"), blobs=list(map(Blob, layer.blobs)))
        for layer in (*net.layer, *net.layers)
    ]
