"""Lines of styled text, for a terminal or a pipe. Text is never read as markup."""

from __future__ import annotations

import textwrap
import unicodedata
from collections.abc import Sequence

from convcheck.reports.phrases import printable

Span = tuple[str, str]  # text, and a rich style

_PARAGRAPH_WIDTH = 88  # short enough to read, and to fit the docs that quote it
_WIDEST_COLUMN = 48  # one very long name must not push every row off the screen
_COLUMN_GAP = 2


class Page:
    """A report for a person, built line by line. `str` gives it without its styles."""

    def __init__(self) -> None:
        self.lines: list[list[Span]] = []

    def line(self, *parts: str | Span) -> None:
        """Add one line; with no parts, an empty one."""
        spans = [_span(part) for part in parts]
        # A CI runner obeys any line that starts with two colons.
        if _unstyled(spans).lstrip().startswith("::"):
            spans.insert(0, ("\\", ""))
        self.lines.append([(printable(text), style) for text, style in spans])

    def field(self, label: str, text: str) -> None:
        """Add an indented line such as "fix: ...", aligned with others of its kind."""
        self.line((f"  {label + ':':<11}", "bold"), " ", text)

    def paragraph(self, text: str) -> None:
        """Add text, wrapped."""
        for line in textwrap.wrap(text, _PARAGRAPH_WIDTH):
            self.line(line)

    def table(self, rows: Sequence[Sequence[str | Span]], indent: str = "") -> None:
        """Add aligned columns. The first row is the heading."""
        cells = [[_span(cell) for cell in row] for row in rows]
        cells[0] = [(text, "dim") for text, _ in cells[0]]
        cell_widths = [[_width(printable(text)) for text, _ in row] for row in cells]
        column_widths = [
            min(max(column), _WIDEST_COLUMN) for column in zip(*cell_widths, strict=True)
        ]
        for row, widths in zip(cells, cell_widths, strict=True):
            padded = []
            for (text, style), width, room in zip(row, widths, column_widths, strict=True):
                spaces = max(0, room - width) + _COLUMN_GAP
                padded.append((text + " " * spaces, style))
            self.line(indent, *padded)

    def extend(self, other: Page) -> None:
        """Add the lines of another page."""
        self.lines += other.lines

    def __str__(self) -> str:
        return "".join(_unstyled(line).rstrip() + "\n" for line in self.lines)


def _span(part: str | Span) -> Span:
    return (part, "") if isinstance(part, str) else part


def _unstyled(spans: list[Span]) -> str:
    return "".join(text for text, _ in spans)


def _width(text: str) -> int:
    """How many terminal cells the text takes. Chinese characters, for one, take two."""
    if text.isascii():
        return len(text)
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)
