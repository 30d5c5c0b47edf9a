"""Between a quantised tensor's integer codes and the real numbers that they stand for."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from convcheck.onnx_graph.facts import Array


def dequantise(codes: Array, scale: ArrayLike, zero_point: ArrayLike, axis: int = 0) -> Array:
    """The real values, in float32. There is one scale and zero point, or one for each of `axis`."""
    step, zero = (along(x, axis, codes.ndim) for x in (scale, zero_point))
    return np.asarray((codes.astype(np.float32) - zero) * step)


def along(values: ArrayLike, axis: int, rank: int) -> Array:
    """One number, or one for each of `axis`, shaped to broadcast over a tensor of that rank."""
    shape = [1] * rank
    if shape:
        shape[axis] = -1
    return np.asarray(values, np.float32).reshape(shape)


class Grid(NamedTuple):
    """The values that a quantised tensor can hold."""

    step: float
    zero_point: int
    dtype: str  # of its codes

    @property
    def bounds(self) -> tuple[float, float]:
        """The lowest and the highest of them."""
        codes = np.iinfo(self.dtype)
        return (codes.min - self.zero_point) * self.step, (codes.max - self.zero_point) * self.step

    def encode(self, real: Array) -> Array:
        """The code of the nearest value on the grid."""
        codes: Array = np.rint(np.clip(real, *self.bounds) / self.step) + self.zero_point
        return codes.astype(self.dtype)

    def decode(self, codes: Array) -> Array:
        return dequantise(codes, self.step, self.zero_point)
