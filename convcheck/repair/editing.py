"""Rewrites each flagged layer of an ONNX graph, and nothing else."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod

from onnx import ModelProto, NodeProto

from convcheck import limits
from convcheck.geometry import Framework, Windows
from convcheck.graph.nodes import Scope
from convcheck.layers import Key, Layer, place
from convcheck.readers.onnx import from_proto, upgrade
from convcheck.readers.onnx.model import OnnxModel
from convcheck.repair.shapes import correct_stale_shapes
from convcheck.request import Request
from convcheck.results import Edit, Unfixed
from convcheck.rewrite import CannotWrite, Editor, NeedsOpset
from convcheck.rules.claims import Claim
from convcheck.rules.judging import Judgement
from convcheck.rules.verdict import Panel
from convcheck.runtimes import CannotRun
from convcheck.sizes.choose import choose

_PASSES = 4  # for a later opset or two, the edits, and any sizes that those make valid


@dataclass
class Repair:
    model: OnnxModel
    target: Framework
    edits: list[Edit] = field(default_factory=list)
    unfixed: list[Unfixed] = field(default_factory=list)
    written: dict[Layer, Sequence[Windows]] = field(default_factory=dict)
    _refusals: dict[Key, str] = field(default_factory=dict)

    def run(self, request: Request, judged: Judgement | None = None) -> None:
        """Edit until `check` finds no more errors that can be mended."""

        def judge() -> Judgement:
            return Judgement(
                self.model, Panel((self.target,), named=True), choose(self.model, request, {})
            )

        judged = judged or judge()
        for _ in range(_PASSES):
            fixable = {
                layer: claims
                for layer, claims in errors_by_layer(judged.claims).items()
                if layer.key not in self._refusals
                and all(c.finding.rule != "unchecked" for c in claims)
            }
            if not fixable:
                break
            self.model = from_proto(self._edited(judged, fixable), self.model.weights)
            judged = judge()
        for layer, (*_, last) in errors_by_layer(judged.claims).items():
            reason = self._refusals.get(layer.key, last.finding.message)
            self.unfixed.append(Unfixed(layer.name, layer.op, last.finding.rule, reason))
        if self.edits:
            correct_stale_shapes(self.model, judged)

    def _edited(self, judged: Judgement, fixable: Mapping[Layer, list[Claim]]) -> ModelProto:
        """The model with these layers mended, or else at the later opset that one of them needs."""
        editor, written = _editor(self.model, judged, fixable), {}
        for layer in fixable:
            try:
                written[layer] = _write(editor, judged, layer, self.target)
            except NeedsOpset as need:
                try:
                    return upgrade.converted(self.model.proto, need.opset, judged.space.trace)
                except CannotRun as error:
                    self._refusals[layer.key] = f"{need}, and {error}"
            except CannotWrite as error:
                self._refusals[layer.key] = str(error)
        self.written |= written
        self.edits += [edit(layer, fixable[layer], editor.edits[layer.key]) for layer in written]
        return editor.result()


def errors_by_layer(claims: Iterable[Claim]) -> dict[Layer, list[Claim]]:
    layers: dict[Layer, list[Claim]] = {}
    for claim in claims:
        if claim.finding.severity == "error":
            layers.setdefault(claim.layer, []).append(claim)
    return layers


def edit(layer: Layer, claims: Sequence[Claim], nodes: Iterable[NodeProto]) -> Edit:
    ops = dict.fromkeys(node.op_type for node in nodes if node.op_type != "Constant")
    return Edit(layer.name, layer.op, tuple(claim.finding.rule for claim in claims), tuple(ops))


def _editor(model: OnnxModel, judged: Judgement, layers: Iterable[Layer]) -> Editor:
    """Local functions stay as they are, unless a layer to mend lies inside one."""
    if model.source is not model.proto:
        editor = Editor(model.source, Scope(model.source.graph), judged.varying)
        if all(
            layer.key in editor.nodes
            and editor.nodes[layer.key][1].op == model.nodes[layer.key][1].op
            for layer in layers
        ):
            return editor
    return Editor(model.proto, model.root, judged.varying)


def _write(editor: Editor, judged: Judgement, layer: Layer, target: Framework) -> Sequence[Windows]:
    if layer.padding is None:
        editor.write_without_pad(layer.key)
        return []
    windows = _windows_to_keep(judged, layer)
    editor.write_windows(layer.key, windows, target)
    return windows


def _windows_to_keep(judged: Judgement, layer: Layer) -> list[Windows]:
    """The layer at its own size on the axes where that is fixed, and at every size on the rest."""
    at = judged.position[layer]
    sized = judged.space.trace.layers[at][0]
    kernel, home = sized.kernel, layer.spatial(sized.input)
    assert kernel and layer.padding
    rows = (row[at] for line in judged.lines for row in line.layers.values())
    seen = [layer.spatial(other.input) for other in dict.fromkeys(rows) if other]
    # Only a line with no end shows that an axis never changes.
    endless = [line for line in judged.lines if line.stop is None]
    followed = None not in seen and len(endless) == len(judged.space.variables)
    options = [
        [home[axis]]
        if followed and home and all(s and s[axis] == home[axis] for s in seen)
        else range(1, kernel.settled(axis) + 2 * stride)
        for axis, stride in enumerate(kernel.stride)
    ]
    if prod(map(len, options)) > limits.SIZE_CASES:
        raise CannotWrite("it has too many cases to get right at every size; give --input-shape")
    windows = [place(layer.padding, kernel, sizes) for sizes in product(*options)]
    return [each for each in windows if each.fits] or windows
