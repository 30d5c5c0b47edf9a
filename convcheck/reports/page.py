"""Lines of styled text, for a terminal or a pipe. Text is never read as markup."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Sequence

from convcheck.reports.phrases import printable

Span = tuple[str, str]  # text, and a rich style


def _width(text: str) -> int:
    return (
        len(text)
        if text.isascii()
        else sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
    )


class Page:
    def __init__(self) -> None:
        self.lines: list[list[Span]] = []

    def line(self, *parts: str | Span) -> None:
        spans = [(part, "") if isinstance(part, str) else part for part in parts]
        # A CI runner obeys any line that starts with two colons.
        if "".join(text for text, _ in spans).lstrip().startswith("::"):
            spans.insert(0, ("\\", ""))
        self.lines.append([(printable(text), style) for text, style in spans])

    def paragraph(self, text: str) -> None:
        for line in textwrap.wrap(text, 88):
            self.line(line)

    def table(self, rows: Sequence[Sequence[str | Span]], indent: str = "") -> None:
        """The first row is the heading."""
        spans = [[(cell, "") if isinstance(cell, str) else cell for cell in row] for row in rows]
        spans[0] = [(text, "dim") for text, _ in spans[0]]
        sizes = [[_width(printable(text)) for text, _ in row] for row in spans]
        # One very long name must not push every row off the screen.
        widths = [min(max(column), 48) for column in zip(*sizes, strict=True)]
        for row, used in zip(spans, sizes, strict=True):
            cells = zip(row, used, widths, strict=True)
            self.line(
                indent, *((text + " " * max(2, w - n + 2), style) for (text, style), n, w in cells)
            )

    def __str__(self) -> str:
        return "".join("".join(text for text, _ in line).rstrip() + "\n" for line in self.lines)
