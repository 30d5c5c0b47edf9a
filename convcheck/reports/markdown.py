"""GitHub-flavoured Markdown, for job summaries and pull requests."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator

from convcheck.reports import phrases
from convcheck.reports.matrix import matrix
from convcheck.results.check import Finding, ModelResult, Run

# An underscore inside a word is not emphasis, and a link needs its "://" or "www.".
_MARKUP = re.compile(r"[\\`*\[\]|~#$@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def escape(value: str) -> str:
    """Text that stays text, in a table too."""
    return html.escape(_MARKUP.sub(r"\\\g<0>", phrases.printable(value)), quote=False)


def render(run: Run) -> str:
    lines = [f"## convcheck: {phrases.verdict(run).lower()}", "", phrases.tally(run), ""]
    for model in run.models:
        if model.error is not None or model.findings or phrases.remarks(model):
            lines += _model(model)
    lines += [f"> {escape(remark)}\n" for remark in phrases.closing_remarks(run)]
    return "\n".join(lines)


def _model(model: ModelResult) -> Iterator[str]:
    yield f"### {escape(model.path)}\n"
    if model.error is not None:
        yield f"Could not be read: {escape(model.error)}\n"
    if model.findings:
        yield "| Severity | Rule | Layer | What changes | Measured | Fix |"
        yield "|---" * 6 + "|"
        yield from (_row(group, model) for group in phrases.folded(model.findings))
        yield ""
    yield from (f"{escape(remark)}\n" for remark in phrases.remarks(model))
    if table := matrix(model):
        heading, *rows = (f"| {' | '.join(map(escape, row))} |" for row in table)
        yield from (heading, "|---" * len(table[0]) + "|", *rows, "")


def _row(group: list[Finding], model: ModelResult) -> str:
    """One row for like findings: the first in full, and the others by name."""
    first, *rest = group
    layer = f"{phrases.place(first)} ({phrases.kind(first)})"
    if rest:
        layer += f", and {len(rest)} more: {phrases.names(rest)}"
    message = first.message
    if cause := phrases.proved_cause(first):
        message += f" Cause: {cause}."
    if first.reproducer:
        message += f" Reproducer: {first.reproducer}."
    if when := phrases.occurs(first, model):
        message += f" This is so {when}."
    measured = f"{first.confirmation.status}: {phrases.measurement(first.confirmation)}"
    cells = [first.severity, first.rule, layer, message, measured, first.advice]
    return f"| {' | '.join(map(escape, cells))} |"
