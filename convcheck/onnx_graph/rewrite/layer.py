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
    b: Builder, node: Node, dtype: int, form: Form, source: Dequantised | None = None
) -> list[NodeProto]:
    """The nodes that replace `node`, whose input has the given type. Raises CannotWrite."""
    writer = _Writer(b, node, numpy_type(dtype or TensorProto.FLOAT), form)
    return b.finish(writer.write(source), node.output)


def with_geometry(node: NodeProto, form: Form) -> NodeProto:
    kernel, padding = form.kernel, form.padding
    kept = [attribute for attribute in node.attribute if attribute.name not in _GEOMETRY]
    del node.attribute[:]
    attributes: dict[str, Any] = {
        "kernel_shape": kernel.size,
        "strides": kernel.stride,
        "dilations": max(kernel.dilation) > 1 and kernel.dilation,
        "pads": padding.pads or (0, 0) * len(kernel.size),
        "ceil_mode": int(padding.ceil_mode),
        "count_include_pad": int(padding.count_include_pad),
        "output_padding": any(padding.output_padding) and padding.output_padding,
    }
    node.attribute.extend([*kept, *(helper.make_attribute(*a) for a in attributes.items() if a[1])])
    return node


@dataclass
class _Writer:
    b: Builder
    node: Node
    dtype: np.dtype[Any]
    form: Form

    def __post_init__(self) -> None:
        self.cases, self.target = self.form.goal.cases, self.form.goal.target
        self.op = WINDOW_OPS[self.node.op]
        self.last = self.op.channels_last or bool(self.node.attributes.get("channels_last"))
        self.axes = [axis + (1 if self.last else 2) for axis in range(len(self.form.kernel.size))]

    def write(self, source: Dequantised | None) -> str:
        form, node = self.form, self.node
        moved = form.pad or form.crop or form.unrolled or any(any(map(any, t)) for t in form.cut)
        if moved and any(node.outputs[1:]):
            raise CannotWrite("moving its padding would change the indices that it outputs")
        if self.dtype.kind in "iu" and (form.rescale or form.unrolled):
            return self._in_float()
        x = node.inputs[0]
        if source and moved:
            # Pad the integers, so that the layer still sits right behind its DequantizeLinear.
            dtype = numpy_type(source.dtype)
            padded = self._margins(
                source.node.inputs[0], dtype, self._fill(dtype, source.node.input(2))
            )
            again = self.b.copy(source.node.proto, padded)
            again.name = again.output[0]
            ready = self.b.add(again)
        else:
            zero_point = node.input(self.op.zero_point) if self.op.zero_point else ""
            ready = self._margins(x, self.dtype, self._fill(self.dtype, zero_point))
        y = self.b.add(with_geometry(self.b.copy(node.proto, self._unroll(ready)), form))
        y = self._crop(y)
        return self._rescale(x, y) if form.rescale else y

    def _in_float(self) -> str:
        """Integers cannot be rescaled, so the pool runs between a dequantiser and a quantiser."""
        b, node, rank = self.b, self.node, len(self.axes) + 2
        if self.op.kind is not Kind.AVERAGE:
            raise CannotWrite("it is a dilated pool of integers")
        x = b.op("DequantizeLinear", *node.inputs[:3])
        if self.last:
            x = b.op("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])
        plain = Node(helper.make_node("AveragePool", [x], [node.output], node.proto.name))
        y = _Writer(b, plain, np.dtype("f"), self.form).write(None)
        if self.last:
            y = b.op("Transpose", y, perm=[0, *range(2, rank), 1])
        return b.op("QuantizeLinear", y, *node.inputs[3:5])

    def _fill(self, dtype: np.dtype[Any], zero_point: str) -> Fill:
        return lowest(dtype) if self.op.kind is Kind.MAX else zero_point or 0

    def _pad(self, x: str, dtype: np.dtype[Any], pairs: Sequence[Pair], fill: Fill) -> str:
        pads = {axis: pair for axis, pair in zip(self.axes, pairs, strict=False) if any(pair)}
        if not pads:
            return x
        if self.target and not self.target.has_pad_layer:
            # A max window that holds the edge loses nothing by seeing it again.
            layer = self.cases[0]
            edges = (
                layer.kind is Kind.MAX
                and not layer.dilated
                and all(max(p) < k for p, k in zip(pairs, layer.kernel.size, strict=True))
            )
            return pad_by_concat(self.b, x, dtype, pads, fill, "edge" if edges else "constant")
        return pad_node(self.b, x, dtype, pads, len(self.axes) + 2, fill)

    def _trim(self, x: str, pairs: Sequence[Pair]) -> str:
        bounds = [(start, -end or END) for start, end in pairs]
        return self.b.slice(x, dict(zip(self.axes, bounds, strict=False)))

    def _crop(self, y: str) -> str:
        if len(self.cases) > 1 or not self.form.crop:
            return self._trim(y, self.form.crop)
        # At one size, ends that count from the start are what simple converters understand.
        axes = zip(self.axes, self.form.crop, self.cases[0].outputs, strict=True)
        return self.b.slice(y, {axis: (start, start + size) for axis, (start, _), size in axes})

    def _margins(self, x: str, dtype: np.dtype[Any], fill: Fill) -> str:
        return self._cut(self._pad(x, dtype, self.form.pad, fill))

    def _cut(self, x: str) -> str:
        b, tables = self.b, self.form.cut
        x = self._trim(x, [table[0] if len(table) == 1 else (0, 0) for table in tables])
        for axis, table in zip(self.axes, tables, strict=False):
            if len(table) > 1:
                b.require(10)
                size = b.dims(self.node.inputs[0], axis, axis + 1)
                residue = b.op("Mod", size, b.constant([len(table)]))
                starts = b.op("Gather", b.constant([start for start, _ in table]), residue)
                ends = b.op("Gather", b.constant([-end or END for _, end in table]), residue)
                x = b.op("Slice", x, starts, ends, b.constant([axis]))
        return x

    def _unroll(self, x: str) -> str:
        if not self.form.unrolled:
            return x
        b, averages = self.b, self.op.kind is Kind.AVERAGE
        for axis, ours in zip(self.axes, self.cases[0].axes, strict=True):
            offsets = range(0, ours.extent, ours.dilation)
            taps = [b.slice(x, {axis: (at, at + 1 - ours.extent or END)}) for at in offsets]
            if len(taps) > 1:
                x = b.op("Sum" if averages else "Max", *taps)
        if averages:
            x = b.op("Mul", x, b.constant(1 / np.prod(self.cases[0].kernel.size), self.dtype))
        return x

    def _rescale(self, x: str, y: str) -> str:
        """The unpadded average divided by the whole kernel; put each window's own divisor back."""
        b, layer = self.b, self.cases[0]
        if len(self.cases) > 1:
            return b.op("Div", y, self._counted_share(x))
        # Border strips and scalars, because converters mistake a constant map's layout.
        for axis, ours in zip(self.axes, layer.axes, strict=True):
            runs, strips = rescaled_runs(layer, ours), []
            for start, stop, divisor in runs:
                strip = b.slice(y, {axis: (start, stop)}) if len(runs) > 1 else y
                if divisor != ours.kernel:
                    factor = ours.kernel / divisor if divisor else np.nan
                    strip = b.op("Mul", strip, b.constant(factor, self.dtype))
                strips.append(strip)
            y = b.concat(strips, axis)
        return y

    def _counted_share(self, x: str) -> str:
        """The same pool over a mask of the cells that count, at whatever size the input has."""
        b, layer = self.b, self.cases[0]
        shape = b.concat([b.constant([1, 1]), b.dims(x, 2)], 0)
        mask = b.op("ConstantOfShape", shape, value=numpy_helper.from_array(np.ones(1, self.dtype)))
        pad = self.form.pad or [(0, 0)] * len(self.axes)
        counted = [
            (before, min(after, axis.after)) if layer.counts_padding else (0, 0)
            for axis, (before, after) in zip(layer.axes, pad, strict=True)
        ]
        rest = [(p[0] - c[0], p[1] - c[1]) for p, c in zip(pad, counted, strict=True)]
        mask = self._pad(self._pad(mask, self.dtype, counted, 1), self.dtype, rest, 0)
        pool = with_geometry(b.copy(self.node.proto, self._unroll(self._cut(mask))), self.form)
        pool.name = pool.output[0]
        return b.add(pool)
