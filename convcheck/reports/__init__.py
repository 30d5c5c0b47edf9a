"""One module a format, each with a `render(run)` over the same results."""

from enum import StrEnum
from importlib import import_module

from convcheck.results import Run


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    SARIF = "sarif"
    JUNIT = "junit"
    GITHUB = "github"
    MARKDOWN = "markdown"
    HTML = "html"


def render(run: Run, format: Format) -> str:
    return str(import_module(f"{__name__}.{format}").render(run))
