"""Runs chosen layers of one model in one toolchain, and never the same ones twice."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from convcheck.checking.measuring import reference
from convcheck.checking.measuring.agreement import in_layout_of
from convcheck.checking.measuring.bench import Bench, Trial
from convcheck.checking.measuring.parts import Part
from convcheck.checking.measuring.shaking import Rounding
from convcheck.checking.measuring.subject import Subject
from convcheck.onnx_graph.nodes import Node

Group = tuple[Node, ...]  # in running order


class Fault(NamedTuple):
    """The fewest layers that fail by themselves. With none, it is the model as a whole."""

    layers: Group
    trial: Trial
    trait: Literal["open sizes", "external data"] | None = None  # of the file, which is to blame

    @property
    def is_of_opset(self) -> bool:
        return not self.layers and not self.trial.part.is_whole


class Trials:
    """A trial is None where its layers compute nothing but sizes."""

    def __init__(self, bench: Bench, subject: Subject) -> None:
        self.bench, self.subject = bench, subject
        self.dynamic = False  # whether the parts keep their sizes open
        self.rounding: Rounding | None = None  # for parts of many layers, once it is measured
        self._done: dict[Hashable, Trial | None] = {}

    def together(self, layers: Collection[Node], last: Node | None = None) -> Trial | None:
        """See `Subject.part`."""
        if last:
            layers = self.subject.before(last, layers)
        key = frozenset(layers), last, self.dynamic
        if key not in self._done:
            part = self.subject.part(layers, last, dynamic=self.dynamic)
            what = f"{len(layers)} of its layers"
            self._done[key] = self.bench.run(part, what, self.rounding) if part else None
        return self._done[key]

    def each_alone(self, groups: Sequence[Group]) -> dict[Group, Trial]:
        keys = {group: (frozenset(group), group[-1], self.dynamic) for group in groups}
        new = (group for group in groups if keys[group] not in self._done)
        parts = {x: part for x in new if (part := self.subject.part(x, dynamic=self.dynamic))}
        trials = zip(parts, self.bench.run_each(list(parts.values())), strict=True)
        self._done |= {keys[group]: trial for group, trial in trials}
        return {group: trial for group in groups if (trial := self._done.get(keys[group]))}

    def on_what_it_gets(self, alone: Part, among: Collection[Node]) -> Trial | None:
        """A part in its place, against the reference on the inputs that the toolchain gave it.

        None also if the toolchain does not show those, or if they are past use.
        """
        part = self.subject.giving([*alone.inputs, *alone.outputs], among, self.dynamic)
        if part is None:
            return None
        ending, outputs = self.bench.job(part, "a layer in its place")
        if ending.status != "outputs":
            return None
        feeds = {}
        for name, actual in zip(alone.inputs, outputs, strict=False):
            own = alone.values[name]
            x = in_layout_of(own, actual, self.bench.toolchain.moves_channels, strict=False)
            if x.shape != own.shape or not np.isfinite(x).all():
                return None
            feeds[name] = np.asarray(x, own.dtype, order="C")
        replayed = replace(alone, values=reference.run(alone.graph, feeds))
        return self.bench.judged(replayed, ending, outputs[len(feeds) :], self.rounding)
