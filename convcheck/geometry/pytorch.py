"""PyTorch: one pad for both sides, with switches for rounding, divisor and output padding."""

from __future__ import annotations

from dataclasses import dataclass

from convcheck.geometry.framework import Framework, first_exact, keeping_size, symmetric_pads
from convcheck.geometry.margins import input_margins, needs_rescaling, slices, transposed_starts
from convcheck.geometry.windows import Axis, Ints, Kernel, Kind, Padding, Windows


@dataclass(frozen=True)
class PyTorchPadding:
    """A PyTorch layer's arguments. None is one that this kind of layer does not take."""

    padding: Ints
    ceil_mode: bool | None = None
    count_include_pad: bool | None = None
    output_padding: Ints | None = None

    def windows(self, kernel: Kernel, sizes: Ints) -> Windows:
        extras = self.output_padding or (0,) * len(sizes)
        axes = (a.padded(p, p) for a, p in zip(kernel.over(sizes), self.padding, strict=True))
        placed = (self._place(kernel.kind, a, q) for a, q in zip(axes, extras, strict=True))
        return Windows(kernel.kind, tuple(placed), bool(self.count_include_pad))

    def _place(self, kind: Kind, axis: Axis, extra: int) -> Axis:
        if kind is Kind.DECONV:
            return axis.giving(axis.uncropped - 2 * axis.before + extra)
        return axis.ceiled(clip=True) if self.ceil_mode else axis.floored()


class PyTorch(Framework):
    """How a direct port to PyTorch reads a layer, and how to make the port exact."""

    name = "pytorch"
    title = "PyTorch"
    pads_both_sides_alike = True

    def read(self, layer: Windows) -> Padding:
        pads = _accepted_pads(layer) or symmetric_pads(layer)
        options = [option for pad in pads for option in _switches(layer, pad)]
        return first_exact(layer, options) or keeping_size(layer, options)

    def lacks(self, layer: Windows) -> str | None:
        if layer.dilated and layer.kind in (Kind.AVERAGE, Kind.NORM):
            return f"dilated {layer.kind}"
        return None if _accepted_pads(layer) else "pooling with a pad above half the kernel"

    def advise(self, layer: Windows) -> str | None:
        if layer.dilated and self.lacks(layer):
            return None
        margins = input_margins(layer)
        sides = tuple(max(cells, 0) for margin in reversed(margins) for cells in margin)
        fill = ", value=torch.finfo(x.dtype).min" if layer.kind is Kind.MAX else ""
        advice = f"x = F.pad(x, {sides}{fill}), then padding=0" if any(sides) else "padding=0"
        if layer.kind is Kind.DECONV:
            advice += f", then crop: y = y[:, :, {slices(layer, transposed_starts(layer))}]"
        if needs_rescaling(layer):
            advice += ", then divide by the same pool of a mask that is 1 over the counted cells"
        return advice + "."


def _accepted_pads(layer: Windows) -> list[Ints]:
    pads = symmetric_pads(layer)
    if not layer.kind.pools:
        return pads
    return [
        pad for pad in pads if all(2 * p <= k for p, k in zip(pad, layer.kernel.size, strict=True))
    ]


def _switches(layer: Windows, pad: Ints) -> list[PyTorchPadding]:
    if layer.kind is Kind.CONV:
        return [PyTorchPadding(pad)]
    if layer.kind is Kind.DECONV:
        extras = (
            min(max(a.output - a.uncropped + 2 * p, 0), max(a.stride, a.dilation) - 1)
            for a, p in zip(layer.axes, pad, strict=True)
        )
        return [PyTorchPadding(pad, output_padding=tuple(extras))]
    own = layer.counts_padding
    counting = [own, not own] if layer.kind is Kind.AVERAGE else [None]
    return [PyTorchPadding(pad, ceil, counts) for ceil in (False, True) for counts in counting]
