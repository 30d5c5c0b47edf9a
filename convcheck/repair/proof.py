"""Runs the model before and after, so that a wrong edit is never written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

from convcheck.confirm import alone, inputs, measures
from convcheck.errors import ConvcheckError
from convcheck.geometry import Framework, Windows
from convcheck.graph.facts import Array
from convcheck.layers import Layer, Shapes, spell
from convcheck.readers.model import Observation
from convcheck.readers.onnx import running
from convcheck.readers.onnx.model import OnnxModel
from convcheck.results import Proof
from convcheck.rules.judging import Judgement
from convcheck.runtimes import CannotRun, OverBudget
from convcheck.sizes.sweep import Line

_LAYER_SIZES = 6
_RANDOM_OPS = ("Random", "Multinomial", "Bernoulli")
# Relative to a tensor's largest value. Rounding grows on its way through a model.
_TOLERANCES = {"integer": 1 / 32, "half": 1e-2, "single": 1e-4}


@dataclass
class Prover:
    before: OnnxModel
    after: OnnxModel
    written: Mapping[Layer, Sequence[Windows]]
    proofs: list[Proof] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    follows_text: bool = False  # onnxruntime computes the original otherwise, or refuses it
    blind: bool = False  # an edited layer gave NaN or one value throughout, which proves nothing

    def prove(self, judged: Judgement, target: Framework) -> None:
        """Raises ConvcheckError if the two models differ."""
        try:
            if any(node.op.startswith(_RANDOM_OPS) for _, node in self.before.nodes.values()):
                raise CannotRun("it draws random numbers")
            for shapes in _sizes(judged):
                self.proofs.append(self._whole(shapes))
        except CannotRun as error:
            if not self.proofs:
                self.notes.append(f"The whole model was not run, as {error}.")
        unseen = (
            tuple(c)
            for layer, c in self.written.items()
            if layer.scope or self.blind or not self.proofs
        )
        if errors := [_alone(cases, target) for cases in dict.fromkeys(unseen) if cases]:
            self.proofs.append(Proof(None, *max(errors)))
        if self.follows_text:
            named = (c.layer.name for c in judged.claims if c.finding.rule == "runtime-dependent")
            self.notes.append(
                f"onnxruntime refuses {', '.join(named) or 'the original'} or computes it otherwise"
                " than the ONNX text says. The fix, and its proof, follow the text."
            )

    def _whole(self, shapes: Shapes) -> Proof:
        before = self.before.at(shapes)
        feeds = inputs.feeds(before.inputs, shapes, {})
        # The outputs alone could hide a wrong edit, so each edited layer's own is compared too.
        made = self.after.root.producers
        names = [layer.key[1] for layer in self.written if not layer.scope and layer.key[1] in made]

        def run(model: OnnxModel, as_stored: bool) -> Observation:
            return running.run(model, model.trace([shapes]), feeds, names, as_stored=as_stored)

        try:
            ours = run(before, as_stored=before.native is None)
        except CannotRun:
            ours, self.follows_text = run(before, as_stored=False), True
        try:
            theirs = run(self.after, as_stored=True)
        except OverBudget:
            raise
        except CannotRun as error:
            raise _refusal(f"does not run ({error})") from None
        if not self._agree(ours, theirs):
            ours, self.follows_text = run(before, as_stored=False), True
            if not self._agree(ours, theirs):
                where = ", ".join(f"{name} {spell(shape)}" for name, shape in shapes.items())
                raise _refusal(f"gives other values at {where}")
        edited = (ours.tensors[name] for name in names if name in ours.tensors)
        self.blind |= any(x.size > 1 and not x.min() < x.max() for x in edited)
        gaps = [measures.gap(*pair) for pair in _pairs(ours.outputs, theirs.outputs)]
        largest = max((gap.largest for gap in gaps), default=0)
        return Proof(shapes, largest, max((gap.relative or 0 for gap in gaps), default=0))

    def _agree(self, ours: Observation, theirs: Observation) -> bool:
        allowed = _TOLERANCES[self.before.precision]
        for a, b in (*_pairs(ours.outputs, theirs.outputs), *_pairs(ours.tensors, theirs.tensors)):
            if a.shape != b.shape or not measures.errors(a, b).max(
                initial=0
            ) <= allowed * measures.scale(a):
                return False
        return True


def _refusal(reason: str) -> ConvcheckError:
    return ConvcheckError(f"the fixed model {reason}, so nothing was written")


def _pairs(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> list[tuple[Array, Array]]:
    return [
        (a, theirs[name]) for name, a in ours.items() if name in theirs and a.dtype.kind in "biuf"
    ]


def _sizes(judged: Judgement) -> Iterator[Shapes]:
    """The usual size, two nearby that fall otherwise on the strides, and a larger one."""
    space, home = judged.space, judged.space.home
    yield space.base
    options = list(map(_other_sizes, judged.lines, home))
    points = (
        tuple(sizes[(turn + i * (turn == 1)) % 3] for i, sizes in enumerate(options))
        for turn in range(3)
    )
    for point in dict.fromkeys(points if options else ()):
        if point != home and judged.model.trace([space.at(point)]).valid(0):
            yield space.at(point)


def _other_sizes(line: Line, home: int) -> list[int]:
    def valid(sizes: range) -> Iterator[int]:
        return (size for size in sizes if line.twin(size) in line.layers)

    near = [
        *islice(valid(range(home + 1, 2 * home)), 3),
        *islice(valid(range(home - 1, 0, -1)), 3),
        *[home] * 3,
    ]
    return [near[0], near[2], next(valid(range(home + max(home // 2, line.period), 0, -1)))]


def _alone(cases: Sequence[Windows], target: Framework) -> tuple[float, float]:
    worst = (0.0, 0.0)
    if len(cases) == 1:
        cases = [alone.shrunk(cases[0])]
    for windows in cases[:: -(-len(cases) // _LAYER_SIZES)]:
        operation = alone.stand_in(windows)
        ours, theirs = alone.run(operation, windows), alone.run(operation, *cases, target=target)
        gap = measures.gap(ours, theirs) if ours.shape == theirs.shape else None
        if gap is None or gap.changed:
            raise _refusal("gives other values in an edited layer")
        worst = max(worst, (gap.largest, gap.relative or 0))
    return worst
