"""Runs a model at the sizes where its findings show, and measures each finding there."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from convcheck import limits
from convcheck.confirm import inputs, whole
from convcheck.confirm.layer import can_measure, on_activations, on_seeded_operands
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
    """One run of the whole model and what was measured on its way, or why there was none."""

    model: Model
    trace: Trace
    feeds: Mapping[str, Array] = field(default_factory=dict)
    on_users_data: bool = False
    seen: Observation | None = None
    failure: CannotRun | None = None
    samples: Sequence[Layer] = ()  # kept for the plot of drift against depth
    measured: dict[Claim, Confirmation] = field(default_factory=dict)
    why_not_measured: dict[Claim, str] = field(default_factory=dict)

    def release(self) -> None:
        """Free its tensors for the next run."""
        self.feeds, self.seen = {}, None


def attempt(
    model: Model, trace: Trace, claims: Sequence[Claim], data: Mapping[str, Array], pictures: bool
) -> Attempt:
    """Run the model at the trace's size, and measure the claims that show there."""
    watched = [claim for claim in claims if claim.trace is trace and can_measure(claim)]
    runnable = model.at(trace.probes[0])
    run = Attempt(runnable, trace if runnable is model else runnable.trace(trace.probes))
    try:
        if pictures and watched and isinstance(runnable, OnnxModel):
            run.samples = whole.depth_samples(runnable, run.trace)
        run.feeds = inputs.feeds(model.inputs, trace.probes[0], data)
        run.on_users_data = all(x is data.get(name) for name, x in run.feeds.items())
        run.seen = _watch(run, watched, pictures)
    except CannotRun as error:
        run.failure, run.measured = error.with_traceback(None), {}
    return run


def _watch(run: Attempt, claims: Sequence[Claim], pictures: bool) -> Observation:
    """Measure each claim as soon as its operands exist, so that they need not be kept."""
    operands = {claim: set(run.model.computed_operands(claim.layer)) for claim in claims}
    readers: dict[str, set[Claim]] = {}
    for claim, names in operands.items():
        for name in names:
            readers.setdefault(name, set()).add(claim)
    sampled = {layer.key[1] for layer in run.samples}
    seen = Observation()
    held: dict[str, Array] = {}

    def measure(claim: Claim, room: int) -> None:
        try:
            if operation := run.model.operation(claim.layer, held):
                run.measured[claim] = on_activations(claim, operation, room, pictures)
        except CannotRun as error:
            run.why_not_measured[claim] = str(error)
        for name in operands.pop(claim):
            readers[name].discard(claim)
            if not readers[name]:
                del held[name]

    for claim in [claim for claim in claims if not operands[claim]]:
        measure(claim, limits.TENSOR_MEMORY)
    for piece in run.model.observe(run.trace, run.feeds, sampled | readers.keys()):
        seen.shapes |= piece.shapes
        seen.outputs |= piece.outputs
        seen.tensors |= {name: x for name, x in piece.tensors.items() if name in sampled}
        held |= {name: x for name, x in piece.tensors.items() if name in readers}
        in_use = sum(x.nbytes for x in {**run.feeds, **seen.outputs, **seen.tensors}.values())
        room = limits.TENSOR_MEMORY - in_use - piece.carried_bytes
        for name in piece.tensors:
            for claim in [c for c in readers.get(name, ()) if operands[c] <= held.keys()]:
                measure(claim, room)
    return seen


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
            first[1].release()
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
        run.release()
    return findings, [drifts[framework] for framework in frameworks if framework in drifts]


def _confirmation(claim: Claim, run: Attempt, pictures: bool) -> Confirmation:
    layer = claim.layer
    if claim.finding.rule == "declared-shape" and run.seen and layer.key in run.seen.shapes:
        return Confirmation("confirmed", "onnxruntime gives the computed shape")
    if not can_measure(claim):
        return Confirmation("skipped", "there is nothing to run for this rule")
    if claim in run.measured:
        return run.measured[claim]
    if layer.scope:
        why = "it is inside a subgraph"
    elif run.failure:
        why = "the whole model was not run"
    else:
        why = run.why_not_measured.get(claim, "its activations could not be kept")
    return on_seeded_operands(claim, why, pictures)


def _drift(run: Attempt, framework: Framework) -> Drift:
    if not isinstance(run.model, OnnxModel):
        return Drift(framework.name, "skipped", "this format is confirmed layer by layer")
    if run.seen is None:
        return Drift(framework.name, "skipped", str(run.failure))
    drift = whole.drift(run.model, framework, run.trace, run.feeds, run.seen, run.samples)
    # On noise, the top class is a near tie that any change can turn.
    return drift if run.on_users_data else replace(drift, top1_agreement=None)
