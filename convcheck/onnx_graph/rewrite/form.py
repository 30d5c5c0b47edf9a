"""What a layer's nodes must compute, and one exact way to write them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from convcheck.geometry import Axis, Framework, Ints, Kernel, Kind, Windows
from convcheck.geometry.margins import Pair
from convcheck.geometry.onnx import OnnxPadding
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.window_ops import CONTRIB_OPSET

Pairs = tuple[Pair, ...]  # cells at the start and at the end of each axis


@dataclass(frozen=True)
class Goal:
    """The windows that a layer must compute, and what its nodes must keep to."""

    cases: tuple[Windows, ...]  # at each input size that must be right
    opset: int
    target: Framework | None = None  # a framework that must read the nodes right as well
    may_crop: bool = True
    # What more is known of the layer, each of which allows further forms:
    batch: int | None = None  # of its input, where no input size can change that
    channels: int | None = None
    is_plain: bool = False  # it is ONNX's own operator on floats, and any weights can be read
    lifted: bool = False  # the node has one spatial axis, and `cases` have one of size 1 before it
    # The node is a transposed convolution of these strides, and `cases` are those of a plain one
    # over its input with zeros between the cells.
    spread_by: Ints = ()

    @classmethod
    def for_node(
        cls, node: Node, cases: Sequence[Windows], opset: int, target: Framework | None = None
    ) -> Goal:
        """The goal for a node in a model of this opset."""
        # A tensor that is added inside the node would not fit an output that is yet to be cropped.
        adds_a_tensor = node.op.endswith("FusedConv") and bool(node.input(3))
        return cls(
            cases=tuple(cases),
            opset=CONTRIB_OPSET if node.domain else opset,
            target=target,
            may_crop=not adds_a_tensor,
        )

    @property
    def kernel(self) -> Kernel:
        return self.cases[0].kernel

    @property
    def input_shape(self) -> tuple[int, ...] | None:
        """If it is always the same."""
        fixed = self.batch and self.channels and len(self.cases) == 1
        return (self.batch or 0, self.channels or 0, *self.cases[0].sizes) if fixed else None

    def in_two_dimensions(self) -> Goal:
        """For a layer that has one."""
        flat = Axis(size=1, kernel=1, stride=1, dilation=1, output=1)
        cases = tuple(case._replace(axes=(flat, *case.axes)) for case in self.cases)
        return replace(self, cases=cases, lifted=True)

    def as_plain_convolution(self) -> Goal:
        """For a transposed one, at one size."""
        (layer,) = self.cases
        axes = (
            x._replace(
                size=x.size * x.stride,
                stride=1,
                before=x.extent - 1 - x.before,
                after=x.output + x.before - x.size * x.stride,
            )
            for x in layer.axes
        )
        return replace(self, cases=(Windows(Kind.CONV, tuple(axes)),), spread_by=self.kernel.stride)


class Padder(StrEnum):
    """How cells are added around a tensor. An optimiser may fold a Pad back, but no Concat."""

    PAD = "Pad"
    CONSTANTS = "Concat with constants"
    SLICES = "Concat with its own slices"


class Rescaler(StrEnum):
    """How an average that divided by its whole kernel gets each window's own divisor."""

    MAP = "one Mul"
    FULL_MAP = "one Mul for all channels"
    STRIPS = "rescaled border strips"
    MASK = "Div by a pooled mask"  # the one that serves several sizes


@dataclass(frozen=True)
class Form:
    """Pad, cut, the layer itself, crop, rescale: in that order, and each only if needed."""

    goal: Goal
    # Another kernel than the goal's has zeros for its dilation, is a pool as a depthwise
    # convolution, or is `unrolled`.
    kernel: Kernel
    padding: OnnxPadding
    pad: Pairs = ()
    padder: Padder = Padder.PAD
    cut: tuple[tuple[Pair, ...], ...] = ()  # for each axis, by input size modulo the stride
    unrolled: bool = False  # the kernel's taps become slices, and the layer keeps only its stride
    strided_slices: bool = False  # those take the stride as well, so that no layer is left
    crop: Pairs = ()
    rescale: Rescaler | None = None

    @property
    def as_convolution(self) -> bool:
        return self.kernel.kind is Kind.CONV and self.goal.kernel.kind.pools

    @property
    def changes_weights(self) -> bool:
        changed = self.goal.lifted or self.goal.spread_by or self.kernel != self.goal.kernel
        return bool(changed) and not self.goal.kernel.kind.pools

    @property
    def name(self) -> str:
        """In a few words, for a summary."""
        spreads = self.goal.cases[0].dilated and not self.goal.kernel.kind.pools
        steps = {
            "1-D as 2-D": self.goal.lifted,
            "Conv over spread cells": self.goal.spread_by,
            self.padder.value: self.pad,
            "depthwise Conv": self.as_convolution,
            "zeros in the kernel": spreads and self.kernel != self.goal.kernel,
            "strided Slices" if self.strided_slices else "Slices": self.unrolled,
            "crop": self.crop or any(any(pair) for table in self.cut for pair in table),
            self.rescale or "": self.rescale,
        }
        return ", ".join(step for step, taken in steps.items() if taken) or "plain pads"
