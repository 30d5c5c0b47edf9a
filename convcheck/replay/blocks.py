"""The steps between tensors that are matched: what one model may have fused and the other not."""

from __future__ import annotations

from collections.abc import Container, Iterable
from math import inf
from typing import NamedTuple

from convcheck.replay.steps import Step
from convcheck.running.roles import Role


class Block(NamedTuple):
    """A step, and all that leads to it from matched tensors."""

    steps: tuple[Step, ...]  # in running order; empty if the step is matched itself
    feeders: tuple[Step, ...]  # the matched tensors, inputs and constants that they read
    depth: int  # the most windows and matrix products on one path through it

    @property
    def computing(self) -> list[Step]:
        """Those of its steps that do more than move or round values."""
        return [step for step in self.steps if step.computes and not step.recodes]


def behind(
    end: Step, matched: Container[Step], most: float = inf, deepest: float = inf
) -> Block | None:
    """None if it has more than `most` steps, or a depth beyond `deepest`."""
    found, inner, feeders = [end], [], []
    after = {end: 0}  # for each step that was seen, the layers on one path from it to the end
    for step in found:
        if step in matched or not step.parents:
            feeders.append(step)
            continue
        inner.append(step)
        depth = after[step] + (step.role is Role.MIXES)
        if len(inner) > most or depth > deepest:
            return None
        for parent in step.parents:
            if parent not in after:
                after[parent] = depth
                found.append(parent)
    depths = depths_of(sorted(inner, key=lambda step: step.position))
    block = Block(steps=tuple(depths), feeders=tuple(feeders), depth=depths.get(end, 0))
    return block if block.depth <= deepest else None


def computes_since(end: Step, matched: Container[Step]) -> bool:
    """Whether a step's block has any `computing` step. It looks no further than the first."""
    waiting, seen = [end], {end}
    for step in waiting:
        if step.parents and step not in matched:
            if step.computes and not step.recodes:
                return True
            waiting += (parent for parent in step.parents if parent not in seen)
            seen.update(step.parents)
    return False


def depths_of(steps: Iterable[Step]) -> dict[Step, int]:
    """For steps in running order, the most windows and products on a path through them to each."""
    depths: dict[Step, int] = {}
    for step in steps:
        before = max(depths.get(parent, 0) for parent in step.parents)
        depths[step] = before + int(step.role is Role.MIXES)
    return depths


def whole_block(end: Step, matched: Container[Step]) -> Block:
    block = behind(end, matched)
    assert block
    return block


def descendants(starts: list[Step]) -> list[Step]:
    """The steps and all that follows them, in running order."""
    found, seen = list(starts), set(starts)
    for step in found:
        found += (child for child in step.children if child not in seen)
        seen.update(step.children)
    return sorted(seen, key=lambda step: step.position)
