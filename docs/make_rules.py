"""Writes rules.md from the registry: python docs/make_rules.py"""

import textwrap
from pathlib import Path

from convcheck.reports.explanations import picture
from convcheck.rules import CAUSES, RULES

HEAD = """<!-- Written by make_rules.py from the registry. -->
# Rules and causes

`convcheck explain NAME` prints any entry of this page."""
SECTIONS = {
    "Rules": (
        RULES,
        "A layer that is not exact in a framework gets one finding: the first match among the six"
        " rules up to `output-size`. The other four concern the file itself.",
    ),
    "Causes": (CAUSES, "`diff` can prove these, and the rules above that concern windows."),
}


def entry(rule):
    yield f"### {rule.name}"
    yield textwrap.fill(f"{rule.summary} {rule.explanation}", 100)
    if rule.example:
        drawing = textwrap.dedent(str(picture(rule))).strip("\n")
        yield f"```text\n{drawing}\n```"
    yield textwrap.fill(f"**Fix:** {rule.remedy}", 100)


def page():
    blocks = [HEAD]
    for title, (rules, lead) in SECTIONS.items():
        blocks += [f"## {title}", textwrap.fill(lead, 100)]
        blocks += [block for rule in rules.values() for block in entry(rule)]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("rules.md").write_text(page(), "utf-8")
