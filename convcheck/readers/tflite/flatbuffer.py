"""A TFLite file's operators and tensors as plain values. Its weights are not touched."""

from __future__ import annotations

import mmap
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from convcheck.geometry import Ints
from convcheck.graph.facts import Array
from convcheck.runtimes.litert import schema


class Tensor(NamedTuple):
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
        shape = [
            -1 if axis == min(self.axis, stored.ndim - 1) else 1 for axis in range(stored.ndim)
        ]
        scale, zero = (x.reshape(shape).astype(np.float32) for x in (self.scale, self.zero_point))
        real: Array = (stored.astype(np.float32) - zero) * scale
        return real


class Operator(NamedTuple):
    op: str
    inputs: Ints  # -1 is an input that is left out
    outputs: Ints
    options: Any


class Subgraph(NamedTuple):
    tensors: list[Tensor]
    operators: list[Operator]
    inputs: Ints
    outputs: Ints


@cache
def names_of(enum: type) -> dict[int, str]:
    return {value: name for name, value in vars(enum).items() if name.isupper()}


def _ints(vector: Any) -> Ints:
    """flatbuffers gives 0 for a vector that is absent."""
    return () if isinstance(vector, int) else tuple(vector.tolist())


def read(path: Path) -> list[Subgraph]:
    with path.open("rb") as file:
        model = schema.Model.GetRootAs(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    ops = [_op_name(model.OperatorCodes(i)) for i in range(model.OperatorCodesLength())]
    return [_subgraph(model, model.Subgraphs(i), ops) for i in range(model.SubgraphsLength())]


def _op_name(code: Any) -> str:
    if custom := code.CustomCode():
        return str(custom.decode(errors="replace"))
    number = max(code.BuiltinCode(), code.DeprecatedBuiltinCode())
    return names_of(schema.BuiltinOperator).get(number, f"operator {number}")


def _subgraph(model: Any, graph: Any, ops: list[str]) -> Subgraph:
    tensors, taken = [], {""}
    for index in range(graph.TensorsLength()):
        name = (graph.Tensors(index).Name() or b"").decode(errors="replace")
        name = f"{name}#{index}" if name in taken else name
        taken.add(name)
        tensors.append(_tensor(model, graph.Tensors(index), name))
    operators = [
        Operator(
            ops[op.OpcodeIndex()],
            _ints(op.InputsAsNumpy()),
            _ints(op.OutputsAsNumpy()),
            op.BuiltinOptions()
            and schema.BuiltinOptionsCreator(op.BuiltinOptionsType(), op.BuiltinOptions()),
        )
        for op in map(graph.Operators, range(graph.OperatorsLength()))
    ]
    return Subgraph(tensors, operators, _ints(graph.InputsAsNumpy()), _ints(graph.OutputsAsNumpy()))


def _tensor(model: Any, tensor: Any, name: str) -> Tensor:
    shape, quantised = _ints(tensor.ShapeAsNumpy()), tensor.Quantization()
    dtype = names_of(schema.TensorType).get(tensor.Type(), "").lower()
    scaled = quantised is not None and quantised.ScaleLength() and quantised.ZeroPointLength()
    buffer = model.Buffers(tensor.Buffer())
    small = dtype == "int32" and 0 < buffer.DataLength() <= 64
    return Tensor(
        name,
        shape,
        _ints(tensor.ShapeSignatureAsNumpy()) or shape,
        dtype,
        quantised.ScaleAsNumpy().copy() if scaled else None,
        quantised.ZeroPointAsNumpy().copy() if scaled else None,
        quantised.QuantizedDimension() if scaled else 0,
        bool(buffer.DataLength() or buffer.Size()),
        _ints(buffer.DataAsNumpy().view("<i4")) if small else None,
    )
