"""A TFLite file's operators and tensors as plain values. Its weights are not touched."""

from __future__ import annotations

import mmap
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array
from convcheck.running.quantisation import Grid, along, dequantise
from convcheck.runtimes.litert import schema

PADS = ("PAD", "PADV2", "MIRROR_PAD")
_CODE_TYPES = ("int8", "uint8", "int16")


class Tensor(NamedTuple):
    """A tensor as the file describes it."""

    name: str
    shape: Ints
    signature: Ints  # -1 where a size may change
    dtype: str
    scale: Array | None
    zero_point: Array | None
    axis: int  # of the scales, if there are several
    constant: bool
    integers: Ints | None  # the value of a small constant int32 tensor

    def real(self, stored: Array) -> Array:
        """The numbers that stored values stand for."""
        if self.scale is None or self.zero_point is None or stored.dtype.kind not in "iu":
            return stored
        axis = min(self.axis, stored.ndim - 1)
        return dequantise(stored, self.scale, self.zero_point, axis)

    @property
    def grid(self) -> Grid | None:
        """The values that it can hold, if it is a quantised activation."""
        if self.scale is None or self.zero_point is None or self.dtype not in _CODE_TYPES:
            return None
        return Grid(float(self.scale[0]), int(self.zero_point[0]), self.dtype)


class Operator(NamedTuple):
    """An operator, with its tensors as positions in its subgraph."""

    op: str
    inputs: Ints  # -1 is an input that is left out
    outputs: Ints
    options: Any
    custom_options: bytes
    stored: Any  # its table in the file, and that of its operator code
    stored_code: Any


class Subgraph(NamedTuple):
    """What a signature, a branch or a loop's body computes."""

    position: int
    tensors: list[Tensor]
    operators: list[Operator]
    inputs: Ints
    outputs: Ints
    decoded_from: dict[int, int]  # for each tensor that a DEQUANTIZE makes, the one that it reads

    @property
    def scope(self) -> str:
        """Its name in reports, where the first subgraph has none."""
        return f"subgraph {self.position}" if self.position else ""

    def has(self, *ops: str) -> bool:
        return any(operator.op in ops for operator in self.operators)

    def steps_of(self, operator: Operator) -> dict[int, Array]:
        """By position among its inputs, the step of each quantised constant, cell by cell."""
        steps = {}
        for at, index in enumerate(operator.inputs):
            tensor = self.tensors[self.decoded_from.get(index, index)]
            if index >= 0 and tensor.constant and tensor.scale is not None:
                rank = len(tensor.shape)
                scale = along(tensor.scale, min(tensor.axis, rank - 1), rank)
                steps[at] = np.broadcast_to(scale, tensor.shape)
        return steps


class Signature(NamedTuple):
    """A subgraph that can be called by name."""

    graph: Subgraph
    arguments: dict[int, str]  # the names that a caller gives its input tensors


class Contents(NamedTuple):
    """A whole file."""

    graphs: list[Subgraph]
    signatures: dict[str, Signature]


@cache
def names_of(enum: type) -> dict[int, str]:
    """The names in one of the schema's enumerations, by value."""
    return {value: name for name, value in vars(enum).items() if name.isupper()}


def _ints(vector: Any) -> Ints:
    """flatbuffers gives 0 for a vector that is absent."""
    return () if isinstance(vector, int) else tuple(vector.tolist())


def root(path: Path) -> Any:
    """The file's `schema.Model`, of which nothing is read yet."""
    with path.open("rb") as file:
        return schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))


def read(path: Path) -> Contents:
    """The file must have been verified, as opening it in LiteRT does."""
    model = root(path)
    graphs = [_subgraph(model, position) for position in range(model.SubgraphsLength())]
    signatures = {
        _text(each.SignatureKey()): _signature(each, graphs)
        for each in map(model.SignatureDefs, range(model.SignatureDefsLength()))
    }
    return Contents(graphs=graphs, signatures=signatures)


def _text(stored: bytes | None) -> str:
    return (stored or b"").decode(errors="replace")


def _signature(stored: Any, graphs: list[Subgraph]) -> Signature:
    inputs = map(stored.Inputs, range(stored.InputsLength()))
    return Signature(
        graph=graphs[stored.SubgraphIndex()],
        arguments={x.TensorIndex(): _text(x.Name()) for x in inputs},
    )


def _op_name(code: Any) -> str:
    if custom := code.CustomCode():
        return _text(custom)
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    return names_of(schema.BuiltinOperator).get(number, f"operator {number}")


def _subgraph(model: Any, position: int) -> Subgraph:
    graph, tensors, taken = model.Subgraphs(position), [], {""}
    for index in range(graph.TensorsLength()):
        name = _text(graph.Tensors(index).Name())
        name = f"{name}#{index}" if name in taken else name
        taken.add(name)
        tensors.append(_tensor(model, graph.Tensors(index), name))
    stored = map(graph.Operators, range(graph.OperatorsLength()))
    operators = [_operator(each, model.OperatorCodes(each.OpcodeIndex())) for each in stored]
    return Subgraph(
        position=position,
        tensors=tensors,
        operators=operators,
        inputs=_ints(graph.InputsAsNumpy()),
        outputs=_ints(graph.OutputsAsNumpy()),
        decoded_from={x.outputs[0]: x.inputs[0] for x in operators if x.op == "DEQUANTIZE"},
    )


def _operator(stored: Any, code: Any) -> Operator:
    table = stored.BuiltinOptions()
    custom = stored.CustomOptionsAsNumpy().tobytes() if stored.CustomOptionsLength() else b""
    return Operator(
        op=_op_name(code),
        inputs=_ints(stored.InputsAsNumpy()),
        outputs=_ints(stored.OutputsAsNumpy()),
        options=table and schema.BuiltinOptionsCreator(stored.BuiltinOptionsType(), table),
        custom_options=custom,
        stored=stored,
        stored_code=code,
    )


def _tensor(model: Any, tensor: Any, name: str) -> Tensor:
    shape, quantised = _ints(tensor.ShapeAsNumpy()), tensor.Quantization()
    dtype = names_of(schema.TensorType).get(tensor.Type(), "").lower()
    scaled = quantised is not None and quantised.ScaleLength() and quantised.ZeroPointLength()
    buffer = model.Buffers(tensor.Buffer())
    small = dtype == "int32" and 0 < buffer.DataLength() <= 64  # room for any shape or pads
    return Tensor(
        name=name,
        shape=shape,
        signature=_ints(tensor.ShapeSignatureAsNumpy()) or shape,
        dtype=dtype,
        scale=quantised.ScaleAsNumpy().copy() if scaled else None,
        zero_point=quantised.ZeroPointAsNumpy().copy() if scaled else None,
        axis=quantised.QuantizedDimension() if scaled else 0,
        constant=bool(buffer.DataLength() or buffer.Size()),
        integers=_ints(buffer.DataAsNumpy().view("<i4")) if small else None,
    )
