"""A model that was exported in training mode."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Suspect
from convcheck.running.operation import Operation


def batch_statistics(suspect: Suspect) -> Iterator[Hypothesis]:
    for step, operation in suspect.operations():
        if operation.node.op_type != "BatchNormalization":
            continue
        if operation.attributes.get("training_mode"):
            message = "The source normalises by each batch's own statistics; the port does not."
            changed = operation.with_attribute("training_mode", 0)
        else:
            message = "The converted layer normalises by each batch's own statistics."
            x = operation.channels_first().input
            axes = (0, *range(2, x.ndim))
            changed = operation.with_operand(3, x.mean(axes)).with_operand(4, x.var(axes))
        yield Hypothesis("training-mode", step, {step: changed}, message)


def dropout(suspect: Suspect) -> Iterator[Hypothesis]:
    for step in (step for step in suspect.source_steps if step.drops_out):
        if operation := suspect.rerun.operation(step):
            changes = {step: Operation.of("Identity", operation.operand(0))}
            yield Hypothesis("training-mode", step, changes, "The source's Dropout is still on.")
    live = next((step for step in suspect.port_steps if step.drops_out), None)
    if live is None or suspect.pair is None:
        return
    # Which cells it drops is random, so those are taken from the port.
    step, theirs = suspect.pair.step, suspect.pair.value
    kept = live.value != 0
    if not kept.any():
        return
    gain = np.median(live.value[kept] / live.parents[0].value[kept])
    for ours in (x for x in suspect.source_steps if x.drops_out and x.value.shape == kept.shape):
        values = {ours: np.where(kept, gain * suspect.value(ours.parents[0]), 0)}
        yield Hypothesis("training-mode", ours, {}, "Both Dropouts are still on.", values=values)
    if theirs.shape == suspect.value(step).shape:
        values = {step: np.where(theirs == 0, 0, gain * suspect.value(step))}
        message = f"The converted model's Dropout '{live.layer}' is still on."
        idle = next(_idle_dropouts(step), step)
        yield Hypothesis("training-mode", idle, {}, message, values=values)


def _idle_dropouts(step: Step) -> Iterator[Step]:
    """Those that get this step's values. A source that is not training may still have them."""
    if step.op == "dropout":
        yield step
    for child in (child for child in step.children if not child.computes):
        yield from _idle_dropouts(child)
