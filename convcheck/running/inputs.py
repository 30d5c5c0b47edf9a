"""What a model is fed where the user gives no data: seeded values, the same on every run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from math import prod

import numpy as np

from convcheck import limits
from convcheck.errors import CannotRun
from convcheck.geometry import Ints
from convcheck.layers import Input, Shapes, known, spell
from convcheck.onnx_graph.facts import Array
from convcheck.running.quantisation import Grid

_FEW = 8  # cells; an integer input this small is more likely sizes than indices, and is not 0


def seeded(
    shape: Ints,
    dtype: str,
    seed: int = 0,
    *,
    grid: Grid | None = None,
    positive_to: float | None = None,
) -> Array:
    """Values of that type. Floats are signed, as zero padding before a max pool shows only then.

    With a `grid` they are real values on it, over the range that it was calibrated for. Otherwise
    floats can be asked to lie between zero and `positive_to`.
    """
    rng, kind = np.random.default_rng(seed), np.dtype(dtype)
    if grid:
        low, high = grid.bounds
        # The bounds lie four standard deviations to either side.
        real = seeded(shape, "float32", seed) * (high - low) / 8 + (low + high) / 2
        return grid.decode(grid.encode(real))
    if kind.kind == "b":
        return np.ones(shape, kind)
    if kind.kind == "f" and positive_to:
        return np.asarray(rng.uniform(0.01, 1, shape) * positive_to).astype(kind)
    if kind.kind not in "iu":
        return np.asarray(rng.standard_normal(shape, np.float32)).astype(kind, copy=False)
    if kind.itemsize == 1:
        codes = np.iinfo(kind)
        return np.asarray(rng.integers(codes.min, codes.max, shape, kind, endpoint=True))
    # Wider integers are most often indices or counts, for which small values are safe.
    return np.asarray(rng.integers(1 if prod(shape) <= _FEW else 0, 2, shape, kind))


def in_patches(noise: Array) -> Array:
    """Signed noise with dark and bright regions, as in a picture: one half of each axis is either.

    In plain noise a large window is never all negative, which alone shows a max pool's zeros.
    """
    if noise.dtype.kind != "f" or noise.ndim < 3:
        return noise
    halves = (np.where(np.arange(size) < size / 2, np.int8(-1), np.int8(1)) for size in noise.shape)
    return np.asarray(noise / 2 + reduce(np.multiply.outer, halves), noise.dtype)


def spanning(shape: Ints, values: range, seed: int = 0) -> Array:
    """Whole numbers spread evenly over a range, with the highest first and the lowest last."""
    cells = np.linspace(values[-1], values[0], prod(shape)).round().astype(np.int64)
    np.random.default_rng(seed).shuffle(cells[1:-1])
    return cells.reshape(shape)


def feeds(
    inputs: Sequence[Input],
    shapes: Shapes,
    data: Mapping[str, Array],
    positive_to: float | None = None,
) -> dict[str, Array]:
    """An array for every input: the user's if it has the wanted shape, and else a seeded one."""
    found = {}
    for seed, (name, _, dtype) in enumerate(inputs):
        shape = known(shapes.get(name))
        if name in data and data[name].shape == shape:
            found[name] = data[name]
        elif shape is None or not dtype:
            raise CannotRun(f"its input '{name}' is not a tensor of numbers")
        elif 4 * prod(shape) > limits.MEMORY // 2:
            raise CannotRun(f"its input {spell(shape)} is over the memory budget")
        else:
            found[name] = seeded(shape, dtype, seed, positive_to=positive_to)
    return found
