"""The interface through which a framework, built in or plugged in, reads a layer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from itertools import product

from convcheck.geometry.windows import Ints, Padding, Windows, exact


class Framework(ABC):
    """A pure function from a layer to the windows that a direct port would use."""

    name: str  # as in --target
    title: str  # as in a sentence
    has_pad_layer = True
    pads_both_sides_alike = False

    @abstractmethod
    def read(self, layer: Windows) -> Padding:
        """The settings that a direct port of the layer gets."""

    def lacks(self, layer: Windows) -> str | None:
        """What the layer needs that this framework does not have, as in "dilated pooling"."""
        return None

    def advise(self, layer: Windows) -> str | None:
        """The exact port in this framework's own terms; None for general advice."""
        return None

    def windows(self, layer: Windows) -> Windows:
        return self.read(layer).windows(layer.kernel, layer.sizes)

    def reproduces(self, layer: Windows) -> bool:
        return not self.lacks(layer) and exact(layer, self.windows(layer))


def symmetric_pads(layer: Windows) -> list[Ints]:
    """Every choice of each axis's leading or trailing pad, the leading ones first."""
    sides = (dict.fromkeys((max(axis.before, 0), max(axis.after, 0))) for axis in layer.axes)
    return list(product(*sides))


def keeping_size(layer: Windows, options: Iterable[Padding]) -> Padding:
    """The first option that keeps the output size on as many axes as any does."""
    kernel, sizes, wanted = layer.kernel, layer.sizes, layer.outputs

    def axes_kept(option: Padding) -> int:
        outputs = zip(option.windows(kernel, sizes).outputs, wanted, strict=False)
        return sum(1 for ours, theirs in outputs if ours == theirs)

    return max(options, key=axes_kept)


def first_exact(layer: Windows, options: Iterable[Padding]) -> Padding | None:
    return next((o for o in options if exact(layer, o.windows(layer.kernel, layer.sizes))), None)
