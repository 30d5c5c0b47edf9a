"""Runs one operator of a TFLite file alone in LiteRT, on real numbers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from convcheck.errors import CannotRun, ConvcheckError
from convcheck.formats.tflite.flatbuffer import Operator, Subgraph, Tensor
from convcheck.onnx_graph.facts import Array
from convcheck.runtimes.litert import Interpreter, pack, schema

_WITH_SUBGRAPHS = ("IF", "WHILE", "CALL_ONCE", "STABLEHLO_COMPOSITE")


def run(graph: Subgraph, operator: Operator, operands: Mapping[int, Any], wanted: int) -> Array:
    """The `wanted` output. Tensors go by their positions in the subgraph. Raises CannotRun."""
    if operator.op in _WITH_SUBGRAPHS or any(x is None for x in operands.values()):
        raise CannotRun(f"{operator.op} cannot run alone")
    positions = {index: at for at, index in enumerate([*operands, *operator.outputs])}
    alone = schema.OperatorT.InitFromObj(operator.stored)
    alone.opcodeIndex, alone.intermediates = 0, None
    alone.inputs = [positions.get(index, -1) for index in operator.inputs]
    alone.outputs = [positions[index] for index in operator.outputs]
    part, model = schema.SubGraphT(), schema.ModelT()
    part.tensors = [_in_float(graph.tensors[index]) for index in positions]
    part.operators, part.inputs, part.outputs = [alone], list(range(len(operands))), alone.outputs
    model.version, model.subgraphs, model.buffers = 3, [part], [schema.BufferT()]
    model.operatorCodes = [schema.OperatorCodeT.InitFromObj(operator.stored_code)]
    try:
        interpreter = Interpreter(pack(model))
    except ConvcheckError as error:
        raise CannotRun(str(error)) from None
    interpreter.run(
        {
            positions[index]: np.asarray(x, _real_type(graph.tensors[index]), order="C")
            for index, x in operands.items()
        }
    )
    result = interpreter.tensor(positions[wanted])
    if result is None:
        raise CannotRun(f"{operator.op} gives nothing")
    return np.asarray(result)


def _real_type(tensor: Tensor) -> str:
    return "float32" if tensor.scale is not None or tensor.dtype == "float16" else tensor.dtype


def _in_float(tensor: Tensor) -> Any:
    described = schema.TensorT()
    described.shape, described.buffer = list(tensor.shape), 0
    described.type = getattr(schema.TensorType, _real_type(tensor).upper())
    return described
