"""A Keras model, a frozen graph or a SavedModel, run in TensorFlow."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from convcheck.compare.sides import recipes
from convcheck.compare.sides.side import Side
from convcheck.compare.steps import Recipe, Recording, Step
from convcheck.geometry import Kernel, Kind
from convcheck.geometry.tensorflow import TensorFlowPadding
from convcheck.graph.facts import Array
from convcheck.graph.window_ops import PLAIN_OPS
from convcheck.layers import Input, Shapes
from convcheck.runtimes.tensorflow import FrozenGraph

_KINDS = {
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative"], Kind.CONV),
    **dict.fromkeys(["Conv2DBackpropInput", "Conv3DBackpropInputV2"], Kind.DECONV),
    **dict.fromkeys(["MaxPool", "MaxPool3D"], Kind.MAX),
    **dict.fromkeys(["AvgPool", "AvgPool3D"], Kind.AVERAGE),
}
_SIZE_ONLY = ("Shape", "ShapeN", "Size", "Rank")


class TensorFlowSide(Side):
    framework = "tensorflow"

    def __init__(self, path: Path) -> None:
        self.frozen = frozen = FrozenGraph(path)
        self.inputs = tuple(
            Input(
                x.op.name,
                None if x.shape.rank is None else tuple(n or "" for n in x.shape),
                x.dtype.name,
            )
            for x in frozen.inputs
        )
        types = {y.dtype.name for op in frozen.operations for y in op.outputs}
        self.precision = "single" if types.isdisjoint(["float16", "bfloat16"]) else "half"
        if any(op.type.startswith(("FakeQuant", "Quantize")) for op in frozen.operations):
            self.precision = "integer"

    def usual_shapes(self) -> Shapes:
        usual = (1, 224, 224, 3)
        return {
            name: tuple(
                n if isinstance(n, int) else 224 if axis else 1
                for axis, n in enumerate(usual if dims is None else dims)
            )
            for name, dims, _ in self.inputs
        }

    def _layer(self, op: Any) -> str:
        """Keras gives each layer a scope: its name, most often with a count after it."""
        for scope in reversed(op.name.split("/")[1:-1]):
            for name in (scope.rpartition("_")[0], scope):
                if name in self.frozen.layer_names:
                    return str(name)
        return str(op.name)

    def record(self, feeds: Mapping[str, Array]) -> Recording:
        frozen, recording = self.frozen, Recording()
        fed = {f"{name}:0": array for name, array in feeds.items()}
        reached, outputs, wanted = set(fed), {y.name for y in frozen.outputs}, []
        for op in frozen.operations:
            if op.type not in _SIZE_ONLY and any(x.name in reached for x in op.inputs):
                reached.update(y.name for y in op.outputs)
                numeric = (y for y in op.outputs if y.dtype.is_floating or y.dtype.is_integer)
                wanted += [
                    y
                    for y in numeric
                    if (y.consumers() or y.name in outputs) and frozen.graph.is_fetchable(y)
                ]
        for name, array in feeds.items():
            recording.add(name, "Input", f"{name}:0", array, [])
        for y, value in zip(wanted, frozen.run(wanted, fed), strict=True):
            if step := recording.add(
                self._layer(y.op), y.op.type, y.name, value, [x.name for x in y.op.inputs]
            ):
                step.make_recipe = partial(self._recipe, y.op, step, recording, fed)
        recording.outputs = {
            y.name.removesuffix(":0"): recording.by_tensor[y.name]
            for y in frozen.outputs
            if y.name in recording.by_tensor
        }
        return recording

    def _recipe(
        self, op: Any, step: Step, recording: Recording, fed: Mapping[str, Array]
    ) -> Recipe | None:
        others = [x for x in op.inputs if x.name not in recording.by_tensor]
        values = dict(
            zip(
                (x.name for x in others),
                map(np.asarray, self.frozen.run(others, fed) if others else ()),
                strict=True,
            )
        )
        operands: list[recipes.Operand] = [
            recording.by_tensor.get(x.name) or values[x.name] for x in op.inputs
        ]
        x, attribute = operands[0], op.get_attr
        if op.type in _KINDS:
            return _window(op, operands, step)
        if op.type == "MatMul":
            return Recipe.of(
                "Gemm",
                *operands,
                transA=int(attribute("transpose_a")),
                transB=int(attribute("transpose_b")),
            )
        if op.type.startswith("FusedBatchNorm"):
            return replace(
                Recipe.of("BatchNormalization", *operands, epsilon=attribute("epsilon")),
                channels_last=True,
            )
        if op.type == "LRN":
            return recipes.lrn(x, *map(attribute, ("depth_radius", "bias", "alpha", "beta")))
        if op.type in ("ResizeBilinear", "ResizeNearestNeighbor"):
            return recipes.resize(
                x,
                step,
                "Bilinear" in op.type,
                attribute("align_corners"),
                attribute("half_pixel_centers"),
            )
        if op.type == "LeakyRelu":
            return Recipe.of("LeakyRelu", x, alpha=attribute("alpha"))
        batch_norm = op.type == "AddV2" and self._keras_batch_norm(op, recording)
        return batch_norm or recipes.common(op.type, operands, step)

    def _keras_batch_norm(self, add: Any, recording: Recording) -> Recipe | None:
        """Keras spells it as x * gain + shift, with gain = rsqrt(variance + epsilon) * gamma."""
        product, shift = add.inputs
        x, gain = product.op.inputs if product.op.type == "Mul" else (None, None)
        if (
            x is None
            or gain is None
            or x.name not in recording.by_tensor
            or gain.name in recording.by_tensor
        ):
            return None
        roots = (y.op for y in (gain, *gain.op.inputs) if y.op.type == "Rsqrt")
        root = next((op for op in roots if op.inputs[0].op.type == "AddV2"), None)
        if root is None or shift.name in recording.by_tensor:
            return None
        # beta is the part of the shift that the gain has no hand in.
        betas = [y for y in shift.op.inputs if y.op.type != "Mul" and shift.op.type != "Mul"]
        values = self.frozen.run([gain, shift, *root.inputs[0].op.inputs, *betas], {})
        scale, offset, variance, epsilon, *beta = (np.ravel(value) for value in values)
        bias = beta[0] if beta else np.zeros_like(scale)
        mean = np.divide(bias - offset, scale, out=np.zeros_like(scale), where=scale != 0)
        gamma = scale * np.sqrt(variance + epsilon)
        recipe = Recipe.of(
            "BatchNormalization",
            recording.by_tensor[x.name],
            gamma,
            bias,
            mean,
            variance,
            epsilon=float(epsilon[0]),
        )
        return replace(recipe, channels_last=True)


def _window(op: Any, operands: list[recipes.Operand], step: Step) -> Recipe | None:
    kind, padding = _KINDS[op.type], op.get_attr("padding").decode()
    x = operands[2 if kind is Kind.DECONV else 0]
    if (
        not isinstance(x, Step)
        or padding == "EXPLICIT"
        or op.get_attr("data_format").startswith(b"NC")
    ):
        return None
    stride, sizes = tuple(op.get_attr("strides")[1:-1]), x.stored.shape[1:-1]
    if kind.pools:
        kernel = Kernel(kind, tuple(op.get_attr("ksize")[1:-1]), stride, (1,) * len(stride))
        recipe = Recipe.of(PLAIN_OPS[kind], x)
    elif isinstance(weights := operands[1], np.ndarray):
        kernel = Kernel(kind, weights.shape[:-2], stride, tuple(op.get_attr("dilations")[1:-1]))
        if op.type.startswith("Depthwise"):
            weights = weights.reshape(*kernel.size, 1, -1)
        weights = np.moveaxis(weights, (-1, -2), (0, 1)).copy()
        group = x.stored.shape[-1] // weights.shape[1] if kind is Kind.CONV else 1
        recipe = Recipe.of(PLAIN_OPS[kind], x, weights, group=group)
    else:
        return None
    windows = TensorFlowPadding(padding, step.stored.shape[1:-1]).windows(kernel, sizes)
    return replace(recipe, windows=windows, channels_last=True)
