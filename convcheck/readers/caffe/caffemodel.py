"""A caffemodel's blobs by layer, with the large ones left in the file."""

from __future__ import annotations

from collections.abc import Mapping
from math import prod
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError
from onnx import TensorProto

from convcheck.errors import ConvcheckError
from convcheck.geometry import Ints
from convcheck.readers import wire
from convcheck.readers.caffe import schema
from convcheck.readers.weights import OWN_FILE, refer

_DATA = 5


class Blob(NamedTuple):
    proto: Any

    @property
    def shape(self) -> Ints:
        p = self.proto
        return (p.num, p.channels, p.height, p.width) if p.HasField("num") else tuple(p.shape.dim)

    @property
    def cells(self) -> int:
        p = self.proto
        return int((p.end - p.start) // 4 or len(p.data) or len(p.double_data))

    def fits(self, shape: Ints) -> bool:
        """Old files pad every shape to four axes with ones."""
        ours, theirs = ([n for n in dims if n != 1] for dims in (self.shape, shape))
        return ours == theirs and self.cells == prod(shape)

    def tensor(self, name: str, shape: Ints) -> TensorProto:
        p = self.proto
        tensor = TensorProto(name=name, dims=shape, data_type=TensorProto.FLOAT)
        if p.end:
            return refer(tensor, OWN_FILE, wire.Span(p.start, p.end))
        tensor.raw_data = np.array(p.data or p.double_data, "<f4").tobytes()
        return tensor


Blobs = Mapping[str, list[list[Blob]]]  # for each name, the blobs of every layer that bears it


def _blob(file: BinaryIO, span: wire.Span) -> bytes:
    split = wire.split_bulk(file, span, (_DATA,))
    if split is None:
        return wire.read(file, span)
    where = schema.binary()["Blob"](start=split[1].payload.start, end=split[1].payload.end)
    return split[0] + bytes(where.SerializeToString())


def parse(file: BinaryIO) -> Blobs:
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
    blobs: dict[str, list[list[Blob]]] = {}
    for layer in (layer for layer in (*net.layer, *net.layers) if layer.blobs):
        blobs.setdefault(layer.name.decode(errors="replace"), []).append(
            list(map(Blob, layer.blobs))
        )
    return blobs
