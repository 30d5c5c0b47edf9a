"""MediaPipe's own transposed convolution, by the rules of its transpose_conv_bias.cc."""

from __future__ import annotations

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convcheck.formats.tflite.flatbuffer import Operator, Subgraph
from convcheck.geometry import Kernel
from convcheck.geometry.tensorflow import MediaPipePadding
from convcheck.layers import spell
from convcheck.runtimes.litert import pack, schema

TRANSPOSED_CONV = "Convolution2DTransposeBias"

# The options are the C struct TfLiteTransposeConvParams, whose numbering is not the schema's.
_STRUCT = struct.Struct("<3i")
_PADDINGS = {1: "SAME", 2: "VALID"}


class Options(NamedTuple):
    """The operator's options, under the names that the schema gives TRANSPOSE_CONV's."""

    padding: str
    strideW: int
    strideH: int


def options(operator: Operator) -> Options | None:
    """None if the operator is malformed, or sets a field that the struct gained later."""
    raw = operator.custom_options
    if len(operator.inputs) != 3 or len(raw) < _STRUCT.size or any(raw[_STRUCT.size :]):
        return None
    padding, width, height = _STRUCT.unpack_from(raw)
    if padding not in _PADDINGS:
        return None
    return Options(padding=_PADDINGS[padding], strideW=width, strideH=height)


def disputed_size(
    graph: Subgraph, operator: Operator, padding: MediaPipePadding, kernel: Kernel
) -> str | None:
    """Why the output's size depends on the runtime, if it does."""
    x, y = graph.tensors[operator.inputs[0]], graph.tensors[operator.outputs[0]]
    if min(*x.signature[1:-1], *y.signature[1:-1]) < 1:
        return None
    computed, stored = padding.windows(kernel, x.shape[1:-1]).outputs, y.shape[1:-1]
    if computed == stored:
        return None
    return (
        f"MediaPipe's kernel gives it an output of {spell(computed)}, and the file states"
        f" {spell(stored)}, so its values depend on the runtime"
    )


def with_built_in_operators(path: Path, graph: Subgraph) -> bytes:
    """The file with TRANSPOSE_CONV in the operator's place, at the stored output size.

    LiteRT has the operator only in XNNPACK, which does not keep decoded weights to be read.
    """
    model = schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)
    edited = model.subgraphs[graph.position]
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = schema.BuiltinOperator.TRANSPOSE_CONV
    code.version = 3  # the first with a bias
    model.operatorCodes.append(code)
    for operator, stored in zip(graph.operators, edited.operators, strict=True):
        if operator.op != TRANSPOSED_CONV or not (given := options(operator)):
            continue
        values, shape = schema.BufferT(), schema.TensorT()
        values.data = np.array(graph.tensors[operator.outputs[0]].shape, "<i4").view(np.uint8)
        shape.shape, shape.type, shape.buffer = [4], schema.TensorType.INT32, len(model.buffers)
        x, weights, bias = operator.inputs
        stored.inputs = [len(edited.tensors), weights, x, bias]
        model.buffers.append(values)
        edited.tensors.append(shape)
        stored.opcodeIndex, stored.customOptions = len(model.operatorCodes) - 1, None
        stored.builtinOptionsType = schema.BuiltinOptions.TransposeConvOptions
        stored.builtinOptions = built_in = schema.TransposeConvOptionsT()
        built_in.padding = getattr(schema.Padding, given.padding)
        built_in.strideW, built_in.strideH = given.strideW, given.strideH
    return pack(model)
