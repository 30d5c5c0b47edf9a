"""How far two tensors are apart."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.results.check import HeatMap
from convcheck.running.noise import noise_of

FILL_VALUES = 1e38  # beyond it lie the fills of empty max windows, which differ by runtime
_HEAT_CELLS = 32  # on each side of a heat map
_CHUNK = 2**18  # cells measured at a time, so that a large tensor is never copied whole


class Gap(NamedTuple):
    """How far two tensors of one shape are apart."""

    largest: float  # of the errors
    scale: float  # the first tensor's largest value
    changed: float  # the share of cells that differ by more than rounding

    @property
    def relative(self) -> float | None:
        return self.largest / self.scale if self.scale else None


def numeric(tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Those that can be measured: no strings, and no types that numpy only stores."""
    return {name: x for name, x in tensors.items() if x.dtype.kind in "biuf"}


def _chunks(*tensors: Array) -> Iterator[list[Array]]:
    """The same cells of each tensor, a few at a time."""
    flat = [tensor.reshape(-1) for tensor in tensors]
    for start in range(0, tensors[0].size, _CHUNK):
        yield [cells[start : start + _CHUNK] for cells in flat]


def errors(ours: Array, theirs: Array) -> Array:
    """|ours - theirs|; zero where both hold the same NaN or infinity, NaN where only one does."""
    with np.errstate(all="ignore"):
        error = np.atleast_1d(np.subtract(ours, theirs, dtype=np.result_type(ours, np.float32)))
        np.abs(error, out=error)
    if ours.dtype.kind in "iu" and ours.dtype.itemsize == 8:  # float64 cannot tell large ones apart
        np.maximum(error, ours != theirs, out=error)
    if not np.isfinite(error.max(initial=0)):
        error[~np.isfinite(error)] = np.nan
        error[np.atleast_1d((ours == theirs) | ((ours != ours) & (theirs != theirs)))] = 0
    return error


def scale(tensor: Array) -> float:
    """The largest magnitude, leaving out NaN, infinities and the lowest-value fill."""
    if not tensor.size:
        return 0.0
    largest = max(abs(float(tensor.min())), abs(float(tensor.max())))
    if largest < FILL_VALUES:
        return largest
    return max(float(np.abs(x[np.abs(x) < FILL_VALUES]).max(initial=0)) for (x,) in _chunks(tensor))


def rms(tensor: Array) -> float:
    """The root of the mean square, leaving out what `scale` does."""
    flat = tensor.ravel("K")
    with np.errstate(all="ignore"):
        total = float(np.einsum("i,i", flat, flat))
    if not np.isfinite(total):
        total = float(np.square(flat[np.abs(flat) < FILL_VALUES], dtype=np.float64).sum())
    return float((total / flat.size) ** 0.5)


def gap(ours: Array, theirs: Array, allowed: float | None = None) -> Gap:
    """`allowed` is the error that counts as no change; by default, what rounding explains."""
    size, largest, same = scale(ours), 0.0, 0
    allowed = noise_of(ours.dtype).one_layer * size if allowed is None else allowed
    for a, b in _chunks(ours, theirs):
        error = errors(a, b)
        largest = float(np.fmax.reduce(error, initial=largest))
        same += int(np.count_nonzero(error <= allowed))
    return Gap(largest=largest, scale=size, changed=1 - same / ours.size if ours.size else 0.0)


def largest_error(ours: Array, theirs: Array) -> tuple[float | None, float | None]:
    """As it is, and relative to the largest value. None for another shape, or for NaN."""
    if ours.shape != theirs.shape:
        return None, None
    largest = float(errors(ours, theirs).max(initial=0))
    size = scale(ours) or scale(theirs) or 1
    return (largest, largest / size) if np.isfinite(largest) else (None, None)


def cosine(pairs: Iterable[tuple[Array, Array]]) -> float | None:
    """Of the angle between all the first tensors together and all the second."""
    sums = np.zeros(3)
    with np.errstate(all="ignore"):
        for chunks in (chunks for pair in pairs for chunks in _chunks(*pair)):
            a, b = (cells.astype(np.float64) for cells in chunks)
            sums += (a * b).sum(), (a * a).sum(), (b * b).sum()
        value = float(sums[0] / np.sqrt(sums[1] * sums[2]))
    return value if np.isfinite(value) else None


def centred_cosine(ours: Array, theirs: Array) -> float | None:
    """Of one sample. Without its mean removed, any two maps of probabilities would agree."""
    if ours.size > 2 and np.isfinite(ours).all() and np.isfinite(theirs).all() and np.ptp(ours):
        return cosine([(ours - ours.mean(), theirs - theirs.mean())]) or 0.0
    return None


def top1_agreement(ours: Array, theirs: Array) -> float | None:
    """For an output that is one row of scores a sample."""
    if ours.ndim < 2 or sum(size > 1 for size in ours.shape[1:]) != 1:
        return None
    a, b = (x.reshape(len(x), -1).argmax(1) for x in (ours, theirs))
    return float((a == b).mean())


def _largest_errors(ours: Array, theirs: Array, for_nan: float, channel_axis: int) -> Array:
    """The largest error over the channels at each place, taking a few channels at a time."""
    if ours.ndim < 3:
        return np.asarray(np.nan_to_num(errors(ours, theirs), nan=for_nan))
    count = min(ours.shape[channel_axis], -(-ours.size // _CHUNK))
    parts = zip(*(np.array_split(x, count, channel_axis) for x in (ours, theirs)), strict=True)
    largest = (
        np.nan_to_num(errors(a, b), nan=for_nan).max(channel_axis, keepdims=True) for a, b in parts
    )
    return np.asarray(reduce(np.maximum, largest))


def heat_map(ours: Array, theirs: Array, channels_last: bool = False) -> HeatMap | None:
    """Errors over the last two spatial axes. A cell that only one tensor has is the hottest."""
    if ours.ndim != theirs.ndim or not ours.size or not theirs.size:
        return None
    shared = tuple(map(slice, np.minimum(ours.shape, theirs.shape)))
    error = _largest_errors(ours[shared], theirs[shared], scale(ours), -1 if channels_last else 1)
    missing = [(0, abs(m - n)) for m, n in zip(ours.shape, theirs.shape, strict=True)]
    error = np.pad(error, missing or 0, constant_values=error.max() or 1)
    if channels_last and error.ndim > 2:
        error = np.moveaxis(error, -1, 1)
    rows = error.shape[-2] if error.ndim > 3 else 1
    error = error.reshape(-1, rows, error.shape[-1]).max(0)
    for axis, size in enumerate(error.shape):
        error = np.maximum.reduceat(error, np.arange(0, size, -(-size // _HEAT_CELLS)), axis)
    return tuple(map(tuple, error.tolist()))
