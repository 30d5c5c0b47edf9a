"""The kinds of number that a device may compute with, and what a dump shows of its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from convcheck.layers import Precision
from convcheck.onnx_graph.facts import Array
from convcheck.replay.steps import Clamp

_CELLS = 2**14  # of a tensor, that are looked at
_CODES = 256
_FEWEST_CODES = 12  # that so many values are evenly spaced is no chance
# A layer's own error, over its values (both as RMS), is near 2e-7 in float32, 3e-4 with the ten
# bits of TF32 and fp16, and 2e-3 in bf16. These lie in between.
_ABOVE_FP32, _ABOVE_FP16 = 3e-5, 1e-3
FEWEST_LAYERS = 3  # with fewer, one cannot tell a coarse device from a slight fault

_FEWEST_CELLS = 8  # that chance would not put on a line
_UNEXPLAINED = 0.03  # the share of an error that a line may leave; of noise it leaves most


class Arithmetic(NamedTuple):
    """One value of `--precision`."""

    name: str
    dtype: str  # that rounds as it does, as running/noise.py names them
    precision: Precision


FP32 = Arithmetic("fp32", "float32", "single")
TF32 = Arithmetic("tf32", "float16", "half")
FP16 = Arithmetic("fp16", "float16", "half")
BF16 = Arithmetic("bf16", "bfloat16", "half")
INT8 = Arithmetic("int8", "float32", "integer")
BY_NAME = {each.name: each for each in (FP32, TF32, FP16, BF16, INT8)}


def from_values(tensors: Iterable[Array]) -> Arithmetic:
    """The coarsest kind that holds a good part of the tensors exactly; devices mix several."""
    counts = Counter(filter(None, map(_holding, tensors)))
    common = (x for x in (INT8, BF16, FP16) if counts[x] and 3 * counts[x] >= counts.total())
    return next(common, FP32)


def _holding(tensor: Array) -> Arithmetic | None:
    """None if its values would be the same in any, as whole numbers or a few levels are."""
    x = _some(tensor)
    if x.dtype.kind != "f" or np.array_equal(x, np.rint(x)):
        return None
    if len(np.unique(x)) < min(x.size, _FEWEST_CODES) / 2:
        return None
    if not (x.view(np.uint32) & 0xFFFF).any():
        return BF16
    with np.errstate(over="ignore"):
        if np.array_equal(x, x.astype(np.float16)):  # in a narrow range, it is evenly spaced too
            return FP16
    return INT8 if _step(x) else FP32


def from_errors(errors: Sequence[float]) -> Arithmetic:
    """By the own errors of all the layers with weights. A device may use TF32 in only a few."""
    if len(errors) < FEWEST_LAYERS:
        return TF32 if max(errors, default=0) > _ABOVE_FP32 else FP32
    if np.quantile(errors, 0.25) > _ABOVE_FP16:
        return BF16
    coarse = sum(_ABOVE_FP32 < error < _ABOVE_FP16 for error in errors)
    return TF32 if coarse >= max(2, len(errors) / 5) else FP32


def is_systematic(ours: Array, theirs: Array) -> bool:
    """Whether a gain and an offset make one tensor of the other, as rounding never would."""
    cells = np.isfinite(ours) & np.isfinite(theirs) & (ours != 0)
    x = ours[cells][:_CELLS].astype(float)
    errors = theirs[cells][:_CELLS] - x
    if len(np.unique(x)) < _FEWEST_CELLS:
        return False
    rest = errors - np.polynomial.Polynomial.fit(x, errors, 1)(x)
    # By medians, or the largest cell of a softmax would be the whole line.
    return bool(np.median(np.abs(rest)) < _UNEXPLAINED * np.median(np.abs(errors)))


def grid_of(tensor: Array) -> Clamp:
    """That of a dequantised tensor. Only one that uses most codes can have been clipped."""
    x = _some(tensor)
    low, high = (float(x) for x in (np.nanmin(tensor), np.nanmax(tensor)))
    step = _step(x)
    if step and (high - low) / step > _CODES * 3 / 4:
        return Clamp(low, high, step)
    return Clamp(-np.inf, np.inf, step or (max(high, 0) - min(low, 0)) / (_CODES / 2))


def _some(tensor: Array) -> Array:
    x = tensor.flat[:: tensor.size // _CELLS | 1]
    return np.asarray(x[np.isfinite(x)])


def _step(x: Array) -> float | None:
    """The distance between 8-bit codes, if every value is a whole number of such steps."""
    levels = np.unique(x).astype(float)
    if not min(_FEWEST_CODES, max(x.size - 2, 5)) <= len(levels) <= _CODES:
        return None
    span = levels[-1] - levels[0]
    steps = span / np.arange(len(levels) - 1, _CODES)
    codes = levels / steps[:, None]
    fitting = steps[np.abs(codes - np.rint(codes)).max(1) < 1e-3]
    return float(fitting[0]) if fitting.size else None
