"""`--reproducer`: each fault as a folder that is ready for a bug report."""

from __future__ import annotations

import io
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from convcheck import outputs
from convcheck.checking.measuring.bench import Bench, Trial
from convcheck.checking.measuring.locating import Search
from convcheck.checking.measuring.miniature import miniatures
from convcheck.checking.measuring.trials import Fault
from convcheck.results.check import Finding
from convcheck.running.noise import OF_TENSOR, RELATIVE

_LONGEST_NAME = 60  # of a layer, in a folder's


class Reproducers:
    """Writes one model's. A folder that exists is never touched."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._written: dict[object, str | None] = {}  # like faults share one
        self.notes: list[str] = []

    def write(self, search: Search, fault: Fault, finding: Finding) -> Finding:
        """Gives the finding with its folder, unless the fault needs something of the user's."""
        likeness = finding.framework, finding.rule, finding.op, finding.geometry
        if likeness not in self._written:
            trial = _smallest_that_fails(search.bench, fault)
            self._written[likeness] = trial and str(self._save(search.bench, trial, finding))
        if self._written[likeness] is None:
            self.notes.append(
                f"'{finding.layer}' has no reproducer, as no copy of it with seeded weights and"
                f" input fails in {search.bench.title}."
                if fault.layers
                else "There is no reproducer for a fault of the whole model."
            )
        return replace(finding, reproducer=self._written[likeness])

    def _save(self, bench: Bench, trial: Trial, finding: Finding) -> Path:
        stem = re.sub(r"\W+", "_", finding.layer, flags=re.ASCII).strip("_")[-_LONGEST_NAME:]
        name = f"{re.sub(r'[^A-Za-z0-9]+', '_', bench.toolchain.name)}-{stem or finding.op}"
        folder, part = outputs.new_folder(self._folder, name), trial.part
        with outputs.replacing(folder / "reproduce.py") as script:
            script.write_text(_script(bench, trial), "utf-8")
            part.save(script.with_name("model.onnx"))
            for file, tensors in (("input.npz", part.inputs), ("expected.npz", part.outputs)):
                content = io.BytesIO()
                arrays: dict[str, Any] = {x: part.values[x] for x in tensors}
                np.savez(content, **arrays)
                script.with_name(file).write_bytes(content.getvalue())
        return folder


def _smallest_that_fails(bench: Bench, fault: Fault) -> Trial | None:
    if not fault.layers:
        return fault.trial if fault.is_of_opset else None
    trials = (bench.run(part, "a reproducer") for part in miniatures(fault.trial.part))
    return next((trial for trial in trials if trial.rule == fault.trial.rule), None)


def _script(bench: Bench, trial: Trial) -> str:
    """The adapter's own source, and a few lines that call it."""
    toolchain = bench.toolchain
    allowed = max(OF_TENSOR, 2 * RELATIVE[bench.precision])
    error = trial.agreement.relative if trial.agreement.wrong else None
    template = Environment(loader=PackageLoader("convcheck.checking.measuring", "."))
    return (
        template.get_template("reproduce.py.jinja").render(
            adapter=toolchain.adapter.read_text("utf-8").rstrip(),
            title=repr(bench.title),
            option=repr(tuple(filter(None, [toolchain.option]))),
            moves_channels=toolchain.moves_channels,
            allowed=f"{min(allowed, (error or 1) / 2):.1e}",
        )
        + "\n"
    )
