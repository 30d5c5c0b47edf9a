"""Turns results into what a person or a program reads.

`check` has a module for each Format, with a `render(run)`. The other commands have one each:
`diff`, `fix`, `shapes` and `explanations`. They share `phrases` (the words), `page` (styled text)
and `sketch` (the window that two frameworks place differently, which `drawing` puts in text).
"""

from enum import StrEnum
from importlib import import_module

from convcheck.results.check import Run


class Format(StrEnum):
    """A value of `check --format`, and the name of the module that writes it."""

    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    JUNIT = "junit"
    GITHUB = "github"
    MARKDOWN = "markdown"
    HTML = "html"


def render(run: Run, format: Format) -> str:
    """The report of `check`. Only the chosen format's module is loaded."""
    return str(import_module(f"{__name__}.{format}").render(run))
