"""The exact forms of a layer: ways to write its windows as nodes that cannot be misread.

Every candidate is tested with the same geometry that `check` uses, at every size that matters. To
add a form, give `Form` the step that it needs, yield it here, and write that step in layer.py.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from convcheck.geometry import Framework, Ints, Kernel, Kind, Windows, exact
from convcheck.geometry.margins import Pair, input_margins, needs_rescaling, over_pad
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.onnx_graph.builder import CannotWrite
from convcheck.onnx_graph.nodes import Node
from convcheck.onnx_graph.window_ops import CONTRIB_OPSET

Pairs = tuple[Pair, ...]  # cells at the start and at the end of each axis


@dataclass(frozen=True)
class Goal:
    """The windows that a layer must compute, and what its nodes must keep to."""

    cases: tuple[Windows, ...]  # at each input size that must be right
    opset: int
    target: Framework | None = None  # a framework that must read the nodes right as well
    may_crop: bool = True

    @classmethod
    def for_node(
        cls, node: Node, cases: Sequence[Windows], opset: int, target: Framework | None = None
    ) -> Goal:
        # A tensor that is added inside the node would not fit an output that is yet to be cropped.
        adds_a_tensor = node.op.endswith("FusedConv") and bool(node.input(3))
        return cls(
            cases=tuple(cases),
            opset=CONTRIB_OPSET if node.domain else opset,
            target=target,
            may_crop=not adds_a_tensor,
        )


@dataclass(frozen=True)
class Form:
    """Pad, cut, the layer itself, crop, rescale: in that order, and each only if needed."""

    goal: Goal
    kernel: Kernel
    padding: OnnxPadding
    pad: Pairs = ()
    cut: tuple[tuple[Pair, ...], ...] = ()  # for each axis, by input size modulo the stride
    unrolled: bool = False  # the kernel's taps become slices, and the layer keeps only its stride
    crop: Pairs = ()
    rescale: bool = False


def forms(goal: Goal) -> Iterator[Form]:
    """Every form that meets the goal, the simplest first. The caller chooses."""
    if any(min(case.outputs) <= 0 for case in goal.cases):
        return
    seen = set()
    for form in _Search(goal).candidates():
        if form not in seen and (goal.may_crop or not form.crop):
            seen.add(form)
            yield form


@lru_cache(maxsize=2**10)
def simplest_form(goal: Goal) -> Form:
    """The usual choice among `forms`. Raises CannotWrite, with the reason, if there is none."""
    if form := next(forms(goal), None):
        return form
    if any(min(case.outputs) <= 0 for case in goal.cases):
        raise CannotWrite("its output is empty")
    lack = goal.target and goal.target.lacks(goal.cases[0])
    raise CannotWrite(f"the target has no {lack}" if lack else "no form of it is safe")


class _Search:
    """Each method that yields forms tries one family of them."""

    def __init__(self, goal: Goal) -> None:
        self.goal, self.cases, self.opset, self.target = goal, goal.cases, goal.opset, goal.target
        self.kernel = goal.cases[0].kernel

    def candidates(self) -> Iterator[Form]:
        yield from self._native()
        if (
            self.target
            and self.target.pads_both_sides_alike
            and self.kernel.kind is not Kind.DECONV
        ):
            yield from self._over_padded()
        if self.kernel.kind is Kind.DECONV:
            yield from self._uncropped()
            return
        yield from self._unpadded(self.kernel)
        if self.kernel.kind in (Kind.MAX, Kind.AVERAGE):
            ones = (1,) * len(self.kernel.size)
            yield from self._unpadded(self.kernel._replace(size=ones, dilation=ones))

    def _safe(self, windows: Windows, padding: OnnxPadding) -> bool:
        if not windows.fits or disagreement(windows, padding, self.opset):
            return False
        if self.target is None:
            return True
        # Converters to SAME-padded frameworks fill a max pool's pads with zeros.
        if windows.kind is Kind.MAX and windows.padded and not self.target.pads_both_sides_alike:
            return False
        return self.target.reproduces(windows)

    def _by_axis(self, values: Iterator[Ints]) -> Ints:
        """The largest over the cases, and at least zero."""
        return tuple(max(0, *axis) for axis in zip(*values, strict=True))

    def _native(self) -> Iterator[Form]:
        first = self.cases[0]
        before = tuple(max(0, axis.before) for axis in first.axes)
        if first.kind is Kind.DECONV:
            spare = [axis.uncropped - axis.before - axis.output for axis in first.axes]
            extra = tuple(max(0, -cells) for cells in spare)
            options = [OnnxPadding(before + tuple(max(0, n) for n in spare), output_padding=extra)]
        else:
            declared = tuple(max(0, axis.after) for axis in first.axes)
            reached = self._by_axis(tuple(a.overhang for a in case.axes) for case in self.cases)
            options = [
                OnnxPadding(before + after, count_include_pad=counts)
                for after in (declared, reached)
                for counts in dict.fromkeys([first.counts_padding, False])
            ]
        for padding in options:
            written = ((case, padding.windows(self.kernel, case.sizes)) for case in self.cases)
            if all(exact(case, ours) and self._safe(ours, padding) for case, ours in written):
                yield Form(self.goal, self.kernel, padding)

    def _over_padded(self) -> Iterator[Form]:
        pads = self._by_axis(tuple(map(over_pad, case.axes)) for case in self.cases)
        has_ceil_mode = self.kernel.kind in (Kind.MAX, Kind.AVERAGE) and self.opset >= 10
        for ceil in [False, True] if has_ceil_mode else [False]:
            for counts in [True, False] if self.kernel.kind is Kind.AVERAGE else [False]:
                padding = OnnxPadding(pads * 2, ceil_mode=ceil, count_include_pad=counts)
                crops = {self._crop(case, padding) for case in self.cases}
                if len(crops) == 1 and (crop := crops.pop()):
                    yield Form(self.goal, self.kernel, padding, crop=_if_any(crop))

    def _crop(self, case: Windows, padding: OnnxPadding) -> Pairs | None:
        """What to crop from a layer with more windows, if that leaves the wanted ones."""
        ours = padding.windows(self.kernel, case.sizes)
        crop, kept = [], []
        for wanted, axis in zip(case.axes, ours.axes, strict=True):
            start = (axis.before - wanted.before) // axis.stride
            crop.append((start, axis.output - start - wanted.output))
            kept.append(
                axis._replace(before=axis.before - start * axis.stride, output=wanted.output)
            )
        fine = min(map(min, crop)) >= 0 and exact(case, ours._replace(axes=tuple(kept)))
        return tuple(crop) if fine and self._safe(ours, padding) else None

    def _unpadded(self, kernel: Kernel) -> Iterator[Form]:
        form = Form(self.goal, kernel, OnnxPadding(), unrolled=kernel != self.kernel)
        form = replace(form, rescale=any(map(needs_rescaling, self.cases)))
        before = self._by_axis(tuple(a.before for a in case.axes) for case in self.cases)
        usual = self._by_axis(tuple(m[1] for m in input_margins(case)) for case in self.cases)
        least = self._by_axis(tuple(a.overhang for a in case.axes) for case in self.cases)
        # The end needs no cut if the layer rounds the spare cells away by itself.
        for after, cut_end in ((usual, False), (least, False), (least, True)):
            pad = tuple(zip(before, after, strict=True))
            cuts: list[dict[int, Pair]] = [{} for _ in pad]
            if all(self._cuts_to_fit(case, kernel, pad, cut_end, cuts) for case in self.cases):
                tables = tuple(map(_table, cuts, kernel.stride))
                yield replace(form, pad=_if_any(pad), cut=tables)

    def _cuts_to_fit(
        self, case: Windows, kernel: Kernel, pad: Pairs, cut_end: bool, cuts: list[dict[int, Pair]]
    ) -> bool:
        sizes = []
        for i, (axis, (before, after)) in enumerate(zip(case.axes, pad, strict=True)):
            cut = (before - axis.before, after - axis.overhang if cut_end else 0)
            if cuts[i].setdefault(axis.size % axis.stride, cut) != cut:
                return False
            sizes.append(axis.size + before + after - sum(cut) - axis.extent + kernel.extent(i))
        ours = OnnxPadding().windows(kernel, tuple(sizes))
        return ours.outputs == case.outputs and self._safe(ours, OnnxPadding())

    def _uncropped(self) -> Iterator[Form]:
        first = self.cases[0]
        pad = input_margins(first)
        # Keras rounds an uncropped output up to a multiple of the stride; others do not.
        for extra in ([0] * len(pad), [max(0, a.stride - a.extent) for a in first.axes]):
            padding = OnnxPadding(output_padding=tuple(extra))
            crops = set()
            for case in self.cases:
                sizes = tuple(n + sum(cells) for n, cells in zip(case.sizes, pad, strict=True))
                ours = padding.windows(self.kernel, sizes)
                starts = [a.before + m[0] * a.stride for a, m in zip(case.axes, pad, strict=True)]
                ends = (
                    n - s - m for n, s, m in zip(ours.outputs, starts, case.outputs, strict=True)
                )
                crops.add(
                    tuple(zip(starts, ends, strict=True)) if self._safe(ours, padding) else ()
                )
            if len(crops) == 1 and (crop := crops.pop()):
                yield Form(self.goal, self.kernel, padding, pad=_if_any(pad), crop=_if_any(crop))


def _if_any(pairs: Pairs) -> Pairs:
    return pairs if any(map(any, pairs)) else ()


def _table(cuts: dict[int, Pair], stride: int) -> tuple[Pair, ...]:
    some = next(iter(cuts.values()))
    if len(set(cuts.values())) == 1:
        return (some,)
    return tuple(cuts.get(residue, some) for residue in range(stride))
