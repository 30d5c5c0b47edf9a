"""One layer at every size that reaches it: what it is flagged for, and where it is safe."""

from __future__ import annotations

from typing import NamedTuple

from convcheck.checking import wording
from convcheck.checking.flags import Flag, flag
from convcheck.checking.targets import Targets
from convcheck.checking.verdict import Verdict, verdict_at, verdict_at_any_size
from convcheck.geometry import Framework, Ints, Kernel
from convcheck.geometry.settings import settings
from convcheck.layers import GlobalPool, Sized, Trace, UnknownLayer, WindowLayer, spell
from convcheck.results.check import LayerResult, Reading
from convcheck.sizes.all_sizes import AllSizes, SafeSizes
from convcheck.sizes.boxes import Box
from convcheck.sizes.cases import Cases


class _Occurrence(NamedTuple):
    """An input size at which the layer breaks a rule, in a framework or (None) in its own file."""

    framework: Framework | None
    trace: Trace
    when: str | None  # all such sizes, in words


class LayerJudgement:
    """The model's layer at `position`, judged. Read `result`, `flags` and `restrictions`."""

    def __init__(self, position: int, targets: Targets, sizes: AllSizes, *, unsure: bool) -> None:
        """An `unsure` layer has the size that one run gave it, and may get another."""
        self._position, self._targets, self._sizes = position, targets, sizes
        self._layer = layer = sizes.model.layers[position]
        self._trace = sizes.space.trace
        self._sized = self._trace.layers[position][0]
        self.flags: list[Flag] = []
        self.restrictions: list[SafeSizes] = []  # on the model's safe sizes
        verdict = None
        if isinstance(layer, UnknownLayer):
            self.flags.append(self._unchecked(layer.reason))
        elif isinstance(layer, WindowLayer):
            verdict = self._verdict(layer, self._sized)
            self._judge(layer, verdict, unsure)
        self.result = self._result(verdict)

    def _judge(self, layer: WindowLayer, verdict: Verdict | None, unsure: bool) -> None:
        kernel = self._sized.kernel
        if verdict is None or kernel is None:
            what = "its verdict depends on its input size, which" if kernel else "its kernel"
            where = self._sizes.model.where_size_is_lost(layer, self._trace)
            self.flags.append(self._unchecked(f"{what} is unknown {where}"))
            return
        if not verdict.rules and min(verdict.windows.outputs) <= 0:
            why = f"its input {spell(self._sized.input)} is too small for it"
            self.flags.append(self._unchecked(why))
        sized = self._input_size(self._sized) is not None
        varies = not sized or bool(self._sizes.space.variables) or unsure
        cases = self._sizes.cases(self._position) if sized else None
        if cases:
            occurrences = self._occurrences(layer, kernel, cases)
            seen_at_every_size = not (cases.mixed or self._sizes.cut_short)
        else:
            always = varies and verdict_at_any_size(layer, kernel, self._targets)
            when = "at every size" if always else None
            occurrences = [_Occurrence(reader, self._trace, when) for reader in verdict.rules]
            seen_at_every_size = not varies
        flags = [self._flag(layer, each, varies) for each in occurrences]
        self.flags += flags
        if not seen_at_every_size:
            failed = any(each.finding.severity == "error" for each in flags)
            self._allow_for_unseen_sizes(layer, kernel, failed)

    def _occurrences(self, layer: WindowLayer, kernel: Kernel, cases: Cases) -> list[_Occurrence]:
        """Judge the layer in each class of sizes that reach it."""
        flagged: dict[Framework | None, list[Box]] = {}
        safe = []
        for sizes, box in cases.found:
            verdict = verdict_at(layer, kernel, sizes, self._targets) if sizes else None
            for reader in verdict.rules if verdict else ():
                flagged.setdefault(reader, []).append(box)
            if not (verdict and verdict.errors(self._targets)):
                safe.append(box)
        if len(safe) < len(cases.found):
            self.restrictions.append(safe)
        return [
            _Occurrence(
                framework=reader,
                trace=self._sizes.example(boxes),
                when="at some sizes" if cases.mixed else self._sizes.describe(boxes),
            )
            for reader, boxes in flagged.items()
        ]

    def _allow_for_unseen_sizes(self, layer: WindowLayer, kernel: Kernel, failed: bool) -> None:
        """Seeing only some of its sizes is enough if no other would change the exit code."""
        if verdict_at_any_size(layer, kernel, self._targets, errors_only=True):
            if failed:
                self.restrictions.append([])
        elif failed:
            self.restrictions.append(None)
        else:
            why = "it drifts at some input sizes, and not all that can reach it could be followed"
            self.flags.append(self._unchecked(why))

    def _input_size(self, sized: Sized) -> Ints | None:
        """The size to judge the layer at; None if it has to be judged without one."""
        windows = self._layer.windows(sized)
        if windows is None:
            return None
        # The size that we chose may suit only another branch.
        unsuited = self._layer.scope and self._sizes.space.chosen and not windows.fits
        return None if unsuited else windows.sizes

    def _verdict(self, layer: WindowLayer, sized: Sized) -> Verdict | None:
        """None if it depends on a size or a kernel that is not known."""
        if sized.kernel is None:
            return None
        sizes = self._input_size(sized)
        if sizes is None:
            return verdict_at_any_size(layer, sized.kernel, self._targets)
        return verdict_at(layer, sized.kernel, sizes, self._targets)

    def _flag(self, layer: WindowLayer, occurrence: _Occurrence, varies: bool) -> Flag:
        framework, trace, when = occurrence
        sized = trace.layers[self._position][0]
        verdict, sizes = self._verdict(layer, sized), self._input_size(sized)
        if verdict is None or framework not in verdict.rules:
            return self._unchecked("its size follows several input dimensions at once")
        ours = verdict.windows
        port = next((port for port in verdict.ports if port.framework is framework), None)
        if port is None:
            message, advice = f"Runtimes differ: {verdict.ambiguity}.", None
        else:
            message = wording.message(ours, port, sized=sizes is not None)
            advice = wording.advice(ours, port, layer.padding if varies else None)
        return flag(
            layer,
            trace,
            rule=verdict.rules[framework],
            severity=self._targets.severity(framework),
            message=message,
            framework=framework,
            advice=advice,
            geometry=wording.geometry(ours.kernel, layer.padding, None if varies else sizes),
            when=when,
            written=ours,
            ported=port.windows if port else None,
        )

    def _unchecked(self, why: str) -> Flag:
        """Flag the layer as not judged, which leaves no size known to be safe."""
        self.restrictions.append(None)
        layer, geometry = self._layer, self._layer.op
        if isinstance(layer, WindowLayer) and layer.kernel:
            geometry = wording.geometry(layer.kernel, layer.padding, None)
        return flag(
            layer,
            self._trace,
            rule="unchecked",
            severity="error",
            message=f"Not judged: {why}.",
            geometry=geometry,
        )

    def _result(self, verdict: Verdict | None) -> LayerResult:
        """The layer's row in `shapes` and in the JSON report."""
        layer, output = self._layer, self._sized.output
        if isinstance(layer, GlobalPool):
            default = Reading(output_shape=output, exact=True)
        else:
            default = Reading(output_shape=None, exact=None)
        readings = {framework.name: default for framework in self._targets.frameworks}
        for port in verdict.ports if verdict else ():
            shape = None
            if port.windows and output and layer.spatial(output):
                shape = layer.with_spatial(output, tuple([max(0, n) for n in port.windows.outputs]))
            readings[port.framework.name] = Reading(
                output_shape=shape,
                exact=port.windows is not None and port.rule is None,
                settings=settings(port.padding),
            )
        return LayerResult(
            name=layer.name,
            op=layer.op,
            output=layer.output,
            subgraph=layer.scope,
            input_shape=self._sized.input,
            output_shape=output,
            frameworks=readings,
        )
