"""How far apart two tensors are, in whichever layout brings them closest."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice, permutations
from typing import NamedTuple

import numpy as np

from convcheck.geometry import Ints
from convcheck.layers import Precision
from convcheck.onnx_graph.facts import Array
from convcheck.replay.steps import Step
from convcheck.results import OutputPair
from convcheck.running import measures
from convcheck.running.measures import FILL_VALUES
from convcheck.running.noise import NOISE
from convcheck.running.roles import Role

_SAMPLE = 256  # cells on which most pairs of tensors are turned away, unread


class Distance(NamedTuple):
    """Relative to the source tensor, but for `largest`."""

    error: float  # what the tolerance applies to
    largest: float
    relative: float
    carried: float  # what later layers inherit: as `error`, with clipping not forgiven


@lru_cache(maxsize=4096)
def _orders(ours: Ints, theirs: Ints, strict: bool) -> list[tuple[Ints, Ints]]:
    """Axis orders for both under which their cells may correspond."""

    def moves(rank: int) -> list[Ints]:
        plain = tuple(range(rank))
        return [plain, (0, *plain[2:], 1), (0, rank - 1, *plain[1:-1])] if rank > 2 else [plain]

    def long_axes(shape: Ints, order: Ints) -> Ints:
        return tuple(shape[axis] for axis in order if shape[axis] > 1)

    a, b = moves(len(ours)), moves(len(theirs))
    options = [(a[0], order) for order in b] + [(order, b[0]) for order in a[1:]]
    same_axes = len(long_axes(ours, a[0])) == len(long_axes(theirs, b[0]))
    if same_axes and not strict:
        options += [(a[0], order) for order in islice(permutations(b[0]), 120)]
    if same_axes:
        options = [(p, q) for p, q in options if long_axes(ours, p) == long_axes(theirs, q)] or (
            [] if strict and len(ours) == len(theirs) else options[:1]
        )
    # Orders that differ only in where the axes of size 1 go are the same.
    unique = {
        (tuple(x for x in p if ours[x] > 1), tuple(x for x in q if theirs[x] > 1)): (p, q)
        for p, q in reversed(options)
    }
    return list(reversed(unique.values()))


@lru_cache(maxsize=256)
def _sample(size: int) -> Array:
    return (
        np.arange(size)
        if size <= _SAMPLE
        else np.random.default_rng(0).integers(size, size=_SAMPLE)
    )


@dataclass(frozen=True)
class Tolerance:
    """Measures two tensors, and says how far apart rounding alone could put them."""

    precision: Precision
    given: float | None = None  # the user's, which is then all that is allowed

    def allowed(
        self, step: Step, other: Step | None, inherited: float, inherited_abs: float = 0
    ) -> float:
        """The error that rounding explains, given what the step's inputs already had."""
        if self.given is not None:
            return self.given
        noise = NOISE[self.precision]
        size = (step.rms if self.precision == "integer" else step.scale) or 1
        allowed = max(noise.port, min(noise.port_growth * inherited, noise.port_ceiling))
        # A small error in large logits is a large one in probabilities.
        if step.role is Role.MASKS and step.parents[0].stored.size == step.stored.size:
            allowed = max(allowed, 2 * inherited_abs / size)
        grids = [each.grid.step for each in (step, other) if each and each.grid]
        return allowed + max(grids, default=0) / size

    def without_excuse(self, pair: OutputPair) -> OutputPair:
        """Once a drift is known, an output's error is no longer put down to inherited noise."""
        floor = NOISE[self.precision].port if self.given is None else self.given
        return replace(pair, equal=pair.equal and (pair.relative_error or 0) <= floor)

    def estimate(
        self, ours: Array, step: Step, other: Step, strict: bool = False
    ) -> list[tuple[float, Ints, Ints]]:
        """The error on a sample of cells in each layout, the best first."""
        found, at = [], _sample(ours.size)
        for p, q in (
            _orders(ours.shape, other.value.shape, strict) if ours.size == other.value.size else ()
        ):
            cells = ours.transpose(p).flat[at], other.value.transpose(q).flat[at]
            a, b = (self.clipped(x, step, other) for x in cells)
            found.append((self._error(measures.errors(a, b), step), p, q))
        return sorted(found, key=lambda each: each[0])

    def within(
        self, ours: Array, step: Step, other: Step, allowed: float, strict: bool = False
    ) -> Distance | None:
        """The distance, if it is small enough. Most tensors are turned away on a sample."""
        estimates = self.estimate(ours, step, other, strict)
        measured = (
            estimates and estimates[0][0] <= 2 * allowed and self.measure(ours, step, other, strict)
        )
        return measured[0] if measured and measured[0].error <= allowed else None

    def measure(
        self, ours: Array, step: Step, other: Step, strict: bool = False
    ) -> tuple[Distance, Array] | None:
        """`ours` is the step's value, or a hypothesis's. Also gives the other's in its layout."""
        options = self.estimate(ours, step, other, strict)
        found = []
        # A sparse tensor can look the same in several layouts.
        for _, p, q in (option for option in options[:4] if option[0] <= options[0][0] * 1.01):
            theirs = (
                other.value.transpose(q).reshape(ours.transpose(p).shape).transpose(np.argsort(p))
            )
            found.append((self._distance(ours, theirs, step, other), theirs))
            if not found[-1][0].error:
                break
        return min(found, key=lambda each: each[0].error, default=None)

    def _distance(self, ours: Array, theirs: Array, step: Step, other: Step) -> Distance:
        errors = measures.errors(ours, theirs)
        largest = float(errors.max())
        if not largest < FILL_VALUES:
            errors = measures.errors(
                *(np.clip(x, -FILL_VALUES, FILL_VALUES) for x in (ours, theirs))
            )
            largest = float(np.nan_to_num(errors, nan=np.inf, posinf=np.inf).max())
        relative = largest / (step.scale or other.scale or 1)
        carried = self._error(errors, step) if self.precision == "integer" else relative
        if not (step.grid or other.grid):
            return Distance(carried, largest, relative, carried)
        a, b = (self.clipped(x, step, other) for x in (ours, theirs))
        # What is clipped away must not make the rest look small.
        left = measures.rms(a) / (measures.rms(ours) or 1) or 1
        forgiven = self._error(measures.errors(a, b), step) / left
        return Distance(forgiven, largest, relative, carried)

    def clipped(self, x: Array, step: Step, other: Step) -> Array:
        """Clipping to its range is part of a quantised tensor's noise."""
        ranges = [each.grid.bounds for each in (step, other) if each.grid]
        for low, high in ranges or [(-FILL_VALUES, FILL_VALUES)]:
            x = np.minimum(np.maximum(x, low), high)
        return x

    def _error(self, errors: Array, step: Step) -> float:
        # Quantisation noise has rare large values, so it is judged by its mean square.
        if self.precision == "integer":
            error = measures.rms(errors) / (step.rms or 1)
        else:
            error = float(errors.max()) / (step.scale or 1)
        return error if error == error else np.inf
