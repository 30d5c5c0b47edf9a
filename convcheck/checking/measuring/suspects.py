"""Runs each distinct layer by itself. What fails there is a suspect, and not yet a fault."""

from __future__ import annotations

from collections.abc import Hashable

from convcheck.checking.measuring.bench import DRIFT, REFUSAL, Trial
from convcheck.checking.measuring.subject import Subject
from convcheck.checking.measuring.trials import Fault, Group, Trials
from convcheck.onnx_graph.nodes import Node


class Suspects:
    """One layer of each kind stands for all, unless it drifts: then each has its own error."""

    def __init__(self, trials: Trials) -> None:
        self._trials = trials
        self._kinds = _kinds(trials.subject) if len(trials.subject.layers) > 1 else []

    def first_of_each_kind(self) -> dict[Group, Trial]:
        return self._trials.each_alone([kind[0] for kind in self._kinds])

    def dismiss_all(self) -> None:
        self._kinds = []

    def tell_all_apart(self) -> None:
        """From now on no layer stands for another: a fault may depend on the weights."""
        self._kinds = [[group] for kind in self._kinds for group in kind]

    def refused(self) -> set[Node]:
        kinds = self._failing(REFUSAL)
        return {group[0] for kind in kinds for group in kind if len(group) == 1}

    def by_kind(self, *, with_refusals: bool) -> list[list[Fault]]:
        """In the order of each kind's first. A pair counts only if neither layer fails alone."""
        first, drifting = self.first_of_each_kind(), self._failing(DRIFT)
        own = self._trials.each_alone([group for kind in drifting for group in kind])
        kinds = [[Fault(x, own[x]) for x in kind if own[x].rule] for kind in drifting]
        for kind in self._failing(REFUSAL) if with_refusals else ():
            kinds.append([Fault(group, first[kind[0]]) for group in kind])
        alone = {x.layers[0] for kind in kinds for x in kind if len(x.layers) == 1}
        least = (
            [x for x in kind if len(x.layers) == 1 or alone.isdisjoint(x.layers)] for kind in kinds
        )
        position = self._trials.subject.position
        return sorted(filter(None, least), key=lambda kind: position[kind[0].layers[-1]])

    def _failing(self, rule: str) -> list[list[Group]]:
        first = self.first_of_each_kind()
        return [kind for kind in self._kinds if kind[0] in first and first[kind[0]].rule == rule]


def _kinds(subject: Subject) -> list[list[Group]]:
    """Like layers together, and those of one operator side by side."""
    layers, kinds = set(subject.layers), dict[Hashable, list[Group]]()
    # No two runtimes draw alike, or treat NaN alike.
    layers -= subject.random | subject.reading(subject.values.undefined)
    groups: list[Group] = [(node,) for node in subject.layers if node in layers]
    # Padding belongs to the layer that reads it, and converters treat the two as one.
    pads = (node for node in subject.layers if node.op == "Pad")
    groups += [(pad, x) for pad in pads for x in subject.readers(pad)[:1] if x in layers]
    for group in groups:
        if likeness := subject.likeness(group, any_width=True):
            kinds.setdefault(likeness, []).append(group)
    return sorted(kinds.values(), key=lambda kind: kind[0][-1].op)
