"""A TFLite model, run in LiteRT."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from convcheck import limits
from convcheck.compare.sides import recipes
from convcheck.compare.sides.side import Side
from convcheck.compare.steps import Grid, Recipe, Recording, Role, Step, Transform, role_of
from convcheck.graph.facts import Array
from convcheck.layers import Shapes, Sized
from convcheck.readers.tflite import TfliteModel, window_ops
from convcheck.readers.tflite.flatbuffer import Operator, Tensor
from convcheck.runtimes.litert import Interpreter
from convcheck.sizes.choose import choose

_FUSED: dict[int, Transform] = {
    1: lambda y: np.maximum(y, 0),
    2: lambda y: np.clip(y, -1, 1),
    3: lambda y: np.clip(y, 0, 6),
    4: np.tanh,
}


def _grid(tensor: Tensor) -> Grid | None:
    if (
        tensor.scale is None
        or tensor.zero_point is None
        or tensor.dtype not in ("int8", "uint8", "int16")
    ):
        return None
    return Grid(float(tensor.scale[0]), int(tensor.zero_point[0]), tensor.dtype)


class TfliteSide(Side):
    """One signature of a TFLite file."""

    framework = "tensorflow"
    resizable = True

    def __init__(self, path: Path, signature: str | None) -> None:
        self.model = TfliteModel(path, signature)
        self.entry = self.model.entry_points[0]
        self.inputs, self.precision = self.model.inputs, self.model.precision
        keys = {} if signature is None else self.model.signatures[signature].arguments
        self._arguments = {x.name: keys.get(i, x.name) for i, x in self.entry.inputs.items()}

    def argument(self, name: str) -> str:
        return self._arguments[name]

    def usual_shapes(self) -> Shapes:
        return choose(self.model, {}, {}).base

    def input_grid(self, name: str) -> Grid | None:
        main = self.entry.graph
        reached = [index for index in main.inputs if main.tensors[index].name == name]
        for operator in main.operators:
            if operator.inputs[:1] == (reached[-1],) and (
                role_of(operator.op) is Role.LAYOUT or operator.op == "QUANTIZE"
            ):
                reached.append(operator.outputs[0])
        return next(filter(None, (_grid(main.tensors[index]) for index in reached)), None)

    def record(self, feeds: Mapping[str, Array]) -> Recording:
        model, main, recording = self.model, self.entry.graph, Recording()
        trace = model.trace([{name: array.shape for name, array in feeds.items()}])
        model.require_room(trace, limits.DIFF_MEMORY)
        interpreter = self.entry.run(feeds)

        def add(index: int, op: str, reads: list[str]) -> Step | None:
            tensor = main.tensors[index]
            return recording.add(
                tensor.name,
                op,
                tensor.name,
                self.entry.real(interpreter, index),
                reads,
                _grid(tensor),
            )

        for index in main.inputs:
            add(index, "Input", [])
        for operator in main.operators:
            reads = [main.tensors[index].name for index in operator.inputs if index >= 0]
            if operator.op != "SHAPE" and not recording.by_tensor.keys().isdisjoint(reads):
                for step in filter(
                    None, [add(index, operator.op, reads) for index in operator.outputs]
                ):
                    step.make_recipe = partial(self._recipe, interpreter, recording, operator, step)
        names = [main.tensors[index].name for index in main.outputs]
        recording.outputs = {
            name: recording.by_tensor[name] for name in names if name in recording.by_tensor
        }
        return recording

    def _recipe(
        self, interpreter: Interpreter, recording: Recording, operator: Operator, step: Step
    ) -> Recipe | None:
        real, tensors = partial(self.entry.real, interpreter), self.entry.graph.tensors
        operands = [
            (recording.by_tensor.get(tensors[i].name) if i >= 0 else None) or real(i)
            for i in operator.inputs
        ]
        recipe = self._unfused(operator, operands, step, real)
        fused = _FUSED.get(getattr(operator.options, "fusedActivationFunction", 0))
        return recipe and replace(recipe, activation=fused)

    def _unfused(
        self,
        operator: Operator,
        operands: list[recipes.Operand],
        step: Step,
        real: partial[Array | None],
    ) -> Recipe | None:
        op, options, x = operator.op, operator.options, operands[0]
        if op in window_ops.WINDOW_OPS:
            x = operands[window_ops.WINDOW_OPS[op].data]
            layer = window_ops.layer_of(self.entry.graph, operator)
            lifted = (
                window_ops.as_onnx(operator, x.stored.shape[-1], real)
                if isinstance(x, Step)
                else None
            )
            if layer is None or lifted is None or not isinstance(x, Step):
                return None
            windows = layer.windows(Sized(x.stored.shape, None, layer.kernel))
            return Recipe(lifted[0].proto, (x, *lifted[1]), windows=windows, channels_last=True)
        if op == "FULLY_CONNECTED" and isinstance(weights := operands[1], np.ndarray):
            product = Recipe.of("Gemm", *operands, transB=1)
            return product.preceded_by(lambda rows: rows.reshape(-1, weights.shape[1]))
        if op == "LOCAL_RESPONSE_NORMALIZATION":
            return recipes.lrn(x, options.radius, options.bias, options.alpha, options.beta)
        if op.startswith("RESIZE_"):
            return recipes.resize(
                x, step, "BILINEAR" in op, options.alignCorners, options.halfPixelCenters
            )
        if op == "LEAKY_RELU":
            return Recipe.of("LeakyRelu", x, alpha=options.alpha)
        return recipes.common(op, operands, step)
