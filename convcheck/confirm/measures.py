"""How far two tensors are apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from convcheck.graph.facts import Array
from convcheck.results import HeatMap

_HEAT_CELLS = 32


class Gap(NamedTuple):
    largest: float
    scale: float  # the first tensor's largest value
    changed: float  # the share of cells that differ by more than rounding

    @property
    def relative(self) -> float | None:
        return self.largest / self.scale if self.scale else None


def tolerance(dtype: np.dtype[np.generic]) -> float:
    """What rounding can explain, relative to a tensor's largest value."""
    return 2e-3 if dtype == np.float16 else 1e-5


def errors(ours: Array, theirs: Array) -> Array:
    """|ours - theirs|; zero where both hold the same NaN or infinity, NaN where only one does."""
    with np.errstate(all="ignore"):
        error = np.atleast_1d(
            np.abs(np.subtract(ours, theirs, dtype=np.result_type(ours, np.float32)))
        )
    if not np.isfinite(error.max(initial=0)):
        error[~np.isfinite(error)] = np.nan
        error[np.atleast_1d((ours == theirs) | ((ours != ours) & (theirs != theirs)))] = 0
    return error


def scale(tensor: Array) -> float:
    """The largest magnitude, leaving out NaN, infinities and the lowest-value fill."""
    if not tensor.size:
        return 0.0
    largest = max(abs(float(tensor.min())), abs(float(tensor.max())))
    if largest < 1e38:
        return largest
    return float(np.abs(tensor[np.abs(tensor) < 1e38]).max(initial=0))


def rms(tensor: Array) -> float:
    flat = tensor.ravel("K")
    with np.errstate(all="ignore"):
        total = float(np.einsum("i,i", flat, flat))
    if not np.isfinite(total):
        total = float(np.square(flat[np.abs(flat) < 1e38], dtype=np.float64).sum())
    return float((total / flat.size) ** 0.5)


def gap(ours: Array, theirs: Array) -> Gap:
    error, size = errors(ours, theirs), scale(ours)
    largest = float(np.fmax.reduce(error, axis=None, initial=0))
    same = np.count_nonzero(error <= tolerance(ours.dtype) * size)
    return Gap(largest, size, 1 - same / error.size if error.size else 0.0)


def cosine(ours: list[Array], theirs: list[Array]) -> float | None:
    a, b = (np.concatenate([x.ravel() for x in side]).astype(np.float64) for side in (ours, theirs))
    with np.errstate(all="ignore"):
        value = float((a * b).sum() / np.sqrt((a * a).sum() * (b * b).sum()))
    return value if np.isfinite(value) else None


def top1_agreement(ours: Array, theirs: Array) -> float | None:
    """For an output that is one row of scores a sample."""
    if ours.ndim < 2 or sum(size > 1 for size in ours.shape[1:]) != 1:
        return None
    a, b = (x.reshape(len(x), -1).argmax(1) for x in (ours, theirs))
    return float((a == b).mean())


def heat_map(ours: Array, theirs: Array, channels_last: bool = False) -> HeatMap | None:
    """Errors over the last two spatial axes. A cell that only one tensor has is the hottest."""
    if ours.ndim != theirs.ndim or not ours.size or not theirs.size:
        return None
    shared = tuple(map(slice, np.minimum(ours.shape, theirs.shape)))
    error = np.nan_to_num(errors(ours[shared], theirs[shared]), nan=scale(ours))
    missing = [(0, abs(m - n)) for m, n in zip(ours.shape, theirs.shape, strict=True)]
    error = np.pad(error, missing or 0, constant_values=error.max() or 1)
    if channels_last and error.ndim > 2:
        error = np.moveaxis(error, -1, 1)
    rows = error.shape[-2] if error.ndim > 3 else 1
    error = error.reshape(-1, rows, error.shape[-1]).max(0)
    for axis, size in enumerate(error.shape):
        error = np.maximum.reduceat(error, np.arange(0, size, -(-size // _HEAT_CELLS)), axis)
    return tuple(map(tuple, error.tolist()))
