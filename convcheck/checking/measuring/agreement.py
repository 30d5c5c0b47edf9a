"""Whether a toolchain's outputs differ from the reference's by more than rounding explains."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from convcheck.checking.measuring import flow
from convcheck.checking.measuring.parts import Part
from convcheck.checking.measuring.shaking import Rounding, shaken
from convcheck.errors import CannotRun
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import Alignment, alignments
from convcheck.replay.fit import fit, rough_error
from convcheck.running import measures
from convcheck.running.noise import RELATIVE
from convcheck.running.shaking import REACH_IN_SHAKES

_MOST_SHAKES = 8
_BEYOND_DOUBT = 30  # times the furthest that the first moved any cell: more would not help


class Mismatch(NamedTuple):
    """An output that a toolchain got wrong."""

    name: str
    expected: Array
    actual: Array  # in the same layout, unless it has another shape


class Agreement(NamedTuple):
    """All of a part's outputs against the reference's."""

    wrong: tuple[Mismatch, ...] = ()
    unsure: tuple[str, ...] = ()  # outputs that rounding or chance alone can change altogether
    largest: float | None = 0  # of the errors; None for another shape, or NaN
    relative: float | None = 0
    is_plain: bool = True  # it took no shaken run to tell


def judge(
    part: Part, outputs: Mapping[str, Array], rounding: Rounding | None, moves_channels: bool
) -> Agreement:
    """The reference is shaken only if some output is not plainly equal, and only until it is.

    With no `rounding` it never is, so an output that is found wrong may yet be right.
    """
    drawn = (y for node in flow.random_nodes(part.graph) for y in node.outputs)
    random = flow.following(part.graph.root, drawn)
    unsure = [name for name in outputs if name in random or name not in part.values]
    pairs = []
    for name in (name for name in outputs if name not in unsure):
        expected = part.values[name]
        actual = in_layout_of(expected, outputs[name], moves_channels, strict=part.is_whole)
        pairs.append(_Pair(name, expected, actual))
    differing = [pair for pair in pairs if not pair.agrees()]
    is_plain = not differing
    for seed in range(_MOST_SHAKES):
        if rounding is None or all(pair.beyond_doubt(seed) for pair in differing):
            break
        try:
            other = shaken(part, rounding, seed)
        except CannotRun:  # such as an index that the noise has put out of range
            continue
        for pair in differing:
            pair.allow_for(other[pair.name])
        differing = [pair for pair in differing if not pair.agrees()]
    errors = [
        measures.largest_error(pair.expected, pair.actual)
        for pair in pairs
        if pair in differing or pair.is_measurable
    ]
    largest, relative = max(errors, key=lambda e: np.inf if e[1] is None else e[1], default=(0, 0))
    return Agreement(
        wrong=tuple(Mismatch(pair.name, pair.expected, pair.actual) for pair in differing),
        unsure=(*unsure, *(pair.name for pair in pairs if pair.vague)),
        largest=largest,
        relative=relative,
        is_plain=is_plain,
    )


def in_layout_of(expected: Array, actual: Array, moves_channels: bool, *, strict: bool) -> Array:
    """Axes of size 1 may come and go. Inside a model, a toolchain's layout is its own affair."""
    if not moves_channels:
        return actual.reshape(expected.shape) if _long(actual) == _long(expected) else actual
    options = alignments(expected.shape, actual.shape, strict)
    if not (options and expected.size):
        return actual

    def error_in(layout: Alignment) -> float:
        ours, theirs = layout.samples(expected, actual)
        return rough_error(ours, theirs, grids=())

    return min(options, key=error_in).apply(actual)


def _long(x: Array) -> list[int]:
    return [size for size in x.shape if size != 1]


@dataclass(eq=False)
class _Pair:
    """One output both ways, and how far the shaken runs have moved it so far."""

    name: str
    expected: Array
    actual: Array
    vague: bool = False
    _moved: Array | None = None
    _most_flipped: int = 0  # cells, in one run

    def __post_init__(self) -> None:
        if self.expected.dtype.kind == "b":  # some toolchains hold one as any number
            self.actual = self.actual != 0
        elif self.expected.dtype.kind == "f":
            wide = np.result_type(self.expected, np.float32)
            self.expected, self.actual = (
                np.asarray(self.expected, wide),
                np.asarray(self.actual, wide),
            )

    @property
    def is_measurable(self) -> bool:
        """The distance between two classes means nothing."""
        return not self.vague and self.expected.dtype.kind == "f"

    def allow_for(self, other: Array) -> None:
        if other.shape != self.expected.shape:  # as when a threshold picks detections
            self.vague = True
            return
        moved = np.nan_to_num(measures.errors(self.expected, other), posinf=0)
        self._moved = moved if self._moved is None else np.maximum(self._moved, moved)
        self._most_flipped = max(self._most_flipped, int(np.count_nonzero(moved >= 1)))

    def beyond_doubt(self, shakes: int) -> bool:
        if self._moved is None:
            return False
        largest, _ = measures.largest_error(self.expected, self.actual)
        smooth = not self._holds_whole_numbers()
        return largest is None or (
            smooth and largest > _BEYOND_DOUBT / shakes * self._moved.max(initial=0)
        )

    def agrees(self) -> bool:
        if self.vague or self.expected.shape != self.actual.shape:
            return self.vague
        # A small value is the sum of large terms, as a rule, and carries their rounding.
        reach = np.full(1, RELATIVE["float32"] * measures.scale(self.expected), np.float32)
        if self._moved is not None:
            reach = reach + REACH_IN_SHAKES * self._moved
        if self._holds_whole_numbers():
            errors = measures.errors(self.expected, self.actual)
            flipped = np.count_nonzero(~(errors <= 100 * RELATIVE["float32"]))
            if flipped <= 2 * self._most_flipped and errors.max(initial=0) <= reach.max() + 1e-3:
                return True
            if self.expected.dtype.kind != "f":
                return False
        everywhere = np.broadcast_to(reach, np.atleast_1d(self.expected).shape)
        found = fit(self.expected, self.actual, (), [everywhere], None, rounds=True)
        self.vague = found.equal and found.vague and self._moved is not None
        return found.equal

    def _holds_whole_numbers(self) -> bool:
        """Such as classes, which a tie changes by any amount, but in few cells."""
        cells = self.expected.ravel()
        if cells.dtype.kind != "f":
            return True
        return all(np.array_equal(x, np.rint(x)) for x in (cells[:64], cells))
