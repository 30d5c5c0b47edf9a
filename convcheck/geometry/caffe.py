"""Caffe: one pad for both sides; convolution rounds down and pooling rounds up."""

from __future__ import annotations

from dataclasses import dataclass

from convcheck.geometry.framework import Framework, first_exact, keeping_size, symmetric_pads
from convcheck.geometry.margins import input_margins, over_pad, slices, transposed_starts
from convcheck.geometry.windows import Axis, Ints, Kernel, Kind, Padding, Windows


@dataclass(frozen=True)
class CaffePadding:
    """A Caffe layer's `pad` on each axis, and how a pool rounds."""

    pad: Ints
    round_mode: str = "CEIL"  # of pools; Caffe 1.0 has no other

    def windows(self, kernel: Kernel, sizes: Ints) -> Windows:
        axes = (axis.padded(p, p) for axis, p in zip(kernel.over(sizes), self.pad, strict=True))
        placed = tuple([self._place(kernel.kind, axis) for axis in axes])
        return Windows(kernel.kind, placed, counts_padding=kernel.kind is Kind.AVERAGE)

    def _place(self, kind: Kind, axis: Axis) -> Axis:
        if kind is Kind.DECONV:
            return axis.giving(axis.uncropped - 2 * axis.before)
        if kind is Kind.CONV:
            return axis.truncated()
        # A pad on any axis turns clipping on for all of them.
        return axis.ceiled(clip=any(self.pad)) if self.round_mode == "CEIL" else axis.floored()


class Caffe(Framework):
    """How a direct port to Caffe reads a layer, and how to make the port exact."""

    name = "caffe"
    title = "Caffe"
    has_pad_layer = False
    pads_both_sides_alike = True

    def read(self, layer: Windows) -> Padding:
        return keeping_size(layer, map(CaffePadding, symmetric_pads(layer)))

    def lacks(self, layer: Windows) -> str | None:
        if not layer.kind.pools:
            return None
        if layer.dilated:
            return "dilated pooling"
        if len(layer.axes) > 2:
            return "pooling over more than two axes"
        if any(axis.before >= axis.kernel for axis in self.windows(layer).axes):
            return "pooling with a pad as large as the kernel"
        return None

    def advise(self, layer: Windows) -> str | None:
        if self.lacks(layer):
            return None
        if first_exact(layer, [CaffePadding(pad, "FLOOR") for pad in symmetric_pads(layer)]):
            crop = slices(layer, [0] * len(layer.axes))
            return (
                f"Set round_mode: FLOOR; in Caffe 1.0, which lacks it, crop the output to [{crop}]."
            )
        if layer.kind is Kind.AVERAGE and not layer.counts_padding:
            return "Caffe always counts the pad: rescale the border outputs by kernel / cells read."
        if layer.kind is Kind.DECONV:
            if any(map(any, input_margins(layer))):
                return None
            return (
                f"Set pad: 0, then crop the output to [{slices(layer, transposed_starts(layer))}]."
            )
        pads = [over_pad(axis) for axis in layer.axes]
        if layer.kind.pools and any(p >= a.kernel for p, a in zip(pads, layer.axes, strict=True)):
            return None
        crop = slices(layer, ((over_pad(a) - a.before) // a.stride for a in layer.axes))
        names = ["pad_h", "pad_w"] if len(pads) == 2 else ["pad"] * len(pads)
        fields = " ".join(f"{name}: {pad}" for name, pad in zip(names, pads, strict=True))
        return f"Set {fields}, then crop the output to [{crop}]."
