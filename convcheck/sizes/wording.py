"""Sets of input sizes in words: when a finding holds, and which sizes are safe."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from convcheck.results.check import SizeAxis, SizeSet
from convcheck.sizes.boxes import Box, all_valid, as_alternatives, merge, volume
from convcheck.sizes.patterns import pattern
from convcheck.sizes.sweep import Sweep

# These keep a sentence to a line or two. The JSON report has all the safe sizes.
_SHOWN_VALUES = 4
_SHOWN_BOXES = 2
_EXAMPLES = 3

_Condition = tuple[str, str]  # a variable's name, and its values in words


def when(sweeps: Sequence[Sweep], boxes: Sequence[Box]) -> str:
    """At which of the valid sizes something holds, as in "when the height is even"."""
    whole, boxes = all_valid(sweeps), merge(boxes)
    if boxes == [whole]:
        return "at every size"
    # Most often one variable is enough, whatever the others are.
    if (alternatives := as_alternatives(boxes, whole)) is not None:
        return _when_any(sweeps, alternatives)
    options = [_when_all(sweeps, box, whole) for box in sorted(boxes, key=volume, reverse=True)]
    shown = ", or ".join(options[:_SHOWN_BOXES])
    return f"{shown}, and at some other sizes" if len(options) > _SHOWN_BOXES else shown


def _when_any(sweeps: Sequence[Sweep], alternatives: Sequence[frozenset[int]]) -> str:
    """As in "when the height or width is even"."""
    conditions = [
        _condition(sweep, values)
        for sweep, values in zip(sweeps, alternatives, strict=True)
        if values
    ]
    phrases = {words for _, words in conditions}
    all_alike = len(conditions) == len(sweeps) and len(phrases) == 1
    if all_alike and re.fullmatch(r"from \d+", shared := phrases.pop()):
        return f"at every size {shared}"
    return "when the " + _clauses(conditions, "or", with_verb=True)


def _when_all(sweeps: Sequence[Sweep], box: Box, whole: Box) -> str:
    """As in "when the height is even and width is odd"."""
    conditions = [
        _condition(sweep, values)
        for sweep, values, valid in zip(sweeps, box, whole, strict=True)
        if values != valid
    ]
    return "when the " + _clauses(conditions, "and", with_verb=True)


def _condition(sweep: Sweep, values: frozenset[int]) -> _Condition:
    high = sweep.stop if sweep.period else max(sweep.layers)
    sizes = pattern(sweep, values, among=sweep.layers)
    return sweep.variable.name, _pattern_in_words(sizes, min(sweep.layers), high)


def judged_sizes(sweeps: Sequence[Sweep]) -> str:
    """As in "Judged at every valid height and width"."""
    ranges = [
        (sweep.variable.name, f"{sweep.probed.start}..{sweep.stop}")
        for sweep in sweeps
        if sweep.stop
    ]
    if ranges:
        return f"Judged at every valid size with {_clauses(ranges, 'and')}"
    return f"Judged at every valid {' and '.join(sweep.variable.name for sweep in sweeps)}"


def safe_sizes_lead(sweeps: Sequence[Sweep], safe: Sequence[Box]) -> str:
    """The words that introduce a list of the safe sizes."""
    if all(any(map(Sweep.only_small_sizes, sweeps, box)) for box in safe):
        return "No size is safe, except the tiny"
    return "All are safe:" if list(safe) == [all_valid(sweeps)] else "Safe sizes:"


def safe_sizes(
    axes: Sequence[SizeAxis], rows: Sequence[Sequence[SizeSet]], base_point: Sequence[int]
) -> str:
    """As in "height and width 32n+1: 193, 225, 257"."""
    options = []
    for row in rows[:_SHOWN_BOXES]:
        options.append(_clauses(list(map(_with_examples, axes, row, base_point)), "and"))
    if len(rows) > _SHOWN_BOXES:
        options.append("some other sizes")
    return "; or ".join(options)


def _with_examples(axis: SizeAxis, sizes: SizeSet, base: int) -> _Condition:
    words = _pattern_in_words(sizes, *axis.covered)
    if sizes.period > 1:
        words += ": " + ", ".join(map(str, _examples(sizes, base)))
    return axis.name, words


def _examples(sizes: SizeSet, base: int) -> list[int]:
    """A few members, a period apart, that straddle the base as nearly as the pattern allows."""
    period, end = sizes.period, sizes.stop or 2 * base
    middle = min(base, end - 2 * period)
    earliest = max(sizes.start, middle - period + 1)
    residue = max(each or period for each in sizes.residues)
    first = earliest + (residue - earliest) % period
    return [size for size in range(first, first + _EXAMPLES * period, period) if size in sizes]


def _pattern_in_words(sizes: SizeSet, low: int, high: int | None) -> str:
    """As in "odd from 5". Bounds are left out where they are no tighter than `low` and `high`."""
    if not sizes.residues:
        return _either(_runs(sizes.also))
    words = [] if sizes.period == 1 else [_residues_in_words(sizes)]
    words += _bounds_in_words(sizes, low, high)
    if sizes.also:
        words.append(f"(and {_either(_runs(sizes.also))})")
    return " ".join(words) or "any"


def _residues_in_words(sizes: SizeSet) -> str:
    period = sizes.period
    if period == 2:
        return "odd" if sizes.residues[0] else "even"
    # Counting from 1 keeps 29, 30, 31 and 32 together.
    offsets = _runs(sorted(residue or period for residue in sizes.residues))
    return _either([f"{period}n" if n == str(period) else f"{period}n+{n}" for n in offsets])


def _bounds_in_words(sizes: SizeSet, low: int, high: int | None) -> list[str]:
    words = []
    starts_late = sizes.start >= low + sizes.period
    if starts_late:
        words.append(f"from {sizes.start}")
    if sizes.stop is not None and (high is None or sizes.stop + sizes.period <= high):
        if starts_late and sizes.period == 1:
            return _runs(range(sizes.start, sizes.stop + 1))
        words.append(f"up to {sizes.stop}")
    return words


def _runs(values: Sequence[int]) -> list[str]:
    """Ascending values with the consecutive ones joined: 1, 2, 3, 7 gives "1..3" and "7"."""
    runs: list[list[int]] = []
    for value in values:
        if runs and runs[-1][-1] == value - 1:
            runs[-1].append(value)
        else:
            runs.append([value])
    return [str(run[0]) if len(run) == 1 else f"{run[0]}..{run[-1]}" for run in runs]


def _either(parts: Sequence[str]) -> str:
    """As in "1, 3 or 7", or "1, 3, 7, 9 or 12 more"."""
    if len(parts) > _SHOWN_VALUES + 1:
        parts = [*parts[:_SHOWN_VALUES], f"{len(parts) - _SHOWN_VALUES} more"]
    return parts[0] if len(parts) == 1 else f"{', '.join(parts[:-1])} or {parts[-1]}"


def _clauses(conditions: Sequence[_Condition], joiner: str, *, with_verb: bool = False) -> str:
    """The conditions, joined by "and" or "or". Neighbours with the same words share them."""
    clauses = []
    for words, group in groupby(conditions, key=lambda condition: condition[1]):
        subject = f" {joiner} ".join(name for name, _ in group)
        if with_verb:
            subject += " are" if " and " in subject else " is"
        clauses.append(f"{subject} {words}")
    return f" {joiner} ".join(clauses)
