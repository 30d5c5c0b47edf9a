"""One node with its operands, as plain data. Every format spells its nodes as ONNX's."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from onnx import NodeProto, helper

from convcheck.geometry import Ints, Padding, Windows
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.nodes import Node


@dataclass(frozen=True)
class Computed:
    """An operand that a run computed from the model's inputs, with its tensor's name."""

    name: str
    value: Array


Operand = Computed | Array | None  # an array is a constant, and None an input that is left out


@dataclass(frozen=True)
class Operation:
    """All that is needed to compute one tensor again, which `single_layer.run` does."""

    node: NodeProto  # only its operator and attributes count, and not its names
    operands: tuple[Array | None, ...]  # None is an optional input that is left out
    # By position, the operands that come from the model's inputs, each with its tensor's name.
    computed: Mapping[int, str] = field(default_factory=dict)
    opset: int = 13
    windows: Windows | None = None  # if given, these are computed, whatever the attributes say
    padding: Padding | None = None  # the rule that placed the windows, and would at other sizes
    as_stored: bool = False  # the model's runtime took the node as it is, and not its windows
    channels_last: bool = False  # its input and output are, though the node takes channels first
    # Further nodes that the format fuses into this one. Each gets the result so far as its input.
    before: tuple[Operation, ...] = ()
    after: tuple[Operation, ...] = ()
    shape: Ints | None = None  # of its output, if that is not the node's own
    # The whole layer that this node ends, where a framework spells one in several nodes.
    idiom: Operation | None = None
    # By position, the step to which a constant was rounded. Each broadcasts over its constant.
    rounded_to: Mapping[int, Array] = field(default_factory=dict)
    rounds_input: bool = False  # to 8 bits over its range, as a dynamic-range layer does

    @classmethod
    def of(cls, op: str, *operands: Operand, **attributes: Any) -> Operation:
        """An ONNX operator on constants, and on tensors that were computed."""
        return cls.from_node(helper.make_node(op, [], [], **attributes), *operands)

    @classmethod
    def from_node(cls, node: NodeProto, *operands: Operand) -> Operation:
        return cls(
            node,
            operands=tuple(x.value if isinstance(x, Computed) else x for x in operands),
            computed={at: x.name for at, x in enumerate(operands) if isinstance(x, Computed)},
        )

    @property
    def input(self) -> Array:
        """The first operand: what the layer acts on."""
        return np.asarray(self.operands[0])

    @property
    def attributes(self) -> dict[str, Any]:
        return Node(self.node).attributes

    @property
    def constants(self) -> dict[int, Array]:
        """The operands that do not depend on the model's inputs, such as weights, by position."""
        operands = enumerate(self.operands)
        return {
            at: x for at, x in operands if isinstance(x, np.ndarray) and at not in self.computed
        }

    def operand(self, at: int) -> Operand:
        """One operand, in the form that `of` takes."""
        value = self.operands[at]
        return (
            Computed(self.computed[at], value)
            if at in self.computed and value is not None
            else value
        )

    def with_operand(self, at: int, operand: Operand) -> Operation:
        computed = {i: name for i, name in self.computed.items() if i != at}
        if isinstance(operand, Computed):
            computed[at], operand = operand.name, operand.value
        operands = (*self.operands[:at], operand, *self.operands[at + 1 :])
        return replace(self, operands=operands, computed=computed)

    def with_tensors(self, tensors: Mapping[str, Array]) -> Operation:
        """The same on other values of some computed operands."""
        operands = list(self.operands)
        for at, name in self.computed.items():
            operands[at] = tensors.get(name, operands[at])
        changed = replace(self, operands=tuple(operands))
        if not (self.windows and self.padding):
            return changed
        sizes = changed.channels_first().input.shape[2:]
        if sizes == self.windows.sizes or len(sizes) != len(self.windows.sizes):
            return changed
        return replace(changed, windows=self.padding.windows(self.windows.kernel, sizes))

    def with_windows(self, windows: Windows) -> Operation:
        """The same kernel, placed otherwise."""
        return replace(self, windows=windows, padding=None, as_stored=False)

    def with_changed_input(self, change: Callable[[Array], Array]) -> Operation:
        """The same on `change(input)`, which sees the input in the node's own layout."""
        if self.channels_last:
            x = np.moveaxis(change(np.moveaxis(self.input, -1, 1)), 1, -1)
        else:
            x = change(self.input)
        return replace(self, operands=(x, *self.operands[1:]))

    def with_attribute(self, name: str, value: Any) -> Operation:
        kept = [attribute for attribute in self.node.attribute if attribute.name != name]
        node = NodeProto(op_type=self.node.op_type, domain=self.node.domain, attribute=kept)
        node.attribute.append(helper.make_attribute(name, value))
        return replace(self, node=node)

    def channels_first(self) -> Operation:
        """The same with its input, and so its output, in the node's own layout."""
        if not self.channels_last:
            return self
        operands = (np.moveaxis(self.input, -1, 1), *self.operands[1:])
        return replace(self, operands=operands, channels_last=False)

    def without_activation(self) -> Operation:
        """Without the one that TFLite, or one of onnxruntime's Fused operators, applies last."""
        if not self.node.op_type.startswith("Fused"):
            return replace(self, after=())
        kept = [a for a in self.node.attribute if not a.name.startswith("activation")]
        node = NodeProto(op_type=self.node.op_type.removeprefix("Fused"), attribute=kept)
        computed = {at: name for at, name in self.computed.items() if at < 3}
        return replace(self, node=node, operands=self.operands[:3], computed=computed)
