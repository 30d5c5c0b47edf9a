"""Findings before they are confirmed, with what confirming or fixing them needs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from convcheck.geometry.margins import Pair
from convcheck.layers import Layer, Trace
from convcheck.results import Finding, Severity
from convcheck.rules.registry import RULES


@dataclass(frozen=True, eq=False)
class Claim:
    finding: Finding
    layer: Layer
    trace: Trace  # at an input size where it shows
    zero_pads: Sequence[Pair] = ()


def claim(
    layer: Layer, trace: Trace, rule: str, severity: Severity, message: str, **more: Any
) -> Claim:
    """`more` are further fields of the finding."""
    more = {"framework": None, "advice": RULES[rule].remedy, "inputs": trace.probes[0], **more}
    place = (layer.name, layer.op, layer.output, layer.scope)
    return Claim(Finding(rule, severity, *place, message=message, **more), layer, trace)
