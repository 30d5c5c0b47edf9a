"""One layer's windows, as written and as ported, drawn in text."""

from __future__ import annotations

from convcheck.differences import pads
from convcheck.geometry import Kind, Windows
from convcheck.layers import spell
from convcheck.reports.page import Page, Span
from convcheck.reports.sketch import Cell, sketch

_MARKS = {Cell.READ: "#", Cell.PADDING: "o", Cell.UNREAD: ".", Cell.OUTSIDE: ""}
_INDENT = "    "


def side_by_side(written: Windows, ported: Windows, title: str) -> Page:
    """Both layers' sizes and pads, and the window where they part. `title` names the port."""
    page = Page()
    sides = {"as written": written, title: ported}
    heading = ["", "input", "crop" if written.kind is Kind.DECONV else "pads", "output"]
    rows = [_sizes_row(name, windows) for name, windows in sides.items()]
    drawing = sketch(written, ported)
    if drawing is None:
        page.table([heading, *rows], _INDENT)
        return page

    labels = ["~" if column is None else str(column) for column in drawing.columns]
    cell_width = max(map(len, labels)) + 1
    read, padding = drawing.legend
    heading += [_strip(labels, cell_width), f"{drawing.caption} (# {read}, o {padding})"]
    for row, drawn in zip(rows, drawing.rows, strict=True):
        marks = [_MARKS[cell] for cell in drawn.cells]
        row += [(_strip(marks, cell_width), "cyan"), (drawn.remark, "dim")]
    page.line()
    page.table([heading, *rows], _INDENT)
    page.line()
    return page


def _sizes_row(name: str, windows: Windows) -> list[str | Span]:
    outputs = [max(0, size) for size in windows.outputs]
    return [name, spell(windows.sizes), pads(windows), spell(outputs)]


def _strip(cells: list[str], cell_width: int) -> str:
    """One row of the drawing, such as "| o # # ."."""
    return "|" + "".join(cell.rjust(cell_width) for cell in cells)
