"""`convcheck explain`."""

from typing import Annotated

from typer import Argument

from convcheck.cli import terminal
from convcheck.errors import unknown
from convcheck.reports import explanations
from convcheck.rules import CAUSES_AND_RULES


def explain(rule: Annotated[str | None, Argument(help="Leave it out for a list.")] = None) -> None:
    """Explain a rule of `check`, or a cause that `diff` can name."""
    if rule is not None and rule not in CAUSES_AND_RULES:
        raise unknown("rule", rule, CAUSES_AND_RULES)
    terminal.show(explanations.explain(CAUSES_AND_RULES[rule]) if rule else explanations.index())
