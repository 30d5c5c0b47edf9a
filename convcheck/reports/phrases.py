"""Results in words, shared by every format. Nothing here is escaped for any of them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

from convcheck.differences import kernel_words
from convcheck.layers import Shape, spell
from convcheck.results.check import (
    Confirmation,
    Drift,
    Finding,
    LayerResult,
    ModelResult,
    Run,
    ToolchainRun,
    WorstSample,
)

# Control characters, line separators, direction overrides, and what XML cannot hold.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_MOST_NAMES = 6  # about a line of them

PAST_PORTS = (
    "A Caffe warning means: if this model came from Caffe, it may have drifted already."
    " `check` predicts the next port; `convcheck diff` verifies a finished one."
)
DIRECT_PORT = (
    "This is about a direct port from Caffe to TensorFlow; to measure a real converter or runtime,"
    " add --target openvino, or another of `convcheck targets`."
)
_FATES = {"refused": "refused", "crashed": "it crashes", "timed-out": "it hangs"}


def printable(text: object) -> str:
    """Text from a model on one line, with nothing that a terminal would obey."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(text))


def count(number: int, noun: str) -> str:
    """Such as "1 layer" or "1,024 layers"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def share(fraction: float) -> str:
    """A fraction as a percentage, such as "0.25%"."""
    percent = 100 * fraction
    return f"{percent:,.0f}%" if percent >= 10 else f"{percent:.2g}%"


def shapes(inputs: Mapping[str, Shape]) -> str:
    """Such as "data 1x3x224x224"."""
    return ", ".join(f"{name} {spell(shape)}" for name, shape in inputs.items())


def kind(finding: Finding) -> str:
    """Such as "Conv 7x7, stride 2"."""
    return f"{finding.op} {kernel_words(finding.written)}" if finding.written else finding.op


def place(finding: Finding) -> str:
    """The layer's name, with its module, and its subgraph if it is in one."""
    name = with_module(finding.layer, finding.module)
    return name + (f" in {finding.subgraph}" if finding.subgraph else "")


def with_module(layer: str, module: str | None) -> str:
    """Such as "node_Conv_301 [layer2.0.conv1]"."""
    return f"{layer} [{module}]" if module and module != layer else layer


def proved_cause(finding: Finding) -> str | None:
    """Such as "ceil-mode, proved"."""
    return f"{finding.cause}, proved" if finding.cause not in (None, "unknown") else None


def occurs(finding: Finding, model: ModelResult) -> str | None:
    """At which input sizes a finding holds, if more than one was judged."""
    if not finding.when:
        return None
    if finding.inputs == model.inputs:
        return finding.when
    return f"{finding.when}; shown at {shapes(finding.inputs)}"


def error_size(largest: float, relative: float | None) -> str:
    """Such as "max error 0.5 (12% of the largest value)"."""
    text = f"max error {largest:.3g}"
    if relative:
        text += f" ({share(relative)} of the largest value)"
    return text


def measurement(result: Confirmation) -> str:
    """What running one layer both ways showed, or why it was not run."""
    parts = []
    if result.max_abs_error is not None:
        changed = f"{share(result.changed_share or 0)} of outputs changed"
        parts.append(f"{error_size(result.max_abs_error, result.relative_error)}, {changed}")
    return "; ".join(filter(None, [*parts, result.note]))


def sentence(finding: Finding, model: ModelResult) -> str:
    """A finding that must stand alone, with the layer named first."""
    parts = [f"{place(finding)} ({kind(finding)}): {finding.message}"]
    if proved_cause(finding):
        parts.append(f"Cause: {proved_cause(finding)}.")
    if when := occurs(finding, model):
        parts.append(f"This is so {when}.")
    if finding.confirmation.status != "skipped":
        status = finding.confirmation.status.replace("-", " ").capitalize()
        parts.append(f"{status}: {measurement(finding.confirmation)}.")
    if finding.reproducer:
        parts.append(f"Reproducer: {finding.reproducer}.")
    return printable(" ".join([*parts, f"Fix: {finding.advice}"]))


def drift(result: Drift, model: ModelResult) -> str:
    """What running the whole model as one framework would read it showed."""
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
            outcome += f", top-1 agreement {100 * result.top1_agreement:.4g}%"
        if result.worst_sample:
            outcome += f" over {count(result.samples, 'sample')}; {worst(result.worst_sample)}"
    return f"Whole model in {model.targets[result.framework]}: {outcome}."


def worst(sample: WorstSample) -> str:
    """Such as "worst sample cat.jpg (cosine 0.91000, 12% off)"."""
    parts = [] if sample.cosine is None else [f"cosine {sample.cosine:.5f}"]
    error = sample.relative_error
    parts.append("another shape, or NaN" if error is None else f"{share(error)} off")
    return f"worst sample {sample.name} ({', '.join(parts)})"


def toolchain_run(run: ToolchainRun, model: ModelResult) -> str:
    """What the whole model did in one toolchain."""
    outcome = _FATES.get(run.status, run.status)
    if run.status == "right":
        outcome += f", max error {run.max_abs_error or 0:.2g}"
    elif run.status == "wrong" and run.max_abs_error is not None:
        outcome += f", {error_size(run.max_abs_error, run.relative_error)}"
    elif run.status == "wrong":
        outcome += ", with another shape or with NaN"
    if len(run.sizes) > 1:
        outcome += f"; run at {'; '.join(map(shapes, run.sizes))}"
    return f"Whole model in {model.targets[run.name]} {run.version}, {run.precision}: {outcome}."


def remarks(model: ModelResult) -> list[str]:
    """What is said of a model after its findings."""
    said = list(model.notes)
    if model.sizes:
        said.append(model.sizes.summary)
    said += (drift(each, model) for each in model.drift)
    return said + [toolchain_run(each, model) for each in model.toolchains]


def closing_remarks(run: Run) -> list[str]:
    """What is said once, after all the models."""
    said = list(run.notes)
    if any(finding.framework == "caffe" for model in run.models for finding in model.warnings):
        said.append(PAST_PORTS)
    return said + scope(run)


def scope(run: Run) -> list[str]:
    """What the verdict is about, if the user has not said."""
    by_default = (model.error is None and not model.targets_named for model in run.models)
    return [DIRECT_PORT] if any(by_default) else []


def verdict(run: Run) -> str:
    """The exit code as a word."""
    return ("Passed", "Failed", "Incomplete")[run.exit_code]


def tally(run: Run) -> str:
    """Such as "2 errors, 0 warnings; 5 layers checked"."""
    read = [model for model in run.models if model.error is None]
    unjudged = sum(
        1 for model in read if not model.toolchains for x in model.layers if not _was_judged(x)
    )
    judged = sum(map(layer_count, read)) - unjudged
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
    if unjudged:
        checked += f", {unjudged:,} unchecked"
    if len(read) < len(run.models):
        checked += f"; {count(len(run.models) - len(read), 'model')} could not be read"
    return f"{', '.join(parts)}; {checked}."


def layer_count(model: ModelResult) -> int:
    """A framework judges a model's Conv and Pool layers, and a toolchain all of them."""
    return max([len(model.layers), *(run.layers for run in model.toolchains)])


def _was_judged(layer: LayerResult) -> bool:
    return all(reading.exact is not None for reading in layer.frameworks.values())


def worst_first(findings: Iterable[Finding]) -> list[Finding]:
    """Errors before warnings, and otherwise in the order given."""
    return sorted(findings, key=lambda finding: finding.severity != "error")


def folded(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings with one rule, framework and kind of layer, together."""
    groups: dict[object, list[Finding]] = {}
    for finding in worst_first(findings):
        groups.setdefault((finding.rule, finding.framework, _likeness(finding)), []).append(finding)
    return list(groups.values())


def _likeness(finding: Finding) -> object:
    """What findings of one rule must share to be folded: the kernel, or why they are unchecked."""
    if finding.version:  # a toolchain may do anything, so only the very same fault is like it
        return kind(finding), proved_cause(finding) or finding.message
    if finding.written:
        return finding.written.kernel
    return finding.message if finding.rule == "unchecked" else None


def names(findings: list[Finding]) -> str:
    """The first few findings' layers."""
    return listed([finding.layer for finding in findings])


def listed(layers: list[str]) -> str:
    return ", ".join([*layers[:_MOST_NAMES], *["..."] * (len(layers) > _MOST_NAMES)])
