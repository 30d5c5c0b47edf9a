"""Writes one layer's form as nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from convcheck.geometry import Kind
from convcheck.geometry.margins import Pair, rescaled_runs
from convcheck.onnx_graph.builder import END, Builder, CannotWrite
from convcheck.onnx_graph.facts import Array, numpy_type
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.rewrite.form import Form, Padder, Rescaler
from convcheck.onnx_graph.rewrite.padding import (
    Fill,
    lowest,
    pad_by_constants,
    pad_by_slices,
    pad_node,
)
from convcheck.onnx_graph.window_ops import WINDOW_OPS

_GEOMETRY = {"kernel_shape", "strides", "dilations", "pads", "auto_pad", "ceil_mode"}
_GEOMETRY |= {"count_include_pad", "output_padding", "output_shape"}


class Dequantised(NamedTuple):
    """The DequantizeLinear node, with one scale for the whole tensor, that feeds a layer."""

    node: Node
    dtype: int  # of its input


def write_layer(
    builder: Builder,
    node: Node,
    dtype: int,
    form: Form,
    source: Dequantised | None = None,
    weights: Array | None = None,
) -> list[NodeProto]:
    """The nodes that replace `node`, whose input has the given type. Raises CannotWrite.

    A form that changes a convolution's kernel needs its `weights`.
    """
    writer = _Writer(builder, node, numpy_type(dtype or TensorProto.FLOAT), form, weights)
    return builder.finish(writer.write(source), node.output)


def _geometry_attributes(form: Form) -> dict[str, Any]:
    """The attributes that place a form's windows. Old opsets lack those that are left out."""
    kernel, padding = form.kernel, form.padding
    attributes: dict[str, Any] = {"kernel_shape": kernel.size, "strides": kernel.stride}
    if max(kernel.dilation) > 1:
        attributes["dilations"] = kernel.dilation
    attributes["pads"] = padding.pads or (0, 0) * len(kernel.size)
    if padding.ceil_mode:
        attributes["ceil_mode"] = 1
    if padding.count_include_pad:
        attributes["count_include_pad"] = 1
    if any(padding.output_padding):
        attributes["output_padding"] = padding.output_padding
    return attributes


@dataclass
class _Writer:
    """Adds a form's nodes to the builder. Each step takes a tensor's name and returns the next."""

    builder: Builder
    node: Node
    dtype: np.dtype[Any]
    form: Form
    weights: Array | None = None

    def __post_init__(self) -> None:
        self.goal, self.cases = self.form.goal, self.form.goal.cases
        self.op = WINDOW_OPS[self.node.op]
        self.channels_last = self.op.channels_last or bool(
            self.node.attributes.get("channels_last")
        )
        first = 1 if self.channels_last else 2
        self.axes = range(first, first + len(self.form.kernel.size))  # the spatial ones

    def write(self, source: Dequantised | None) -> str:
        """Add all the steps, and return the name of their result."""
        form, node = self.form, self.node
        cuts = any(any(pair) for table in form.cut for pair in table)
        moves_cells = form.pad or form.crop or form.unrolled or cuts
        if moves_cells and any(node.outputs[1:]):
            raise CannotWrite("moving its padding would change the indices that it outputs")
        if self.dtype.kind in "iu" and (form.rescale or form.unrolled):
            return self._in_float()
        self.x = x = self._lifted(node.inputs[0]) if self.goal.lifted else node.inputs[0]
        if self.goal.spread_by:
            x = self._spread_cells(x)
        sums_powers = self.op.kind is Kind.NORM and (form.unrolled or form.as_convolution)
        if sums_powers:
            x = self._power(x)
        if source and moves_cells and x == node.inputs[0]:
            padded = self._pad_before_dequantising(source)
        else:
            zero_point = node.input(self.op.zero_point) if self.op.zero_point else ""
            padded = self._pad_and_cut(x, self.dtype, self._fill(self.dtype, zero_point))
        y = self._crop(self._layer(padded, self.goal.channels))
        if form.rescale:
            y = self._rescale(y)
        if sums_powers:
            y = self._root(y)
        return self._lowered(y) if self.goal.lifted else y

    def _lifted(self, x: str) -> str:
        shape = self.goal.input_shape
        return self.builder.reshape(x, shape) if shape else self.builder.squeeze("Unsqueeze", x, 2)

    def _lowered(self, y: str) -> str:
        if shape := self.goal.input_shape:
            return self.builder.reshape(y, (shape[0], -1, self.cases[0].outputs[1]))
        return self.builder.squeeze("Squeeze", y, 2)

    def _spread_cells(self, x: str) -> str:
        """Put zeros after each cell, in four axes at most, which every toolchain has."""
        builder, strides, spread = self.builder, self.goal.spread_by, self.goal.input_shape or ()
        shape = [*spread[:2], *(size // by for size, by in zip(spread[2:], strides, strict=True))]
        for axis, stride in zip(self.axes, strides, strict=True):
            if stride > 1:
                rows = builder.reshape(x, (1, prod(shape[: axis + 1]), 1, prod(shape[axis + 1 :])))
                shape[axis] *= stride
                x = builder.reshape(
                    pad_node(builder, rows, self.dtype, {2: (0, stride - 1)}, 4, 0), shape
                )
        return x

    def _untransposed(self, weights: Array) -> Array:
        """Flipped, and with each group's input and output channels swapped."""
        groups = weights.reshape(self.node.attributes.get("group", 1), -1, *weights.shape[1:])
        return np.flip(np.concatenate(groups.swapaxes(1, 2)), tuple(self.axes))

    def _power(self, x: str) -> str:
        p = self.node.attributes.get("p", 2)
        if p == 2:
            return self.builder.op("Mul", x, x)
        size = self.builder.op("Abs", x)
        return (
            size if p == 1 else self.builder.op("Pow", size, self.builder.constant(p, self.dtype))
        )

    def _root(self, y: str) -> str:
        p = self.node.attributes.get("p", 2)
        if p == 2:
            return self.builder.op("Sqrt", y)
        return y if p == 1 else self.builder.op("Pow", y, self.builder.constant(1 / p, self.dtype))

    def _layer(self, x: str, channels: int | None, *, keeps_name: bool = True) -> str:
        """The windows themselves, on an input that has been padded and cut."""
        x = self._unroll(x)
        if self.form.strided_slices:
            return x
        node = self.builder.copy(self.node.proto, x)
        kept = [attribute for attribute in node.attribute if attribute.name not in _GEOMETRY]
        if self.form.as_convolution:
            node.op_type, kept = "Conv", [helper.make_attribute("group", channels)]
            taps = np.full((channels or 1, 1, *self.goal.kernel.size), self._share())
            node.input.append(self.builder.constant(self._spread(taps), self.dtype))
        elif self.form.unrolled and self.op.kind is Kind.NORM:  # one cell, which it only picks
            node.op_type, kept = "MaxPool", []
        elif self.form.changes_weights:
            assert self.weights is not None, "only a plain layer has such a form"
            weights = self.weights.reshape(*self.weights.shape[:2], *self.goal.kernel.size)
            if self.goal.spread_by:
                node.op_type, weights = "Conv", self._untransposed(weights)
            node.input[1] = self.builder.constant(self._spread(weights), self.dtype)
        geometry = _geometry_attributes(self.form).items()
        attributes = [*kept, *(helper.make_attribute(*item) for item in geometry)]
        node.ClearField("attribute")
        node.attribute.extend(attributes)
        if not keeps_name:
            node.name = node.output[0]
        return self.builder.add(node)

    def _share(self) -> float:
        """What each tap of a pool weighs in a sum."""
        return 1 / prod(self.goal.kernel.size) if self.op.kind is Kind.AVERAGE else 1

    def _spread(self, weights: Array) -> Array:
        """With zeros between the taps, if the form's kernel has no dilation."""
        if self.form.kernel.size == self.goal.kernel.size:
            return weights
        dense = np.zeros((*weights.shape[:2], *self.form.kernel.size), weights.dtype)
        dense[tuple(slice(None, None, step) for step in (1, 1, *self.goal.kernel.dilation))] = (
            weights
        )
        return dense

    def _pad_before_dequantising(self, source: Dequantised) -> str:
        """Pad the integers, so that the layer still sits right behind its DequantizeLinear."""
        dtype = numpy_type(source.dtype)
        fill = self._fill(dtype, zero_point=source.node.input(2))
        padded = self._pad_and_cut(source.node.inputs[0], dtype, fill)
        dequantiser = self.builder.copy(source.node.proto, padded)
        dequantiser.name = dequantiser.output[0]
        return self.builder.add(dequantiser)

    def _in_float(self) -> str:
        """Integers cannot be rescaled, so the pool runs between a dequantiser and a quantiser."""
        builder, node, rank = self.builder, self.node, len(self.axes) + 2
        if self.op.kind is not Kind.AVERAGE:
            raise CannotWrite("it is a dilated pool of integers")
        x = builder.op("DequantizeLinear", *node.inputs[:3])
        if self.channels_last:
            x = builder.op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])
        plain = Node(helper.make_node("AveragePool", [x], [node.output], node.proto.name))
        y = _Writer(builder=builder, node=plain, dtype=np.dtype("f"), form=self.form).write(None)
        if self.channels_last:
            y = builder.op("Transpose", y, perm=[0, *range(2, rank), 1])
        return builder.op("QuantizeLinear", y, *node.inputs[3:5])

    def _fill(self, dtype: np.dtype[Any], zero_point: str) -> Fill:
        """What to pad with, so that the added cells change no result."""
        return lowest(dtype) if self.op.kind is Kind.MAX else zero_point or 0

    def _pad(self, x: str, dtype: np.dtype[Any], pairs: Sequence[Pair], fill: Fill) -> str:
        pads = {axis: pair for axis, pair in zip(self.axes, pairs, strict=False) if any(pair)}
        if not pads:
            return x
        if self.form.padder is Padder.PAD:
            return pad_node(self.builder, x, dtype, pads, len(self.axes) + 2, fill)
        shape = self.goal.input_shape
        if self.form.padder is Padder.CONSTANTS and shape and not isinstance(fill, str):
            return pad_by_constants(self.builder, x, dtype, shape, pads, fill)
        # A max window that holds the edge loses nothing by seeing it again.
        layer = self.cases[0]
        may_repeat_edges = (
            layer.kind is Kind.MAX
            and not layer.dilated
            and all(max(p) < k for p, k in zip(pairs, layer.kernel.size, strict=True))
        )
        mode = "edge" if may_repeat_edges else "constant"
        return pad_by_slices(self.builder, x, dtype, pads, fill, mode)

    def _trim(self, x: str, pairs: Sequence[Pair]) -> str:
        """Drop so many cells from the start and the end of each spatial axis."""
        bounds = [(start, -end or END) for start, end in pairs]
        return self.builder.slice(x, dict(zip(self.axes, bounds, strict=False)))

    def _crop(self, y: str) -> str:
        """Drop the outputs that the original layer does not have."""
        if len(self.cases) > 1 or not self.form.crop:
            return self._trim(y, self.form.crop)
        # At one size, ends that count from the start are what simple converters understand.
        axes = zip(self.axes, self.form.crop, self.cases[0].outputs, strict=True)
        return self.builder.slice(
            y, {axis: (start, start + size) for axis, (start, _), size in axes}
        )

    def _pad_and_cut(self, x: str, dtype: np.dtype[Any], fill: Fill) -> str:
        return self._cut(self._pad(x, dtype, self.form.pad, fill))

    def _cut(self, x: str) -> str:
        """Drop the input cells that no window should read; how many may depend on the size."""
        builder, tables = self.builder, self.form.cut
        x = self._trim(x, [table[0] if len(table) == 1 else (0, 0) for table in tables])
        for axis, table in zip(self.axes, tables, strict=False):
            if len(table) > 1:
                builder.require(10)
                size = builder.dims(self.x, axis, axis + 1)
                residue = builder.op("Mod", size, builder.constant([len(table)]))
                all_starts = [start for start, _ in table]
                all_ends = [-end or END for _, end in table]
                starts = builder.op("Gather", builder.constant(all_starts), residue)
                ends = builder.op("Gather", builder.constant(all_ends), residue)
                x = builder.op("Slice", x, starts, ends, builder.constant([axis]))
        return x

    def _unroll(self, x: str) -> str:
        """Pool without a pool node, by combining one shifted slice for each tap."""
        if not self.form.unrolled:
            return x
        builder, join = self.builder, "Max" if self.op.kind is Kind.MAX else "Add"
        for axis, ours in zip(self.axes, self.cases[0].axes, strict=True):
            step, last = ours.stride if self.form.strided_slices else 1, ours.extent - 1
            offsets = range(0, ours.extent, ours.dilation)
            taps = [builder.slice(x, {axis: (at, (at - last) or END)}, step) for at in offsets]
            # Two at a time, since some converters drop any further inputs.
            x = reduce(lambda a, b: builder.op(join, a, b), taps)
        if self._share() != 1:
            x = builder.op("Mul", x, builder.constant(self._share(), self.dtype))
        return x

    def _rescale(self, y: str) -> str:
        """The unpadded average divided by the whole kernel; put each window's own divisor back."""
        builder, layer = self.builder, self.cases[0]
        if self.form.rescale is Rescaler.MASK:
            return builder.op("Div", y, self._counted_share())
        factors = [
            [
                (a, b, x.kernel / divisor if divisor else np.nan)
                for a, b, divisor in rescaled_runs(layer, x)
            ]
            for x in layer.axes
        ]
        if self.form.rescale is Rescaler.STRIPS:
            return self._rescale_strips(y, factors)
        rows = (np.concatenate([np.full(b - a, by) for a, b, by in runs]) for runs in factors)
        channels = self.goal.channels if self.form.rescale is Rescaler.FULL_MAP else 1
        table = np.broadcast_to(reduce(np.multiply.outer, rows), (1, channels or 1, *layer.outputs))
        return builder.op("Mul", y, builder.constant(table, self.dtype))

    def _rescale_strips(self, y: str, factors: Sequence[Sequence[tuple[int, int, float]]]) -> str:
        """With scalars only, whose layout no converter can mistake."""
        builder = self.builder
        for axis, runs in zip(self.axes, factors, strict=True):
            strips = []
            for start, stop, factor in runs:
                strip = builder.slice(y, {axis: (start, stop)}) if len(runs) > 1 else y
                if factor != 1:
                    strip = builder.op("Mul", strip, builder.constant(factor, self.dtype))
                strips.append(strip)
            y = builder.concat(strips, axis)
        return y

    def _counted_share(self) -> str:
        """The same pool over a mask of the cells that count, at whatever size the input has."""
        builder, layer = self.builder, self.cases[0]
        shape = builder.concat([builder.constant([1, 1]), builder.dims(self.x, 2)], 0)
        one = numpy_helper.from_array(np.ones(1, self.dtype))
        mask = builder.op("ConstantOfShape", shape, value=one)
        pad = self.form.pad or [(0, 0)] * len(self.axes)
        counted = [
            (before, min(after, axis.after)) if layer.counts_padding else (0, 0)
            for axis, (before, after) in zip(layer.axes, pad, strict=True)
        ]
        uncounted = [(p[0] - c[0], p[1] - c[1]) for p, c in zip(pad, counted, strict=True)]
        mask = self._pad(mask, self.dtype, counted, fill=1)
        mask = self._pad(mask, self.dtype, uncounted, fill=0)
        return self._layer(self._cut(mask), channels=1, keeps_name=False)
