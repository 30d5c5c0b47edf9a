"""GitHub Actions annotations. GitHub shows only the first ten of a level, so errors lead."""

from __future__ import annotations

from convcheck.files import in_repository
from convcheck.reports import phrases
from convcheck.results.check import Run


def render(run: Run) -> str:
    unreadable = []
    by_severity: dict[str, list[str]] = {"error": [], "warning": []}
    for model in run.models:
        file = in_repository(model.path)
        if model.error is not None:
            unreadable.append(annotation("error", model.error, file=file, title="unreadable"))
        for finding in model.findings:
            text = phrases.sentence(finding, model)
            line = annotation(finding.severity, text, file=file, title=finding.rule)
            by_severity[finding.severity].append(line)
    notes = [annotation("notice", note, title="convcheck") for note in run.notes]
    total = f"convcheck: {phrases.verdict(run)}: {phrases.tally(run)}\n"
    return "".join([*unreadable, *by_severity["error"], *by_severity["warning"], *notes, total])


def annotation(level: str, text: str, **properties: str) -> str:
    """One workflow command, such as "::error file=m.onnx,title=ceil-mode::text"."""
    listed = ",".join(f"{key}={_escape_property(value)}" for key, value in properties.items())
    return f"::{level} {listed}::{_escape_text(text)}\n"


def _escape_text(text: str) -> str:
    return phrases.printable(text).replace("%", "%25")


def _escape_property(value: str) -> str:
    return _escape_text(value).replace(":", "%3A").replace(",", "%2C")
