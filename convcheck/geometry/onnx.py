"""ONNX as written: the operator text of opset 22."""

from __future__ import annotations

from dataclasses import dataclass

from convcheck.geometry.windows import Axis, Ints, Kernel, Kind, Windows


@dataclass(frozen=True)
class OnnxPadding:
    """A node's attributes. An empty tuple is an attribute that is not set."""

    pads: Ints = ()
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False
    count_include_pad: bool = False
    output_padding: Ints = ()
    output_shape: Ints = ()

    @property
    def same(self) -> bool:
        return self.auto_pad in ("SAME_UPPER", "SAME_LOWER")

    def windows(self, kernel: Kernel, sizes: Ints) -> Windows:
        rank = len(sizes)
        pads = self.pads if self.pads and self.auto_pad == "NOTSET" else (0,) * (2 * rank)
        axes = []
        for i, bare in enumerate(kernel.over(sizes)):
            axis = bare.padded(pads[i], pads[rank + i])
            axes.append(self._crop(axis, i) if kernel.kind is Kind.DECONV else self._slide(axis))
        if kernel.kind.pools:
            # Where the text leaves no window, go on with the one that runtimes compute.
            axes = [a if a.output > 0 else a.truncated() for a in axes]
        return Windows(kernel.kind, tuple(axes), self.count_include_pad)

    def _slide(self, axis: Axis) -> Axis:
        if self.same:
            total = max(axis.same_total(), 0)
            return axis.split(total, odd_first=self.auto_pad == "SAME_LOWER").floored()
        if self.ceil_mode and self.auto_pad == "NOTSET":
            return axis.ceiled(clip=True)
        return axis.floored()

    def _crop(self, axis: Axis, i: int) -> Axis:
        full = axis.uncropped + (self.output_padding[i] if self.output_padding else 0)
        if not (self.output_shape or self.same):
            return axis.giving(full - axis.before - axis.after)
        output = self.output_shape[i] if self.output_shape else axis.size * axis.stride
        total = max(full - output, 0)
        return axis.split(total, odd_first=self.auto_pad != "SAME_UPPER").giving(output)
