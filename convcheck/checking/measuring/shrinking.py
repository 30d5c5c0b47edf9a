"""From many layers that fail together to the fewest that do, by bisection."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Sequence
from functools import partial

from convcheck.checking.measuring.bench import Trial
from convcheck.checking.measuring.trials import Fault, Trials
from convcheck.onnx_graph.nodes import Node

_SMALL_GROUP = 8  # of which each layer is tried for whether it is needed


def smallest(trials: Trials, layers: Sequence[Node], failing: Trial) -> Fault | None:
    """The fewest of these layers that still fail in the same way; None if no part of them does."""
    best, before = Fault((), failing), trials.subject.before

    def fails(some: Sequence[Node], last: Node | None = None) -> bool:
        nonlocal best
        trial = trials.together(some, last)
        if trial and trial.rule == failing.rule:
            best = Fault(tuple(before(last, some) if last else some), trial)
            return True
        return False

    bisect_left(range(len(layers) + 1), True, 1, key=lambda count: fails(layers[:count]))
    if not best.layers:
        return None
    last = best.layers[-1]
    still_fails = partial(fails, last=last if fails(best.layers, last) else None)
    # Most groups are short, so the search for its start goes back from its end.
    length, head = 1, best.layers
    while length < len(head) and not still_fails(head[-length:]):
        length *= 2
    lengths = range(length // 2 + 1, min(length, len(head)))
    bisect_left(lengths, True, key=lambda count: still_fails(head[-count:]))
    for node in best.layers[:-1] if len(best.layers) <= _SMALL_GROUP else ():
        still_fails([other for other in best.layers if other is not node])
    return best
