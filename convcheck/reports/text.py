"""The report that a person reads."""

from __future__ import annotations

from collections import Counter

from convcheck.differences import pads
from convcheck.geometry import Kind, Windows
from convcheck.layers import spell
from convcheck.reports import phrases
from convcheck.reports.page import Page, Span
from convcheck.reports.sketch import Cell, Row, sketch
from convcheck.results import Finding, FixResult, ModelResult, Run

_COLOURS = {"error": "bold red", "warning": "bold yellow"}
_MARKS = {Cell.READ: "#", Cell.PADDING: "o", Cell.UNREAD: ".", Cell.OUTSIDE: ""}
_IN_FULL = 3  # for each rule and framework; further kinds of layer get two lines


def render(run: Run) -> Page:
    page = Page()
    for model in run.models:
        if model.error is not None:
            if len(run.models) > 1:
                page.line(
                    (model.path, "bold"),
                    ": ",
                    ("could not be read", "bold red"),
                    f": {model.error}",
                )
        elif model.findings or phrases.remarks(model) or len(run.models) == 1:
            _model(page, model)
    if len(run.models) > 1 or run.exit_code != 2:
        for remark in phrases.closing_remarks(run):
            page.line((remark, "dim"))
        page.lines += summary(run).lines
    return page


def summary(run: Run) -> Page:
    page = Page()
    page.line(
        (f"{phrases.verdict(run)}: ", "bold red" if run.exit_code else "bold green"),
        phrases.tally(run),
    )
    return page


def _model(page: Page, model: ModelResult) -> None:
    page.line((model.path, "bold"), (f"  {phrases.shapes(model.inputs)}", "dim"))
    page.line()
    shown = Counter[tuple[str, str | None]]()
    for first, *rest in phrases.folded(model.findings):
        shown[first.rule, first.framework] += 1
        _finding(page, first, model, brief=shown[first.rule, first.framework] > _IN_FULL)
        if rest:
            field(page, "also", f"{len(rest)} more like it: {phrases.names(rest)}")
        page.line()
    for remark in phrases.remarks(model):
        page.line(remark)
    if phrases.remarks(model):
        page.line()


def field(page: Page, label: str, text: str) -> None:
    page.line((f"  {label + ':':<11}", "bold"), " ", text)


def _finding(page: Page, finding: Finding, model: ModelResult, brief: bool) -> None:
    label = f"{finding.severity}[{finding.rule}]"
    page.line(
        (label, _COLOURS[finding.severity]),
        " ",
        (phrases.place(finding), "bold"),
        f": {phrases.kind(finding)}",
    )
    page.line(f"  {finding.message}")
    if finding.written and finding.ported and not brief:
        compare(page, finding.written, finding.ported, model.targets[finding.framework or ""])
    if when := phrases.occurs(finding, model):
        field(page, "when", when.removeprefix("when "))
    if finding.confirmation.status != "skipped":
        field(
            page,
            finding.confirmation.status.replace("-", " "),
            phrases.measurement(finding.confirmation),
        )
    field(page, "fix", finding.advice)


def compare(page: Page, ours: Windows, theirs: Windows, title: str) -> None:
    """Both layers' sizes and pads, and the window where they part."""
    sides = {"as written": ours, title: theirs}
    heading = ["", "input", "crop" if ours.kind is Kind.DECONV else "pads", "output"]
    rows = [
        [name, spell(w.sizes), pads(w), spell([max(0, n) for n in w.outputs])]
        for name, w in sides.items()
    ]
    drawing = sketch(ours, theirs)
    if drawing is None:
        page.table([heading, *rows], "    ")
        return
    labels = ["~" if column is None else str(column) for column in drawing.columns]
    width = max(map(len, labels)) + 1

    def marks(row: Row) -> str:
        return "".join(_MARKS[cell].rjust(width) for cell in row.cells)

    heading += ["|" + "".join(label.rjust(width) for label in labels), drawing.caption]
    drawn: list[list[str | Span]] = [
        [*row, (f"|{marks(cells)}", "cyan"), (cells.remark, "dim")]
        for row, cells in zip(rows, drawing.rows, strict=True)
    ]
    legend = "# {}, o {}".format(*drawing.legend)
    heading[-1] = f"{drawing.caption} ({legend})"
    page.line()
    page.table([heading, *drawn], "    ")
    page.line()


def shapes(model: ModelResult) -> Page:
    page = Page()
    page.line((model.path, "bold"), (f"  {phrases.shapes(model.inputs)}", "dim"))
    rows: list[list[str | Span]] = [["op", "layer", "input", "as written", *model.targets.values()]]
    for layer in model.layers:
        rows.append([layer.op, layer.name, spell(layer.input_shape), spell(layer.output_shape)])
        for reading in layer.frameworks.values():
            shape = (
                "none"
                if reading.exact is False and layer.output_shape and not reading.output_shape
                else spell(reading.output_shape)
            )
            rows[-1].append((f"{shape} *", "bold red") if reading.exact is False else shape)
    page.table(rows)
    drifts = any(r.exact is False for layer in model.layers for r in layer.frameworks.values())
    page.line(
        (phrases.count(len(model.layers), "layer") + "; * computes other values" * drifts, "dim")
    )
    return page


def fix(result: FixResult) -> Page:
    page = Page()
    page.line((result.path, "bold"), (f"  for {result.target}", "dim"))
    if result.edits:
        rows = [[e.op, e.layer, ", ".join(e.rules), " + ".join(e.ops)] for e in result.edits]
        page.table([["op", "layer", "flagged for", "becomes"], *rows], "  ")
    for layer in result.unfixed:
        page.line(
            (f"cannot fix[{layer.rule}]", "bold red"),
            f" {layer.layer} ({layer.op}): {layer.reason}",
        )
    for proof in result.proofs:
        where = (
            f"at {phrases.shapes(proof.inputs)}" if proof.inputs is not None else "layer by layer"
        )
        page.line(
            f"Proved {where}: {phrases.error_size(proof.max_abs_error, proof.relative_error)}."
        )
    for note in result.notes:
        page.line(note)
    done = phrases.count(len(result.edits), "layer") + (
        " rewritten" if result.output else " to rewrite"
    )
    left = f", {len(result.unfixed)} not fixed" * bool(result.unfixed)
    lead = f"Wrote {result.output}: " if result.output else "Dry run: "
    page.line((lead, "bold red" if left else "bold green"), f"{done}{left}.")
    return page
