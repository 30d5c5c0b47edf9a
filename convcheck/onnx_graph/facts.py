"""Between `Fact` and ONNX's own descriptions of a tensor."""

from __future__ import annotations

import re
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import TensorProto, TypeProto, helper, numpy_helper

from convcheck.errors import ConvcheckError
from convcheck.geometry.windows import ceil_div
from convcheck.layers import Fact, known

Array = NDArray[Any]
UNKNOWN = Fact()

# Values are followed only in tensors small enough to be sizes, scales or lookup tables.
_FOLLOWED: dict[int, int] = {
    **dict.fromkeys([TensorProto.INT64, TensorProto.INT32, TensorProto.BOOL], 256),
    **dict.fromkeys([TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16], 10),
    **dict.fromkeys([TensorProto.INT8, TensorProto.UINT8], 1),
}


class DoesNotFit(Exception):
    """A node's operands contradict each other at this size."""


class InputTooSmall(DoesNotFit):
    """A layer's input leaves its kernel no window at all."""


def followed(dtype: int, cells: int) -> bool:
    """Whether tracing keeps the values of such a tensor, and not only its shape."""
    return 0 <= cells <= _FOLLOWED.get(dtype, -1)


def numpy_type(dtype: int) -> np.dtype[Any]:
    try:
        return helper.tensor_dtype_to_np_dtype(dtype)
    except KeyError:
        raise ConvcheckError(f"it has a tensor of type {dtype}, which onnx does not know") from None


def of_array(array: Array) -> Fact:
    dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
    value = tuple(array.ravel().tolist()) if followed(dtype, array.size) else None
    return Fact(dtype, array.shape, value)


def of_tensor(tensor: TensorProto) -> Fact:
    dims = tuple(tensor.dims)
    if followed(tensor.data_type, prod(dims)) and tensor.data_location != TensorProto.EXTERNAL:
        try:
            return of_array(numpy_helper.to_array(tensor))
        except ValueError:
            pass  # a model with its weights stripped still has its geometry
    return Fact(tensor.data_type, tuple([None if n < 0 else n for n in dims]))


def of_type(described: TypeProto) -> Fact:
    tensor = described.tensor_type
    if not tensor.HasField("shape"):
        return Fact(tensor.elem_type)
    dims = [d.dim_value if d.HasField("dim_value") else None for d in tensor.shape.dim]
    return Fact(tensor.elem_type, tuple(dims))


def as_array(fact: Fact) -> Array:
    """The values of a fact that has them."""
    return np.array(fact.value, numpy_type(fact.dtype)).reshape(known(fact.shape) or ())


def as_type(fact: Fact) -> TypeProto:
    # An unknown type must not stop a shape from passing through.
    return helper.make_tensor_type_proto(fact.dtype or TensorProto.FLOAT, fact.shape)


def stored_bytes(tensor: TensorProto) -> int:
    """The length of a tensor's raw data. Types of under eight bits are packed."""
    dtype = numpy_type(tensor.data_type)
    packed = re.match(r"(?:u?int|float)([246])(?![0-9])", dtype.name)
    bits = int(packed[1]) if packed else 8 * dtype.itemsize
    return ceil_div(prod(tensor.dims) * bits, 8)


def size_in_bytes(fact: Fact) -> int:
    """The memory that a tensor takes in a run. An unknown dimension counts as 1."""
    cells = prod(n or 1 for n in fact.shape or ())
    # onnxruntime computes half precision in float32, and integer convolutions in int32.
    return cells * (8 if fact.dtype in (TensorProto.INT64, TensorProto.DOUBLE) else 4)


def either(first: Fact, second: Fact) -> Fact:
    """What holds of a tensor that may be either of two."""
    if first == second:
        return first
    if first.shape is None or second.shape is None or len(first.shape) != len(second.shape):
        return Fact(first.dtype or second.dtype)
    sizes = zip(first.shape, second.shape, strict=True)
    return Fact(first.dtype, tuple(m if m == n else None for m, n in sizes))
