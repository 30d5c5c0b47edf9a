"""What goes into a measurement and what comes out, apart from the code that is slow to import."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from convcheck.results.check import Finding, LayerResult, ModelResult, Reading, ToolchainRun
from convcheck.running.samples import Progress, Samples
from convcheck.runtimes.workers.pool import Workers


class MeasureOptions(NamedTuple):
    """What the user asked of the runs in toolchains."""

    workers: Workers
    path: Path | None  # of the model
    samples: Samples
    pictures: bool
    reproducer: Path | None  # the folder to write them in
    progress: Progress | None


class Measured(NamedTuple):
    """What all the toolchains made of one model."""

    findings: Sequence[Finding]
    runs: Sequence[ToolchainRun]
    notes: Sequence[str]
    read_every_sample: bool

    def added_to(self, result: ModelResult) -> ModelResult:
        failed = {(finding.framework, finding.output) for finding in self.findings}

        def with_readings(layer: LayerResult) -> LayerResult:
            readings = dict(layer.frameworks)
            for run in self.runs:
                exact: bool | None = (run.name, layer.output) not in failed
                unseen = run.status != "right" and layer.output in run.unmeasured
                if exact and (layer.subgraph or unseen):
                    exact = None
                readings[run.name] = Reading(layer.output_shape if exact else None, exact)
            return replace(layer, frameworks=readings)

        return replace(
            result,
            layers=tuple(map(with_readings, result.layers)),
            findings=(*result.findings, *self.findings),
            toolchains=tuple(self.runs),
            notes=tuple(dict.fromkeys([*result.notes, *self.notes])),
        )
