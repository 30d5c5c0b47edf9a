"""The toolchains' part of one `fix`, which follows the frameworks' part."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from convcheck.checking.judgement import Judgement
from convcheck.checking.measuring.bench import REFUSAL, Bench
from convcheck.checking.measuring.exported import Exported
from convcheck.checking.measuring.findings import WHOLE_MODEL
from convcheck.fixing.curing import proof, starting_over
from convcheck.fixing.curing.attempt import Patient
from convcheck.fixing.curing.proof import Version
from convcheck.fixing.editing import Repair
from convcheck.formats.onnx import read as read_onnx
from convcheck.input_shapes import AskedShapes
from convcheck.layers import Site
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.shape_rules import last_changed_in
from convcheck.results.fix import Edit, ToolchainProof
from convcheck.runtimes.workers.pool import Workers


class Cure:
    """Making one finds the edits. Read `repair` and `notes`, and `prove` what is written."""

    def __init__(
        self,
        judgement: Judgement,
        so_far: Repair,
        asked: AskedShapes,
        data: Mapping[str, Array],
        file: Path | None,
        workers: Workers,
        scratch: ExitStack,
    ) -> None:
        """`file` holds the model of the `judgement`, to which the frameworks' edits were made."""
        sizes, targets, graph = judgement.sizes, judgement.targets, so_far.graph
        self._given = Version(Exported(sizes.model, sizes.space.base).graph, file)
        benches = [Bench(workers, toolchain) for toolchain in targets.toolchains]
        own_file = file if graph is self._given.graph else None
        patient = Patient(graph, own_file, asked, data, benches, targets.reader, scratch)
        first, best = starting_over.cure(patient)
        self._searches, edits = first.before, best.edits()
        self.repair = Repair(
            graph=best.graph,
            edits=[*so_far.edits, *_of_the_model(graph, best.graph), *edits.values()],
            unfixed=[*so_far.unfixed, *best.unfixed()],
            written={x: [] for x in (*edits, *_of_new_version(graph, best.graph))} | so_far.written,
        )
        self.notes = [
            *dict.fromkeys([*best.notes, *(x for each in best.after for x in each.notes)])
        ]

    def prove(self, file: Path | None) -> tuple[ToolchainProof, ...]:
        """The file as it was written, if there is one."""
        graph = self.repair.graph
        if file and graph is not self._given.graph:
            graph = read_onnx(file).graph
        return tuple(proof.prove(self._searches, self._given, Version(graph, file)))


def _of_the_model(before: OnnxGraph, after: OnnxGraph) -> list[Edit]:
    """The changes that are to no one layer."""
    old, new = before.opsets[""], after.opsets[""]
    changes = {
        "weights moved into the file": after.weights.inline,
        "local functions inlined": len(after.source.functions) < len(before.source.functions),
        f"opset {new} instead of {old}": old != new,
    }
    return [
        Edit(WHOLE_MODEL, "Model", (REFUSAL,), (), form, 0)
        for form, made in changes.items()
        if made
    ]


def _of_new_version(before: OnnxGraph, after: OnnxGraph) -> list[Site]:
    """The nodes whose operator another opset defines otherwise. Each is proved like an edit."""
    return [
        Site(node.name, node.op, node.output, ("", node.output))
        for node in before.root.nodes
        if len({last_changed_in("", node.op, x.opsets[""]) for x in (before, after)}) > 1
    ]
