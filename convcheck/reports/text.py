"""The report of `check` that a person reads."""

from __future__ import annotations

from collections import Counter

from convcheck.reports import phrases
from convcheck.reports.drawing import side_by_side
from convcheck.reports.matrix import RIGHT, matrix
from convcheck.reports.page import Page, Span
from convcheck.results.check import Finding, ModelResult, Run

_COLOURS = {"error": "bold red", "warning": "bold yellow"}
_CELLS = {RIGHT: "green", "-": "dim", "ignored": "dim", "baselined": "dim"}
_MOST_DRAWINGS = 3  # for each rule and framework; more of the same would bury other findings


def render(run: Run) -> Page:
    """Every model that there is something to say about, and then the summary."""
    page = Page()
    if len(run.models) == 1 and run.models[0].error is not None:
        return page  # the error, which goes to standard error, says it all
    for model in run.models:
        if model.error is not None:
            unreadable = ("could not be read", "bold red")
            page.line((model.path, "bold"), ": ", unreadable, f": {model.error}")
        elif model.findings or phrases.remarks(model) or len(run.models) == 1:
            page.extend(_model(model))
    for remark in phrases.closing_remarks(run):
        page.line((remark, "dim"))
    page.extend(_verdict(run))
    return page


def summary(run: Run) -> Page:
    """What is shown when the report goes to a file."""
    page = Page()
    for remark in phrases.scope(run):
        page.line((remark, "dim"))
    page.extend(_verdict(run))
    return page


def _verdict(run: Run) -> Page:
    """The last line: the verdict and the counts."""
    page = Page()
    colour = "bold red" if run.exit_code else "bold green"
    page.line((f"{phrases.verdict(run)}: ", colour), phrases.tally(run))
    return page


def _model(model: ModelResult) -> Page:
    page = Page()
    page.line((model.path, "bold"), (f"  {phrases.shapes(model.inputs)}", "dim"))
    page.line()
    shown = Counter[tuple[str, str | None]]()
    for first, *rest in phrases.folded(model.findings):
        shown[first.rule, first.framework] += 1
        draw = shown[first.rule, first.framework] <= _MOST_DRAWINGS
        page.extend(_finding(first, model, draw=draw))
        if rest:
            page.field("also", f"{len(rest)} more like it: {phrases.names(rest)}")
        page.line()
    if remarks := phrases.remarks(model):
        for remark in remarks:
            page.line(remark)
        page.line()
    if table := matrix(model):
        heading, *rows = table
        page.table([heading, *map(_coloured, rows)], "  ")
        page.line()
    return page


def _coloured(row: list[str]) -> list[str | Span]:
    return [*row[:2], *((cell, _CELLS.get(cell, "red")) for cell in row[2:])]


def _finding(finding: Finding, model: ModelResult, *, draw: bool) -> Page:
    page = Page()
    page.line(
        (f"{finding.severity}[{finding.rule}]", _COLOURS[finding.severity]),
        " ",
        (phrases.place(finding), "bold"),
        f": {phrases.kind(finding)}",
    )
    page.line(f"  {finding.message}")
    if draw and finding.written and finding.ported:
        title = model.targets[finding.framework or ""]
        page.extend(side_by_side(finding.written, finding.ported, title))
    if cause := phrases.proved_cause(finding):
        page.field("cause", cause)
    if when := phrases.occurs(finding, model):
        page.field("when", when.removeprefix("when "))
    confirmation = finding.confirmation
    if confirmation.status != "skipped":
        page.field(confirmation.status.replace("-", " "), phrases.measurement(confirmation))
    if finding.reproducer:
        page.field("reproducer", finding.reproducer)
    page.field("fix", finding.advice)
    return page
