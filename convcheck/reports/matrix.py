"""The table of layers against targets, for a call that names several."""

from __future__ import annotations

from convcheck.reports import phrases
from convcheck.results.check import Finding, ModelResult

RIGHT = "ok"
_WORDS = {"toolchain-drift": "wrong", "toolchain-refusal": "refused"}


def matrix(model: ModelResult) -> list[list[str]]:
    """A heading, a row for each layer with a finding, and one for the outputs. May be empty."""
    if not model.targets_named or len(model.targets) < 2:
        return []
    accepted = (("ignored", model.ignored), ("baselined", model.baselined))
    labelled = [(_word(x), x) for x in model.findings]
    labelled += [(label, x) for label, findings in accepted for x in findings]
    cells: dict[tuple[str, str, str], dict[str, str]] = {}
    for label, finding in labelled:
        if finding.framework:
            row = cells.setdefault((phrases.place(finding), finding.op, finding.output), {})
            row.setdefault(finding.framework, label)
    rows = [
        [layer, op, *(row.get(name) or _otherwise(model, name, output) for name in model.targets)]
        for (layer, op, output), row in cells.items()
    ]
    whole = {run.name: RIGHT if run.status == "right" else run.status for run in model.toolchains}
    if whole:
        rows.append(["whole model", "", *(whole.get(name, "-") for name in model.targets)])
    return [["layer", "op", *model.targets], *rows] if rows else []


def _word(finding: Finding) -> str:
    return _WORDS.get(finding.rule, finding.rule)


def _otherwise(model: ModelResult, target: str, output: str) -> str:
    """A dash where the target did not judge the layer."""
    for run in model.toolchains:
        if run.name == target:
            return RIGHT if output and output not in run.unmeasured else "-"
    readings = (layer.frameworks.get(target) for layer in model.layers if layer.output == output)
    return RIGHT if any(reading and reading.exact for reading in readings) else "-"
