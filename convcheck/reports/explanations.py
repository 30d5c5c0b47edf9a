"""What `explain` prints."""

from __future__ import annotations

from convcheck.frameworks import BUILT_IN
from convcheck.reports.drawing import side_by_side
from convcheck.reports.page import Page
from convcheck.rules import CAUSES, RULES, Rule


def index() -> Page:
    """Every rule and cause, one to a line."""
    page = Page()
    page.table([["rule of check", ""], *([rule.name, rule.summary] for rule in RULES.values())])
    page.line()
    page.table([["cause, for diff", ""], *([rule.name, rule.summary] for rule in CAUSES.values())])
    return page


def picture(rule: Rule) -> Page:
    """The rule's example layer beside TensorFlow's reading of it, or else an empty line."""
    if rule.example:
        ported = BUILT_IN["tensorflow"].windows(rule.example)
        return side_by_side(rule.example, ported, "TensorFlow")
    page = Page()
    page.line()
    return page


def explain(rule: Rule) -> Page:
    """One rule or cause in full."""
    page = Page()
    page.line((rule.name, "bold"), f": {rule.summary}")
    page.line()
    page.paragraph(rule.explanation)
    page.extend(picture(rule))
    page.paragraph(f"Fix: {rule.remedy}")
    return page
