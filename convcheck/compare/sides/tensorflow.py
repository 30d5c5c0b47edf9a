"""A Keras model, a frozen graph or a SavedModel, run in TensorFlow."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from convcheck.compare.sides import recipes
from convcheck.compare.sides.side import Side
from convcheck.compare.steps import Recipe, Recording, Step
from convcheck.geometry import Kernel, Kind
from convcheck.geometry.tensorflow import TensorFlowPadding
from convcheck.graph.facts import Array
from convcheck.graph.window_ops import PLAIN_OPS
from convcheck.layers import Input, Shapes, spell
from convcheck.runtimes import CannotRun
from convcheck.runtimes.tensorflow import control_flow, data_flow, operators
from convcheck.runtimes.tensorflow.input_shapes import fitting_shapes
from convcheck.runtimes.tensorflow.program import Program
from convcheck.runtimes.tensorflow.running import RunnableGraph

_KINDS = {
    **dict.fromkeys(["Conv2D", "Conv3D", "DepthwiseConv2dNative"], Kind.CONV),
    **dict.fromkeys(["Conv2DBackpropInput", "Conv3DBackpropInputV2"], Kind.DECONV),
    **dict.fromkeys(["MaxPool", "MaxPool3D"], Kind.MAX),
    **dict.fromkeys(["AvgPool", "AvgPool3D"], Kind.AVERAGE),
}
_PASS_THROUGH = (
    "IdentityN",
    "PlaceholderWithDefault",
    *control_flow.SWITCHES,
    *control_flow.MERGES,
)


class TensorFlowSide(Side):
    """One signature of a model in any of TensorFlow's formats."""

    framework = "tensorflow"

    def __init__(self, read: Callable[[], Program], fed: Collection[str]) -> None:
        program = read()
        self._layer_names = program.layer_names
        self.model = model = RunnableGraph(program, fed)
        self.inputs = tuple(_input(name, x) for name, x in model.inputs.items())
        self.needs_data = list(filter(self._ends_a_loop, model.inputs))
        types = {y.dtype.name for op in model.operations for y in op.outputs}
        self.precision = "single" if types.isdisjoint(["float16", "bfloat16"]) else "half"
        if any(op.type.startswith(("FakeQuant", "Quantize")) for op in model.operations):
            self.precision = "integer"

    def _ends_a_loop(self, name: str) -> bool:
        """Whether an input is one real number that a loop's condition reads."""
        x, operations = self.model.inputs[name], self.model.operations
        conditions = [op.inputs[0].name for op in operations if op.type == "LoopCond"]
        if not conditions or x.shape.rank or not x.dtype.is_floating:
            return False
        reached = data_flow.downstream(operations, [x], data_flow.operands)
        return not reached.isdisjoint(conditions) and self._fitting_shapes[name] == ()

    @cached_property
    def _fitting_shapes(self) -> Shapes:
        return fitting_shapes(self.model)

    def usual_shapes(self) -> Shapes:
        return self._fitting_shapes

    def _layer(self, op: Any) -> str:
        """Keras gives each layer a scope: its name, most often with a count after it."""
        for scope in reversed(op.name.split("/")[1:-1]):
            for name in (scope.rpartition("_")[0], scope):
                if name in self._layer_names:
                    return str(name)
        return str(op.name)

    def record(self, feeds: Mapping[str, Array]) -> Recording:
        try:
            return self._record(feeds)
        except CannotRun as error:
            unsized = [
                x.name
                for x in self.inputs
                if feeds[x.name].ndim and (x.dims is None or "" in x.dims[1:])
            ]
            if not unsized:
                raise
            tried = ", ".join(f"'{name}' at {spell(feeds[name].shape)}" for name in unsized)
            raise CannotRun(f"{error}. It was run with {tried}; --input-shape sets that") from None

    def _record(self, feeds: Mapping[str, Array]) -> Recording:
        model, recording = self.model, Recording()
        fed = {model.inputs[name].name: array for name, array in feeds.items()}
        model.reset()
        fetchable = model.fetchable(fed)
        reached = data_flow.downstream(model.operations, model.inputs.values(), data_flow.operands)
        wanted = self._worth_comparing(reached, fetchable)
        values = dict(zip(wanted, model.run(list(wanted.values()), fed), strict=True))
        self._require_repeatable(values, fed)
        for name, array in feeds.items():
            recording.add(name, "Input", model.inputs[name].name, array, [])
        recorded, followed = {*wanted, *fed}, _taken(model, reached, fetchable)
        parents = {k: data_flow.nearest_parents(y, recorded, followed) for k, y in wanted.items()}
        for name in data_flow.parents_first(parents):
            op = wanted[name].op
            kind = "Identity" if op.type in _PASS_THROUGH else op.type
            if step := recording.add(self._layer(op), kind, name, values[name], parents[name]):
                step.make_recipe = partial(self._recipe, op, step, recording, fed, fetchable)
        recording.outputs = {
            name: recording.by_tensor[y.name]
            for name, y in model.outputs.items()
            if y.name in recording.by_tensor
        }
        return recording

    def _worth_comparing(self, reached: set[str], fetchable: set[str]) -> dict[str, Any]:
        """The outputs, and the numbers on the way to them, that depend on the inputs."""
        model = self.model
        inputs = {x.name for x in model.inputs.values()}
        # An output may be one of two constants, chosen by the input.
        steered = data_flow.downstream(
            model.operations, model.inputs.values(), data_flow.influences
        )
        outputs = steered.intersection(y.name for y in model.outputs.values())

        def matters(y: Any) -> bool:
            if y.name in outputs:
                return _is_number(y) or (y.dtype.is_bool and not _is_a_branch_marker(y))
            return y.name in reached and _is_number(y) and bool(y.consumers())

        tensors = (y for op in model.operations for y in op.outputs if y.name not in inputs)
        return {y.name: y for y in tensors if y.name in fetchable and matters(y)}

    def _require_repeatable(self, values: Mapping[str, Array], fed: Mapping[str, Array]) -> None:
        """A model that differs from itself, as under dropout, would differ from any port."""
        model = self.model
        if model.operators.isdisjoint(operators.RANDOM):
            return
        outputs = [y for y in model.outputs.values() if y.name in values]
        for y, again in zip(outputs, model.run(outputs, fed), strict=True):
            if np.asarray(again).tobytes() != np.asarray(values[y.name]).tobytes():
                raise CannotRun(
                    "it draws random numbers, and two runs differ; if an input such as a dropout"
                    " rate turns that off, give it as --data"
                )

    def _recipe(
        self,
        op: Any,
        step: Step,
        recording: Recording,
        fed: Mapping[str, Array],
        fetchable: set[str],
    ) -> Recipe | None:
        if op.type in _PASS_THROUGH or not all(_has_value(x, fetchable) for x in op.inputs):
            return None
        others = [x for x in op.inputs if x.name not in recording.by_tensor]
        values = dict(
            zip(
                (x.name for x in others),
                map(np.asarray, self.model.run(others, fed) if others else ()),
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
        batch_norm = op.type == "AddV2" and self._keras_batch_norm(op, recording, fed)
        return batch_norm or recipes.common(op.type, operands, step)

    def _keras_batch_norm(
        self, add: Any, recording: Recording, fed: Mapping[str, Array]
    ) -> Recipe | None:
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
        values = self.model.run([gain, shift, *root.inputs[0].op.inputs, *betas], fed)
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


def _input(name: str, x: Any) -> Input:
    return Input(
        name=name,
        dims=None if x.shape.rank is None else tuple(n or "" for n in x.shape),
        dtype=x.dtype.name if _is_number(x) or x.dtype.is_bool or x.dtype.is_complex else "",
    )


def _is_number(y: Any) -> bool:
    # A TensorArray's operators are chained by a float that has no meaning.
    is_token = y.op.type.startswith("TensorArray") and y.shape.rank == 0
    return bool(y.dtype.is_floating or y.dtype.is_integer) and not is_token


def _is_a_branch_marker(y: Any) -> bool:
    """tf.cond leaves copies of its condition that nothing reads, and that look like outputs."""
    return y.op.type == "Identity" and y.op.inputs[0].op.type in control_flow.SWITCHES


def _has_value(x: Any, fetchable: set[str]) -> bool:
    return x.name in fetchable and bool(x.dtype.is_numpy_compatible)


def _taken(model: RunnableGraph, reached: set[str], fetchable: set[str]) -> set[str]:
    """The reached tensors, less those of branches that were not taken."""
    looping = control_flow.inside_loops(model.operations)
    return reached & fetchable.union(y.name for op in looping for y in op.outputs)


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
