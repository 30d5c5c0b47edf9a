"""How two placements of one kernel differ: the rule that names it, and a sentence that says it."""

from __future__ import annotations

from convcheck.geometry import Axis, Kind, Windows, exact
from convcheck.geometry.windows import same_cells
from convcheck.layers import spell


def rule_for(ours: Windows, theirs: Windows) -> str | None:
    """The rule that names how two sets of windows differ; None if they compute the same."""
    if exact(ours, theirs):
        return None
    if ours.kind is Kind.DECONV:
        return "deconv-crop"
    if ours.outputs == theirs.outputs:
        return "average-divisor" if same_cells(ours, theirs) else "asymmetric-padding"
    resized = [(a, b) for a, b in zip(ours.axes, theirs.axes, strict=True) if a.output != b.output]
    if ours.kind.pools and all(
        _rounds_to(b, a.output) or _rounds_to(a, b.output) for a, b in resized
    ):
        return "ceil-mode"
    return "asymmetric-padding" if any(a.before != a.after for a, _ in resized) else "output-size"


def _rounds_to(axis: Axis, output: int) -> bool:
    """Whether rounding the other way would give the axis this output size."""
    return output in (axis.floored().output, axis.ceiled(clip=False).output)


def sentence(
    ours: Windows, theirs: Windows, rule: str | None, subject: str, *, sized: bool = True
) -> str:
    """What `subject` does otherwise. It names output sizes only if the layer is `sized`."""
    sizes = f"{spell(theirs.outputs)} instead of {spell(ours.outputs)}" if sized else "another size"
    if rule == "average-divisor":
        if ours.counts_padding == theirs.counts_padding:
            how = f"counts pads of {pads(theirs)}, not {pads(ours)},"
        else:
            how = "counts the padding" if theirs.counts_padding else "does not count the padding"
        return f"{subject} {how} in the divisor, so the border outputs change."
    if rule == "ceil-mode":
        way = "down" if theirs.outputs < ours.outputs else "up"
        return f"{subject} rounds {way} and gives {sizes}."
    verb = "crops" if ours.kind is Kind.DECONV else "pads"
    same_shape = theirs.outputs == ours.outputs
    effect = "the same shape holds other values" if same_shape else f"it gives {sizes}"
    return f"{subject} {verb} {pads(theirs)} instead of {pads(ours)}, so {effect}."


def pads(layer: Windows) -> str:
    """The cells before and after on each axis; for a transposed convolution, those cropped."""
    if layer.kind is not Kind.DECONV:
        return _for_each_axis([f"{axis.before}+{axis.after}" for axis in layer.axes], ", ")
    crops = []
    for axis in layer.axes:
        after = axis.uncropped - axis.before - axis.output
        crops.append(f"{axis.before}+{after}" if after >= 0 else f"{axis.before}+({after})")
    return _for_each_axis(crops, ", ")


def kernel_words(layer: Windows) -> str:
    """Such as "7x7, stride 2"."""
    kernel = layer.kernel
    words = f"{spell(kernel.size)}, stride {_for_each_axis(list(map(str, kernel.stride)), 'x')}"
    if layer.dilated:
        words += f", dilation {_for_each_axis(list(map(str, kernel.dilation)), 'x')}"
    return words


def _for_each_axis(values: list[str], separator: str) -> str:
    """One value if all axes agree, and otherwise each of them."""
    return values[0] if len(set(values)) == 1 else separator.join(values)
