"""What `convcheck targets` prints."""

from __future__ import annotations

import sys
from collections.abc import Sequence

from convcheck.reports.page import Page, Span
from convcheck.results.check import TargetStatus


def render(targets: Sequence[TargetStatus]) -> Page:
    page = Page()
    page.table([["target", "kind", "version", ""], *map(_row, targets)])
    page.line()
    page.paragraph(
        "A framework is arithmetic, and needs nothing installed. A toolchain is measured: install"
        " it here, or name its Python with --python NAME=INTERPRETER or CONVCHECK_PYTHON_<NAME>."
    )
    return page


def _row(target: TargetStatus) -> list[str | Span]:
    version: str | Span
    if target.kind == "framework":
        version, remark = "built in", ""
    elif target.version:
        version = (target.version, "green")
        remark = "" if target.python == sys.executable else f"under {target.python}"
    elif target.install:
        version, remark = ("not installed", "yellow"), target.install
    else:
        version, remark = ("not usable", "red"), target.problem or ""
    return [target.name, target.kind, version, (remark, "dim")]
