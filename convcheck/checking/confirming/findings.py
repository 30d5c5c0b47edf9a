"""Runs a model at each size where its findings show, and gives each finding its measurement."""

from __future__ import annotations

from dataclasses import replace

from convcheck.checking.confirming import layer, whole_model
from convcheck.checking.confirming.first_run import first_run
from convcheck.checking.confirming.model_run import ModelRun, RunOptions, run_model
from convcheck.checking.confirming.outcome import Confirmed
from convcheck.checking.flags import Flag
from convcheck.checking.judgement import Judgement
from convcheck.errors import CannotRun
from convcheck.geometry import Framework
from convcheck.input_shapes import AskedShapes
from convcheck.results.check import Confirmation, Drift

_MOST_SIZES = 4  # each costs a whole run; findings that need yet another use seeded operands


def confirm(judgement: Judgement, asked: AskedShapes, options: RunOptions) -> Confirmed:
    judgement, base_run, notes = first_run(judgement, asked, options)
    model, base = judgement.sizes.model, judgement.sizes.space.trace
    frameworks = judgement.targets.frameworks
    by_size: dict[int, list[Flag]] = {id(base): []}
    for each in judgement.flags:
        by_size.setdefault(id(each.trace), []).append(each)
    confirmations: dict[Flag, Confirmation] = {}
    drifts: dict[Framework, Drift] = {}
    for turn, flags in enumerate(filter(None, by_size.values())):
        trace = flags[0].trace
        if trace is base:
            run = base_run
        elif turn < _MOST_SIZES:
            base_run.release()
            run = run_model(model, trace, flags, options)
        else:
            run = ModelRun(model, trace, failure=CannotRun("it shows only at one more input size"))
        confirmations |= {each: _confirmation(each, run, options.pictures) for each in flags}
        drifting = {each.finding.framework for each in flags if each.finding.ported}
        for framework in frameworks:
            if framework.name in drifting and framework not in drifts:
                drifts[framework] = whole_model.drift(run, framework, options)
        run.release()
    if model.seeded_weights:
        notes.append("There are no weights, so it was confirmed on seeded ones.")
    return Confirmed(
        judgement=judgement,
        findings=[
            replace(each.finding, confirmation=confirmations[each]) for each in judgement.flags
        ],
        drift=[drifts[framework] for framework in frameworks if framework in drifts],
        notes=notes,
    )


def _confirmation(flag: Flag, run: ModelRun, pictures: bool) -> Confirmation:
    """What the run measured, or failing that, a measurement on seeded operands."""
    shape_was_seen = run.recording and flag.site.key in run.recording.shapes
    if flag.finding.rule == "declared-shape" and shape_was_seen:
        return Confirmation("confirmed", note="onnxruntime gives the computed shape")
    if not layer.can_measure(flag):
        return Confirmation("skipped", note="there is nothing to run for this rule")
    if flag in run.measured:
        return run.measured[flag]
    if run.model.tensor_of(flag.site) is None:
        why = "it is inside a subgraph"
    elif run.failure:
        why = "the whole model was not run"
    else:
        why = run.why_not_measured.get(flag, "its activations could not be kept")
    return layer.on_seeded_operands(flag, why, pictures)
