"""The port expects its input on another scale, as with 0 to 255 against 0 to 1."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

import numpy as np

from convcheck.onnx_graph.facts import Array
from convcheck.replay.blocks import whole_block
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Suspect
from convcheck.running import measures
from convcheck.running.roles import Role

_MOST_CHANNELS = 4
_FITTED_CELLS = 2**14
_ANOTHER_UNIT = 1.5  # inside a layer's weights, a smaller gain is more likely just other weights


def input_scaling(suspect: Suspect) -> Iterator[Hypothesis]:
    """Fits a scale and an offset for each channel, through whatever linear steps come first."""
    start = next((match for match in suspect.inputs if _is_input(match.step)), None)
    if start is None or start.value.dtype.kind != "f":
        return
    first, x = start.step, suspect.value(start.step)
    for step in reversed([first, *(x for x in suspect.source_steps if x.computes)]):
        block = whole_block(step, suspect.rerun.known)
        if not all(each.scales or each.role is Role.MIXES for each in block.computing):
            continue
        for target, theirs in suspect.aligned(step):
            for axis in dict.fromkeys([None, _channel_axis(x)]):
                if not (fitted := _fit(suspect, first, step, theirs, axis)):
                    continue
                scale, offset = fitted
                folded = block.depth and _is_mere_gain(scale, offset, x)
                if folded or np.abs(scale).min() < 1e-6 * np.abs(scale).max() or not scale.any():
                    continue
                culprit = next(iter(block.computing), None) or _reader(first)
                size = np.abs(scale).max() * measures.scale(x)
                message = (
                    "The converted model acts as if its input were multiplied by"
                    f" {_spell(scale)}, plus {_spell(offset, size)}."
                )
                values = {first: (x * scale + offset).astype(x.dtype)}
                yield Hypothesis(
                    "input-scaling", culprit, {}, message, values=values, targets=(target,)
                )


def input_range(suspect: Suspect) -> Iterator[Hypothesis]:
    """The port was calibrated on inputs that were never negative."""
    for match, target in product(suspect.inputs, suspect.targets):
        if _is_input(match.step) and target.grid and not suspect.pairing.block(target).computing:
            x, (low, high) = suspect.value(match.step), target.grid.bounds
            message = (
                f"The converted model quantises its input for {low:.3g} to {high:.3g}, and this one"
                f" runs from {x.min():.3g} to {x.max():.3g}."
            )
            values = {match.step: np.clip(x, low, high)}
            yield Hypothesis(
                "input-scaling",
                match.step,
                {},
                message,
                values=values,
                targets=(target,),
                stated=True,
            )


def _is_input(step: Step) -> bool:
    """An input, or one that has only been scaled so far."""
    while step.parents and (step.scales or step.recodes or step.op == "cast" or not step.computes):
        step = step.parents[0]
    return step.op == "input"


def _reader(first: Step) -> Step:
    return first if first.parents else next(first.followers, first)


def _channel_axis(x: Array) -> int | None:
    return next((axis for axis in range(1, x.ndim) if 1 < x.shape[axis] <= _MOST_CHANNELS), None)


def _fit(
    suspect: Suspect, first: Step, step: Step, theirs: Array, axis: int | None
) -> tuple[Array, Array] | None:
    """By least squares, from what each channel's values and each channel's constant give."""
    x = suspect.value(first)
    count = 1 if axis is None else x.shape[axis]
    shape = [count if each == axis else 1 for each in range(x.ndim)]
    channels = [row.reshape(shape) for row in np.eye(count, dtype=x.dtype)]
    size = measures.scale(x) or 1
    probes = [0 * x, *(x * each for each in channels), *(0 * x + size * each for each in channels)]
    # What a grid has clipped says nothing of the scale.
    cells = np.flatnonzero((theirs > theirs.min()) & (theirs < theirs.max()))
    cells = cells[:: cells.size // _FITTED_CELLS + 1]
    if cells.size < 4 * len(probes):
        return None
    answers = []
    for probe in probes:
        rerun = suspect.rerun.changed({}, {first: probe})
        assert rerun
        answers.append(rerun.value(step).flat[cells].astype(float))
    base, *effects = answers
    matrix, wanted = np.stack(effects, 1) - base[:, None], theirs.flat[cells] - base
    if not (np.isfinite(matrix).all() and np.isfinite(wanted).all()):
        return None
    solution = np.linalg.lstsq(matrix, wanted, rcond=None)[0]
    return solution[:count].reshape(shape), size * solution[count:].reshape(shape)


def _is_mere_gain(scale: Array, offset: Array, x: Array) -> bool:
    near_one = np.all((scale > 1 / _ANOTHER_UNIT) & (scale < _ANOTHER_UNIT))
    return bool(near_one and np.abs(offset).max() < 0.05 * measures.rms(x))


def _spell(values: Array, beside: float = 0) -> str:
    """A fitted number that is tiny `beside` the others is 0."""
    words = [f"{value:.4g}" if abs(value) > 1e-4 * beside else "0" for value in values.flat]
    return words[0] if len(set(words)) == 1 else f"({', '.join(words)})"
