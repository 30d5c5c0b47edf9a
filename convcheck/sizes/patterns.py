"""Sets of probed sizes as patterns, such as 32n+1."""

from __future__ import annotations

from collections.abc import Collection

from convcheck.results.check import SizeSet
from convcheck.sizes.sweep import Sweep

_LONGEST_GUESSED_PERIOD = 256  # each one tried costs a pass over all the sizes


def pattern(sweep: Sweep, members: Collection[int], among: Collection[int]) -> SizeSet:
    """The simplest pattern that picks `members` out of `among`."""
    others = [size for size in among if size not in members]
    return (
        _repeating(sweep, members, others)
        or _repeating_between_bounds(members, others)
        or SizeSet(also=tuple(sorted(members)))
    )


def _repeating(sweep: Sweep, members: Collection[int], others: Collection[int]) -> SizeSet | None:
    """A pattern that goes on as far as the sweep does; None if the members end before that."""
    last_period = sweep.last_period
    lasting = [size for size in members if size in last_period]
    if not lasting:
        return None
    for period in range(1, sweep.period + 1):
        if sweep.period % period:
            continue
        residues = {size % period for size in lasting}
        wrongly_in = [size for size in others if size % period in residues]
        if any(size in last_period for size in wrongly_in):
            continue
        wrongly_out = [size for size in members if size % period not in residues]
        last_exception = max([*wrongly_in, *wrongly_out], default=0)
        start = min(size for size in members if size > last_exception)
        return SizeSet(
            period=period,
            residues=tuple(sorted(residues)),
            start=start,
            stop=sweep.stop,
            also=tuple(sorted(size for size in members if size < start)),
        )
    return None


def _repeating_between_bounds(members: Collection[int], others: Collection[int]) -> SizeSet | None:
    """A pattern that repeats at least twice from the least member to the greatest, if any does."""
    start, stop = min(members), max(members)
    longest = min((stop - start + 1) // 2, _LONGEST_GUESSED_PERIOD)
    for period in range(1, longest + 1):
        residues = {size % period for size in members}
        if not any(start < size < stop and size % period in residues for size in others):
            return SizeSet(period=period, residues=tuple(sorted(residues)), start=start, stop=stop)
    return None
