"""The geometry rules as causes: the layer has the same kernel and other windows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np

from convcheck import differences
from convcheck.frameworks import BUILT_IN
from convcheck.geometry import Ints, Kind, Windows
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.geometry.tensorflow import SAME, VALID
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Hypothesis, Suspect
from convcheck.running.operation import Operation

_MOST_SHIFTS = 7
_ZEROS = "pads with zeros, which win over negative inputs"


def other_windows(suspect: Suspect) -> Iterator[Hypothesis]:
    for step, operation in suspect.operations():
        if ours := operation.windows:
            if why := _departure_from_text(operation, ours):
                message = f"The converted layer follows the ONNX text, while {why}."
                changes = {step: operation.with_windows(ours)}
                yield Hypothesis("runtime-dependent", step, changes, message)
            for theirs in dict.fromkeys(_candidates(suspect, step, operation, ours)):
                rule = differences.rule_for(ours, theirs)
                how = (
                    differences.sentence(ours, theirs, rule, "The converted layer")
                    if rule
                    else None
                )
                if rule and how:
                    yield Hypothesis(
                        rule, step, {step: operation.with_windows(theirs)}, how, theirs
                    )
                if ours.kind is Kind.MAX and theirs.padded:
                    how = f"{how} It also {_ZEROS}." if how else f"The converted layer {_ZEROS}."
                    changes = {step: _zero_padded(operation, theirs)}
                    yield Hypothesis(
                        rule or "zero-pad-max", step, changes, how, theirs if rule else None
                    )


def _departure_from_text(operation: Operation, windows: Windows) -> str | None:
    """Why the source's own run may not have computed these windows."""
    padding = operation.padding
    if operation.as_stored and isinstance(padding, OnnxPadding):
        return disagreement(windows, padding, operation.opset)
    return None


def empty_last_window(suspect: Suspect) -> Iterator[Hypothesis]:
    """One more window, which reads no input. Whatever the port puts there counts as right."""
    for step, operation in suspect.operations():
        ours = operation.windows
        if not (ours and ours.kind.pools and getattr(operation.padding, "ceil_mode", False)):
            continue
        theirs = ours._replace(axes=tuple(axis.ceiled(clip=False) for axis in ours.axes))
        own = suspect.value(step)
        for target in suspect.targets if theirs != ours and not operation.channels_last else ():
            if target.value.shape == (*own.shape[:2], *theirs.outputs):
                value = target.value.copy()
                value[tuple(map(slice, own.shape))] = own
                message = "The converted layer keeps a last window that starts in the padding."
                yield Hypothesis("ceil-mode", step, {}, message, theirs, values={step: value})


def no_dilation(suspect: Suspect) -> Iterator[Hypothesis]:
    """The same kernel with its taps side by side, under the layer's own settings or at its size."""
    for step, operation in suspect.operations():
        if (ours := operation.windows) and ours.dilated:
            dense = ours._replace(axes=tuple(axis._replace(dilation=1) for axis in ours.axes))
            stated = (
                [operation.padding.windows(dense.kernel, ours.sizes)] if operation.padding else []
            )
            for theirs in dict.fromkeys([*stated, dense]):
                changes = {step: operation.with_windows(theirs)}
                message = "The converted layer ignores the dilation."
                yield Hypothesis("dilation-ignored", step, changes, message, theirs)


def _candidates(
    suspect: Suspect, step: Step, operation: Operation, ours: Windows
) -> Iterator[Windows]:
    """Placements that give the size of some converted tensor, the likeliest first."""
    rank = len(ours.axes)
    channels = suspect.value(step).shape[-1 if operation.channels_last else 1]
    shapes = [target.value.shape[1:] for target in suspect.targets if target.value.ndim >= rank + 2]
    sizes = [shape[1:] for shape in shapes if shape[0] == channels] + [
        shape[:-1] for shape in shapes if shape[-1] == channels
    ]
    # TensorFlow does 1-D in 2-D, with an axis of one cell.
    outputs = dict.fromkeys([*(size[-rank:] for size in sizes), ours.outputs])
    stated = [
        r.windows
        for _, r in suspect.port_operations()
        if r.windows and r.windows.kernel == ours.kernel and r.windows.sizes == ours.sizes
    ]
    # A port that states these very windows, with no Pad or crop around them, does not move them.
    moved = any(word in x.op for x in suspect.port_steps for word in ("pad", "slice"))
    if ours.kind is Kind.CONV and set(stated) == {ours} and not moved:
        return
    usual = [padding.windows(ours.kernel, ours.sizes) for padding in (SAME, VALID)]
    usual += [framework.windows(ours) for framework in BUILT_IN.values()]
    shifted = (_shifted(ours, shift, size) for shift, size in product(_shifts(ours), outputs))
    for placement in (*stated, ours, *usual, *shifted):
        if placement.outputs in outputs:
            yield from _fillings(placement)


def _shifts(layer: Windows) -> list[Ints]:
    rank, reach = len(layer.axes), min(max(axis.extent for axis in layer.axes), _MOST_SHIFTS)
    steps = [0, *(side * n for n in range(1, reach + 1) for side in (-1, 1))]
    mixed = product([0, -1, 1], repeat=min(rank, 3))
    return [(n,) * rank for n in steps] + [(0,) * (rank - 3) + shift for shift in mixed]


def _shifted(layer: Windows, shift: Ints, outputs: Ints) -> Windows:
    axes = []
    for axis, cells, output in zip(layer.axes, shift, outputs, strict=True):
        moved = axis._replace(before=axis.before + cells, output=output)
        axes.append(moved._replace(after=max(0, moved.overhang)) if cells else moved)
    return layer._replace(axes=tuple(axes))


def _fillings(layer: Windows) -> Iterator[Windows]:
    """The same cells, with each idea of how far the padding reaches and whether it counts."""
    yield layer
    if layer.kind in (Kind.AVERAGE, Kind.MAX):
        whole = tuple(axis._replace(after=max(axis.after, axis.overhang)) for axis in layer.axes)
        if layer.kind is Kind.AVERAGE:
            yield layer._replace(counts_padding=not layer.counts_padding)
        yield Windows(layer.kind, whole, layer.kind is Kind.AVERAGE)


def _zero_padded(operation: Operation, layer: Windows) -> Operation:
    pads = [(max(0, axis.before), max(0, axis.after)) for axis in layer.axes]
    axes = (
        axis._replace(size=axis.size + sum(pad), before=axis.before - pad[0], after=0)
        for axis, pad in zip(layer.axes, pads, strict=True)
    )
    padded = operation.with_changed_input(partial(np.pad, pad_width=[(0, 0), (0, 0), *pads]))
    return padded.with_windows(layer._replace(axes=tuple(axes)))


def pad_folded_in(suspect: Suspect) -> Iterator[Hypothesis]:
    """The source pads with zeros, and the converted pool does its own padding."""
    for (pad, padding), (pool, pooling) in product(suspect.operations(), repeat=2):
        ours, amounts = pooling.windows, padding.attributes.get("pads") or padding.constants.get(1)
        if (
            padding.node.op_type != "Pad"
            or pad not in pool.parents
            or not ours
            or not ours.kind.pools
            or amounts is None
        ):
            continue
        pairs = np.reshape(amounts, (2, -1)).T.tolist()
        pairs = pairs[1:-1] if pooling.channels_last else pairs[2:]
        axes = (
            axis._replace(
                size=axis.size - before - after,
                before=axis.before + before,
                after=axis.after + after,
            )
            for axis, (before, after) in zip(ours.axes, pairs, strict=False)
        )
        unpadded = pooling.with_operand(0, padding.operand(0))
        folded = unpadded.with_windows(Windows(ours.kind, tuple(axes)))
        cause = "zero-pad-max" if ours.kind is Kind.MAX else "average-divisor"
        message = f"The converted layer leaves out the zeros of '{pad.layer}'."
        yield Hypothesis(cause, pool, {pool: folded}, message)
