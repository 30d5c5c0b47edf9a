"""One finding, measured: the layer as written against the layer as it would be read."""

from __future__ import annotations

from dataclasses import asdict, replace

import numpy as np
from onnx import helper, shape_inference

from convcheck.confirm import alone, measures
from convcheck.geometry import Windows
from convcheck.geometry.onnx import OnnxPadding
from convcheck.graph.facts import Array, of_array, of_type
from convcheck.layers import spell
from convcheck.readers.model import Operation
from convcheck.results import Confirmation
from convcheck.rewrite import CannotWrite
from convcheck.rewrite.padding import lowest
from convcheck.rules.claims import Claim
from convcheck.runtimes import CannotRun


def can_measure(claim: Claim) -> bool:
    return claim.finding.ported is not None or claim.finding.rule in (
        "runtime-dependent",
        "zero-pad-max",
    )


def on_activations(claim: Claim, operation: Operation, room: int, pictures: bool) -> Confirmation:
    """Measure it on the operands that reach the layer, within `room` bytes. Raises CannotRun."""
    sides = filter(None, (claim.finding.written, claim.finding.ported))
    if any(alone.bytes_to_compare(operation, windows) > room for windows in sides):
        raise CannotRun("its activations are too large for the memory budget")
    try:
        return replace(_measure(claim, operation, pictures), operands="activations")
    except CannotWrite as error:
        raise CannotRun(str(error)) from None


def on_seeded_operands(claim: Claim, why_seeded: str, pictures: bool) -> Confirmation:
    """Measure it on a small layer of the same geometry."""
    try:
        result = _measure(claim, None, pictures)
    except (CannotRun, CannotWrite) as error:
        return Confirmation("skipped", str(error))
    note = "; ".join(filter(None, [result.note, f"on seeded operands, as {why_seeded}"]))
    return replace(result, operands="seeded", note=note)


def _measure(claim: Claim, operation: Operation | None, pictures: bool) -> Confirmation:
    finding = claim.finding
    ours, theirs = finding.written, finding.ported
    if ours is None:
        raise CannotRun("its size is unknown")
    if operation is None:
        ours, theirs = alone.shrunk(ours), theirs and alone.shrunk(theirs, ours)
        operation = _stand_in(claim, ours)
    if finding.rule == "runtime-dependent":
        return _against_runtime(operation, ours, pictures)
    if theirs and min(theirs.outputs) <= 0:
        written = alone.run(operation, ours)
        return Confirmation(
            "confirmed", f"{spell(written.shape)} as written, and no output in the port"
        )
    if theirs:
        a, b = alone.run(operation, ours), alone.run(operation, theirs)
    else:
        a, b = (
            alone.run(operation._replace(operands=[_with_borders(operation, claim, zeros)]), ours)
            for zeros in (True, False)
        )
        b = np.where(b == lowest(b.dtype), a, b)  # windows that hold nothing but padding
    return _compare(a, b, claim.layer.channels_last and operation.node.domain != "", pictures)


def _stand_in(claim: Claim, layer: Windows) -> Operation:
    written, kernel = claim.layer.padding, layer.kernel
    if claim.finding.rule != "runtime-dependent" or not isinstance(written, OnnxPadding):
        return alone.stand_in(layer)
    values = asdict(written) | {"kernel_shape": kernel.size, "strides": kernel.stride}
    values |= {"dilations": max(kernel.dilation) > 1 and kernel.dilation}
    attributes = [helper.make_attribute(name, value) for name, value in values.items() if value]
    return alone.stand_in(layer, attributes, min(claim.layer.opset, 22))


def _with_borders(operation: Operation, claim: Claim, zeros: bool) -> Array:
    x = np.array(operation.operands[0])
    for axis, (before, after) in enumerate(claim.zero_pads, 2):
        border = np.moveaxis(x, axis, 0)
        border[: max(before, 0)] = border[len(border) - max(after, 0) :] = (
            0 if zeros else lowest(x.dtype)
        )
    return x


def _against_runtime(operation: Operation, ours: Windows, pictures: bool) -> Confirmation:
    """Does the installed onnxruntime, or onnx's inference, depart from the text?"""
    try:
        ran = alone.run(operation)
    except CannotRun as error:
        return Confirmation("confirmed", str(error))
    if not ours.fits:
        return Confirmation(
            "confirmed", f"the text leaves no whole window; onnxruntime gives {spell(ran.shape)}"
        )
    result = _compare(alone.run(operation, ours), ran, False, pictures)
    if result.status == "confirmed":
        return result
    inputs = ((name, of_array(x)) for name, x in alone.feeds(operation).items())
    model = alone.as_model([alone.anonymous(operation)], inputs, operation.opset)
    inferred = of_type(shape_inference.infer_shapes(model).graph.output[0].type).shape
    if inferred and inferred != ran.shape:
        return Confirmation(
            "confirmed", f"onnx infers {spell(inferred)}; onnxruntime gives {spell(ran.shape)}"
        )
    return replace(
        result, note="the installed onnxruntime follows the text here; another release does not"
    )


def _compare(ours: Array, theirs: Array, channels_last: bool, pictures: bool) -> Confirmation:
    heat = measures.heat_map(ours, theirs, channels_last) if pictures else None
    if ours.shape != theirs.shape:
        return Confirmation(
            "confirmed", f"{spell(ours.shape)} becomes {spell(theirs.shape)}", heat_map=heat
        )
    gap = measures.gap(ours, theirs)
    return Confirmation(
        status="confirmed" if gap.changed else "not-reproduced",
        note=None if gap.changed else "these operands hide the difference; others will show it",
        max_abs_error=gap.largest,
        relative_error=gap.relative,
        changed_share=gap.changed,
        heat_map=heat,
    )
