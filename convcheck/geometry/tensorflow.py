"""TensorFlow, Keras and LiteRT: VALID or SAME, with the odd cell last."""

from __future__ import annotations

from dataclasses import dataclass

from convcheck.geometry.framework import Framework, first_exact
from convcheck.geometry.margins import input_margins, needs_rescaling, slices, transposed_starts
from convcheck.geometry.windows import Axis, Ints, Kernel, Kind, Windows


@dataclass(frozen=True)
class TensorFlowPadding:
    """A layer's `padding` argument: "SAME" or "VALID"."""

    padding: str
    output_size: Ints | None = None  # of a transposed convolution; None is Keras's default

    def windows(self, kernel: Kernel, sizes: Ints) -> Windows:
        if kernel.kind is not Kind.DECONV:
            return Windows(kernel.kind, tuple(map(self._forward, kernel.over(sizes))))
        outputs = self.output_size or tuple(map(self._keras_size, kernel.over(sizes)))
        # The crop is what the forward convolution would pad at the output size.
        forward = map(self._forward, kernel.over(outputs))
        axes = (a._replace(size=n, output=a.size) for a, n in zip(forward, sizes, strict=True))
        return Windows(kernel.kind, tuple(axes))

    def _forward(self, axis: Axis) -> Axis:
        if self.padding == "SAME":
            return axis.split(max(axis.same_total(), 0)).floored()
        return axis.giving(max(0, axis.floored().output))

    def _keras_size(self, axis: Axis) -> int:
        spill = max(axis.extent - axis.stride, 0) if self.padding == "VALID" else 0
        return axis.size * axis.stride + spill


VALID, SAME = TensorFlowPadding("VALID"), TensorFlowPadding("SAME")


@dataclass(frozen=True)
class MediaPipePadding:
    """MediaPipe's transposed convolution: TensorFlow's windows, at an output size of its own."""

    padding: str

    def windows(self, kernel: Kernel, sizes: Ints) -> Windows:
        outputs = tuple(axis.uncropped - self._crop(axis) for axis in kernel.over(sizes))
        return TensorFlowPadding(self.padding, outputs).windows(kernel, sizes)

    def _crop(self, axis: Axis) -> int:
        # What a forward convolution would pad at the input's size. TensorFlow uses the output's.
        return max(axis.same_total(), 0) if self.padding == "SAME" else 0


class TensorFlow(Framework):
    """How a direct port to TensorFlow reads a layer, and how to make the port exact."""

    name = "tensorflow"
    title = "TensorFlow"

    def read(self, layer: Windows) -> TensorFlowPadding:
        return VALID if not layer.padded or first_exact(layer, [VALID]) else SAME

    def lacks(self, layer: Windows) -> str | None:
        # Only tf.nn.pool dilates, and it takes neither strides nor SAME with that.
        if layer.kind.pools and layer.dilated:
            plain = max(layer.kernel.stride) == 1 and first_exact(layer, [VALID])
            return None if plain else "dilated pooling with a stride or padding"
        return None

    def advise(self, layer: Windows) -> str | None:
        """For Keras's layers, whose pools take `padding` only in lower case."""
        if self.lacks(layer):
            return None
        kernel = layer.kernel
        # Keras refuses a stride together with a dilation.
        subsampled = kernel.kind is Kind.CONV and min(max(kernel.stride), max(kernel.dilation)) > 1
        if first_exact(layer, [SAME]) and not subsampled:
            return 'padding="same" is exact here; use it instead of "valid".'
        if layer.kind is Kind.DECONV:
            return _transposed_port(layer)
        margins = [(before, max(after, 0)) for before, after in input_margins(layer)]
        fill = ', constant_values=float("-inf")' if layer.kind is Kind.MAX else ""
        advice = f'{_pad(margins, fill)}, then padding="valid"'
        if subsampled:
            steps = ", ".join(f"::{stride}" for stride in kernel.stride)
            advice += f" with strides=1, then crop: y = y[:, {steps}, :]"
        if needs_rescaling(layer):
            counted = "the padded input" if layer.counts_padding else "the input"
            advice += f", then divide by the same pool of a mask that is 1 over {counted}"
        return advice + "."


def _pad(margins: list[tuple[int, int]], fill: str = "") -> str:
    """Unlike tf.pad, keras.ops.pad takes both Keras's symbolic tensors and TensorFlow's."""
    return f"x = keras.ops.pad(x, {[[0, 0], *map(list, margins), [0, 0]]}{fill})"


def _transposed_port(layer: Windows) -> str:
    """A crop, because Keras's layers take no output shape."""
    margins = list(input_margins(layer))
    crop = slices(layer, transposed_starts(layer))
    pad = f"{_pad(margins)}, then " if any(map(any, margins)) else ""
    return f'{pad}padding="valid", then crop: y = y[:, {crop}, :].'
