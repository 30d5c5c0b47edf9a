"""Numbers for blobs that no file holds: Caffe's fillers, and our own seeded stand-ins."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from convcheck.geometry import Ints
from convcheck.onnx_graph.facts import Array

Seeding = Callable[[np.random.Generator, Ints], Array]
_RANDOM = ("gaussian", "uniform", "xavier", "msra", "positive_unitball")


def normal(rng: np.random.Generator, shape: Ints) -> Array:
    """Seeded weights, scaled so that activations keep their size from layer to layer."""
    values = rng.standard_normal(shape, np.float32)
    values *= (2 / prod(shape[1:])) ** 0.5 if shape[1:] else 0.1
    return values


def positive(rng: np.random.Generator, shape: Ints) -> Array:
    """Seeded factors and variances, near enough to 1 for activations to keep their size."""
    return np.asarray(rng.uniform(0.5, 1, shape), np.float32)


class Filler(NamedTuple):
    """What Caffe puts into a blob when it builds the net."""

    type: str = "constant"
    value: float = 0

    @classmethod
    def of(cls, settings: Any, field: str, default: float = 0) -> Self:
        """The filler in a field of a layer's settings, or else the layer's own constant."""
        if not settings.HasField(field):
            return cls(value=default)
        return cls(type=getattr(settings, field).type, value=getattr(settings, field).value)

    def obstacle(self, shape: Ints) -> str | None:
        """Why its numbers cannot be known, in words that follow "its filler"."""
        if self.type == "bilinear":
            is_square = len(shape) == 4 and shape[2] == shape[3]
            return None if is_square else "'bilinear' needs a square kernel"
        if self.type in _RANDOM:
            return f"'{self.type}' draws random numbers"
        return None if self.type == "constant" else f"'{self.type}' is unknown to convcheck"

    def fill(self, shape: Ints) -> Array:
        """Its numbers, if it has no obstacle."""
        if self.type == "constant":
            return np.full(shape, self.value, np.float32)
        # Caffe 1.0 centres the tent for a kernel of 2 * factor - factor % 2, whatever its size is.
        factor = (shape[-1] + 1) // 2
        centre = (2 * factor - 1 - factor % 2) / (2 * factor)
        tent = 1 - np.abs(np.arange(shape[-1]) / factor - centre)
        return np.broadcast_to(np.outer(tent, tent), shape).astype(np.float32)
