"""What a finding about windows says."""

from __future__ import annotations

from convcheck.geometry import Framework, Ints, Kernel, Kind, Padding, Windows
from convcheck.layers import place, spell
from convcheck.rules.registry import RULES
from convcheck.rules.verdict import Port


def settings(padding: Padding) -> dict[str, object]:
    return {name: value for name, value in vars(padding).items() if value is not None}


def _each(values: list[str]) -> str:
    """One value if all axes agree."""
    return values[0] if len(set(values)) == 1 else ", ".join(values)


def pads(layer: Windows) -> str:
    """The cells before and after on each axis; for a transposed convolution, those cropped."""
    if layer.kind is Kind.DECONV:
        crops = [(a.before, a.uncropped - a.before - a.output) for a in layer.axes]
        return _each(
            [f"{before}+{after if after >= 0 else f'({after})'}" for before, after in crops]
        )
    return _each([f"{axis.before}+{axis.after}" for axis in layer.axes])


def kernel_words(layer: Windows) -> str:
    kernel = layer.kernel
    stride, dilation = (
        _each(list(map(str, v))).replace(", ", "x") for v in (kernel.stride, kernel.dilation)
    )
    return f"{spell(kernel.size)}, stride {stride}" + f", dilation {dilation}" * layer.dilated


def geometry(kernel: Kernel, padding: Padding, sizes: Ints | None) -> str:
    """All that places a layer's windows. Baselines store this text, so it must not change."""
    stated = {"kernel": kernel.size, "stride": kernel.stride, "dilation": kernel.dilation}
    parts = [kernel.kind.name.lower()]
    for name, value in (stated | settings(padding) | {"input": sizes}).items():
        if isinstance(value, tuple):
            value = any(value) and spell(value)
        if value and value != "NOTSET":
            parts.append(f"{name}={value}")
    return " ".join(parts)


def message(ours: Windows, port: Port, *, sized: bool) -> str:
    title, theirs = port.framework.title, port.windows
    if theirs is None:
        return f"{title} has no {port.framework.lacks(ours)}."
    if isinstance(mode := settings(port.padding).get("padding"), str):
        title += f"'s {mode}"
    return change(ours, theirs, port.rule, title, sized=sized)


def change(
    ours: Windows, theirs: Windows, rule: str | None, title: str, *, sized: bool = True
) -> str:
    """What `title` does otherwise, as a sentence."""
    verb = "crops" if ours.kind is Kind.DECONV else "pads"
    sizes = f"{spell(theirs.outputs)} instead of {spell(ours.outputs)}" if sized else "another size"
    if rule == "average-divisor":
        counts = "counts" if theirs.counts_padding else "does not count"
        same_switch = ours.counts_padding == theirs.counts_padding
        how = (
            f"counts pads of {pads(theirs)}, not {pads(ours)},"
            if same_switch
            else f"{counts} the padding"
        )
        return f"{title} {how} in the divisor, so the border outputs change."
    if rule == "ceil-mode":
        way = "down" if theirs.outputs < ours.outputs else "up"
        return f"{title} rounds {way} and gives {sizes}."
    effect = (
        "the same shape holds other values"
        if theirs.outputs == ours.outputs
        else f"it gives {sizes}"
    )
    return f"{title} {verb} {pads(theirs)} instead of {pads(ours)}, so {effect}."


def advice(ours: Windows, port: Port, varying: Padding | None) -> str:
    """`varying` is the layer's own padding, if its input size can change."""
    text = port.framework.advise(ours)
    if text is None:
        return RULES[port.rule or ""].remedy
    if varying is None or _holds_at_every_size(ours, port.framework, varying):
        return text
    return f"At this size: {text} For every size, use `convcheck fix`."


def _holds_at_every_size(ours: Windows, framework: Framework, padding: Padding) -> bool:
    """Only for pads that never change and round down, and advice that names no size."""
    kernel = ours.kernel
    others = [
        place(padding, kernel, tuple(n + step for n in ours.sizes))
        for step in range(max(kernel.stride))
    ]
    plain = all(
        b == b.padded(a.before, a.after).floored()
        for other in others
        for a, b in zip(ours.axes, other.axes, strict=True)
    )
    larger = place(padding, kernel, tuple(map(int.__add__, ours.sizes, kernel.stride)))
    return plain and framework.advise(larger) == framework.advise(ours)
