"""The interface through which a framework, built in or plugged in, reads a layer."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import cache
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


class _All(Framework):
    """Several frameworks, for a layer that is to be written once for all of them."""

    def __init__(self, members: Sequence[Framework]) -> None:
        self._members = members
        self.name = self.title = " and ".join(each.title for each in members)
        self.has_pad_layer = all(each.has_pad_layer for each in members)
        self.pads_both_sides_alike = all(each.pads_both_sides_alike for each in members)

    def read(self, layer: Windows) -> Padding:
        """As the first that misreads it does."""
        wrong = (each for each in self._members if not each.reproduces(layer))
        return next(wrong, self._members[0]).read(layer)

    def lacks(self, layer: Windows) -> str | None:
        return next(filter(None, (each.lacks(layer) for each in self._members)), None)


@cache
def all_of(frameworks: tuple[Framework, ...]) -> Framework | None:
    """One that reproduces only what each of them does; None if there are none."""
    return _All(frameworks) if frameworks[1:] else next(iter(frameworks), None)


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
