"""The arithmetic that graphs do on shapes, so that computed pads and sizes are known."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import numpy as np
from onnx import numpy_helper

from convcheck.layers import Fact
from convcheck.onnx_graph.facts import Array, as_array, numpy_type, of_array

Attributes = Mapping[str, Any]
_MOST_CELLS = 256


def _listed(a: Attributes, name: str, given: Array | None) -> tuple[int, ...] | None:
    """What older opsets hold in an attribute and newer ones take as an input."""
    return a.get(name) if given is None else tuple(given.ravel().tolist())


def _divide(a: Attributes, x: Array, y: Array) -> Any:
    return x / y if x.dtype.kind == "f" else np.sign(x) * np.sign(y) * (abs(x) // abs(y))


def _slice(a: Attributes, x: Array, *bounds: Array | None) -> Array:
    names = ("starts", "ends", "axes", "steps")
    starts, ends, axes, steps = (
        _listed(a, n, b) for n, b in zip(names, (*bounds, *[None] * 4), strict=False)
    )
    index = [slice(None)] * x.ndim
    for i, (start, end) in enumerate(zip(starts or (), ends or (), strict=True)):
        index[axes[i] if axes else i] = slice(start, end, steps[i] if steps else 1)
    return x[tuple(index)]


def _reshape(a: Attributes, x: Array, shape: Array | None = None) -> Array:
    dims = _listed(a, "shape", shape) or ()
    return x.reshape([n or (0 if a.get("allowzero") else x.shape[i]) for i, n in enumerate(dims)])


def _expand(a: Attributes, x: Array, shape: Array) -> Array:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape.tolist())))


def _fill(a: Attributes, shape: Array) -> Array:
    value = numpy_helper.to_array(a["value"]) if "value" in a else np.zeros(1, np.float32)
    return _expand(a, value.reshape(()), shape)


def _reducing(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, x, axes=None: function(
        x, _listed(a, "axes", axes) or None, keepdims=bool(a.get("keepdims", 1))
    ).astype(x.dtype)


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda a, *operands: function(*operands)


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Neg": np.negative, "Abs": np.abs,
    "Floor": np.floor, "Ceil": np.ceil, "Round": np.rint, "Sqrt": np.sqrt, "Where": np.where,
    "Reciprocal": np.reciprocal, "Equal": np.equal, "Less": np.less, "Greater": np.greater,
    "LessOrEqual": np.less_equal, "GreaterOrEqual": np.greater_equal, "Not": np.logical_not,
    "And": np.logical_and, "Or": np.logical_or,
}  # fmt: skip
_FOLDS: dict[str, Callable[..., Any]] = {
    **{op: _plain(function) for op, function in _ELEMENTWISE.items()},
    "Identity": lambda a, x: x,
    "Relu": lambda a, x: np.maximum(x, 0),
    "Div": _divide,
    "Pow": lambda a, x, y: np.power(x, y).astype(x.dtype),
    "Mod": lambda a, x, y: (np.fmod if a.get("fmod") else np.mod)(x, y),
    "Max": lambda a, *xs: reduce(np.maximum, xs),
    "Min": lambda a, *xs: reduce(np.minimum, xs),
    "Clip": lambda a, x, low=None, high=None: np.clip(x, a.get("min", low), a.get("max", high)),
    "Cast": lambda a, x: x.astype(numpy_type(a["to"])),
    "CastLike": lambda a, x, like: x.astype(like.dtype),
    "Concat": lambda a, *xs: np.concatenate(xs, a.get("axis", 1)),
    "Gather": lambda a, x, at: np.take(x, at, a.get("axis", 0)),
    "Squeeze": lambda a, x, axes=None: np.squeeze(x, _listed(a, "axes", axes)),
    "Unsqueeze": lambda a, x, axes=None: np.expand_dims(x, _listed(a, "axes", axes) or ()),
    "Transpose": lambda a, x: x.transpose(a.get("perm")),
    "ReduceProd": _reducing(np.prod),
    "ReduceSum": _reducing(np.sum),
    "ReduceMax": _reducing(np.max),
    "ReduceMin": _reducing(np.min),
    "Slice": _slice,
    "Reshape": _reshape,
    "Expand": _expand,
    "ConstantOfShape": _fill,
}
FOLDED_OPS = frozenset(_FOLDS)


def fold(op: str, attributes: Attributes, operands: list[Fact | None]) -> Fact | None:
    """The result of a node whose operands all have known values; None is an absent operand."""
    try:
        with np.errstate(all="ignore"):
            arrays = [operand and as_array(operand) for operand in operands]
            result = np.asarray(_FOLDS[op](attributes, *arrays))
        return of_array(result) if result.size <= _MOST_CELLS else None
    except (ValueError, TypeError, LookupError, OverflowError, MemoryError):
        return None  # the shape rules will say what is wrong with it
