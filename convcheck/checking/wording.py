"""What a finding about windows says."""

from __future__ import annotations

from convcheck import differences
from convcheck.checking.verdict import Port
from convcheck.geometry import Framework, Ints, Kernel, Kind, Padding, Windows
from convcheck.geometry.settings import settings
from convcheck.layers import place, spell
from convcheck.rules import RULES

_STORED_KINDS = {
    Kind.CONV: "conv",
    Kind.DECONV: "deconv",
    Kind.MAX: "max",
    Kind.AVERAGE: "average",
    Kind.NORM: "norm",
}


def geometry(kernel: Kernel, padding: Padding, sizes: Ints | None) -> str:
    """All that places a layer's windows. Baselines store this text, so it must not change."""
    stated = {"kernel": kernel.size, "stride": kernel.stride, "dilation": kernel.dilation}
    parts = [_STORED_KINDS[kernel.kind]]
    for name, value in (stated | settings(padding) | {"input": sizes}).items():
        if isinstance(value, tuple):
            if any(value):
                parts.append(f"{name}={spell(value)}")
        elif value and value != "NOTSET":
            parts.append(f"{name}={value}")
    return " ".join(parts)


def message(ours: Windows, port: Port, *, sized: bool) -> str:
    """What the port does otherwise. Unless `sized`, the input size is unknown."""
    subject = port.framework.title
    if port.windows is None:
        return f"{subject} has no {port.framework.lacks(ours)}."
    if isinstance(mode := settings(port.padding).get("padding"), str):
        subject += f"'s {mode}"
    return differences.sentence(ours, port.windows, port.rule, subject, sized=sized)


def advice(ours: Windows, port: Port, varying: Padding | None) -> str:
    """How to port the layer exactly. `varying` is its own padding, if its input size can change."""
    text = port.framework.advise(ours)
    if text is None:
        return RULES[port.rule or ""].remedy
    if varying is None or _holds_at_every_size(ours, port.framework, varying):
        return text
    return f"At this size: {text} For every size, use `convcheck fix`."


def _holds_at_every_size(ours: Windows, framework: Framework, padding: Padding) -> bool:
    """Advice does if the layer's pads never change and it rounds down, and it names no size."""
    kernel = ours.kernel
    others = [
        place(padding, kernel, tuple(n + step for n in ours.sizes))
        for step in range(max(kernel.stride))
    ]
    same_pads = all(
        b == b.padded(a.before, a.after).floored()
        for other in others
        for a, b in zip(ours.axes, other.axes, strict=True)
    )
    larger = place(padding, kernel, tuple(map(int.__add__, ours.sizes, kernel.stride)))
    return same_pads and framework.advise(larger) == framework.advise(ours)
