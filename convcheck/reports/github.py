"""GitHub Actions annotations. GitHub shows only the first ten of a level, so errors lead."""

from __future__ import annotations

from convcheck.files import in_repository
from convcheck.reports import phrases
from convcheck.results import Run


def _command(level: str, text: str, **properties: str) -> str:
    def escaped(value: str) -> str:
        return phrases.printable(value).replace("%", "%25")

    pairs = (
        f"{key}={escaped(v).replace(':', '%3A').replace(',', '%2C')}"
        for key, v in properties.items()
    )
    return f"::{level} {','.join(pairs)}::{escaped(text)}\n"


def render(run: Run) -> str:
    lines: dict[str, list[str]] = {"unreadable": [], "error": [], "warning": []}
    for model in run.models:
        file = in_repository(model.path)
        if model.error is not None:
            lines["unreadable"].append(
                _command("error", model.error, file=file, title="unreadable")
            )
        for finding in model.findings:
            text = phrases.sentence(finding, model)
            lines[finding.severity].append(
                _command(finding.severity, text, file=file, title=finding.rule)
            )
    notes = [_command("notice", note, title="convcheck") for note in run.notes]
    total = f"convcheck: {phrases.verdict(run)}: {phrases.tally(run)}\n"
    return "".join([*(line for level in lines.values() for line in level), *notes, total])
