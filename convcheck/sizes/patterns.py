"""Sets of input sizes as patterns, such as 32n+1, and in words."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from itertools import groupby, islice
from math import prod

from convcheck.results import SizeAxis, Sizes, SizeSet
from convcheck.sizes.cases import Box, merge
from convcheck.sizes.sweep import Line

_LONGEST_GUESSED_PERIOD = 256
_SHOWN = 4


def pattern(line: Line, members: Collection[int], among: Collection[int]) -> SizeSet:
    """The simplest pattern that picks `members` out of `among`."""
    last = range(line.probed.stop - line.period, line.probed.stop)
    others = [size for size in among if size not in members]
    if any(size in members for size in last):
        for period in (p for p in range(1, line.period + 1) if line.period % p == 0):
            residues = {size % period for size in members if size in last}
            wrong = [n for n in others if n % period in residues]
            if not any(size in last for size in wrong):
                below = max(
                    [*wrong, *(n for n in members if n % period not in residues)], default=0
                )
                start = min(size for size in members if size > below)
                also = sorted(size for size in members if size < start)
                return SizeSet(period, tuple(sorted(residues)), start, line.stop, tuple(also))
    start, stop = min(members), max(members)
    for period in range(1, min((stop - start + 1) // 2, _LONGEST_GUESSED_PERIOD) + 1):
        residues = {size % period for size in members}
        if not any(start < size < stop and size % period in residues for size in others):
            return SizeSet(period, tuple(sorted(residues)), start, stop)
    return SizeSet(also=tuple(sorted(members)))


def _runs(values: Sequence[int]) -> list[str]:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(values), lambda p: p[1] - p[0]))
    return [str(run[0]) if len(run) == 1 else f"{run[0]}..{run[-1]}" for run in runs]


def _either(parts: Sequence[str]) -> str:
    shown = [*parts[:_SHOWN], f"{len(parts) - _SHOWN} more"] if len(parts) > _SHOWN + 1 else parts
    return " or ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _words(sizes: SizeSet, low: int, high: int | None) -> str:
    """Bounds are left out where they are no tighter than `low` and `high`."""
    if not sizes.residues:
        return _either(_runs(sizes.also))
    period = sizes.period
    if period <= 2:
        words = ["any"] if period == 1 else ["odd" if sizes.residues[0] else "even"]
    else:
        # Counting from 1 keeps 29, 30, 31 and 32 together.
        offsets = _runs(sorted(residue or period for residue in sizes.residues))
        words = [_either([f"{period}n" if n == str(period) else f"{period}n+{n}" for n in offsets])]
    if sizes.start >= low + period:
        words.append(f"from {sizes.start}")
    if sizes.stop is not None and (high is None or sizes.stop + period <= high):
        words.append(f"up to {sizes.stop}")
    if period == 1 and len(words) == 3:
        words = ["any", *_runs(range(sizes.start, (sizes.stop or 0) + 1))]
    if sizes.also:
        words.append(f"(and {_either(_runs(sizes.also))})")
    return " ".join(words[period == 1 and len(words) > 1 :])


def _clauses(parts: Sequence[tuple[str, str]], verb: str, joiner: str) -> str:
    """Names with the same words share them."""
    same = [
        (f" {joiner} ".join(name for name, _ in group), words)
        for words, group in groupby(parts, lambda p: p[1])
    ]
    plural = " are " if verb == " is " else verb
    return f" {joiner} ".join(
        f"{names}{plural if ' and ' in names else verb}{words}" for names, words in same
    )


def when(lines: Sequence[Line], boxes: Sequence[Box]) -> str:
    """At which of the valid sizes something holds."""

    def condition(line: Line, values: frozenset[int]) -> tuple[str, str]:
        high = line.stop if line.period else max(line.layers)
        return line.variable.name, _words(
            pattern(line, values, line.layers), min(line.layers), high
        )

    whole = tuple(frozenset(line.layers) for line in lines)
    boxes = merge(boxes)
    if boxes == [whole]:
        return "at every size"
    # Most often one axis is enough, whatever the others are.
    enough = [_sufficient(boxes, whole, axis) for axis in range(len(lines))]
    outside = prod(len(all_ - some) for all_, some in zip(whole, enough, strict=True))
    if prod(map(len, whole)) - outside == sum(prod(map(len, box)) for box in boxes):
        parts = [
            condition(line, values) for line, values in zip(lines, enough, strict=True) if values
        ]
        if len(parts) == len(lines) and re.fullmatch(
            r"from \d+", "".join({words for _, words in parts})
        ):
            return f"at every size {parts[0][1]}"
        return "when the " + _clauses(parts, " is ", "or")
    options = [
        _clauses(
            [
                condition(line, v)
                for line, v, all_ in zip(lines, box, whole, strict=True)
                if v != all_
            ],
            " is ",
            "and",
        )
        for box in sorted(boxes, key=lambda box: -prod(map(len, box)))
    ]
    return (
        "when the "
        + ", or when the ".join(options[:2])
        + (", and at some other sizes" if options[2:] else "")
    )


def _sufficient(boxes: Sequence[Box], whole: Box, axis: int) -> frozenset[int]:
    needed = prod(map(len, whole)) // len(whole[axis])
    shares = [(box[axis], prod(map(len, box)) // len(box[axis])) for box in boxes]
    return frozenset(
        n for n in whole[axis] if sum(k for values, k in shares if n in values) == needed
    )


def summarise(lines: Sequence[Line], safe: Sequence[Box] | None, base: Sequence[int]) -> Sizes:
    axes = tuple(
        SizeAxis(
            line.variable.name,
            line.variable.dims,
            pattern(line, line.layers, line.probed),
            (line.probed.start, line.stop),
        )
        for line in lines
    )
    judged = [
        (line.variable.name, f"{line.probed.start}..{line.stop}") for line in lines if line.stop
    ]
    scope = f"Judged at every valid {' and '.join(line.variable.name for line in lines)}"
    if judged:
        scope = f"Judged at every valid size with {_clauses(judged, ' ', 'and')}"
    if safe is None:
        return Sizes(
            axes, None, f"{scope}, as far as sizes could be followed; none is known to be safe."
        )
    safe = sorted(merge(safe), key=lambda box: -prod(map(len, box)))
    rows = tuple(
        tuple(pattern(line, v, line.probed) for line, v in zip(lines, box, strict=True))
        for box in safe
    )
    if not rows:
        return Sizes(axes, rows, f"{scope}. No size is safe.")
    options = [_row(axes, row, base) for row in rows[:2]] + ["some other sizes"] * (len(rows) > 2)
    every = safe == [tuple(frozenset(line.layers) for line in lines)]
    lead = "All are safe:" if every else "Safe sizes:"
    if all(any(map(_dies_out, lines, box)) for box in safe):
        lead = "No size is safe, except the tiny"
    return Sizes(axes, rows, f"{scope}. {lead} {'; or '.join(options)}.")


def _dies_out(line: Line, values: frozenset[int]) -> bool:
    return bool(line.period) and max(values) < line.probed.stop - line.period


def _row(axes: Sequence[SizeAxis], row: Sequence[SizeSet], base: Sequence[int]) -> str:
    parts = []
    for axis, sizes, near in zip(axes, row, base, strict=True):
        words = _words(sizes, *axis.covered)
        if sizes.period > 1:
            # The examples straddle the usual size, as near to it as the pattern allows.
            first = max(
                sizes.start,
                min(near, (sizes.stop or 2 * near) - 2 * sizes.period) - sizes.period + 1,
            )
            first += (max(r or sizes.period for r in sizes.residues) - first) % sizes.period
            examples = (
                n for n in range(first, first + 3 * sizes.period, sizes.period) if n in sizes
            )
            words += ": " + ", ".join(map(str, islice(examples, 3)))
        parts.append((axis.name, words))
    return _clauses(parts, " ", "and")
