"""Which tensors a session can hand back, in a graph with Switch and Merge nodes.

None inside a loop can be fetched, and those of a branch that was not taken have no value.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any

SWITCHES = ("Switch", "RefSwitch")
MERGES = ("Merge", "RefMerge")


class _State(IntEnum):
    """Whether a node runs. A Merge has the greatest of its inputs' states, and others the least."""

    SKIPPED = 0
    UNDECIDED = 1
    RUNS = 2


def inside_loops(operations: Iterable[Any]) -> set[Any]:
    """The operations whose outputs exist once for each turn of a loop."""
    depth: dict[Any, int] = {}
    for op in operations:  # in running order, but for the edges that lead back to a loop's start
        before = [*(x.op for x in op.inputs), *op.control_inputs]
        depth[op] = max((depth.get(other, 0) for other in before), default=0)
        if op.type in ("Enter", "RefEnter"):
            depth[op] += 1
        elif op.type in ("Exit", "RefExit"):
            depth[op] -= 1
    return {op for op, n in depth.items() if n > 0}


def fetchable(operations: Sequence[Any], fetch: Callable[[list[Any]], list[Any]]) -> set[str]:
    """The names of the tensors that have one value in a run. `fetch` evaluates conditions."""
    looping = inside_loops(operations)
    conditions = {op.inputs[1] for op in operations if op.type in SWITCHES and op not in looping}
    decided: dict[str, bool] = {}
    while True:  # a condition inside a branch can be fetched only once that is known to be taken
        states = _states(operations, looping, decided)
        ready = [x for x in conditions if x.name not in decided and states[x.name] is _State.RUNS]
        if not ready:
            outside = (y.name for op in operations if op not in looping for y in op.outputs)
            return {name for name in outside if states[name] is _State.RUNS}
        decided |= {x.name: bool(value) for x, value in zip(ready, fetch(ready), strict=True)}


def _states(
    operations: Sequence[Any], looping: Collection[Any], decided: Mapping[str, bool]
) -> dict[str, _State]:
    """By the name of each operation and each tensor."""
    states: dict[str, _State] = {}
    for op in operations:
        inputs = [states[x.name] for x in op.inputs if x.name in states]
        if op.type in MERGES:
            state = max(inputs, default=_State.SKIPPED)
        else:
            controls = [states[x.name] for x in op.control_inputs if x.name in states]
            state = min(inputs + controls, default=_State.RUNS)
        states[op.name] = state
        states |= {y.name: state for y in op.outputs}
        if op.type in SWITCHES and op not in looping:
            condition = decided.get(op.inputs[1].name)
            for taken_if, y in zip((False, True), op.outputs, strict=True):
                if condition is None:
                    states[y.name] = min(state, _State.UNDECIDED)
                elif condition != taken_if:
                    states[y.name] = _State.SKIPPED
    return states
