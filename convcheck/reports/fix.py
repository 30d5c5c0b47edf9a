"""What `fix` prints."""

from __future__ import annotations

from convcheck.reports import phrases
from convcheck.reports.page import Page
from convcheck.results.fix import FixResult, Proof, ToolchainProof


def render(result: FixResult) -> Page:
    """The edits, the layers that could not be fixed, the proofs and a total."""
    page = Page()
    page.line((result.path, "bold"), (f"  for {result.target}", "dim"))
    if result.edits:
        rows = [
            [
                edit.op,
                edit.layer,
                ", ".join(edit.rules),
                edit.form,
                f"{edit.added_nodes:+}",
                " + ".join(edit.ops),
            ]
            for edit in result.edits
        ]
        page.table([["op", "layer", "flagged for", "form", "nodes", "becomes"], *rows], "  ")
    for unfixed in result.unfixed:
        page.line(
            (f"cannot fix[{unfixed.rule}]", "bold red"),
            f" {unfixed.layer} ({unfixed.op}): {unfixed.reason}",
        )
    for proof in result.proofs:
        page.line(_proved(proof))
    for measured in result.toolchains:
        page.line(_measured(measured))
    for note in result.notes:
        page.line(note)
    if result.withheld:
        worse = " and ".join(each.title for each in result.toolchains if each.is_worse)
        page.line(("Wrote nothing: ", "bold red"), f"the result would be worse in {worse}.")
        return page
    lead = f"Wrote {result.output}: " if result.output else "Dry run: "
    page.line((lead, "bold green" if result.passed else "bold red"), _total(result))
    return page


def _proved(proof: Proof) -> str:
    where = "layer by layer" if proof.inputs is None else f"at {phrases.shapes(proof.inputs)}"
    return f"Proved {where}: {phrases.error_size(proof.max_abs_error, proof.relative_error)}."


def _measured(proof: ToolchainProof) -> str:
    """Such as "In ncnn 1.0, float32: wrong before, right now, max error 1e-07; a run takes ..."."""
    text = f"In {proof.title}, {proof.precision}: {proof.status_before} before, {proof.status} now"
    if len(proof.sizes) > 1:
        text += f" at {len(proof.sizes)} sizes" if proof.status == "right" else ""
    if proof.max_abs_error is not None:
        text += f", max error {proof.max_abs_error:.2g}"
    if proof.seconds:
        text += f"; a run takes {_milliseconds(proof.seconds)}"
        if proof.seconds_before:
            ratio = proof.seconds / proof.seconds_before
            text += f", {ratio:.2f} times the former {_milliseconds(proof.seconds_before)}"
    return f"{text}."


def _milliseconds(seconds: float) -> str:
    return f"{1000 * seconds:.3g} ms" if seconds < 0.1 else f"{1000 * seconds:,.0f} ms"


def _total(result: FixResult) -> str:
    total = phrases.count(len(result.edits), "layer")
    total += " rewritten" if result.output else " to rewrite"
    if result.unfixed:
        total += f", {len(result.unfixed)} not fixed"
    return f"{total}."
