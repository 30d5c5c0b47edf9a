"""`convcheck explain`."""

import click

from convcheck.cli import terminal
from convcheck.errors import unknown
from convcheck.reports import explanations
from convcheck.rules import CAUSES_AND_RULES


@click.command(short_help="Explain a rule or a cause.")
@click.argument("rule", required=False)
def explain(rule: str | None) -> None:
    """Explain a rule of `check`, or a cause that `diff` can name. With no RULE, list them."""
    if rule is not None and rule not in CAUSES_AND_RULES:
        raise unknown("rule", rule, CAUSES_AND_RULES)
    terminal.show(explanations.explain(CAUSES_AND_RULES[rule]) if rule else explanations.index())
