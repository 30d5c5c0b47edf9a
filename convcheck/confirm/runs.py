"""Runs a model at the sizes where its findings show, and measures each finding there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from convcheck.confirm import inputs, whole
from convcheck.confirm.layer import can_measure, measure
from convcheck.geometry import Framework
from convcheck.graph.facts import Array
from convcheck.layers import Layer, Trace
from convcheck.readers.model import Model, Observation
from convcheck.readers.onnx.model import OnnxModel
from convcheck.results import Confirmation, Drift, Finding
from convcheck.rules.claims import Claim
from convcheck.runtimes import CannotRun

_MOST_SIZES = 4  # findings that need yet another size are measured on seeded operands


@dataclass
class Attempt:
    """One run of the whole model, or why there was none."""

    model: Model
    trace: Trace
    feeds: Mapping[str, Array] = field(default_factory=dict)
    seen: Observation | None = None
    failure: CannotRun | None = None
    samples: Sequence[Layer] = ()  # kept for the plot of drift against depth


def attempt(
    model: Model, trace: Trace, claims: Sequence[Claim], data: Mapping[str, Array], pictures: bool
) -> Attempt:
    watched = [claim.layer for claim in claims if claim.trace is trace and can_measure(claim)]
    runnable = model.at(trace.probes[0])
    result = Attempt(runnable, trace if runnable is model else runnable.trace(trace.probes))
    if pictures and watched and isinstance(runnable, OnnxModel):
        result.samples = whole.depth_samples(runnable)
    try:
        result.feeds = inputs.feeds(model.inputs, trace.probes[0], data)
        also = [layer.key[1] for layer in result.samples]
        result.seen = runnable.observe(result.trace, result.feeds, watched, also)
    except CannotRun as error:
        result.failure = error
    return result


def confirm(
    model: Model,
    first: tuple[Trace, Attempt],
    claims: Sequence[Claim],
    frameworks: Sequence[Framework],
    data: Mapping[str, Array],
    pictures: bool,
) -> tuple[list[Finding], list[Drift]]:
    by_size: dict[int, list[int]] = {id(first[0]): []}
    for at, claim in enumerate(claims):
        by_size.setdefault(id(claim.trace), []).append(at)
    findings = [claim.finding for claim in claims]
    drifts: dict[Framework, Drift] = {}
    for turn, members in enumerate(filter(None, by_size.values())):
        trace = claims[members[0]].trace
        if trace is first[0]:
            run = first[1]
        elif turn < _MOST_SIZES:
            run = attempt(model, trace, claims, data, pictures)
        else:
            run = Attempt(model, trace, failure=CannotRun("it shows only at one more input size"))
        for at in members:
            findings[at] = replace(
                findings[at], confirmation=_confirmation(claims[at], run, pictures)
            )
        drifting = {findings[at].framework for at in members if findings[at].ported}
        for framework in frameworks:
            if framework.name in drifting and framework not in drifts:
                drifts[framework] = _drift(run, framework)
    return findings, [drifts[framework] for framework in frameworks if framework in drifts]


def _confirmation(claim: Claim, run: Attempt, pictures: bool) -> Confirmation:
    layer = claim.layer
    if claim.finding.rule == "declared-shape" and run.seen and layer.key in run.seen.shapes:
        return Confirmation("confirmed", "onnxruntime gives the computed shape")
    if not can_measure(claim):
        return Confirmation("skipped", "there is nothing to run for this rule")
    operation = run.model.operation(layer, run.seen) if run.seen else None
    why = "the whole model was not run" if run.failure else "its activations could not be kept"
    return measure(claim, operation, "it is inside a subgraph" if layer.scope else why, pictures)


def _drift(run: Attempt, framework: Framework) -> Drift:
    if not isinstance(run.model, OnnxModel):
        return Drift(framework.name, "skipped", "this format is confirmed layer by layer")
    if run.seen is None:
        return Drift(framework.name, "skipped", str(run.failure))
    return whole.drift(run.model, framework, run.trace, run.feeds, run.seen, run.samples)
