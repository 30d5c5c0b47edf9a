"""PyTorch's operators as ONNX operations, so that one can be run again under other settings."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from convcheck.errors import CannotRun
from convcheck.formats import common_operations
from convcheck.formats.pytorch import window_layers
from convcheck.onnx_graph.facts import Array
from convcheck.running import single_layer
from convcheck.running.operation import Computed, Operand, Operation
from convcheck.runtimes.pytorch.tape import Call, Value

Arguments = Mapping[str, Any]  # by aten's names, with an Operand for each tensor

# replay/ knows operators by ONNX's names. A name that is left out is much the same in both.
_SPELLINGS = {
    "Reshape": """view unsafe_view view_as reshape reshape_as flatten unflatten squeeze unsqueeze
        view_copy""",
    "Transpose": "permute transpose t movedim moveaxis swapaxes swapdims numpy_T mT permute_copy",
    "Identity": "clone contiguous alias detach lift_fresh_copy",
    "Cast": "to to_copy type_as",
    "Dropout": "dropout feature_dropout native_dropout alpha_dropout feature_alpha_dropout",
    "Gemm": "linear addmm",
    "MatMul": "matmul mm bmm",
    "Softmax": "softmax safe_softmax",
    "Clip": "clamp clip clamp_min clamp_max hardtanh relu6",
    "Concat": "cat concat concatenate",
    "Gather": "embedding",
    "Pad": "pad constant_pad_nd",
    "Expand": "expand expand_as",
    "Tile": "repeat",
    "Greater": "gt ge",
    "Less": "lt le",
    "ReduceMax": "amax",
    "BatchNormalization": """batch_norm native_batch_norm native_batch_norm_legit
        native_batch_norm_legit_no_training native_batch_norm_legit_functional""",
    "LayerNormalization": "layer_norm native_layer_norm",
    "InstanceNormalization": "instance_norm",
    **{op: op.lower() for op in "Add Sub Mul Div Relu Sigmoid Tanh Neg Abs Exp Sqrt".split()},
}
_USUAL_NAMES = {name: op for op, names in _SPELLINGS.items() for name in names.split()}
_RESIZE_MODES = {"bicubic": "cubic", "nearest": "nearest", "nearest_exact": "nearest"}
_PAD_MODES = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def usual_name(call: Call, result: Value) -> str:
    op = _USUAL_NAMES.get(call.op, call.op)
    if call.op.startswith("upsample"):
        return "Resize"
    if call.op.startswith("adaptive") and set(np.ravel(call.arguments["output_size"])) == {1}:
        return "GlobalAveragePool" if "avg" in call.op else "GlobalMaxPool"
    if call.op == "copy" and call.arguments["src"].tensor.shape == result.tensor.shape:
        return "Identity" if call.arguments["src"].tensor.dtype == result.tensor.dtype else "Cast"
    if op == "Cast" and call.arguments["self"].tensor.dtype == result.tensor.dtype:
        return "Identity"
    return op


def operation(call: Call, result: Value) -> Operation | None:
    """None if no ONNX node computes just this. PyTorch itself then runs the call again."""
    arguments = {name: _operand(x) for name, x in call.arguments.items()}
    y, op = result.array, usual_name(call, result)
    x = next(iter(arguments[key] for key in ("self", "input") if key in arguments), None)
    if y is None or result is not call.results[0]:
        return None
    if op == "Concat":
        parts = [part for part in arguments["tensors"] if _array(part).size]
        return Operation.of("Concat", *parts, axis=arguments["dim"])
    if op == "Gather":
        return Operation.of("Gather", arguments["weight"], arguments["indices"])
    if op in ("Add", "Sub", "Mul", "Div"):
        return _arithmetic(op, arguments, y)
    if op == "MatMul":
        return Operation.of("MatMul", x, arguments.get("other", arguments.get("mat2")))
    if call.op == "addmm" and arguments["alpha"] == arguments["beta"] == 1:
        return Operation.of("Gemm", arguments["mat1"], arguments["mat2"], x)
    if not isinstance(x, Computed) or x.value.dtype != y.dtype:
        return None
    if op == "Dropout" and not np.array_equal(x.value, y, equal_nan=True):
        ones = {x.name: np.ones_like(x.value)}
        return None if "alpha" in call.op else Operation.of("Mul", x, call.again(result, ones))
    if op == "Resize":
        return _if_exact(_resize(call.op, x, arguments, y), y)
    if op.endswith("Normalization"):
        return _normalisation(op, x, arguments)
    return (
        window_layers.operation(call.op, x, arguments)
        or _activation(call.op, op, x, arguments)
        or _other(call.op, op, x, arguments, y)
    )


def _operand(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return [_operand(each) for each in argument]
    if not isinstance(argument, Value):
        return argument
    array = argument.array
    return Computed(argument.name, array) if argument.name and array is not None else array


def _array(operand: Operand) -> Array:
    return np.asarray(operand.value if isinstance(operand, Computed) else operand)


def _arithmetic(op: str, arguments: Arguments, y: Array) -> Operation | None:
    if arguments.get("alpha", 1) != 1 or arguments.get("rounding_mode") or y.dtype.kind in "biu":
        return None
    operands = (arguments["self"], arguments["other"])
    if any(isinstance(x, Computed) and x.value.dtype != y.dtype for x in operands):
        return None
    return Operation.of(
        op, *(x if isinstance(x, Computed) else np.asarray(x, y.dtype) for x in operands)
    )


def _activation(name: str, op: str, x: Computed, arguments: Arguments) -> Operation | None:
    if op in ("Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Exp", "Sqrt"):
        return Operation.of(op, x)
    if op == "Softmax" or name == "log_softmax":
        return Operation.of(op if op == "Softmax" else "LogSoftmax", x, axis=arguments["dim"])
    if op == "Clip":
        stated = [arguments.get(f"{x}_val", arguments.get(x)) for x in ("min", "max")]
        bounds = (0, 6) if name == "relu6" else stated
        if not all(isinstance(n, int | float | None) for n in bounds):
            return None
        typed = (None if n is None else np.array(n, x.value.dtype) for n in bounds)
        return Operation.of("Clip", x, *typed)
    match name:
        case "leaky_relu":
            return Operation.of("LeakyRelu", x, alpha=float(arguments["negative_slope"]))
        case "elu" if arguments["scale"] == arguments["input_scale"] == 1:
            return Operation.of("Elu", x, alpha=float(arguments["alpha"]))
        case "hardsigmoid":
            return Operation.of("HardSigmoid", x, alpha=1 / 6, beta=0.5)
        case "hardswish":
            return replace(Operation.of("HardSwish", x), opset=14)
        case "mish":
            return replace(Operation.of("Mish", x), opset=18)
        case "gelu":
            return replace(Operation.of("Gelu", x, approximate=arguments["approximate"]), opset=20)
        case "prelu" if isinstance(slopes := arguments["weight"], np.ndarray):
            return Operation.of("PRelu", x, slopes.reshape(-1, *[1] * (x.value.ndim - 2)))
    return None


def _normalisation(op: str, x: Computed, arguments: Arguments) -> Operation | None:
    over_last = op == "LayerNormalization"
    shape = arguments["normalized_shape"] if over_last else x.value.shape[1:2]

    def operand(name: str, default: float) -> Operand:
        given: Operand = arguments.get(name)
        return np.full(shape, default, x.value.dtype) if given is None else given

    found = Operation.of(op, x, operand("weight", 1), operand("bias", 0), epsilon=arguments["eps"])
    if over_last:
        return replace(found.with_attribute("axis", -len(shape)), opset=17)
    if op == "InstanceNormalization":
        return found if arguments["use_input_stats"] else None
    found = found.with_operand(3, operand("running_mean", 0))
    found = found.with_operand(4, operand("running_var", 1))
    if arguments.get("training"):
        return replace(found.with_attribute("training_mode", 1), opset=15)
    return found


def _resize(name: str, x: Computed, arguments: Arguments, y: Array) -> Operation:
    kind = re.sub(r"upsample_|\dd.*", "", name)
    centres = "align_corners" if arguments.get("align_corners") else "half_pixel"
    factors = arguments.get("scale_factors")
    return Operation.of(
        "Resize",
        x,
        None,
        np.array([1, 1, *factors], np.float32) if factors else None,
        None if factors else np.array(y.shape, np.int64),
        mode=_RESIZE_MODES.get(kind, "linear"),
        coordinate_transformation_mode="asymmetric" if kind == "nearest" else centres,
        nearest_mode="floor" if kind == "nearest" else "round_prefer_ceil",
    )


def _if_exact(found: Operation, y: Array) -> Operation | None:
    """ONNX rounds some coordinates otherwise, and an export that does so too must not pass."""
    x, expected = found.input.astype(np.float32), y.astype(np.float32)
    try:
        result = single_layer.run(found.with_tensors({found.computed[0]: x}))
    except CannotRun:
        return None
    allowed = (1e-5 if y.itemsize > 2 else 1e-2) * np.abs(expected).max(initial=0)
    return found if result.shape == y.shape and np.allclose(result, expected, 0, allowed) else None


def _other(name: str, op: str, x: Computed, arguments: Arguments, y: Array) -> Operation | None:
    rank = x.value.ndim
    if op in ("Identity", "Dropout"):
        return Operation.of("Identity", x)
    if op == "Reshape" and y.size:
        return common_operations.reshape(x, y.shape)
    if name == "permute":
        return Operation.of("Transpose", x, perm=[n % rank for n in arguments["dims"]] or None)
    if name == "linear":
        bias = [] if arguments["bias"] is None else [arguments["bias"]]
        return Operation.of("Gemm", x, arguments["weight"], *bias, transB=1)
    if op.startswith("Global") and rank == 2 + int(name[-2]):
        return Operation.of(op, x)
    if op == "Pad":
        # PyTorch lists both sides of the last axis first.
        pairs = np.zeros((rank, 2), np.int64)
        pairs[: len(arguments["pad"]) // 2] = np.reshape(arguments["pad"], (-1, 2))
        fill, mode = np.array(arguments["value"] or 0, y.dtype), arguments.get("mode", "constant")
        found = Operation.of("Pad", x, pairs[::-1].T.ravel(), fill, mode=_PAD_MODES[mode])
        return replace(found, opset=19) if mode == "circular" else found
    return None
