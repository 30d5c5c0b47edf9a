"""Findings before they are confirmed, with what confirming or fixing them needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from convcheck.geometry import Framework, Windows
from convcheck.geometry.margins import Pair
from convcheck.layers import Site, Trace
from convcheck.results.check import Finding, Severity
from convcheck.rules import RULES


@dataclass(frozen=True, eq=False)
class Flag:
    """A finding, the node that it is about, and an input size at which it shows."""

    finding: Finding
    site: Site
    trace: Trace
    zero_pads: Sequence[Pair] = ()  # for zero-pad-max: the zeros around each axis of the input


def flag(
    site: Site,
    trace: Trace,
    *,
    rule: str,
    severity: Severity,
    message: str,
    framework: Framework | None = None,
    advice: str | None = None,
    geometry: str = "",
    when: str | None = None,
    written: Windows | None = None,
    ported: Windows | None = None,
    zero_pads: Sequence[Pair] = (),
) -> Flag:
    """Flag a node. The options are those of `Finding`; the advice defaults to the rule's own."""
    finding = Finding(
        rule=rule,
        severity=severity,
        layer=site.name,
        op=site.op,
        output=site.output,
        subgraph=site.scope,
        framework=framework.name if framework else None,
        message=message,
        advice=RULES[rule].remedy if advice is None else advice,
        when=when,
        inputs=trace.probes[0],
        written=written,
        ported=ported,
        geometry=geometry,
    )
    return Flag(finding, site, trace, zero_pads)
