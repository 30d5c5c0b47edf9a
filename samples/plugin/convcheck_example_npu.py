"""An imaginary accelerator. It pads like SAME or not at all, and puts the odd cell first."""

from dataclasses import dataclass

from convcheck.geometry import Framework, Ints, Kernel, Kind, Windows


@dataclass(frozen=True)
class NpuPadding:
    pad: bool

    def windows(self, kernel: Kernel, sizes: Ints) -> Windows:
        axes = (
            axis.split(max(axis.same_total(), 0) if self.pad else 0, odd_first=True).floored()
            for axis in kernel.over(sizes)
        )
        return Windows(kernel.kind, tuple(axes))


class ExampleNpu(Framework):
    name = "example-npu"
    title = "Example NPU"

    def read(self, layer: Windows) -> NpuPadding:
        return NpuPadding(pad=layer.padded)

    def lacks(self, layer: Windows) -> str | None:
        return "transposed convolution" if layer.kind is Kind.DECONV else None
