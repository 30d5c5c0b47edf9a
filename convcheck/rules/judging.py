"""Judges every layer of a model, at one input size or at all of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from convcheck.geometry import Framework, Ints, Kernel, Windows
from convcheck.geometry.margins import Pair
from convcheck.layers import Layer, Shapes, Sized, Trace, spell
from convcheck.readers.model import Model
from convcheck.readers.onnx.model import OnnxModel
from convcheck.results import Finding, LayerResult, Reading, Severity, Sizes
from convcheck.rules import graph, wording
from convcheck.rules.registry import RULES
from convcheck.rules.verdict import Panel, Verdict, judge, steady_verdict
from convcheck.sizes import patterns
from convcheck.sizes.choose import Space
from convcheck.sizes.sweep import Box, Line, cases, intersect, merge, sweep


@dataclass(frozen=True)
class Claim:
    """A finding, with what confirming or fixing it needs."""

    finding: Finding
    layer: Layer
    trace: Trace  # at an input size where it shows
    zero_pads: Sequence[Pair] = ()


@dataclass
class Judgement:
    model: Model
    panel: Panel
    space: Space
    lines: Sequence[Line]
    layers: list[LayerResult] = field(default_factory=list)
    claims: list[Claim] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._home = tuple(variable.value(self.space.base) for variable in self.space.variables)
        self._witnesses = {self._home: self.space.trace}
        self._whole = tuple(frozenset(line.layers) for line in self.lines)
        self.position = {layer: at for at, layer in enumerate(self.model.layers)}
        self._safe: list[Box] | None = [self._whole]
        self._phrases: dict[tuple[Box, ...], str] = {}
        for at, (layer, sized) in enumerate(
            zip(self.model.layers, self.space.trace.at(), strict=True)
        ):
            verdict = self._judge_layer(at, layer, sized)
            self.layers.append(self._layer_result(layer, sized, verdict))
        self._judge_pads()
        if isinstance(self.model, OnnxModel) and self.model.native is None:
            self._judge_file(self.model)

    @property
    def sizes(self) -> Sizes | None:
        return patterns.summarise(self.lines, self._safe, self._home) if self.lines else None

    def _verdict(self, layer: Layer, sized: Sized, sizes: Ints | None) -> Verdict | None:
        if layer.padding is None or sized.kernel is None:
            return None
        if sizes is None:
            return steady_verdict(layer.padding, sized.kernel, layer.opset, self.panel)
        return judge(layer.padding, sized.kernel, sizes, layer.opset, self.panel)

    def _judge_layer(self, at: int, layer: Layer, sized: Sized) -> Verdict | None:
        if layer.obstacle:
            self._unchecked(layer, layer.obstacle)
        if layer.padding is None:
            return None
        trace, sizes = self.space.trace, layer.spatial(sized.input)
        windows = layer.windows(sized)
        if layer.scope and windows and not windows.fits and self.space.chosen:
            sizes = None  # the size that we chose suits another branch
        verdict = self._verdict(layer, sized, sizes)
        if verdict is None:
            self._unchecked(layer, self._why_unknown(layer, sized))
            return None
        if not verdict.problems and min(verdict.windows.outputs) <= 0:
            self._unchecked(layer, f"its input {spell(sized.input)} is too small for its kernel")
        found = cases(self.lines, at, layer, sized) if self.lines and sizes else None
        if found is not None:
            self._judge_cases(at, layer, sized, found)
            return verdict
        everywhere = (
            sizes is None or self._verdict(layer, sized, None) if self.space.variables else None
        )
        for judge_, rule in verdict.problems:
            when = "at every size" if everywhere else None
            self._claim(layer, verdict, judge_, rule, trace, when, sized=sizes is not None)
        if any(self.panel.severity(judge_) == "error" for judge_, _ in verdict.problems):
            self._safe = [] if everywhere else None
        elif (
            self.space.variables
            and sized.kernel
            and not steady_verdict(layer.padding, sized.kernel, layer.opset, self.panel, True)
        ):
            self._unchecked(
                layer,
                "it is exact at this input size and drifts at others,"
                " and its size could not be followed as the model's input changes",
            )
        return verdict

    def _judge_cases(
        self, at: int, layer: Layer, sized: Sized, found: list[tuple[Ints | None, Box]]
    ) -> None:
        troubled: dict[Framework | None, list[Box]] = {}
        safe = []
        for sizes, box in found:
            verdict = self._verdict(layer, sized, sizes) if sizes else None
            judges = [judge_ for judge_, _ in verdict.problems] if verdict else []
            for judge_ in judges:
                troubled.setdefault(judge_, []).append(box)
            if all(self.panel.severity(judge_) != "error" for judge_ in judges):
                safe.append(box)
        if self._safe and len(safe) < len(found):
            self._safe = intersect(self._safe, merge(safe))
        for judge_, boxes in troubled.items():
            merged = tuple(merge(boxes))
            if merged not in self._phrases:
                self._phrases[merged] = patterns.when(self.lines, merged)
            trace = self._witness(merged)
            there = trace.layers[at][0]
            verdict = self._verdict(layer, there, layer.spatial(there.input))
            rule = dict(verdict.problems).get(judge_) if verdict else None
            if verdict and rule:
                self._claim(layer, verdict, judge_, rule, trace, self._phrases[merged])
            else:
                self._unchecked(layer, "its size follows several input dimensions at once")

    def _witness(self, boxes: Sequence[Box]) -> Trace:
        """A size in the boxes: one already in use if there is one, or else the nearest."""
        for point, trace in self._witnesses.items():
            twins = list(map(Line.twin, self.lines, point))
            if any(all(map(frozenset.__contains__, box, twins)) for box in boxes):
                return trace
        nearest = (tuple(map(Line.nearest, self.lines, box, self._home)) for box in boxes)
        point = min(
            nearest, key=lambda p: sum(abs(m - n) for m, n in zip(p, self._home, strict=True))
        )
        self._witnesses[point] = self.model.trace([self.space.at(point)])
        return self._witnesses[point]

    def _claim(
        self,
        layer: Layer,
        verdict: Verdict,
        judge_: Framework | None,
        rule: str,
        trace: Trace,
        when: str | None,
        *,
        sized: bool = True,
    ) -> None:
        ours = verdict.windows
        port = next((port for port in verdict.ports if port.framework is judge_), None)
        message = (
            wording.message(ours, port, sized=sized)
            if port
            else f"Runtimes differ: {verdict.ambiguity}."
        )
        finding = replace(
            _finding(layer, rule, self.panel.severity(judge_), message, trace.probes[0]),
            framework=judge_.name if judge_ else None,
            advice=wording.advice(ours, port) if port else RULES[rule].remedy,
            when=when if sized else "at every size",
            written=ours,
            ported=port and port.windows,
            geometry=self._geometry(layer, ours.kernel, ours.sizes if sized else None),
        )
        self.claims.append(Claim(finding, layer, trace))

    def _add(
        self,
        layer: Layer,
        rule: str,
        severity: Severity,
        message: str,
        zero_pads: Sequence[Pair] = (),
        *,
        geometry: str = "",
        framework: str | None = None,
        written: Windows | None = None,
    ) -> None:
        finding = _finding(layer, rule, severity, message, self.space.base)
        finding = replace(finding, geometry=geometry, framework=framework, written=written)
        self.claims.append(Claim(finding, layer, self.space.trace, zero_pads))

    def _unchecked(self, layer: Layer, why: str) -> None:
        self._safe = None
        stated = self._geometry(layer, layer.kernel, None)
        self._add(layer, "unchecked", "error", f"Not judged: {why}.", geometry=stated)

    def _geometry(self, layer: Layer, kernel: Kernel | None, sizes: Ints | None) -> str:
        if kernel is None or layer.padding is None:
            return layer.op
        return wording.geometry(kernel, layer.padding, None if self.space.variables else sizes)

    def _why_unknown(self, layer: Layer, sized: Sized) -> str:
        what = "its verdict depends on its input size, which" if sized.kernel else "its kernel"
        return f"{what} is unknown {self.model.where_size_is_lost(layer, self.space.trace)}"

    def _layer_result(self, layer: Layer, sized: Sized, verdict: Verdict | None) -> LayerResult:
        is_global = layer.padding is None and not layer.obstacle
        unjudged = Reading(sized.output, True) if is_global else Reading(None, None)
        readings = {judge_.name: unjudged for judge_ in self.panel.frameworks}
        for port in verdict.ports if verdict else ():
            shape = None
            if port.windows and sized.output and layer.spatial(sized.output):
                shape = layer.with_spatial(
                    sized.output, tuple(max(0, n) for n in port.windows.outputs)
                )
            exact = port.windows is not None and port.rule is None
            readings[port.framework.name] = Reading(shape, exact, wording.settings(port.padding))
        return LayerResult(
            layer.name, layer.op, layer.output, layer.scope, sized.input, sized.output, readings
        )

    def _judge_pads(self) -> None:
        lacking = [f for f in self.panel.frameworks if not f.has_pad_layer and self.panel.named]
        for pad in self.model.pad_layers(self.space.trace) if lacking else ():
            for judge_ in lacking:
                self._safe = self._safe and []
                self._add(
                    pad,
                    "no-equivalent",
                    "error",
                    f"{judge_.title} has no Pad layer.",
                    framework=judge_.name,
                )

    def _judge_file(self, model: OnnxModel) -> None:
        trace = self.space.trace
        for layer, sized in zip(model.layers, trace.at(), strict=True):
            if found := graph.zero_pad_before(model, trace, layer, sized):
                message = f"The zeros of the Pad '{found[0].name}' win over negative inputs."
                self._add(
                    layer,
                    "zero-pad-max",
                    "warning",
                    message,
                    found[1],
                    geometry=f"zeros {found[1]}",
                    written=layer.windows(sized),
                )
        for (path, name), stated, computed in graph.stale_shapes(model, trace):
            node = model.scopes[path].producers[name]
            layer = Layer(node.name, node.proto.op_type, name, (path, name))
            message = f"The file says that '{name}' is {spell(stated)}; it is {spell(computed)}."
            self._add(
                layer,
                "declared-shape",
                "warning",
                message,
                geometry=f"{spell(stated)} for {spell(computed)}",
            )


def judge_model(model: Model, panel: Panel, space: Space) -> Judgement:
    return Judgement(model, panel, space, sweep(model, space))


def _finding(layer: Layer, rule: str, severity: Severity, message: str, inputs: Shapes) -> Finding:
    return Finding(
        rule,
        severity,
        layer.name,
        layer.op,
        layer.output,
        layer.scope,
        None,
        message,
        RULES[rule].remedy,
        inputs=inputs,
    )
