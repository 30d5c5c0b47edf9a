"""One layer at one size, against every framework."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from convcheck import limits
from convcheck.frameworks import framework
from convcheck.geometry import Axis, Framework, Ints, Kernel, Kind, Padding, Windows, exact
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.geometry.windows import same_cells
from convcheck.layers import Layer, place
from convcheck.results import Severity


@dataclass(frozen=True)
class Panel:
    """The frameworks that judge, and how much each verdict weighs."""

    frameworks: tuple[Framework, ...]
    named: bool
    native: str | None = None

    @classmethod
    def of(cls, targets: Sequence[str], native: str | None = None) -> Panel:
        names = dict.fromkeys(targets or ["caffe", "tensorflow"])
        return cls(tuple(map(framework, names)), bool(targets), native)

    def severity(self, reader: Framework | None) -> Severity:
        return "warning" if reader and reader.name == "caffe" and not self.named else "error"

    def errors(self, verdict: Verdict) -> dict[Framework | None, str]:
        return {f: rule for f, rule in verdict.rules.items() if self.severity(f) == "error"}


class Port(NamedTuple):
    """A layer as one framework reads it."""

    framework: Framework
    padding: Padding
    windows: Windows | None  # None if the framework has no such layer
    rule: str | None


class Verdict(NamedTuple):
    windows: Windows
    ambiguity: str | None
    ports: tuple[Port, ...]
    rules: Mapping[Framework | None, str]  # what it is flagged for; None is the file itself


def difference(ours: Windows, theirs: Windows) -> str | None:
    """The rule that names how two sets of windows differ; None if they are exact."""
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
    return output in (axis.floored().output, axis.ceiled(clip=False).output)


@lru_cache(maxsize=2**16)
def judge(padding: Padding, kernel: Kernel, sizes: Ints, opset: int, panel: Panel) -> Verdict:
    windows = place(padding, kernel, sizes)
    ambiguity = disagreement(windows, padding, opset) if isinstance(padding, OnnxPadding) else None
    rules: dict[Framework | None, str] = {None: "runtime-dependent"} if ambiguity else {}
    readers = panel.frameworks if min(windows.outputs) > 0 else ()
    ports = tuple(_port(windows, padding, reader, panel) for reader in readers)
    rules |= {port.framework: port.rule for port in ports if port.rule}
    return Verdict(windows, ambiguity, ports, rules)


def verdict_at(
    layer: Layer, kernel: Kernel | None, sizes: Ints | None, panel: Panel
) -> Verdict | None:
    """With no sizes, the verdict that the layer gets at every size, if there is one."""
    if layer.padding is None or kernel is None:
        return None
    if sizes is None:
        return steady_verdict(layer.padding, kernel, layer.opset, panel)
    return judge(layer.padding, kernel, sizes, layer.opset, panel)


def _port(windows: Windows, written: Padding, reader: Framework, panel: Panel) -> Port:
    if reader.name == panel.native:
        return Port(reader, written, windows, None)
    padding = reader.read(windows)
    if reader.lacks(windows):
        if panel.severity(reader) == "error":
            return Port(reader, padding, None, "no-equivalent")
        # Caffe as a past source includes its forks, which pool in 3-D but do not dilate.
        if windows.dilated:
            return Port(reader, padding, None, None)
    ported = place(padding, windows.kernel, windows.sizes)
    return Port(reader, padding, ported, difference(windows, ported))


def _all_sizes(kernel: Kernel) -> list[Ints] | None:
    """Input sizes that stand for every size that holds the kernel; None if there are too many."""
    axes = [
        range(kernel.extent(axis), kernel.settled(axis) + stride)
        for axis, stride in enumerate(kernel.stride)
    ]
    return list(product(*axes)) if prod(map(len, axes)) <= limits.SIZE_CASES else None


@lru_cache(maxsize=2**10)
def steady_verdict(
    padding: Padding, kernel: Kernel, opset: int, panel: Panel, errors_only: bool = False
) -> Verdict | None:
    """The verdict at some roomy size, if the layer gets the same at every size."""
    sizes = _all_sizes(kernel)
    if sizes is None:
        return None
    seen = {
        tuple((panel.errors(verdict) if errors_only else verdict.rules).items())
        for verdict in (judge(padding, kernel, size, opset, panel) for size in sizes)
        if verdict.windows.fits
    }
    roomy = tuple(n + 4 * stride for n, stride in zip(sizes[-1], kernel.stride, strict=True))
    return judge(padding, kernel, roomy, opset, panel) if len(seen) == 1 else None
