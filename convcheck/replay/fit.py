"""Whether two tensors differ by more than rounding can explain."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import sample
from convcheck.replay.steps import Clamp, is_constant
from convcheck.running import measures
from convcheck.running.measures import FILL_VALUES
from convcheck.running.noise import OF_SLICE, OF_TENSOR, OF_TERMS, REACH_IN_STEPS, RELATIVE

_CLEARLY_NEGATIVE = 0.05  # the share of cells below a grid from 0 that calibration would have met
_OUTLIER = 300  # times the lower quartile: a masked or huge cell, which sets no scale for the rest
_MOST_TIES = {False: 0.05, True: 0.5}  # as a share of the cells, by whether a model rounds
_VAGUE = 0.7  # of a tensor's standard deviation; an unrelated one is at least 1 away
_TINY = 1e-37
_MANY = 64  # cells, enough for their mean square error to be near its expected value
_EXACT_FLOATS = 2**23  # whole numbers below it are more likely indices than rounded values


class Fit(NamedTuple):
    """How two tensors of one shape compare."""

    excess: float  # the error over what is allowed; above 1 they differ
    largest: float = 0  # of the errors
    relative: float = 0  # that, over the source's largest value
    rms: float = 0  # of the errors within the grids
    loss: float = 0  # that of all the errors, over that of the source's values
    clipped: float = 0  # the share of cells that they clipped
    vague: bool = False  # so much is allowed that an unrelated tensor might have passed

    @property
    def equal(self) -> bool:
        return self.excess <= 1


def within_grids(ours: Array, theirs: Array, grids: Sequence[Clamp]) -> tuple[Array, Array]:
    """Clipping alone is no drift. But a grid from 0 under clearly negative values is a ReLU."""
    for grid in grids:
        low, high, _ = grid
        negative = (
            np.mean(x < -REACH_IN_STEPS * grid.step) > _CLEARLY_NEGATIVE for x in (ours, theirs)
        )
        low = -np.inf if low == 0 and ours.size and any(negative) else low
        ours, theirs = np.clip(ours, low, high), np.clip(theirs, low, high)
    return ours, theirs


def rough_error(ours: Array, theirs: Array, grids: Sequence[Clamp]) -> float:
    """Relatively, between samples of two tensors."""
    if not ours.size:
        return 0
    ours, theirs = within_grids(ours, theirs, grids)
    size = measures.rms(ours.astype(float)) + 4 * sum(grid.step for grid in grids)
    errors = _errors(ours, theirs)
    return np.inf if np.isinf(errors.max()) else measures.rms(errors) / (size or 1e-30)


def fit(
    ours: Array,
    theirs: Array,
    grids: Sequence[Clamp],
    reaches: Iterable[Array],
    tolerance: float | None,
    rounds: bool,
) -> Fit:
    """Each of `reaches` adds to what is allowed, and is asked for only if it is needed.

    A `tolerance` is the user's, relative to the largest value, and is then all that is allowed.
    `rounds` says that a model has coarser numbers than float32.
    """
    if np.array_equal(ours, theirs):
        return Fit(excess=0)
    errors = _errors(ours, theirs)
    largest = float(errors.max(initial=0))
    if largest in (0, np.inf):
        return Fit(excess=largest, largest=largest, relative=largest)
    real = np.atleast_1d(ours.astype(np.result_type(ours, np.float32), copy=False))
    size = measures.rms(real) or 1
    relative = largest / (measures.scale(real) or measures.scale(theirs) or 1)
    rms, clipped = measures.rms(errors), 0.0
    loss = rms / size
    if grids:
        inside, theirs = within_grids(real, theirs, grids)
        clipped = float(np.mean(np.abs(inside - real) > min(grid.step for grid in grids)))
        real, errors = inside, _errors(inside, theirs)
        rms = measures.rms(errors)
    found = Fit(np.inf, largest=largest, relative=relative, rms=rms, loss=loss, clipped=clipped)
    whole = ours.dtype.kind != "f"
    if tolerance is not None and not whole:
        return found._replace(
            excess=_unmasked_error(real, errors) / tolerance if tolerance else np.inf
        )
    if whole or (not grids and _are_indices(real, theirs)):
        return found._replace(excess=1 if _only_ties(ours, errors, reaches, rounds) else np.inf)
    # The reach of a Floor is its ties, which must not excuse it against what it was given.
    stepped = not rounds and _are_indices(theirs, theirs) and not is_constant(theirs)
    excess, vague = _excess(real, errors, () if stepped else reaches, rounds)
    return found._replace(excess=excess, vague=vague)


def _errors(ours: Array, theirs: Array) -> Array:
    """Infinite where only one is a number. The fills of empty windows all count as the same."""
    errors = measures.errors(ours, theirs)
    if errors.max(initial=0) < FILL_VALUES:
        return errors
    errors = measures.errors(*(np.clip(x, -FILL_VALUES, FILL_VALUES) for x in (ours, theirs)))
    return np.where(errors < FILL_VALUES / 2, errors, np.inf)


def _are_indices(ours: Array, theirs: Array) -> bool:
    """Such as classes that a model gives as floats."""
    some = ours.flat[sample(ours.size)]
    whole = (np.array_equal(x, np.rint(x)) for x in (some, ours, theirs))
    return all(whole) and measures.scale(ours) < _EXACT_FLOATS


def _only_ties(ours: Array, errors: Array, reaches: Iterable[Array], rounds: bool) -> bool:
    """Whole numbers are exact, but for the few that rounding could have tipped either way."""
    differing, integers, ours = errors > 0, ours.dtype.kind != "f", np.atleast_1d(ours)
    if np.count_nonzero(differing) > max(2, _MOST_TIES[rounds] * errors.size):
        return False
    # A float's own rounding is no tie. And the port's answer must be one that a tie could give.
    own = 0 if integers else 2 * RELATIVE["float32"] * np.abs(ours[differing])
    least = np.maximum(errors[differing], 1) + own - 0.5
    return any((np.atleast_1d(reach)[differing] > least).all() for reach in reaches)


def _unmasked_error(ours: Array, errors: Array) -> float:
    """The largest relative error, with the huge cells of a mask measured by themselves."""
    size = np.nan_to_num(np.abs(ours), posinf=0)
    least = min(float(size.max()), 1) or 1
    parts = (np.s_[...] if cells is None else cells for cells in _by_magnitude(size))
    return max(float(errors[x].max()) / max(float(size[x].max()), least) for x in parts)


def _excess(
    ours: Array, errors: Array, reaches: Iterable[Array], rounds: bool
) -> tuple[float, bool]:
    """Also says whether so much was allowed that the fit is vague."""
    size = np.abs(ours)
    if not size.max() < FILL_VALUES:  # both have the same there, or the error would be infinite
        size = np.where(size < FILL_VALUES, size, 0)
    # An offset must not hide a change that is large beside what varies.
    spread = max(float(ours.max()) - float(ours.min()), float(size.max()) / 10)
    parts = [_Part(cells, size, errors, spread) for cells in _by_magnitude(size)]
    total = np.zeros(1, np.float32)
    with np.errstate(over="ignore"):
        excess = max(part.excess(total, 1) for part in parts)
        for reach in reaches if excess > 1 else ():
            total = total + reach
            excess = max(part.excess(total, 1 if rounds else OF_TERMS) for part in parts)
            if excess <= 1:
                break
        vague = total.any() and all(
            part.is_vague(np.where(size > 0, ours, 0), total) for part in parts
        )
    return excess, bool(vague)


def _by_magnitude(size: Array) -> list[Array | None]:
    """Masks for the huge cells and for the others, if there are both. A mask of None is all."""
    some = size.flat[sample(size.size)]
    some = np.sort(some[some > 0])
    if not some.size or float(size.max()) <= (ceiling := _OUTLIER * float(some[some.size // 4])):
        return [None]
    usual = size <= ceiling
    return [usual, ~usual]


class _Part:
    """Some cells of a tensor. Every slice of them, along every axis, is held to its own scale."""

    def __init__(self, cells: Array | None, size: Array, errors: Array, spread: float) -> None:
        self._cells = cells
        self._count = errors.size if cells is None else int(np.count_nonzero(cells))
        self._size, self._errors = self._own(size), self._own(errors)
        self._sizes, self._worst = _slice_maxima(self._size), _slice_maxima(self._errors)
        self._scale = float(np.fmin(self._sizes.max(), spread))

    def _own(self, x: Array) -> Array:
        return x if self._cells is None else np.where(self._cells, x, 0)

    def excess(self, reach: Array, slack: float) -> float:
        """Of its errors over what is allowed, in its worst slice or as a whole."""
        reaches = _slice_maxima(self._own(reach)) if reach.any() else np.zeros(1)
        in_slices = self._worst / (OF_SLICE * self._sizes + slack * reaches + _TINY)
        whole = self._worst.max() / (OF_TENSOR * self._scale + reaches.max() + _TINY)
        excess = float(max(in_slices.max(), whole))
        if self._count < _MANY or not reach.any():
            return excess
        return max(excess, measures.rms(self._errors) / (self._typical(reach) + _TINY))

    def _typical(self, reach: Array) -> float:
        """A reach is six standard deviations, so errors that all come near it are no noise."""
        return measures.rms(self._own(reach)) / 2 + OF_SLICE * measures.rms(self._size)

    def is_vague(self, ours: Array, reach: Array) -> bool:
        return bool(self._typical(reach) > _VAGUE * np.std(self._own(ours)))


def _slice_maxima(x: Array) -> Array:
    """The largest value of each slice along each long axis, end to end."""
    x = np.atleast_1d(np.squeeze(x))
    if x.ndim == 1:
        return x
    return np.concatenate([x.max(tuple(range(1, x.ndim))), _slice_maxima(x.max(0))])
