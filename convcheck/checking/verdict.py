"""One layer at one size, as each target would read it."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from convcheck import differences, limits
from convcheck.checking.targets import Targets
from convcheck.geometry import Framework, Ints, Kernel, Padding, Windows
from convcheck.geometry.onnx import OnnxPadding
from convcheck.geometry.onnx_runtimes import disagreement
from convcheck.layers import WindowLayer, place

Rules = Mapping[Framework | None, str]  # what a layer is flagged for; None is the file itself


class Port(NamedTuple):
    """A layer as one framework reads it."""

    framework: Framework
    padding: Padding
    windows: Windows | None  # None if the framework has no such layer
    rule: str | None  # None if nothing is to be reported


class Verdict(NamedTuple):
    """A layer's own windows, each target's, and the rules that the differences break."""

    windows: Windows
    ambiguity: str | None  # why ONNX runtimes do not agree on it
    ports: tuple[Port, ...]
    rules: Rules

    def errors(self, targets: Targets) -> Rules:
        """The rules that it breaks, without those that are only warnings."""
        return {f: rule for f, rule in self.rules.items() if targets.severity(f) == "error"}


def verdict_at(layer: WindowLayer, kernel: Kernel, sizes: Ints, targets: Targets) -> Verdict:
    return _verdict(layer.padding, kernel, sizes, layer.opset, targets)


def verdict_at_any_size(
    layer: WindowLayer, kernel: Kernel, targets: Targets, *, errors_only: bool = False
) -> Verdict | None:
    """The verdict at some roomy size, if the layer breaks the same rules at every size."""
    return _verdict_at_any_size(layer.padding, kernel, layer.opset, targets, errors_only)


# These two are remembered by geometry, which many layers share.
@lru_cache(maxsize=2**16)
def _verdict(
    padding: Padding, kernel: Kernel, sizes: Ints, opset: int, targets: Targets
) -> Verdict:
    windows = place(padding, kernel, sizes)
    ambiguity = disagreement(windows, padding, opset) if isinstance(padding, OnnxPadding) else None
    rules: dict[Framework | None, str] = {None: "runtime-dependent"} if ambiguity else {}
    readers = targets.frameworks if min(windows.outputs) > 0 else ()
    ports = tuple(_port(windows, padding, reader, targets) for reader in readers)
    rules |= {port.framework: port.rule for port in ports if port.rule}
    return Verdict(windows=windows, ambiguity=ambiguity, ports=ports, rules=rules)


@lru_cache(maxsize=2**10)
def _verdict_at_any_size(
    padding: Padding, kernel: Kernel, opset: int, targets: Targets, errors_only: bool
) -> Verdict | None:
    sizes = _representative_sizes(kernel)
    if sizes is None:
        return None
    verdicts = (_verdict(padding, kernel, size, opset, targets) for size in sizes)
    seen = {
        tuple((verdict.errors(targets) if errors_only else verdict.rules).items())
        for verdict in verdicts
        if verdict.windows.fits
    }
    # A few more windows, so that a drawing of the layer has a middle as well as two edges.
    roomy = tuple(n + 4 * stride for n, stride in zip(sizes[-1], kernel.stride, strict=True))
    return _verdict(padding, kernel, roomy, opset, targets) if len(seen) == 1 else None


def _port(windows: Windows, written: Padding, reader: Framework, targets: Targets) -> Port:
    if reader.name == targets.native:
        return Port(reader, written, windows, rule=None)
    padding = reader.read(windows)
    if reader.lacks(windows):
        if targets.severity(reader) == "error":
            return Port(reader, padding, windows=None, rule="no-equivalent")
        # Caffe as a past source includes its forks, which pool in 3-D but do not dilate.
        if windows.dilated:
            return Port(reader, padding, windows=None, rule=None)
    ported = place(padding, windows.kernel, windows.sizes)
    return Port(reader, padding, ported, rule=differences.rule_for(windows, ported))


def _representative_sizes(kernel: Kernel) -> list[Ints] | None:
    """Input sizes that stand for every size that holds the kernel; None if there are too many."""
    axes = [
        range(kernel.extent(axis), kernel.settled(axis) + stride)
        for axis, stride in enumerate(kernel.stride)
    ]
    return list(product(*axes)) if prod(map(len, axes)) <= limits.SIZE_CASES else None
