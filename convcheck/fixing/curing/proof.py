"""Runs the written model whole in each toolchain, beside the one that the user gave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from convcheck.checking.measuring.bench import Trial
from convcheck.checking.measuring.locating import Search
from convcheck.checking.measuring.subject import whole_part
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.results.fix import ToolchainProof


class Version(NamedTuple):
    """A model before or after the fix."""

    graph: OnnxGraph
    file: Path | None


def prove(searches: Sequence[Search], before: Version, after: Version) -> list[ToolchainProof]:
    """Against the original's outputs in onnxruntime, at each size of the original's `searches`.

    One job runs at a time, so that nothing disturbs the timing.
    """
    proofs = []
    for bench in dict.fromkeys(search.bench for search in searches):
        own = [search for search in searches if search.bench is bench]
        pairs = []
        for search in own:
            old = _run(search, before, timed=search is own[0])
            unchanged = after.graph is before.graph
            pairs.append((old, old if unchanged else _run(search, after, timed=search is own[0])))
        # The size at which it fares worst speaks for all.
        old, new = max(pairs, key=lambda x: (_is_worse(*x), bool(x[1].rule), bool(x[0].rule)))
        errors = [trial.agreement for _, trial in pairs if not trial.rule]
        proof = ToolchainProof(
            name=bench.toolchain.name,
            title=bench.title,
            precision=bench.precision,
            status_before=old.status,
            status=new.status,
            is_worse=_is_worse(old, new),
            sizes=tuple(search.subject.shapes for search in own),
            seconds_before=pairs[0][0].ending.seconds,
            seconds=pairs[0][1].ending.seconds,
        )
        if not new.rule:
            worst = max(errors, key=lambda each: each.largest or 0)
            proof = replace(proof, max_abs_error=worst.largest, relative_error=worst.relative)
        proofs.append(proof)
    return proofs


def _run(search: Search, model: Version, timed: bool) -> Trial:
    as_it_is = search.runs_dynamic or not search.bench.toolchain.converts
    part = whole_part(model.graph, search.subject.values, model.file, as_it_is)
    return search.bench.run(part, "the proof", search.rounding, timed=timed)


def _is_worse(before: Trial, after: Trial) -> bool:
    """A refusal that has become a wrong answer is worse too: nothing shows it any more."""
    return after.rule not in (None, before.rule)
