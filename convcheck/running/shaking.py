"""Noise like that of rounding, with which a run shows how far rounding alone can move it."""

from __future__ import annotations

from functools import cache
from math import prod

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.running.noise import SHAKE

REACH_IN_SHAKES = 3  # times the furthest that any shaken run moved a cell
_DRAWN = 65_521  # numbers, which are then repeated; a prime, so that no axis sees a pattern


class Shaker:
    """The noise of one run."""

    def __init__(self, seed: int) -> None:
        self._rng = np.random.default_rng(seed)

    def noise(self, shape: tuple[int, ...]) -> Array:
        """Of standard deviation 1."""
        start = _DRAWN - self._rng.integers(_DRAWN)
        return np.resize(_normal()[start : start + min(prod(shape), _DRAWN)], shape)

    def rounded(self, x: Array, kind: str) -> Array:
        """A tensor as if it had been computed in that kind of float."""
        # Rounded weights move a whole channel one way, which no later average takes away.
        channels = self.noise((*x.shape[:2], *[1] * (x.ndim - 2)))
        with np.errstate(all="ignore"):
            return np.asarray(x * (1 + SHAKE[kind] * (self.noise(x.shape) + channels / 2)))


@cache
def _normal() -> Array:
    """Twice over, so that a run of them may start anywhere."""
    return np.tile(np.random.default_rng(0).standard_normal(_DRAWN, np.float32), 2)
