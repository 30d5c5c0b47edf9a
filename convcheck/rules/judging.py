"""Judges every layer of a model, at one input size or at all of them."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from functools import cached_property, partial

from convcheck.geometry import Ints, Kernel
from convcheck.layers import Layer, Sized, Trace, spell
from convcheck.readers.model import Model
from convcheck.readers.onnx.model import OnnxModel
from convcheck.results import LayerResult, Reading
from convcheck.rules import graph, wording
from convcheck.rules.claims import Claim, claim
from convcheck.rules.survey import Sighting, Survey
from convcheck.rules.verdict import Panel, Verdict, steady_verdict, verdict_at
from convcheck.sizes.space import Space
from convcheck.sizes.sweep import Line, sweep


class Judgement:
    def __init__(
        self,
        model: Model,
        panel: Panel,
        space: Space,
        lines: Sequence[Line] | None = None,
        unsure: Collection[Layer] = (),
    ) -> None:
        """`unsure` layers have the size that one run gave them, and may get another."""
        self.model, self.panel, self.space, self._unsure = model, panel, space, unsure
        self.lines = sweep(model, space) if lines is None else lines
        self.survey = Survey(model, panel, space, self.lines)
        self.position = {layer: at for at, layer in enumerate(model.layers)}
        self.layers: list[LayerResult] = []
        self.claims: list[Claim] = []
        for layer, sized in zip(model.layers, space.trace.at(), strict=True):
            verdict = self._verdict(layer, sized)
            self.layers.append(self._result(layer, sized, verdict))
            self.claims += self._layer_claims(layer, sized, verdict)
        self.claims += self._pad_claims()
        if isinstance(model, OnnxModel) and model.native is None:
            self.claims += graph.claims(model, space.trace)

    @cached_property
    def varying(self) -> Trace:
        """A trace in which only what cannot change with the input size has a single entry."""
        dynamic = self.space.variables or self.space.chosen
        return self.model.trace([self.space.base] * 2) if dynamic else self.space.trace

    def _sizes(self, layer: Layer, sized: Sized) -> Ints | None:
        windows = layer.windows(sized)
        # The size that we chose may suit only another branch.
        unsuited = windows and layer.scope and self.space.chosen and not windows.fits
        return windows.sizes if windows and not unsuited else None

    def _verdict(self, layer: Layer, sized: Sized) -> Verdict | None:
        return verdict_at(layer, sized.kernel, self._sizes(layer, sized), self.panel)

    def _layer_claims(self, layer: Layer, sized: Sized, verdict: Verdict | None) -> Iterator[Claim]:
        if layer.obstacle:
            yield self._unchecked(layer, layer.obstacle)
        if layer.padding is None:
            return
        if verdict is None or sized.kernel is None:
            what = "its verdict depends on its input size, which" if sized.kernel else "its kernel"
            where = self.model.where_size_is_lost(layer, self.space.trace)
            yield self._unchecked(layer, f"{what} is unknown {where}")
            return
        if not verdict.rules and min(verdict.windows.outputs) <= 0:
            yield self._unchecked(layer, f"its input {spell(sized.input)} is too small for it")
        needs_no_size = self._sizes(layer, sized) is None
        varies = needs_no_size or bool(self.space.variables) or layer in self._unsure
        surveyed = None if needs_no_size else self.survey.sightings(self.position[layer], layer)
        if surveyed is None:
            always = varies and verdict_at(layer, sized.kernel, None, self.panel)
            when = "at every size" if always else None
            surveyed = [Sighting(f, self.space.trace, when) for f in verdict.rules], not varies
        sightings, complete = surveyed
        claims = [self._window_claim(layer, sighting, varies) for sighting in sightings]
        yield from claims
        if complete:
            return
        # It was seen at only some of its sizes, which is enough if no size would change the gate.
        failed = any(each.finding.severity == "error" for each in claims)
        if steady_verdict(layer.padding, sized.kernel, layer.opset, self.panel, errors_only=True):
            self.survey.safe = self.survey.safe and ([] if failed else self.survey.safe)
        elif failed:
            self.survey.safe = None
        else:
            why = "it drifts at some input sizes, and not all that can reach it could be followed"
            yield self._unchecked(layer, why)

    def _window_claim(self, layer: Layer, sighting: Sighting, varies: bool) -> Claim:
        framework, trace, when = sighting
        sized = trace.layers[self.position[layer]][0]
        verdict, sizes = self._verdict(layer, sized), self._sizes(layer, sized)
        if verdict is None or framework not in verdict.rules:
            return self._unchecked(layer, "its size follows several input dimensions at once")
        ours, rule = verdict.windows, verdict.rules[framework]
        stated = self._geometry(layer, ours.kernel, None if varies else sizes)
        found = partial(claim, layer, trace, rule, when=when, written=ours, geometry=stated)
        if framework is None:
            return found("error", f"Runtimes differ: {verdict.ambiguity}.")
        port = next(port for port in verdict.ports if port.framework is framework)
        return found(
            self.panel.severity(framework),
            wording.message(ours, port, sized=sizes is not None),
            advice=wording.advice(ours, port, layer.padding if varies else None),
            framework=framework.name,
            ported=port.windows,
        )

    def _unchecked(self, layer: Layer, why: str) -> Claim:
        self.survey.safe = None
        message, stated = f"Not judged: {why}.", self._geometry(layer, layer.kernel, None)
        return claim(layer, self.space.trace, "unchecked", "error", message, geometry=stated)

    def _geometry(self, layer: Layer, kernel: Kernel | None, sizes: Ints | None) -> str:
        return (
            wording.geometry(kernel, layer.padding, sizes) if kernel and layer.padding else layer.op
        )

    def _result(self, layer: Layer, sized: Sized, verdict: Verdict | None) -> LayerResult:
        is_global = layer.padding is None and not layer.obstacle
        unjudged = Reading(sized.output, True) if is_global else Reading(None, None)
        readings = {framework.name: unjudged for framework in self.panel.frameworks}
        for port in verdict.ports if verdict else ():
            shape = None
            if port.windows and sized.output and layer.spatial(sized.output):
                sizes = tuple([max(0, size) for size in port.windows.outputs])
                shape = layer.with_spatial(sized.output, sizes)
            exact = port.windows is not None and port.rule is None
            readings[port.framework.name] = Reading(shape, exact, wording.settings(port.padding))
        place = (layer.name, layer.op, layer.output, layer.scope)
        return LayerResult(*place, sized.input, sized.output, readings)

    def _pad_claims(self) -> Iterator[Claim]:
        for framework in self.panel.frameworks:
            if self.panel.named and not framework.has_pad_layer:
                message = f"{framework.title} has no Pad layer."
                for pad in self.model.pad_layers(self.varying):
                    self.survey.safe = self.survey.safe and []
                    yield claim(
                        pad,
                        self.space.trace,
                        "no-equivalent",
                        "error",
                        message,
                        framework=framework.name,
                    )
