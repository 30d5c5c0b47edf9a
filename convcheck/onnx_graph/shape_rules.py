"""Output shapes of the operators between the layers.

Rules are written here where onnx has none, is wrong, misses a mismatch, or is too slow for an
operator so common. Everything else goes to onnx's inference, one node at a time.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from itertools import zip_longest
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from convcheck.layers import Fact, Shape, known, spell
from convcheck.onnx_graph import facts
from convcheck.onnx_graph.facts import UNKNOWN, DoesNotFit
from convcheck.onnx_graph.folding import FOLDED_OPS, fold
from convcheck.onnx_graph.nodes import Node

Facts = tuple[Fact, ...]
_Rule = Callable[[Node, Facts], Fact | None]  # None leaves the node to onnx

_TOO_LARGE = 2**62  # for a dimension: the sum of two must still fit onnx's int64
_ORT = "com.microsoft."
SHAPE_KEEPING = frozenset(
    """Relu LeakyRelu PRelu Elu Selu Celu Gelu Mish Sigmoid HardSigmoid HardSwish Tanh Softplus
    Softsign Softmax LogSoftmax Clip Abs Neg Exp Log Sqrt Erf Floor Ceil Reciprocal Identity Dropout
    BatchNormalization InstanceNormalization LayerNormalization GroupNormalization LpNormalization
    LRN MeanVarianceNormalization ThresholdedRelu ImageScaler Affine Scale ScaledTanh
    ParametricSoftplus SimplifiedLayerNormalization""".split()
) | frozenset(
    _ORT + op
    for op in """Gelu FastGelu QuickGelu BiasGelu GroupNorm SkipLayerNormalization QLinearSigmoid
    QLinearLeakyRelu QLinearSoftmax""".split()
)


@cache
def schema_of(domain: str, op_type: str, version: int) -> onnx.defs.OpSchema | None:
    """onnx's definition of an operator at an opset; None if it has none."""
    try:
        return onnx.defs.get_schema(op_type, version, domain)
    except (onnx.defs.SchemaError, TypeError):
        return None


def last_changed_in(domain: str, op_type: str, version: int) -> int:
    """The opset that gave an operator the meaning it has at `version`; 0 if onnx lacks it."""
    schema = schema_of(domain, op_type, version)
    return schema.since_version if schema else 0


def infer(node: Node, operands: Facts, opsets: Mapping[str, int]) -> Facts:
    """What follows for a node's outputs from its operands. Raises DoesNotFit."""
    if node.op in FOLDED_OPS:
        given = [fact if name else None for name, fact in zip(node.inputs, operands, strict=True)]
        all_known = all(fact is None or fact.value is not None for fact in given)
        if all_known and (folded := fold(node.op, node.attributes, given)):
            return (folded,)
    if node.op in SHAPE_KEEPING and operands:
        return (operands[0]._replace(value=None),)
    try:
        result = _RULES[node.op](node, operands) if node.op in _RULES else None
    except (LookupError, TypeError, ValueError, OverflowError):
        raise DoesNotFit("its operands or attributes are not what the operator takes") from None
    outputs = _ask_onnx(node, operands, opsets) if result is None else (result,)
    for output in outputs:
        if any(
            n is not None and not (isinstance(n, int) and 0 <= n < _TOO_LARGE)
            for n in output.shape or ()
        ):
            raise DoesNotFit(f"its output would be {spell(output.shape)}")
    return outputs


def _ask_onnx(node: Node, operands: Facts, opsets: Mapping[str, int]) -> Facts:
    """A node's outputs by onnx's own inference; empty where that cannot tell."""
    schema = schema_of(node.domain, node.proto.op_type, opsets.get(node.domain, 1))
    named = {name: fact for name, fact in zip(node.inputs, operands, strict=True) if name}
    if schema is None or (operands and all(fact == UNKNOWN for fact in operands)):
        return ()
    data = {
        name: numpy_helper.from_array(facts.as_array(fact))
        for name, fact in named.items()
        if fact.value is not None
    }
    try:
        inferred = onnx.shape_inference.infer_node_outputs(
            schema,
            node.proto,
            {name: facts.as_type(fact) for name, fact in named.items()},
            data,
            opset_imports=[helper.make_opsetid(*entry) for entry in opsets.items()],
        )
    except onnx.shape_inference.InferenceError as error:
        # onnx raises this one class, with no fields, for wrong shapes and for wrong types alike.
        # Only its text tells them apart, and a wrong type may be one that `as_type` made up.
        if "ShapeInferenceError" in str(error) and UNKNOWN not in named.values():
            raise DoesNotFit(str(error).rpartition("Error] ")[2].strip()) from None
        return ()
    except (onnx.checker.ValidationError, ValueError, RuntimeError, IndexError):
        return ()
    return tuple(facts.of_type(inferred[n]) if n in inferred else UNKNOWN for n in node.outputs)


def listed(node: Node, name: str, operands: Facts, position: int) -> tuple[Any, ...] | None:
    """A list that older opsets hold in an attribute and newer ones take as an input."""
    if node.input(position):
        return operands[position].value
    return tuple(node.attributes.get(name, ()))


def pads_of(node: Node, operands: Facts) -> list[tuple[int, int]] | None:
    """A Pad node's cells before and after on every axis."""
    if not operands:
        raise node.malformed("it has no input")
    pads = node.attributes.get("paddings") or listed(node, "pads", operands, 1)
    axes, shape = listed(node, "axes", operands, 3), operands[0].shape
    if pads is None or axes is None or (axes and shape is None):
        return None
    pairs = list(zip(pads, pads[len(pads) // 2 :], strict=False))
    if not axes or not shape:
        return pairs
    by_axis = {axis % len(shape): pair for axis, pair in zip(axes, pairs, strict=False)}
    return [by_axis.get(axis, (0, 0)) for axis in range(len(shape))]


def _common_size(sizes: set[int | None], operands: Facts) -> int | None:
    """The one size that the operands have on an axis, if known. Raises DoesNotFit."""
    distinct = sizes - {None}
    if len(distinct) > 1:
        raise DoesNotFit(f"its operands are {' and '.join(spell(x.shape) for x in operands)}")
    return distinct.pop() if distinct else None


def _all_shapes(operands: Facts) -> list[Shape] | None:
    """The operands' shapes; None if any is unknown."""
    shapes = [operand.shape for operand in operands if operand.shape is not None]
    return shapes if len(shapes) == len(operands) else None


def _broadcast(node: Node, operands: Facts) -> Fact:
    first, shapes = operands[0], _all_shapes(operands)
    if shapes is None:
        return Fact(first.dtype)
    # Before opset 7 the second operand was stretched over the first.
    if all(shape == first.shape for shape in shapes) or node.attributes.get("broadcast"):
        return Fact(first.dtype, first.shape)
    axes = [set(sizes) - {1} for sizes in zip_longest(*map(reversed, shapes), fillvalue=1)]
    return Fact(first.dtype, tuple(_common_size(s, operands) if s else 1 for s in reversed(axes)))


def _concat(node: Node, operands: Facts) -> Fact:
    shapes = _all_shapes(operands)
    if shapes is None:
        return Fact(operands[0].dtype)
    shapes = [shape for shape in shapes if shape != (0,)] or shapes
    axes = list(zip(*shapes, strict=True))
    along = range(len(axes))[node.attributes.get("axis", 1)]
    parts = known(axes[along])
    axes[along] = (sum(parts) if parts else None,)
    return Fact(operands[0].dtype, tuple(_common_size(set(sizes), operands) for sizes in axes))


def _constant(node: Node, operands: Facts) -> Fact | None:
    ((name, value),) = node.attributes.items()
    if name == "value":
        return facts.of_tensor(value) if isinstance(value, TensorProto) else UNKNOWN
    dtype = {"value_int": np.int64, "value_float": np.float32}.get(name.removesuffix("s"))
    return dtype and facts.of_array(np.array(value, dtype))


def _shape(node: Node, operands: Facts) -> Fact:
    if operands[0].shape is None:
        return Fact(TensorProto.INT64, (None,))
    dims = operands[0].shape[node.attributes.get("start") : node.attributes.get("end")]
    return Fact(TensorProto.INT64, (len(dims),), known(dims))


def _size(node: Node, operands: Facts) -> Fact:
    dims = known(operands[0].shape)
    return Fact(TensorProto.INT64, (), None if dims is None else (prod(dims),))


def _reshape(node: Node, operands: Facts) -> Fact | None:
    x, wanted = operands[0], listed(node, "shape", operands, 1)
    source = known(x.shape)
    if wanted is None or source is None:
        return None
    dims = list(wanted)
    if not node.attributes.get("allowzero"):
        dims = [size or source[axis] for axis, size in enumerate(wanted)]
    if -1 in dims:
        dims[dims.index(-1)] = prod(source) // max(1, -prod(dims))
    if prod(dims) != prod(source):
        raise DoesNotFit(f"{spell(source)} cannot be reshaped to {spell(wanted)}")
    return Fact(x.dtype, tuple(dims))


def _transpose(node: Node, operands: Facts) -> Fact:
    dtype, shape, _ = operands[0]
    if shape is None:
        return Fact(dtype)
    order = node.attributes.get("perm") or range(len(shape))[::-1]
    if sorted(order) != list(range(len(shape))):
        raise DoesNotFit(f"its input {spell(shape)} has the wrong number of axes")
    return Fact(dtype, tuple(shape[axis] for axis in order))


def _pad(node: Node, operands: Facts) -> Fact | None:
    shape, pads = known(operands[0].shape), pads_of(node, operands)
    if shape is None or pads is None:
        return None
    axes = list(zip(shape, pads, strict=True))
    if node.attributes.get("mode") == "reflect" and any(max(pair) >= n for n, pair in axes):
        raise DoesNotFit(f"its input {spell(shape)} is too small to reflect")
    return Fact(operands[0].dtype, tuple(n + sum(pair) for n, pair in axes))


def _resize(node: Node, operands: Facts) -> Fact | None:
    shape, attributes = known(operands[0].shape), node.attributes
    scales = listed(node, "scales", operands, 1 if len(operands) <= 2 else 2)
    if "height_scale" in attributes:
        scales = (1, 1, attributes["height_scale"], attributes["width_scale"])
    sizes = operands[3].value if node.input(3) else None
    stretches = attributes.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    if sizes and stretches and "axes" not in attributes:
        return Fact(operands[0].dtype, tuple(map(int, sizes)))
    if shape is None or not scales or "axes" in attributes:
        return None
    # onnxruntime multiplies in float32, so 10 x 0.7 is 7; in onnx's inference it is 6.
    dims = (
        np.float32(n) * np.float32(s) if s != 1 else n for n, s in zip(shape, scales, strict=True)
    )
    return Fact(operands[0].dtype, tuple(map(int, dims)))


def _crop(node: Node, operands: Facts) -> Fact:
    """The experimental Crop, which early converters from Caffe wrote."""
    shape = known(operands[0].shape)
    if shape is None:
        return Fact(operands[0].dtype)
    left, top, right, bottom = node.attributes.get("border", (0, 0, 0, 0))
    sizes = node.attributes.get("scale") or (shape[2] - top - bottom, shape[3] - left - right)
    return Fact(operands[0].dtype, (*shape[:2], *sizes))


def _gemm(node: Node, operands: Facts) -> Fact:
    shapes = _all_shapes(operands[:2])
    if shapes is None:
        return Fact(operands[0].dtype, (None, None))
    left, right = shapes
    if node.attributes.get("transA"):
        left = left[::-1]
    if node.attributes.get("transB"):
        right = right[::-1]
    if len(left) == 2:  # before opset 7, Gemm flattened an input of any other rank
        _common_size({left[1], right[0]}, operands[:2])
    return Fact(operands[0].dtype, (left[0], right[1]))


def _stft(node: Node, operands: Facts) -> Fact | None:
    """onnx refuses a signal without its last axis, which PyTorch exports and onnxruntime runs."""
    signal, step, window, length = (*operands, UNKNOWN, UNKNOWN)[:4]
    shape, frame = known(signal.shape), length.value or known(window.shape)
    if shape is None or not step.value or not frame:
        return None
    size, hop = int(frame[0]), int(step.value[0])
    if not 0 < size <= shape[1] or hop < 1:
        raise DoesNotFit(f"its signal {spell(shape)} holds no frame")
    bins = size // 2 + 1 if node.attributes.get("onesided", 1) else size
    return Fact(signal.dtype, (shape[0], (shape[1] - size) // hop + 1, bins, 2))


def _retyped(position: int, default: int) -> _Rule:
    """The first operand's shape, with the node's `output_dtype` or the type of another operand."""

    def rule(node: Node, operands: Facts) -> Fact:
        implied = operands[position].dtype if node.input(position) else default
        return Fact(int(node.attributes.get("output_dtype") or implied), operands[0].shape)

    return rule


def _on_quantised(rule: _Rule, data: slice) -> _Rule:
    """A rule applied to the operands that are not scales and zero points."""
    return lambda node, operands: rule(node, operands[data])


_RULES: dict[str, _Rule] = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Pow", "Sum", "Max", "Min", "Mean"], _broadcast),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    **dict.fromkeys(["Gemm", _ORT + "FusedGemm"], _gemm),
    **dict.fromkeys(["QuantizeLinear", _ORT + "QuantizeLinear"], _retyped(2, TensorProto.UINT8)),
    **dict.fromkeys(
        ["DequantizeLinear", _ORT + "DequantizeLinear"], _retyped(1, TensorProto.FLOAT)
    ),
    **dict.fromkeys(
        [_ORT + "QLinearAdd", _ORT + "QLinearMul"], _on_quantised(_broadcast, slice(0, 4, 3))
    ),
    _ORT + "QLinearConcat": _on_quantised(_concat, slice(2, None, 3)),
    "Concat": _concat,
    "Constant": _constant,
    "Crop": _crop,
    "Pad": _pad,
    "Reshape": _reshape,
    "STFT": _stft,
    "Shape": _shape,
    "Size": _size,
    "Transpose": _transpose,
}
