"""One finding, measured: the layer as written against the layer as it would be read."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from onnx import helper

from convcheck.checking.flags import Flag
from convcheck.errors import CannotRun
from convcheck.geometry import Windows
from convcheck.geometry.settings import settings
from convcheck.layers import WindowLayer, spell
from convcheck.onnx_graph.builder import CannotWrite
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.opsets import NEWEST_RUNNABLE_OPSET
from convcheck.onnx_graph.rewrite.padding import lowest
from convcheck.results.check import Confirmation
from convcheck.running import measures, single_layer, stand_ins
from convcheck.running.operation import Operation

_MEASURED_WITHOUT_A_PORT = ("runtime-dependent", "zero-pad-max")


def can_measure(flag: Flag) -> bool:
    """Whether the finding says that two things differ, so that both can be run."""
    return flag.finding.ported is not None or flag.finding.rule in _MEASURED_WITHOUT_A_PORT


def on_activations(flag: Flag, operation: Operation, room: int, pictures: bool) -> Confirmation:
    """Measure it on the operands that reach the layer, within `room` bytes. Raises CannotRun."""
    # The windows alone are in question, and not an activation that a format applies after them.
    operation = replace(operation.channels_first(), after=())
    sides = filter(None, (flag.finding.written, flag.finding.ported))
    if any(single_layer.bytes_to_compare(operation, windows) > room for windows in sides):
        raise CannotRun("its activations are too large for the memory budget")
    try:
        return replace(_measure(flag, operation, pictures), operands="activations")
    except CannotWrite as error:
        raise CannotRun(str(error)) from None


def on_seeded_operands(flag: Flag, why_seeded: str, pictures: bool) -> Confirmation:
    """Measure it on a small layer of the same geometry."""
    try:
        result = _measure(flag, None, pictures)
    except (CannotRun, CannotWrite) as error:
        return Confirmation("skipped", note=str(error))
    note = "; ".join(filter(None, [result.note, f"on seeded operands, as {why_seeded}"]))
    return replace(result, operands="seeded", note=note)


def _measure(flag: Flag, operation: Operation | None, pictures: bool) -> Confirmation:
    """Run both sides of the finding; with no operation, on a stand-in."""
    layer, written, ported = flag.site, flag.finding.written, flag.finding.ported
    if written is None or not isinstance(layer, WindowLayer):
        raise CannotRun("its size is unknown")
    if operation is None:
        ported = ported and stand_ins.shrunk(ported, like=written)
        written = stand_ins.shrunk(written)
        operation = _stand_in(flag, layer, written)
    if flag.finding.rule == "runtime-dependent":
        return _against_runtime(operation, written, pictures)
    if ported is None:
        ours, theirs = _with_and_without_zeros(flag, replace(operation, windows=written))
    else:
        ours = single_layer.run(replace(operation, windows=written))
        if min(ported.outputs) <= 0:
            note = f"{spell(ours.shape)} as written, and no output in the port"
            return Confirmation("confirmed", note=note)
        theirs = single_layer.run(replace(operation, windows=ported))
    # Of the nodes that are run here, only onnxruntime's own can have their channels last.
    channels_last = layer.channels_last and operation.node.domain != ""
    return _compare(ours, theirs, channels_last=channels_last, pictures=pictures)


def _stand_in(flag: Flag, layer: WindowLayer, windows: Windows) -> Operation:
    """A seeded layer. Where the finding is about the ONNX attributes themselves, it has them."""
    if flag.finding.rule != "runtime-dependent":
        return stand_ins.seeded_layer(windows)
    kernel = windows.kernel
    values = settings(layer.padding) | {"kernel_shape": kernel.size, "strides": kernel.stride}
    if max(kernel.dilation) > 1:
        values["dilations"] = kernel.dilation
    attributes = [helper.make_attribute(name, value) for name, value in values.items() if value]
    return stand_ins.seeded_layer(windows, attributes, min(layer.opset, NEWEST_RUNNABLE_OPSET))


def _with_and_without_zeros(flag: Flag, pool: Operation) -> tuple[Array, Array]:
    """A max pool's output with the Pad's zeros, and with cells that cannot win in their place."""

    def pooled(zeros: bool) -> Array:
        x = np.array(pool.input)
        for axis, (before, after) in enumerate(flag.zero_pads, 2):
            cells, fill = np.moveaxis(x, axis, 0), 0 if zeros else lowest(x.dtype)
            cells[: max(before, 0)] = cells[len(cells) - max(after, 0) :] = fill
        return single_layer.run(replace(pool, operands=(x,)))

    with_zeros, without = pooled(zeros=True), pooled(zeros=False)
    nothing_but_padding = without == lowest(without.dtype)
    return with_zeros, np.where(nothing_but_padding, with_zeros, without)


def _against_runtime(operation: Operation, by_the_text: Windows, pictures: bool) -> Confirmation:
    """Whether the installed onnxruntime, or onnx's inference, departs from the ONNX text."""
    as_stored = replace(operation, windows=None)
    try:
        ran = single_layer.run(as_stored)
    except CannotRun as error:
        return Confirmation("confirmed", note=str(error))
    if not by_the_text.fits:
        note = f"the text leaves no whole window; onnxruntime gives {spell(ran.shape)}"
        return Confirmation("confirmed", note=note)
    expected = single_layer.run(replace(operation, windows=by_the_text))
    result = _compare(expected, ran, channels_last=False, pictures=pictures)
    if result.status == "confirmed":
        return result
    inferred = single_layer.inferred_shape(as_stored)
    if inferred and inferred != ran.shape:
        note = f"onnx infers {spell(inferred)}; onnxruntime gives {spell(ran.shape)}"
        return Confirmation("confirmed", note=note)
    note = "the installed onnxruntime follows the text here; another release does not"
    return replace(result, note=note)


def _compare(ours: Array, theirs: Array, *, channels_last: bool, pictures: bool) -> Confirmation:
    heat = measures.heat_map(ours, theirs, channels_last) if pictures else None
    if ours.shape != theirs.shape:
        note = f"{spell(ours.shape)} becomes {spell(theirs.shape)}"
        return Confirmation("confirmed", note=note, heat_map=heat)
    gap = measures.gap(ours, theirs)
    return Confirmation(
        status="confirmed" if gap.changed else "not-reproduced",
        note=None if gap.changed else "these operands hide the difference; others will show it",
        max_abs_error=gap.largest,
        relative_error=gap.relative,
        changed_share=gap.changed,
        heat_map=heat,
    )
