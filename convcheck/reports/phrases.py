"""Results in words, shared by every format. Nothing here is escaped for any of them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from convcheck.differences import kernel_words
from convcheck.layers import Shape, spell
from convcheck.results import Confirmation, Drift, Finding, ModelResult, Run

# Control characters, line separators, direction overrides, and what XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

PAST_PORTS = (
    "A Caffe warning means: if this model came from Caffe, it may have drifted already."
    " `check` predicts the next port; `convcheck diff` verifies a finished one."
)


def printable(text: object) -> str:
    """Text from a model on one line, with nothing that a terminal would obey."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def share(fraction: float) -> str:
    percent = 100 * fraction
    return f"{percent:,.0f}%" if percent >= 10 else f"{percent:.2g}%"


def shapes(inputs: Mapping[str, Shape]) -> str:
    return ", ".join(f"{name} {spell(shape)}" for name, shape in inputs.items())


def kind(finding: Finding) -> str:
    """Such as "Conv 7x7, stride 2"."""
    return f"{finding.op} {kernel_words(finding.written)}" if finding.written else finding.op


def place(finding: Finding) -> str:
    return finding.layer + (f" in {finding.subgraph}" if finding.subgraph else "")


def occurs(finding: Finding, model: ModelResult) -> str | None:
    if not finding.when:
        return None
    return finding.when + (
        f"; shown at {shapes(finding.inputs)}" * (finding.inputs != model.inputs)
    )


def error_size(largest: float, relative: float | None) -> str:
    return f"max error {largest:.3g}" + (
        f" ({share(relative)} of the largest value)" if relative else ""
    )


def measurement(result: Confirmation) -> str:
    parts = []
    if result.max_abs_error is not None:
        changed = f"{share(result.changed_share or 0)} of outputs changed"
        parts.append(f"{error_size(result.max_abs_error, result.relative_error)}, {changed}")
    return "; ".join(filter(None, [*parts, result.note]))


def sentence(finding: Finding, model: ModelResult) -> str:
    """A finding that must stand alone, with the layer named first."""
    parts = [f"{place(finding)} ({kind(finding)}): {finding.message}"]
    if when := occurs(finding, model):
        parts.append(f"This is so {when}.")
    if finding.confirmation.status != "skipped":
        status = finding.confirmation.status.replace("-", " ").capitalize()
        parts.append(f"{status}: {measurement(finding.confirmation)}.")
    return printable(" ".join([*parts, f"Fix: {finding.advice}"]))


def drift(result: Drift, model: ModelResult) -> str:
    if result.status == "skipped":
        outcome = f"not run: {result.note}"
    elif result.status == "does-not-fit":
        outcome = f"shapes stop fitting at {result.stops_at}: {result.note}"
    elif not result.max_abs_error:
        outcome = "the outputs hide the drift on this input; try a real one with --data"
    else:
        outcome = error_size(result.max_abs_error, result.relative_error)
        if result.cosine is not None:
            outcome += f", cosine {result.cosine:.5f}"
        if result.top1_agreement is not None:
            outcome += f", top-1 agreement {share(result.top1_agreement)}"
    return f"Whole model in {model.targets[result.framework]}: {outcome}."


def remarks(model: ModelResult) -> list[str]:
    """What is said of a model after its findings."""
    drifts = (drift(each, model) for each in model.drift)
    return [*model.notes, *([model.sizes.summary] if model.sizes else []), *drifts]


def closing_remarks(run: Run) -> list[str]:
    warned = any(f.framework == "caffe" for model in run.models for f in model.warnings)
    return [*run.notes, *[PAST_PORTS] * warned]


def verdict(run: Run) -> str:
    return ("Passed", "Failed", "Incomplete")[run.exit_code]


def tally(run: Run) -> str:
    read = [model for model in run.models if model.error is None]
    layers = [layer for model in read for layer in model.layers]
    judged = sum(all(r.exact is not None for r in layer.frameworks.values()) for layer in layers)
    parts = [
        count(sum(len(model.errors) for model in read), "error"),
        count(sum(len(model.warnings) for model in read), "warning"),
    ]
    others = {
        "ignored": sum(len(model.ignored) for model in read),
        "in the baseline": sum(len(model.baselined) for model in read),
    }
    parts += [f"{number:,} {what}" for what, number in others.items() if number]
    checked = f"{count(judged, 'layer')} checked"
    if len(run.models) > 1:
        checked += f" in {count(len(read), 'model')}"
    if judged < len(layers):
        checked += f", {len(layers) - judged:,} unchecked"
    if len(read) < len(run.models):
        checked += f"; {count(len(run.models) - len(read), 'model')} could not be read"
    return f"{', '.join(parts)}; {checked}."


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: finding.severity != "error")


def folded(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings with one rule, framework and kind of layer, together."""
    groups: dict[object, list[Finding]] = {}
    for finding in worst_first(findings):
        detail = (
            finding.written.kernel
            if finding.written
            else finding.rule == "unchecked" and finding.message
        )
        groups.setdefault((finding.rule, finding.framework, detail), []).append(finding)
    return list(groups.values())


def names(findings: list[Finding], most: int = 6) -> str:
    return ", ".join(
        [finding.layer for finding in findings[:most]] + ["..."] * (len(findings) > most)
    )
