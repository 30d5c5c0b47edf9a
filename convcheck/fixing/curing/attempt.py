"""Rewrites what the toolchains get wrong or refuse, until nothing more can be cured."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from convcheck.checking.measuring import findings
from convcheck.checking.measuring.bench import Bench
from convcheck.checking.measuring.exported import Exported
from convcheck.checking.measuring.locating import Search
from convcheck.checking.measuring.sizes_to_run import SizesToRun
from convcheck.checking.measuring.trials import Fault, Group
from convcheck.errors import CannotRun, ConvcheckError
from convcheck.fixing import editing
from convcheck.fixing.curing import choosing
from convcheck.fixing.curing.rewrites import Choice, Rewrite, Rewriter
from convcheck.fixing.declared_shapes import correct_stale_shapes
from convcheck.formats.onnx.model import OnnxModel
from convcheck.geometry import Framework
from convcheck.input_shapes import AskedShapes
from convcheck.layers import Site
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import Node
from convcheck.results.fix import Edit, Unfixed
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.choose import choose

_PASSES = 6  # a form that is right by itself may be wrong in its place, and give way to the next

_NAME_A_SIZE = "Give the size that you ship with --input-shape, and it is written into the model."


class Patient(NamedTuple):
    """A model to cure, and for whom."""

    graph: OnnxGraph
    file: Path | None  # if that holds this very graph
    asked: AskedShapes
    data: Mapping[str, Array]  # by input name
    benches: Sequence[Bench]
    target: Framework | None  # which must go on reading it right
    scratch: ExitStack  # keeps the reference's tensors, until the written file is proved


class Attempt:
    """Making one does all the work. Raises ConvcheckError if onnxruntime cannot run the model."""

    def __init__(self, patient: Patient) -> None:
        self.patient, self.graph = patient, patient.graph
        model = OnnxModel(patient.graph)
        data_shapes = {name: x.shape for name, x in patient.data.items()}
        self._sizes = AllSizes(model, choose(model, patient.asked, data_shapes))
        self._to_run = SizesToRun(self._sizes, patient.benches)
        self._shapes, self.notes = self._to_run.shapes, self._to_run.notes
        self.rewriter = Rewriter(patient.graph, self._sizes, patient.target)
        self._chosen: dict[Node, Rewrite] = {}
        self._tried: dict[Group, list[Choice]] = {}
        self._incurable: set[Node] = set()
        self._rules: dict[Node, dict[str, None]] = {}  # what each node was rewritten for
        self._written: dict[Node, list[Node]] = {}
        self._origin = dict(patient.graph.root.producers)  # by each tensor of the edited graph
        self.before = self.after = self._search(patient.graph, patient.file)
        for _ in range(_PASSES):
            earlier = dict(self._chosen)
            self._choose(self._failing_groups())
            if self._chosen == earlier:
                break
            self._apply()
            self.after = self._search(self.graph, None) if self._chosen else self.before

    @property
    def faults(self) -> list[tuple[Search, Fault]]:
        """Those that are left."""
        return [(search, fault) for search in self.after for fault in search.faults]

    def _search(self, graph: OnnxGraph, file: Path | None) -> list[Search]:
        """One for each toolchain at each size."""
        workers, found = self.patient.benches[0].workers, []
        for shapes in list(self._shapes):
            exported = Exported(OnnxModel(graph), shapes, file)
            try:
                subject = self.patient.scratch.enter_context(
                    exported.subject(workers, self.patient.data, self._shapes)
                )
            except CannotRun as error:
                if graph is not self.patient.graph:
                    raise ConvcheckError(f"the fixed model does not run ({error})") from None
                if shapes is self._shapes[0]:
                    raise ConvcheckError(f"there is nothing to compare with: {error}") from None
                self._shapes.remove(shapes)
                continue
            found += self._to_run.search(subject)
        return found

    def _failing_groups(self) -> list[Group]:
        """Of the original's nodes, each with any Pad before it. Those that overlap are joined."""
        root, groups = self.patient.graph.root, list[set[Node]]()
        for _, fault in self.faults:
            group = set(self._originals(fault.layers))
            for node in group:
                self._rules.setdefault(node, {})[fault.trial.rule or ""] = None
            makers = (root.producers.get(node.input(0)) for node in group)
            group |= {maker for maker in list(makers) if maker and maker.op == "Pad"}
            overlapping = [other for other in groups if other & group]
            groups = [*(x for x in groups if x not in overlapping), group.union(*overlapping)]
        position = self.before[0].subject.position
        curable = (group for group in groups if group - self._incurable)
        return [tuple(sorted(group, key=position.__getitem__)) for group in curable]

    def _originals(self, layers: Iterable[Node]) -> list[Node]:
        return [*dict.fromkeys(self._origin[node.output] for node in layers)]

    def _choose(self, groups: Sequence[Group]) -> None:
        """Whatever form a group has now has failed."""
        options = {}
        for group in groups:
            tried = self._tried.setdefault(group, [])
            if now := Choice(self._chosen.pop(node) for node in group if node in self._chosen):
                tried.append(now)
            options[group] = [each for each in self.rewriter.choices(group) if each not in tried]
        root = self.patient.graph.root
        for group, (choice, failed) in choosing.choose(options, self.rewriter, self.before).items():
            self._tried[group] += failed
            self._chosen |= {root.producers[each.key[1]]: each for each in choice or ()}
            self._incurable.update(() if choice else group)

    def _apply(self) -> None:
        original = self.patient.graph
        editor = editing.editor_for(original, self._sizes, [x.key for x in self._chosen.values()])
        order = sorted(self._chosen, key=self.before[0].subject.position.__getitem__)
        self._written = {x: [*map(Node, self._chosen[x].write(editor))] for x in order}
        self._origin |= {new.output: old for old, nodes in self._written.items() for new in nodes}
        self.graph = OnnxGraph(editor.result(), original.weights) if self._chosen else original
        if self._chosen:
            correct_stale_shapes(self.graph, choose(OnnxModel(self.graph), self.patient.asked, {}))

    def edits(self) -> dict[Site, Edit]:
        found = {}
        for node, nodes in self._written.items():
            site = Site(node.name, node.proto.op_type, node.output, ("", node.output))
            # A Pad may be rewritten for the sake of the layer that reads it.
            readers = self.before[0].subject.readers(node)
            rules = next(self._rules[x] for x in (node, *readers) if x in self._rules)
            protos = [each.proto for each in nodes]
            found[site] = editing.describe_edit(site, tuple(rules), self._chosen[node].name, protos)
        return found

    def unfixed(self) -> Iterator[Unfixed]:
        """One for each layer and toolchain."""
        seen = set()
        for search, fault in self.faults:
            exported = Exported(OnnxModel(search.subject.graph), search.subject.shapes)
            finding = findings.describe(search, fault, exported, pictures=False)
            node = self._origin.get(finding.output)
            if (key := (node, finding.framework, finding.rule)) not in seen:
                seen.add(key)
                why_not = _NAME_A_SIZE if fault.trait == "open sizes" else self._why_not(node)
                yield Unfixed(
                    layer=node.name if node else finding.layer,
                    op=node.proto.op_type if node else finding.op,
                    rule=finding.rule,
                    reason=f"{finding.message} {why_not}",
                )

    def _why_not(self, node: Node | None) -> str:
        groups = [group for group in self._tried if node in group]
        tried = (choice for group in groups for choice in self._tried[group])
        names = [*dict.fromkeys(" + ".join(sorted(x.name for x in choice)) for choice in tried)]
        if groups and (fixed := self._cure_at_one_size(groups[-1])):
            return (
                f"Only a form for one input size is right ({fixed}); give the size that you ship"
                " with --input-shape."
            )
        if not names:
            return "No other exact form of it is known."
        everywhere = " in every target" if len(self.patient.benches) > 1 else ""
        return f"No form is right{everywhere}. Tried: {'; '.join(names)}."

    def _cure_at_one_size(self, group: Group) -> str | None:
        """The name of a form that would be right if the model's sizes were fixed."""
        subject = self.before[0].subject
        if not subject.is_dynamic:
            return None
        fixed = OnnxModel(subject.whole(dynamic=False).graph)
        sizes = AllSizes(fixed, choose(fixed, {}, {}))
        rewriter = Rewriter(fixed.graph, sizes, self.patient.target)
        searches = [search for search in self.before if search.subject is subject]
        options = {group: rewriter.choices(group)}
        choice = choosing.choose(options, rewriter, searches)[group].choice
        return " + ".join(sorted(each.name for each in choice)) if choice else None
