"""What `fix` prints."""

from __future__ import annotations

from convcheck.reports import phrases
from convcheck.reports.page import Page
from convcheck.results import FixResult, Proof


def render(result: FixResult) -> Page:
    """The edits, the layers that could not be fixed, the proofs and a total."""
    page = Page()
    page.line((result.path, "bold"), (f"  for {result.target}", "dim"))
    if result.edits:
        rows = [
            [edit.op, edit.layer, ", ".join(edit.rules), " + ".join(edit.ops)]
            for edit in result.edits
        ]
        page.table([["op", "layer", "flagged for", "becomes"], *rows], "  ")
    for unfixed in result.unfixed:
        page.line(
            (f"cannot fix[{unfixed.rule}]", "bold red"),
            f" {unfixed.layer} ({unfixed.op}): {unfixed.reason}",
        )
    for proof in result.proofs:
        page.line(_proved(proof))
    for note in result.notes:
        page.line(note)
    lead = f"Wrote {result.output}: " if result.output else "Dry run: "
    page.line((lead, "bold red" if result.unfixed else "bold green"), _total(result))
    return page


def _proved(proof: Proof) -> str:
    where = "layer by layer" if proof.inputs is None else f"at {phrases.shapes(proof.inputs)}"
    return f"Proved {where}: {phrases.error_size(proof.max_abs_error, proof.relative_error)}."


def _total(result: FixResult) -> str:
    total = phrases.count(len(result.edits), "layer")
    total += " rewritten" if result.output else " to rewrite"
    if result.unfixed:
        total += f", {len(result.unfixed)} not fixed"
    return f"{total}."
