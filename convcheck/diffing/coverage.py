"""Where an input shows nothing, so that equal tensors would prove nothing.

A Log turns signed values into NaN, and a mean of 128 before a ReLU turns them into zeros. They may
never reach a ReLU6's bound or a detector's threshold.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from convcheck.replay.steps import Step, Steps, is_constant
from convcheck.replay.walk import Replay
from convcheck.running.measures import FILL_VALUES
from convcheck.running.roles import Role

_LARGELY = 0.4  # of its cells; a Log or a Sqrt of signed values gives NaN in about half
_BOUNDING = ("clip", "relu6", "min", "max", "minimum", "maximum")


class Untested(NamedTuple):
    """The names of what an input left untested."""

    undefined: str | None  # the first layer or output that is largely NaN
    empty: str | None  # the first output with no cells, as a detector's that found nothing
    blank: str | None  # the first that is that, or has one value, or is cut off from the input
    starved: str | None  # the first layer that reads one value throughout
    unreached: bool  # one model has a bound that the other lacks, and no value met it
    branch: str | None  # the first If, which took only one way

    @property
    def gaps(self) -> tuple[bool, ...]:
        """Which kinds there are, the gravest first."""
        kinds = self.undefined, self.blank, self.starved, self.unreached, self.branch
        return tuple(map(bool, kinds))

    @property
    def notes(self) -> Iterator[str]:
        if self.starved:
            yield (
                f"'{self.starved}' read one value throughout, so a drift there could hide; --data"
                " gives a real input."
            )
        if self.branch:
            yield f"Of '{self.branch}', only the branches that these inputs took were compared."

    @classmethod
    def of(cls, replay: Replay) -> Untested:
        source, port = replay.pairing.source, replay.pairing.port
        layers = [step for step in source.steps if step.role is Role.MIXES]
        starved = [step for step in layers if is_constant(step.parents[0].value)]
        compared = {name: source.outputs[name] for name in replay.outputs}
        showing_nothing = _blank(source, starved)
        blank = [name for name, step in compared.items() if step in showing_nothing]
        ours, theirs = (list(_bounds(run)) for run in (source, port))
        counts = [Counter(bound for bound, _ in each) for each in (ours, theirs)]
        return cls(
            undefined=next((x.layer for x in (*layers, *compared.values()) if _undefined(x)), None),
            empty=next((name for name in blank if not compared[name].value.size), None),
            blank=next(iter(blank), None),
            starved=next((step.layer for step in starved), None),
            unreached=any(not met and counts[0][x] != counts[1][x] for x, met in ours + theirs),
            branch=next((x.layer for x in (*source.steps, *port.steps) if x.op == "if"), None),
        )


def _undefined(step: Step) -> bool:
    return bool(np.isnan(step.value.max(initial=0)) and np.isnan(step.value).mean() > _LARGELY)


def _blank(source: Steps, starved: list[Step]) -> set[Step]:
    cut_off = set(starved)
    for step in source.steps if starved else ():
        if step.parents and cut_off.issuperset(step.parents):
            cut_off.add(step)
    for step in (step for step in source.outputs.values() if step.parents):
        made = step
        while made.parents and (not made.computes or made.op == "cast"):
            made = made.parents[0]
        # One class throughout is an answer like any other.
        if step.value.size != 1 and is_constant(step.value) and not made.op.startswith("argm"):
            cut_off.add(step)
    return cut_off


def _bounds(run: Steps) -> Iterator[tuple[float, bool]]:
    """Each number other than 0 to which a step holds its values, and whether any value met it."""
    fuses = run.model.channels_last and run.model.layers  # as TFLite does, into its layers
    for step in run.steps:
        if step.op in _BOUNDING or (fuses and step.role is Role.MIXES):
            found = step.operation
            for clip in (*found.after, *([found] if step.op in _BOUNDING else [])) if found else ():
                stated = [*clip.attributes.values(), *clip.constants.values()]
                for bound in (float(np.ravel(x)[0]) for x in stated if np.size(x) == 1):
                    if bound and abs(bound) < FILL_VALUES:
                        yield round(bound, 3), bool(np.isclose(step.value, bound, 1e-2).any())
