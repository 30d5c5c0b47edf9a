"""Tries forms in every toolchain, on the input that their layers really get."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from convcheck.checking.measuring.locating import Search
from convcheck.checking.measuring.parts import Part
from convcheck.checking.measuring.trials import Group
from convcheck.fixing.curing.rewrites import Choice, Rewriter


class Chosen(NamedTuple):
    """What came of one group's forms."""

    choice: Choice | None  # the first that is right everywhere
    tried: Sequence[Choice]  # those that were not


def choose(
    options: Mapping[Group, Sequence[Choice]], rewriter: Rewriter, searches: Sequence[Search]
) -> dict[Group, Chosen]:
    """`searches` has one for each toolchain at each size. Like groups are tried only once."""
    kinds: dict[object, list[Group]] = {}
    for group, choices in options.items():
        forms = tuple(frozenset(each.how for each in choice) for choice in choices)
        kinds.setdefault((searches[0].subject.likeness(group), forms), []).append(group)
    first = _first_right({kind[0]: options[kind[0]] for kind in kinds.values()}, rewriter, searches)
    chosen = {}
    for kind in kinds.values():
        at = first.get(kind[0])
        for group in kind:
            chosen[group] = Chosen(None if at is None else options[group][at], options[group][:at])
    return chosen


def _first_right(
    options: Mapping[Group, Sequence[Choice]], rewriter: Rewriter, searches: Sequence[Search]
) -> dict[Group, int]:
    """Every group's next few in one job. As a rule an early one works, so the few start as one."""
    found: dict[Group, int] = {}
    start = 0
    while left := [x for x, choices in options.items() if x not in found and choices[start:]]:
        stop = start + max(1, start // 2)
        alive = [(x, at) for x in left for at in range(start, min(stop, len(options[x])))]
        # A toolchain with faults is the likeliest to turn a form down, and spares the others it.
        for search in sorted(searches, key=lambda each: not each.faults):
            parts = {(x, at): _part(search, rewriter, x, options[x][at]) for x, at in alive}
            runnable = {key: part for key, part in parts.items() if part}
            trials = search.bench.run_each(list(runnable.values()))
            failed = {key for key, trial in zip(runnable, trials, strict=True) if trial.rule}
            alive = [key for key in alive if key not in failed]
        for group, at in alive:
            found.setdefault(group, at)
        start = stop
    return found


def _part(search: Search, rewriter: Rewriter, group: Group, choice: Choice) -> Part | None:
    """The group cut out and rewritten, which must still give what the original did."""
    subject = search.subject
    nodes = [subject.graph.root.producers[node.output] for node in group]
    part = subject.part(nodes, dynamic=search.runs_dynamic and rewriter.graph.is_dynamic)
    if part is None:
        return None
    editor = rewriter.editor(part.graph)
    for rewrite in sorted(choice, key=lambda each: each.key):
        if rewrite.key in editor.nodes:
            rewrite.write(editor)
    return replace(part, proto=editor.result())
