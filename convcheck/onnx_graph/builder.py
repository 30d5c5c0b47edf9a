"""Appends nodes under fresh names, spelled for a given opset."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

from convcheck.errors import ConvcheckError

END = 2**31 - 1  # "to the end" in a Slice, within what 32-bit converters can hold


class CannotWrite(ConvcheckError):
    """No nodes give these windows under the target's rules."""


class NeedsOpset(CannotWrite):
    """The nodes could be written, but only in a later opset than the model's."""

    def __init__(self, opset: int) -> None:
        super().__init__(f"it needs opset {opset}")
        self.opset = opset


class Builder:
    """A growing list of nodes. Each method that adds one returns the name of its output."""

    def __init__(self, opset: int, stem: str = "", taken: set[str] | None = None) -> None:
        """Names start with `stem`. Builders for one model share `taken`, and all add to it."""
        self.opset, self.stem = opset, stem
        self.taken = set() if taken is None else taken
        self.nodes: list[NodeProto] = []
        self._last: dict[str, int] = {}  # the number that each name has got to

    def require(self, opset: int) -> None:
        """Raise NeedsOpset if the model's opset is older than this one."""
        if self.opset < opset:
            raise NeedsOpset(opset)

    def fresh(self, role: str) -> str:
        """A name that nothing else has, which is taken from now on."""
        name = plain = f"{self.stem}_{role}"
        while name in self.taken:
            self._last[plain] = self._last.get(plain, 1) + 1
            name = f"{plain}{self._last[plain]}"
        self.taken.add(name)
        return name

    def add(self, node: NodeProto) -> str:
        self.nodes.append(node)
        return node.output[0]

    def op(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        """Add a node with one output."""
        name = self.fresh(op_type.lower())
        return self.add(helper.make_node(op_type, inputs, [name], name, **attributes))

    def copy(self, node: NodeProto, first_input: str) -> NodeProto:
        """A copy of a node that reads another tensor and has a fresh output; not yet added."""
        copied = NodeProto()
        copied.CopyFrom(node)
        copied.input[0], copied.output[0] = first_input, self.fresh(node.op_type.lower())
        return copied

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        array = np.asarray(value, dtype)
        if array.dtype == np.int64:  # RKNN reads a Pad's pads only from the typed field
            tensor = TensorProto(
                data_type=TensorProto.INT64, dims=array.shape, int64_data=array.flat
            )
            return self.op("Constant", value=tensor)
        return self.op("Constant", value=numpy_helper.from_array(array))

    def reshape(self, x: str, shape: Sequence[int]) -> str:
        self.require(5)
        return self.op("Reshape", x, self.constant(shape))

    def squeeze(self, op_type: Literal["Squeeze", "Unsqueeze"], x: str, axis: int) -> str:
        if self.opset < 13:
            return self.op(op_type, x, axes=[axis])
        return self.op(op_type, x, self.constant([axis]))

    def slice(self, x: str, bounds: Mapping[int, tuple[int, int]], step: int = 1) -> str:
        """Keep [start, end) of each given axis."""
        bounds = {axis: pair for axis, pair in bounds.items() if pair != (0, END) or step > 1}
        if not bounds:
            return x
        starts, ends = zip(*bounds.values(), strict=True)
        if step > 1:
            self.require(10)
        if self.opset < 10:
            return self.op("Slice", x, starts=starts, ends=ends, axes=list(bounds))
        steps = [[step] * len(bounds)] if step > 1 else []
        return self.op("Slice", x, *map(self.constant, (starts, ends, list(bounds), *steps)))

    def dims(self, x: str, start: int, end: int = END) -> str:
        """Part of a tensor's shape, read when the model runs."""
        self.require(9)
        return self.slice(self.op("Shape", x), {0: (start, end)})

    def concat(self, parts: Sequence[str], axis: int) -> str:
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def finish(self, result: str, name: str) -> list[NodeProto]:
        """The nodes, with `result` under the name that the rest of the graph reads."""
        if not self.nodes or self.nodes[-1].output[0] != result:
            self.op("Identity", result)
        self.nodes[-1].output[0] = name
        return self.nodes
