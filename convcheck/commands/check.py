"""`check`: read, judge, confirm."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from convcheck import readers
from convcheck import request as requests
from convcheck.confirm import inputs, runs
from convcheck.graph.facts import Array
from convcheck.layers import known, spell
from convcheck.readers import Source
from convcheck.request import GivenShapes, Request
from convcheck.results import Drift, ModelResult
from convcheck.rules.judging import Judgement
from convcheck.rules.verdict import Panel
from convcheck.runtimes import FailedMidway
from convcheck.sizes.choose import choose

_SIZES_TRIED = 4


def check(
    model: Source,
    *,
    targets: Sequence[str] = (),
    static: bool = False,
    input_shapes: GivenShapes | None = None,
    data: inputs.Data = (),
    weights: readers.FilePath | None = None,
    pictures: bool = False,
) -> ModelResult:
    """Find the layers of a model that another framework would compute differently.

    `model` is a path or a ModelProto, which is not changed. `pictures` also measures the heat
    maps and the drift by depth. Raises ConvcheckError if the model cannot be checked.
    """
    asked = requests.parse(input_shapes or {})
    loaded = readers.read(model, weights, asked)
    panel = Panel.of([targets] if isinstance(targets, str) else targets, loaded.native)
    request = requests.match(asked, loaded.inputs)
    arrays, spare = inputs.match(inputs.load(data), loaded.inputs, requests.fixed(request))
    hints = {name: array.shape for name, array in arrays.items()}
    judgement = Judgement(loaded, panel, choose(loaded, request, hints))
    notes = [*loaded.notes, *(f"--data holds '{name}', which is not an input." for name in spare)]
    findings = [claim.finding for claim in judgement.claims]
    drift: list[Drift] = []
    if not static and loaded.layers:
        judgement, run, remarks = _run(judgement, request, arrays, pictures)
        first = (judgement.space.trace, run)
        findings, drift = runs.confirm(
            loaded, first, judgement.claims, panel.frameworks, arrays, pictures
        )
        notes += (
            remarks
            + ["There are no weights, so it was confirmed on seeded ones."] * loaded.seeded_weights
        )
    return ModelResult(
        readers.label(model),
        inputs=judgement.space.base,
        targets={framework.name: framework.title for framework in panel.frameworks},
        layers=tuple(judgement.layers),
        findings=tuple(findings),
        drift=tuple(drift),
        sizes=judgement.survey.sizes,
        notes=(*_notes(judgement), *notes),
    )


def _run(
    judgement: Judgement, request: Request, data: Mapping[str, Array], pictures: bool
) -> tuple[Judgement, runs.Attempt, list[str]]:
    """Run the model as written, and judge it again if that shows sizes that we did not have."""
    model, hints = judgement.model, {name: array.shape for name, array in data.items()}

    def attempt(judged: Judgement) -> runs.Attempt:
        return runs.attempt(model, judged.space.trace, judged.claims, data, pictures)

    run, tried = attempt(judgement), [judgement.space.base]
    # An operator that we cannot follow may not take the size that we chose.
    while (
        isinstance(run.failure, FailedMidway)
        and judgement.space.chosen
        and len(tried) < _SIZES_TRIED
    ):
        space = choose(model, request, hints, avoid=tried)
        tried.append(space.base)
        if runs.attempt(model, space.trace, [], data, False).seen:
            judgement = Judgement(model, judgement.panel, space)
            run.release()
            run = attempt(judgement)
    if run.seen is None:
        return judgement, run, [f"The whole model was not run: {run.failure}."]
    computed = {key: run.trace.tensors[key][0].shape for key in run.seen.shapes}
    if computed == run.seen.shapes:
        return judgement, run, []
    notes = [
        f"'{key[1]}' ran as {spell(shape)}, not {spell(computed[key])}; the run was believed."
        for key, shape in run.seen.shapes.items()
        if known(computed[key]) not in (None, shape)
    ]
    trace = judgement.space.trace
    unsized = (
        layer
        for layer, s in zip(model.layers, trace.at(), strict=True)
        if not layer.spatial(s.input)
    )
    unsure = {layer for layer in unsized if model.size_follows_data(layer, trace)}
    space = replace(judgement.space, trace=model.trace(trace.probes, run.seen.shapes))
    judgement = Judgement(model, judgement.panel, space, [] if notes else judgement.lines, unsure)
    if judgement.claims:
        run.release()
        run = attempt(judgement)
    return judgement, run, notes[:1]


def _notes(judgement: Judgement) -> list[str]:
    space, panel, notes = judgement.space, judgement.panel, []
    if space.chosen:
        where = ", ".join(f"{name} {spell(shape)}" for name, shape in space.base.items())
        notes.append(
            f"The input size is dynamic; shapes are shown at {where}. --input-shape sets another."
        )
    if misfit := space.trace.misfits.get(0):
        notes.append(f"Shapes stop fitting at {misfit}.")
    if panel.native == "tensorflow" and not panel.named:
        notes.append(
            "With no --target, a TFLite model can only get warnings."
            " Use --target caffe or --target pytorch."
        )
    return notes
