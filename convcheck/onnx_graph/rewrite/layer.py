"""Writes one layer's form as nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from convcheck.geometry import Kind
from convcheck.geometry.margins import Pair, rescaled_runs
from convcheck.onnx_graph.builder import END, Builder, CannotWrite
from convcheck.onnx_graph.facts import numpy_type
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.rewrite.padding import Fill, lowest, pad_by_concat, pad_node
from convcheck.onnx_graph.rewrite.search import Form
from convcheck.onnx_graph.window_ops import WINDOW_OPS

_GEOMETRY = {"kernel_shape", "strides", "dilations", "pads", "auto_pad", "ceil_mode"}
_GEOMETRY |= {"count_include_pad", "output_padding", "output_shape"}


class Dequantised(NamedTuple):
    """The DequantizeLinear node, with one scale for the whole tensor, that feeds a layer."""

    node: Node
    dtype: int  # of its input


def write_layer(
    builder: Builder, node: Node, dtype: int, form: Form, source: Dequantised | None = None
) -> list[NodeProto]:
    """The nodes that replace `node`, whose input has the given type. Raises CannotWrite."""
    writer = _Writer(
        builder=builder, node=node, dtype=numpy_type(dtype or TensorProto.FLOAT), form=form
    )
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

    def __post_init__(self) -> None:
        self.cases, self.target = self.form.goal.cases, self.form.goal.target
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
        x = node.inputs[0]
        if source and moves_cells:
            padded = self._pad_before_dequantising(source)
        else:
            zero_point = node.input(self.op.zero_point) if self.op.zero_point else ""
            padded = self._pad_and_cut(x, self.dtype, self._fill(self.dtype, zero_point))
        y = self._crop(self.builder.add(self._layer_node(self._unroll(padded))))
        return self._rescale(x, y) if form.rescale else y

    def _layer_node(self, x: str) -> NodeProto:
        """A copy of the layer's node that reads `x` with the form's geometry; not yet added."""
        node = self.builder.copy(self.node.proto, x)
        kept = [attribute for attribute in node.attribute if attribute.name not in _GEOMETRY]
        geometry = [
            helper.make_attribute(*item) for item in _geometry_attributes(self.form).items()
        ]
        del node.attribute[:]
        node.attribute.extend([*kept, *geometry])
        return node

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
        if self.target and not self.target.has_pad_layer:
            # A max window that holds the edge loses nothing by seeing it again.
            layer = self.cases[0]
            may_repeat_edges = (
                layer.kind is Kind.MAX
                and not layer.dilated
                and all(max(p) < k for p, k in zip(pairs, layer.kernel.size, strict=True))
            )
            mode = "edge" if may_repeat_edges else "constant"
            return pad_by_concat(self.builder, x, dtype, pads, fill, mode)
        return pad_node(self.builder, x, dtype, pads, len(self.axes) + 2, fill)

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
                size = builder.dims(self.node.inputs[0], axis, axis + 1)
                residue = builder.op("Mod", size, builder.constant([len(table)]))
                all_starts = [start for start, _ in table]
                all_ends = [-end or END for _, end in table]
                starts = builder.op("Gather", builder.constant(all_starts), residue)
                ends = builder.op("Gather", builder.constant(all_ends), residue)
                x = builder.op("Slice", x, starts, ends, builder.constant([axis]))
        return x

    def _unroll(self, x: str) -> str:
        """Pool at stride 1 without a pool node, by combining one shifted slice for each tap."""
        if not self.form.unrolled:
            return x
        builder, averages = self.builder, self.op.kind is Kind.AVERAGE
        for axis, ours in zip(self.axes, self.cases[0].axes, strict=True):
            offsets = range(0, ours.extent, ours.dilation)
            last = ours.extent - 1
            taps = [builder.slice(x, {axis: (at, (at - last) or END)}) for at in offsets]
            if len(taps) > 1:
                x = builder.op("Sum" if averages else "Max", *taps)
        if averages:
            share = 1 / np.prod(self.cases[0].kernel.size)
            x = builder.op("Mul", x, builder.constant(share, self.dtype))
        return x

    def _rescale(self, x: str, y: str) -> str:
        """The unpadded average divided by the whole kernel; put each window's own divisor back."""
        builder, layer = self.builder, self.cases[0]
        if len(self.cases) > 1:
            return builder.op("Div", y, self._counted_share(x))
        # Border strips and scalars, because converters mistake a constant map's layout.
        for axis, ours in zip(self.axes, layer.axes, strict=True):
            runs, strips = rescaled_runs(layer, ours), []
            for start, stop, divisor in runs:
                strip = builder.slice(y, {axis: (start, stop)}) if len(runs) > 1 else y
                if divisor != ours.kernel:
                    factor = ours.kernel / divisor if divisor else np.nan
                    strip = builder.op("Mul", strip, builder.constant(factor, self.dtype))
                strips.append(strip)
            y = builder.concat(strips, axis)
        return y

    def _counted_share(self, x: str) -> str:
        """The same pool over a mask of the cells that count, at whatever size the input has."""
        builder, layer = self.builder, self.cases[0]
        shape = builder.concat([builder.constant([1, 1]), builder.dims(x, 2)], 0)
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
        pool = self._layer_node(self._unroll(self._cut(mask)))
        pool.name = pool.output[0]
        return builder.add(pool)
