"""Layers whose drift could pass for quantisation noise.

That noise is large enough to cover a wrong border, or a shift deep in a net. So each pair of window
layers that gave equal values is also compared by its windows and weights.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

import numpy as np

from convcheck.compare.causes.operands import kernel_of
from convcheck.compare.pairing import Pairing, downstream
from convcheck.compare.scene import Scene
from convcheck.compare.steps import Recipe, Role, Step
from convcheck.geometry import exact

_FUSED_STEPS = 6


def unlike_layers(pairing: Pairing) -> Iterator[Scene]:
    for step in (step for step in pairing.source.steps if step.role is Role.MIXES):
        partners = (pairing.partners.get(each) for each in islice(downstream([step]), _FUSED_STEPS))
        twin = next((partner.step for partner in partners if partner and partner.equal), None)
        if twin and step.recipe and step.recipe.windows:
            other = _layer_behind(twin)
            if not (other.recipe and _alike(step.recipe, other.recipe)):
                yield Scene(pairing, step, [twin], within_noise=True)


def _layer_behind(step: Step) -> Step:
    for _ in range(_FUSED_STEPS):
        if step.role is not Role.MIXES and step.parents:
            step = step.parents[0]
    return step


def _alike(ours: Recipe, theirs: Recipe) -> bool:
    a, b = ours.windows, theirs.windows
    if not (a and b and (a.kernel, a.sizes) == (b.kernel, b.sizes) and exact(a, b)):
        return False
    kernels = [found[1].astype(np.float32) for found in map(kernel_of, (ours, theirs)) if found]
    if len(kernels) < 2 or kernels[0].shape != kernels[1].shape:
        return not kernels
    # Scales and zero points differ from filter to filter, and leave the correlation as it is.
    u, v = (rows - rows.mean(1, keepdims=True) for rows in (k.reshape(len(k), -1) for k in kernels))
    return bool(
        np.abs((u * v).sum(1)).sum() >= 0.9 * np.sqrt((u * u).sum(1) * (v * v).sum(1)).sum()
    )
