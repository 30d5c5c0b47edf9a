"""What `explain` prints."""

from __future__ import annotations

from convcheck.frameworks import BUILT_IN
from convcheck.reports.page import Page
from convcheck.reports.text import compare
from convcheck.rules import CAUSES, RULES, Rule


def index() -> Page:
    page = Page()
    page.table([["rule of check", ""], *([rule.name, rule.summary] for rule in RULES.values())])
    page.line()
    page.table([["cause, for diff", ""], *([rule.name, rule.summary] for rule in CAUSES.values())])
    return page


def picture(rule: Rule) -> Page:
    page = Page()
    if rule.example:
        compare(page, rule.example, BUILT_IN["tensorflow"].windows(rule.example), "TensorFlow")
    else:
        page.line()
    return page


def explain(rule: Rule) -> Page:
    page = Page()
    page.line((rule.name, "bold"), f": {rule.summary}")
    page.line()
    page.paragraph(rule.explanation)
    page.lines += picture(rule).lines
    page.paragraph(f"Fix: {rule.remedy}")
    return page
