"""Runs the model before and after, so that a wrong edit is never written."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from convcheck.confirm import alone, inputs, measures
from convcheck.errors import ConvcheckError
from convcheck.geometry import Framework, Windows
from convcheck.graph.facts import Array
from convcheck.layers import Layer, Shapes, spell
from convcheck.readers.onnx import running
from convcheck.readers.onnx.model import OnnxModel
from convcheck.results import Proof
from convcheck.rules.judging import Judgement
from convcheck.runtimes import CannotRun, OverBudget

_SIZES = 4
_LAYER_SIZES = 6
_RANDOM_OPS = ("Random", "Multinomial", "Bernoulli")


def prove(
    before: OnnxModel,
    after: OnnxModel,
    judged: Judgement,
    written: Mapping[Layer, Sequence[Windows]],
    target: Framework,
) -> tuple[list[Proof], list[str]]:
    """The measured errors, and notes. Raises ConvcheckError if the two models differ."""
    proofs, notes = [], []
    # The outputs alone could hide a wrong edit, so each edited layer's own is compared too.
    names = [
        layer.key[1]
        for layer in written
        if not layer.scope and layer.key[1] in after.root.producers
    ]
    try:
        if any(node.op.startswith(_RANDOM_OPS) for _, node in before.nodes.values()):
            raise CannotRun("it draws random numbers")
        for shapes in _sizes(judged):
            proof, follows_text = _whole(before.at(shapes), after, shapes, names)
            proofs.append(proof)
            notes += [
                "Where onnxruntime departs from the ONNX text, the fix follows the text."
            ] * follows_text
    except CannotRun as error:
        notes.append(f"The whole model was not run, as {error}; each edit was proved alone.")
    unseen = (cases for layer, cases in written.items() if cases and (layer.scope or not proofs))
    if errors := [_alone(cases, target) for cases in dict.fromkeys(map(tuple, unseen))]:
        proofs.append(Proof(None, *max(errors)))
    return proofs, list(dict.fromkeys(notes))


def _sizes(judged: Judgement) -> Iterator[Shapes]:
    """The usual size, then valid ones nearby that fall otherwise on the strides."""
    space, lines = judged.space, judged.lines
    yield space.base
    homes = [variable.value(space.base) for variable in space.variables]
    nearby = [
        list(
            islice(
                (
                    n
                    for step in range(1, 256)
                    for n in (home + step, home - step)
                    if line.twin(n) in line.layers
                ),
                _SIZES + len(lines),
            )
        )
        for line, home in zip(lines, homes, strict=False)
    ]
    for turn in range(_SIZES - 1 if lines else 0):
        point = [
            sizes[(2 * turn + i * turn) % len(sizes)] if sizes else home
            for i, (sizes, home) in enumerate(zip(nearby, homes, strict=True))
        ]
        shapes = space.at(tuple(point))
        if point != homes and judged.model.trace([shapes]).valid(0):
            yield shapes


def _whole(
    before: OnnxModel, after: OnnxModel, shapes: Shapes, names: list[str]
) -> tuple[Proof, bool]:
    feeds, trace = inputs.feeds(before.inputs, shapes, {}), before.trace([shapes])

    def tensors(model: OnnxModel, as_stored: bool) -> tuple[dict[str, Array], dict[str, Array]]:
        seen = running.run(
            model,
            trace if model is before else model.trace([shapes]),
            feeds,
            names,
            as_stored=as_stored,
        )
        return seen.outputs, seen.tensors

    def compare(ours: tuple[dict[str, Array], dict[str, Array]]) -> Proof | None:
        gaps = []
        for a, b in zip(ours, theirs, strict=True):
            pairs = [(a[name], b[name]) for name in a if name in b and a[name].dtype.kind in "biuf"]
            if any(x.shape != y.shape for x, y in pairs):
                return None
            gaps.append([measures.gap(x, y) for x, y in pairs])
        if any(
            gap.changed and not 0 < gap.largest / (gap.scale or 1) <= allowed
            for side in gaps
            for gap in side
        ):
            return None
        return Proof(
            shapes,
            max((gap.largest for gap in gaps[0]), default=0),
            max((gap.relative or 0 for gap in gaps[0]), default=0),
        )

    allowed, follows_text = _tolerance(before), False
    try:
        ours = tensors(before, as_stored=before.native is None)
    except CannotRun:
        ours, follows_text = tensors(before, as_stored=False), True
    try:
        theirs = tensors(after, as_stored=True)
    except OverBudget:
        raise
    except CannotRun as error:
        raise ConvcheckError(
            f"the fixed model does not run, so nothing was written: {error}"
        ) from None
    proof = compare(ours)
    if proof is None and not follows_text:
        proof, follows_text = compare(tensors(before, as_stored=False)), True
    if proof is None:
        where = ", ".join(f"{name} {spell(shape)}" for name, shape in shapes.items())
        raise ConvcheckError(
            f"the fixed model gives other values at {where}, so nothing was written"
        )
    return proof, follows_text


def _tolerance(model: OnnxModel) -> float:
    """Relative to a tensor's largest value. Rounding grows on its way through a model."""
    return {"integer": 1 / 32, "half": 1e-2, "single": 1e-4}[model.precision]


def _alone(cases: Sequence[Windows], target: Framework) -> tuple[float, float]:
    worst = (0.0, 0.0)
    if len(cases) == 1:
        cases = [alone.shrunk(cases[0])]
    for windows in cases[:: -(-len(cases) // _LAYER_SIZES)]:
        operation = alone.stand_in(windows)
        ours, theirs = alone.run(operation, windows), alone.run(operation, *cases, target=target)
        gap = measures.gap(ours, theirs) if ours.shape == theirs.shape else None
        if gap is None or gap.changed:
            raise ConvcheckError("an edited layer gives other values, so nothing was written")
        worst = max(worst, (gap.largest, gap.relative or 0))
    return worst
