"""The exact forms of a layer: ways to write its windows as nodes that cannot be misread.

Every candidate is tested with the same geometry that `check` uses, at every size that matters. To
add a form, give `Form` the step that it needs, yield it here, and write that step in layer.py.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product

from convcheck.geometry import Ints, Kernel, Kind, Windows, exact
from convcheck.geometry.margins import Pair, input_margins, needs_rescaling, over_pad
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.onnx_graph.builder import CannotWrite
from convcheck.onnx_graph.rewrite.form import Form, Goal, Padder, Pairs, Rescaler

_STEPS_OPSET = 10  # from which a Slice has a step


def forms(goal: Goal) -> Iterator[Form]:
    """Every form that meets the goal, the cheapest first. The caller chooses."""
    if any(min(case.outputs) <= 0 for case in goal.cases):
        return
    goals = [goal]
    if goal.is_plain and len(goal.kernel.size) == 1:
        goals.append(goal.in_two_dimensions())
    elif goal.is_plain and goal.kernel.kind is Kind.DECONV and goal.input_shape:
        goals.append(goal.as_plain_convolution())
    seen = set()
    for form in (x for each in goals for x in _Search(each).candidates()):
        if form not in seen and (goal.may_crop or not form.crop):
            seen.add(form)
            yield form


@lru_cache(maxsize=2**10)  # a model repeats a few layers many times
def simplest_form(goal: Goal) -> Form:
    """The usual choice among `forms`. Raises CannotWrite, with the reason, if there is none."""
    if form := next(forms(goal), None):
        return form
    if any(min(case.outputs) <= 0 for case in goal.cases):
        raise CannotWrite("its output is empty")
    lack = goal.target and goal.target.lacks(goal.cases[0])
    raise CannotWrite(f"the target has no {lack}" if lack else "no form of it is safe")


class _Search:
    """Looks for one goal's forms. Each method that yields forms tries one family of them."""

    def __init__(self, goal: Goal) -> None:
        self.goal, self.cases, self.opset, self.target = goal, goal.cases, goal.opset, goal.target
        self.kernel = goal.cases[0].kernel

    def candidates(self) -> Iterator[Form]:
        """The forms of every family, the cheapest first, some of them twice."""
        for form in self._geometries():
            padders = self._padders(form) if form.pad else [form.padder]
            rescalers = self._rescalers() if form.rescale else [None]
            for rescaler, padder in product(rescalers, padders):
                yield replace(form, padder=padder, rescale=rescaler)

    def _geometries(self) -> Iterator[Form]:
        kernel, goal = self.kernel, self.goal
        ones = (1,) * len(kernel.size)
        extents = tuple(map(kernel.extent, range(len(ones))))
        dense = kernel._replace(size=extents, dilation=ones)
        yield from self._attributes_only()
        if kernel.kind is Kind.DECONV:
            yield from self._uncropped(kernel)
            yield from self._uncropped(dense) if goal.is_plain else ()
            return
        if self.target and self.target.pads_both_sides_alike:
            yield from self._over_padded()
        yield from self._unpadded(kernel)
        if self.target is None:
            yield from (form for form in self._over_padded() if form.crop)
        if goal.is_plain and goal.channels and kernel.kind is not Kind.MAX:
            yield from self._unpadded(dense._replace(kind=Kind.CONV))
        if kernel.kind in (Kind.MAX, Kind.AVERAGE) or (goal.is_plain and kernel.kind.pools):
            for form in self._unpadded(kernel._replace(size=ones, dilation=ones)):
                yield form
                if self.target is None and self.opset >= _STEPS_OPSET:
                    yield replace(form, unrolled=True, strided_slices=True)

    def _padders(self, form: Form) -> list[Padder]:
        """A target with no Pad has no constant tensors either."""
        if self.target and not self.target.has_pad_layer:
            return [Padder.SLICES]
        constants = [Padder.CONSTANTS] if self.goal.is_plain and self.goal.input_shape else []
        return [*([] if self._harmed_by_folding(form) else [Padder.PAD]), *constants, Padder.SLICES]

    def _harmed_by_folding(self, form: Form) -> bool:
        """Whether an optimiser that moves the Pad into the layer leaves one that is misread."""
        if self.target is None or form.unrolled or form.kernel.kind is Kind.DECONV:
            return False
        before, after = zip(*form.pad, strict=True)
        if form.kernel.kind is not Kind.MAX and len(form.pad) == 1 and before != after:
            return self.goal.is_plain  # onnx2tf reads the pads [a, b] of one axis as [b, b]
        if form.kernel.kind is not Kind.AVERAGE:
            return False
        folded = OnnxPadding(pads=before + after, count_include_pad=True)
        windows = (folded.windows(form.kernel, case.sizes) for case in self.cases)
        return any(disagreement(each, folded, self.opset) for each in windows)

    def _rescalers(self) -> list[Rescaler]:
        if len(self.cases) > 1:
            return [Rescaler.MASK]
        maps = [Rescaler.MAP, *([Rescaler.FULL_MAP] if self.goal.channels else [])]
        has_constants = self.goal.is_plain and (self.target is None or self.target.has_pad_layer)
        return [*maps, Rescaler.STRIPS] if has_constants else [Rescaler.STRIPS]

    def _cannot_be_misread(self, windows: Windows, padding: OnnxPadding) -> bool:
        """Whether every runtime, and the target, computes these windows from these attributes."""
        if not windows.fits or disagreement(windows, padding, self.opset):
            return False
        if self.target is None:
            return True
        # Converters to SAME-padded frameworks fill a max pool's pads with zeros.
        if windows.kind is Kind.MAX and windows.padded and not self.target.pads_both_sides_alike:
            return False
        # Converters that go through PyTorch's layers have no average with unequal pads.
        uneven = any(axis.before != axis.after for axis in windows.axes)
        if windows.kind is Kind.AVERAGE and uneven and self.goal.is_plain:
            return False
        return self.target.reproduces(windows)

    def _largest(self, values_of: Callable[[Windows], Iterable[int]]) -> Ints:
        """For each axis, the largest of some value over the cases, and at least zero."""
        return tuple(max(0, *axis) for axis in zip(*map(values_of, self.cases), strict=True))

    def _attributes_only(self) -> Iterator[Form]:
        """The layer's node alone, with explicit pads."""
        for padding in self._explicit_paddings():
            written = ((case, padding.windows(self.kernel, case.sizes)) for case in self.cases)
            if all(
                exact(case, ours) and self._cannot_be_misread(ours, padding)
                for case, ours in written
            ):
                yield Form(goal=self.goal, kernel=self.kernel, padding=padding)

    def _explicit_paddings(self) -> list[OnnxPadding]:
        """Attributes that might give the windows with neither auto_pad nor ceil_mode."""
        first = self.cases[0]
        before = tuple(max(0, axis.before) for axis in first.axes)
        if first.kind is Kind.DECONV:
            spare = [axis.uncropped - axis.before - axis.output for axis in first.axes]
            after = tuple(max(0, cells) for cells in spare)
            missing = tuple(max(0, -cells) for cells in spare)
            return [OnnxPadding(pads=before + after, output_padding=missing)]
        declared = tuple(max(0, axis.after) for axis in first.axes)
        reached = self._largest(lambda case: (axis.overhang for axis in case.axes))
        return [
            OnnxPadding(pads=before + after, count_include_pad=counts)
            for after in (declared, reached)
            for counts in dict.fromkeys([first.counts_padding, False])
        ]

    def _over_padded(self) -> Iterator[Form]:
        """One pad for both sides that gives too many windows, and then a crop."""
        pads = self._largest(lambda case: map(over_pad, case.axes))
        has_ceil_mode = self.kernel.kind in (Kind.MAX, Kind.AVERAGE) and self.opset >= 10
        ceil_modes = [False, True] if has_ceil_mode else [False]
        countings = [True, False] if self.kernel.kind is Kind.AVERAGE else [False]
        for ceil_mode, counts in product(ceil_modes, countings):
            padding = OnnxPadding(pads=pads + pads, ceil_mode=ceil_mode, count_include_pad=counts)
            if crop := _shared({self._crop(case, padding) for case in self.cases}):
                yield Form(
                    goal=self.goal, kernel=self.kernel, padding=padding, crop=_unless_zero(crop)
                )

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
        return tuple(crop) if fine and self._cannot_be_misread(ours, padding) else None

    def _unpadded(self, kernel: Kernel) -> Iterator[Form]:
        """Padding in nodes of its own, before a layer with none. Another kernel is unrolled."""
        rescale = any(map(needs_rescaling, self.cases))
        before = self._largest(lambda case: (axis.before for axis in case.axes))
        usual = self._largest(lambda case: (after for _, after in input_margins(case)))
        least = self._largest(lambda case: (axis.overhang for axis in case.axes))
        # The end needs no cut if the layer rounds the spare cells away by itself.
        for after, cut_end in ((usual, False), (least, False), (least, True)):
            pad = tuple(zip(before, after, strict=True))
            if (cut := self._cuts(kernel, pad, cut_end=cut_end)) is not None:
                yield Form(
                    goal=self.goal,
                    kernel=kernel,
                    padding=OnnxPadding(),
                    pad=_unless_zero(pad),
                    cut=cut,
                    unrolled=kernel != self.kernel and kernel.kind.pools,
                    rescale=Rescaler.STRIPS if rescale else None,
                )

    def _cuts(self, kernel: Kernel, pad: Pairs, *, cut_end: bool) -> tuple[Pairs, ...] | None:
        """What to cut again from a pad that is wide enough for every case; None if nothing does."""
        by_residue: list[dict[int, Pair]] = [{} for _ in pad]
        for case in self.cases:
            sizes = []
            for i, (axis, (before, after)) in enumerate(zip(case.axes, pad, strict=True)):
                cut = (before - axis.before, after - axis.overhang if cut_end else 0)
                if by_residue[i].setdefault(axis.size % axis.stride, cut) != cut:
                    return None
                lost_to_unrolling = axis.extent - kernel.extent(i)
                sizes.append(axis.size + before + after - sum(cut) - lost_to_unrolling)
            ours = OnnxPadding().windows(kernel, tuple(sizes))
            if ours.outputs != case.outputs or not self._cannot_be_misread(ours, OnnxPadding()):
                return None
        return tuple(map(_cut_table, by_residue, kernel.stride))

    def _uncropped(self, kernel: Kernel) -> Iterator[Form]:
        """A transposed convolution with no pads, and then a crop."""
        first = self.cases[0]
        pad = input_margins(first)
        # Keras rounds an uncropped output up to a multiple of the stride; others do not.
        rounded_up = tuple(max(0, axis.stride - axis.extent) for axis in first.axes)
        for extra in ((0,) * len(pad), rounded_up):
            padding = OnnxPadding(output_padding=extra)
            crops = {self._transposed_crop(case, kernel, padding, pad) for case in self.cases}
            if crop := _shared(crops):
                yield Form(
                    goal=self.goal,
                    kernel=kernel,
                    padding=padding,
                    pad=_unless_zero(pad),
                    crop=_unless_zero(crop),
                )

    def _transposed_crop(
        self, case: Windows, kernel: Kernel, padding: OnnxPadding, pad: Pairs
    ) -> Pairs | None:
        """What to crop from a transposed convolution of the padded input, if it is safe."""
        sizes = tuple(size + sum(cells) for size, cells in zip(case.sizes, pad, strict=True))
        ours = padding.windows(kernel, sizes)
        if not self._cannot_be_misread(ours, padding):
            return None
        crop = []
        for wanted, (before, _), output in zip(case.axes, pad, ours.outputs, strict=True):
            start = wanted.before + before * wanted.stride
            crop.append((start, output - start - wanted.output))
        return tuple(crop)


def _shared(crops: set[Pairs | None]) -> Pairs | None:
    """The crop that every case needs, if they all need the same."""
    return next(iter(crops)) if len(crops) == 1 else None


def _unless_zero(pairs: Pairs) -> Pairs:
    """The pairs, or none if they would change nothing."""
    return pairs if any(map(any, pairs)) else ()


def _cut_table(cuts: dict[int, Pair], stride: int) -> tuple[Pair, ...]:
    """One axis's cut for each input size modulo the stride, or a single cut if all agree."""
    some = next(iter(cuts.values()))
    if len(set(cuts.values())) == 1:
        return (some,)
    return tuple(cuts.get(residue, some) for residue in range(stride))
