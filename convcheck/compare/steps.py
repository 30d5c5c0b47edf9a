"""One run of a model in any format, as the tensors that it computed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, helper

from convcheck.confirm import measures
from convcheck.geometry import Windows
from convcheck.graph.facts import Array
from convcheck.graph.nodes import Node

Transform = Callable[[Array], Array]


class Role(Enum):
    LAYOUT = auto()  # moves its input's values, and changes none
    MASKS = auto()  # saturates or reduces, so equal outputs do not show equal inputs
    MIXES = auto()  # a window or a matrix product
    OTHER = auto()


# Operators in lower case with no underscores, as ONNX, TFLite and TensorFlow name them.
_ROLES = {
    Role.LAYOUT: """identity reshape flatten transpose squeeze unsqueeze expanddims dropout
        dequantizelinear dequantize stopgradient ensureshape""",
    Role.MASKS: """softmax qlinearsoftmax hardmax sigmoid qlinearsigmoid logistic hardsigmoid
        tanh argmax argmin topk topkv2 sign greater less globalaveragepool globalmaxpool
        qlinearglobalaveragepool reducemean reducemax mean""",
    Role.MIXES: "gemm matmul qlinearmatmul matmulinteger qgemm fusedgemm fullyconnected",
}
_ROLE_OF = {op: role for role, ops in _ROLES.items() for op in ops.split()}


def role_of(op: str) -> Role:
    plain = op.replace("_", "").lower()
    windowed = "conv" in plain or "pool" in plain
    return _ROLE_OF.get(plain, Role.MIXES if windowed else Role.OTHER)


def as_float(array: Array) -> Array:
    return array if array.dtype in (np.float32, np.float64) else array.astype(np.float32)


class Grid(NamedTuple):
    """The values that a quantised tensor can hold."""

    step: float
    zero_point: int
    dtype: str

    @property
    def bounds(self) -> tuple[float, float]:
        codes = np.iinfo(self.dtype)
        return (codes.min - self.zero_point) * self.step, (codes.max - self.zero_point) * self.step

    def encode(self, real: Array) -> Array:
        codes: Array = np.rint(np.clip(real, *self.bounds) / self.step) + self.zero_point
        return codes.astype(self.dtype)

    def decode(self, codes: Array) -> Array:
        return (codes.astype(np.float32) - self.zero_point) * np.float32(self.step)


@dataclass(frozen=True)
class Recipe:
    """How to compute a step again, as one ONNX node."""

    node: NodeProto
    operands: tuple[Step | Array | None, ...]
    opset: int = 13
    windows: Windows | None = None
    channels_last: bool = False  # the step is, and the node is not
    prepare: Transform | None = None  # for the first operand
    activation: Transform | None = None  # one that is fused into the step

    @classmethod
    def of(cls, op: str, *operands: Step | Array | None, **attributes: Any) -> Recipe:
        return cls(helper.make_node(op, [], [], **attributes), operands)

    @property
    def attributes(self) -> dict[str, Any]:
        return Node(self.node).attributes

    @property
    def constants(self) -> dict[int, Array]:
        return {at: x for at, x in enumerate(self.operands) if isinstance(x, np.ndarray)}

    def with_operand(self, at: int, operand: Step | Array) -> Recipe:
        return replace(self, operands=(*self.operands[:at], operand, *self.operands[at + 1 :]))

    def with_attribute(self, name: str, value: Any) -> Recipe:
        kept = [attribute for attribute in self.node.attribute if attribute.name != name]
        node = NodeProto(op_type=self.node.op_type, domain=self.node.domain, attribute=kept)
        node.attribute.append(helper.make_attribute(name, value))
        return replace(self, node=node)

    def unfused(self) -> Recipe:
        """Without its activation, be that TFLite's or onnxruntime's."""
        if not self.node.op_type.startswith("Fused"):
            return replace(self, activation=None)
        kept = [a for a in self.node.attribute if not a.name.startswith("activation")]
        node = NodeProto(op_type=self.node.op_type.removeprefix("Fused"), attribute=kept)
        return replace(self, node=node, operands=self.operands[:3])

    def preceded_by(self, first: Transform) -> Recipe:
        then = self.prepare
        return replace(self, prepare=(lambda x: then(first(x))) if then else first)


@dataclass(eq=False)
class Step:
    layer: str
    op: str
    tensor: str
    stored: Array  # in its own type, except that quantised values are decoded
    parents: list[Step]
    role: Role = Role.OTHER
    grid: Grid | None = None
    make_recipe: Callable[[], Recipe | None] = lambda: None
    children: list[Step] = field(default_factory=list)
    position: int = 0
    unrounded: bool = False  # known to come before any quantised or half-precision value

    @cached_property
    def value(self) -> Array:
        return as_float(self.stored)

    @cached_property
    def scale(self) -> float:
        return measures.scale(self.value)

    @cached_property
    def rms(self) -> float:
        """The same in every layout, so it finds a tensor's twin without comparing to all."""
        return measures.rms(self.value)

    @cached_property
    def recipe(self) -> Recipe | None:
        return self.make_recipe()

    @property
    def pads(self) -> bool:
        return "pad" in self.op.lower()

    @property
    def constant(self) -> bool:
        """A tensor with one value throughout matches by luck."""
        return not self.scale or (self.value.size > 1 and self.value.min() == self.value.max())


@dataclass
class Recording:
    steps: list[Step] = field(default_factory=list)  # in running order
    by_tensor: dict[str, Step] = field(default_factory=dict)
    outputs: dict[str, Step] = field(default_factory=dict)

    def add(
        self,
        layer: str,
        op: str,
        tensor: str,
        stored: object,
        reads: Iterable[str],
        grid: Grid | None = None,
    ) -> Step | None:
        if (
            not isinstance(stored, np.ndarray | np.generic)
            or stored.dtype.kind not in "biuf"
            or not stored.size
        ):
            return None
        parents = [self.by_tensor[name] for name in dict.fromkeys(reads) if name in self.by_tensor]
        step = Step(
            layer,
            op,
            tensor,
            np.asarray(stored),
            parents,
            role_of(op),
            grid,
            position=len(self.steps),
        )
        if step.role is Role.LAYOUT and parents:
            step.grid = grid or parents[0].grid
        if step.grid and step.stored.dtype.kind in "iu":
            step.stored = step.grid.decode(step.stored)
        for parent in parents:
            parent.children.append(step)
        self.steps.append(step)
        self.by_tensor[tensor] = step
        return step

    def keep_first_sample(self, batch: int) -> None:
        for step in self.steps:
            if step.stored.ndim and len(step.stored) % batch == 0:
                step.stored = step.stored[: len(step.stored) // batch]
