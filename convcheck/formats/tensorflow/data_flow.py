"""Follows a graph's inputs to the tensors that they become."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from graphlib import TopologicalSorter
from heapq import heappop, heappush
from typing import Any

from convcheck.runtimes.tensorflow.control_flow import SWITCHES

_SIZE_ONLY = ("Shape", "ShapeN", "Size", "Rank")


def operands(tensor: Any) -> list[Any]:
    """The tensors whose values this one is made of, as opposed to sizes and conditions."""
    op = tensor.op
    if op.type in _SIZE_ONLY:
        return []
    if op.type == "IdentityN":
        return [op.inputs[tensor.value_index]]
    return [op.inputs[0]] if op.type in SWITCHES else list(op.inputs)


def influences(tensor: Any) -> list[Any]:
    """Its operands, and the conditions that decide whether it is computed."""
    op = tensor.op
    if op.type in SWITCHES:
        return list(op.inputs)
    return [*operands(tensor), *(y for other in op.control_inputs for y in other.outputs)]


def downstream(
    operations: Iterable[Any], starts: Iterable[Any], reads: Callable[[Any], list[Any]]
) -> set[str]:
    """The names of the `starts`, and of every tensor that `reads` one of them at any remove."""
    readers: dict[str, list[str]] = {}
    for tensor in (y for op in operations for y in op.outputs):
        for x in reads(tensor):
            readers.setdefault(x.name, []).append(tensor.name)
    found, waiting = set(), [x.name for x in starts]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += readers.get(name, ())
    return found


def nearest_parents(tensor: Any, recorded: Collection[str], reached: Collection[str]) -> list[str]:
    """The recorded tensors that it is made of, looking through loops and whatever else is not."""
    parents, seen, waiting = [], set(), operands(tensor)[::-1]
    while waiting:
        x = waiting.pop()
        if x.name in reached and x.name not in seen:
            seen.add(x.name)
            if x.name in recorded:
                parents.append(x.name)
            else:
                waiting += operands(x)[::-1]
    return parents


def parents_first(parents: Mapping[str, Sequence[str]]) -> list[str]:
    """The keys in their own order, but for a loop's result, which may be listed too early."""
    position = {name: at for at, name in enumerate(parents)}
    sorter = TopologicalSorter({k: [x for x in v if x in position] for k, v in parents.items()})
    sorter.prepare()
    ready: list[tuple[int, str]] = []
    order = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heappush(ready, (position[name], name))
        order.append(heappop(ready)[1])
        sorter.done(order[-1])
    return order
