"""Runs the fixed model, as it was written, beside the original. A wrong one is never kept."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, product
from pathlib import Path
from typing import NamedTuple

from onnx import ModelProto, TensorProto

from convcheck import limits
from convcheck.checking.judgement import Judgement
from convcheck.errors import CannotRun, ConvcheckError
from convcheck.fixing.lockstep import FixedModelFails, Lockstep, agree
from convcheck.formats.model import Model
from convcheck.formats.onnx import read as read_onnx
from convcheck.geometry import Framework, Kind, Windows
from convcheck.layers import Shapes, Site, spell
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import RANDOM_OP_PREFIXES
from convcheck.onnx_graph.rewrite import Goal, simplest_form
from convcheck.results.fix import Proof
from convcheck.running import graph_run, inputs, measures, single_layer, stand_ins
from convcheck.running.pieces import Cuts
from convcheck.running.recording import Recording
from convcheck.runtimes.onnxruntime import Session
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.sweep import Sweep

_LAYER_SIZES = 6  # at which a layer is proved alone
_MAGNIFIED = (
    "On the same input, each edited layer is within rounding of the original. The rest of the"
    " model magnifies that, as when a value falls to the other side of a quantisation step."
)
_MAY_STEP = (
    "An edited average may round otherwise than the original. On other inputs, a value may then"
    " fall to the other side of a quantisation step."
)


class Original(NamedTuple):
    """An ONNX model as it was read, and as the user holds it."""

    graph: OnnxGraph
    source: Path | ModelProto


@dataclass
class Prover:
    """Gathers the proofs that a fixed model computes what the original does."""

    judgement: Judgement  # of the original, at the sizes that were asked for
    original: Original | None  # None for a Caffe net
    fixed: Path | ModelProto
    written: Mapping[Site, Sequence[Windows]]
    proofs: list[Proof] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    _follows_text: bool = False  # onnxruntime computes the original otherwise, or refuses it
    _shown: set[str] = field(default_factory=set)  # edited tensors that a whole run has proved
    _session: Session | None = None  # of the file, as a user loads it

    @cached_property
    def after(self) -> OnnxGraph:
        """The fixed model, read back from what was written."""
        return read_onnx(self.fixed).graph

    @cached_property
    def _has_halves(self) -> bool:
        """Whether its values depend on where a run is cut; see `Cuts`."""
        columns = self.judgement.sizes.space.trace.tensors.values()
        return any(column[0].dtype == TensorProto.FLOAT16 for column in columns)

    def prove(self) -> None:
        """Raises ConvcheckError if the two models differ."""
        sizes, target = self.judgement.sizes, self.judgement.targets.reader
        self._load_file()
        try:
            if any(node.op.startswith(RANDOM_OP_PREFIXES) for _, node in self.after.nodes.values()):
                raise CannotRun("it draws random numbers")
            for shapes in _sizes_to_prove(sizes):
                self.proofs.append(self._whole(shapes))
        except FixedModelFails as error:
            raise _refusal(f"does not run ({error})") from None
        except CannotRun as error:
            if not self.proofs:
                self.notes.append(f"The whole model was not run, as {error}.")
        unseen = (
            tuple(cases)
            for layer, cases in self.written.items()
            if cases and (layer.scope or layer.tensor not in self._shown)
        )
        if errors := [_prove_alone(cases, target) for cases in dict.fromkeys(unseen)]:
            largest, relative = max(errors)
            self.proofs.append(Proof(inputs=None, max_abs_error=largest, relative_error=relative))
        averages = any(cases and cases[0].kind is Kind.AVERAGE for cases in self.written.values())
        if averages and sizes.model.precision == "integer" and _MAGNIFIED not in self.notes:
            self.notes.append(_MAY_STEP)
        if self._follows_text:
            flags = self.judgement.flags
            named = (each.site.name for each in flags if each.finding.rule == "runtime-dependent")
            self.notes.append(
                f"onnxruntime refuses {', '.join(named) or 'the original'} or computes it otherwise"
                " than the ONNX text says. The fix, and its proof, follow the text."
            )

    def _whole(self, shapes: Shapes) -> Proof:
        """Prove each edit on the original's tensors, then the outputs from end to end."""
        before = self.judgement.sizes.model.at(shapes)
        feeds = inputs.feeds(before.inputs, shapes, {})
        where = ", ".join(f"{name} {spell(shape)}" for name, shape in shapes.items())
        expected = self._prove_edits(before, feeds, where)
        actual = self._run_file(feeds)
        if actual is None or not agree(expected, actual, before.precision):
            # The edits are right, so the file is too if it gives what they give.
            edited = self._run(self.after, feeds, expected, as_stored=True)
            if actual is not None and not agree(edited, actual, before.precision):
                raise _refusal(f"gives other values at {where} once it is loaded from disk")
            actual = edited
            if not agree(expected, actual, before.precision) and _MAGNIFIED not in self.notes:
                self.notes.append(_MAGNIFIED)
        gaps = [
            measures.gap(y, actual[name])
            for name, y in expected.items()
            if y.dtype.kind in "biuf" and y.shape == actual[name].shape
        ]
        return Proof(
            inputs=shapes,
            max_abs_error=max((gap.largest for gap in gaps), default=0),
            relative_error=max((gap.relative or 0 for gap in gaps), default=0),
        )

    def _prove_edits(
        self, before: Model, feeds: Mapping[str, Array], where: str
    ) -> dict[str, Array]:
        """The original's outputs. Raises ConvcheckError if an edit changes some value."""
        assert before.graph, "only a model that is held as a graph can be fixed"
        made = self.after.root.producers
        edited = {
            layer.tensor for layer in self.written if not layer.scope and layer.tensor in made
        }
        # An ONNX model means what onnxruntime makes of it, or failing that, what the text says.
        readings = (True, False) if self.original else (False,)
        # Two runs that round halves at other places may part at any ArgMax or comparison.
        # Cutting everywhere rules that out, but is slow.
        ways = (Cuts.BY_MEMORY, Cuts.EVERYWHERE) if self._has_halves else (Cuts.BY_MEMORY,)
        difference = ""
        for as_stored, cuts in product(readings, ways):
            runs = Lockstep(before, self.after, feeds, edited, as_stored=as_stored, cuts=cuts)
            try:
                same = runs.compare()
            except CannotRun:
                if not as_stored:
                    raise
                continue
            if same:
                self._follows_text |= bool(self.original) and not as_stored
                self._shown |= runs.shown
                if self._has_halves:  # the pieces rounded where the file does not
                    del runs
                    return self._run(before.graph, feeds, {}, as_stored=as_stored)
                return runs.outputs
            difference = runs.difference
        raise _refusal(f"gives other values at {where}{difference}")

    def _run(
        self,
        graph: OnnxGraph,
        feeds: Mapping[str, Array],
        held: Mapping[str, Array],
        *,
        as_stored: bool,
    ) -> dict[str, Array]:
        """A graph's outputs, in a run of convcheck's own beside `held` tensors."""
        trace = graph.trace([{name: x.shape for name, x in feeds.items()}])
        budget = limits.TENSOR_MEMORY - 2 * sum(y.nbytes for y in held.values())
        cuts = Cuts.NOWHERE if self._has_halves else Cuts.BY_MEMORY
        pieces = graph_run.run(
            graph, trace, feeds, (), as_stored=as_stored, budget=budget, cuts=cuts
        )
        return Recording.joined(pieces).outputs

    def _load_file(self) -> None:
        try:
            self._session = Session(self.fixed, long=True) if isinstance(self.fixed, Path) else None
        except CannotRun as error:
            self._excuse(error, None)

    def _run_file(self, feeds: Mapping[str, Array]) -> dict[str, Array] | None:
        """The outputs of the file as a user loads it, with nothing of convcheck's in between."""
        try:
            return self._session.run(feeds) if self._session else None
        except CannotRun as error:
            self._excuse(error, feeds)
            return None

    def _excuse(self, failure: CannotRun, feeds: Mapping[str, Array] | None) -> None:
        """Let the file fail to load, or to run on `feeds`, only if the original fails too."""
        self._session = None
        try:
            if self.original:
                session = Session(self.original.source, long=True)
                shapes = {name: x.shape for name, x in (feeds or {}).items()}
                if feeds and self.original.graph.allows(shapes):
                    session.run(feeds)
        except CannotRun as error:
            self.notes.append(f"Neither file runs as it stands. Of the original, {error}.")
        else:
            raise _refusal(f"does not run once it is loaded from disk ({failure})")


def _refusal(reason: str) -> ConvcheckError:
    return ConvcheckError(f"the fixed model {reason}, so nothing was written")


def _sizes_to_prove(sizes: AllSizes) -> Iterator[Shapes]:
    """The usual size, two nearby that fall otherwise on the strides, and a larger one."""
    space, base = sizes.space, sizes.space.base_point
    yield space.base
    options = list(map(_other_sizes, sizes.sweeps, base))
    if not options:
        return
    # In the second, each axis takes another of its options, so that the input is not square.
    points = (
        tuple(axis[0] for axis in options),
        tuple(axis[(1 + at) % len(axis)] for at, axis in enumerate(options)),
        tuple(axis[2] for axis in options),
    )
    for point in dict.fromkeys(points):
        if point != base and sizes.model.trace([space.at(point)]).valid(0):
            yield space.at(point)


def _other_sizes(sweep: Sweep, base: int) -> list[int]:
    """Three valid sizes of one axis: the nearest, the third nearest, and one half again as big."""

    def valid(sizes: range) -> Iterator[int]:
        return (size for size in sizes if sweep.equivalent(size) in sweep.layers)

    near = [
        *islice(valid(range(base + 1, 2 * base)), 3),
        *islice(valid(range(base - 1, 0, -1)), 3),
        *[base] * 3,
    ]
    return [near[0], near[2], next(valid(range(base + max(base // 2, sweep.period), 0, -1)))]


def _prove_alone(cases: Sequence[Windows], target: Framework | None) -> tuple[float, float]:
    """One edit's form on seeded operands. Gives its largest error, and that relatively."""
    worst = (0.0, 0.0)
    if len(cases) == 1:
        cases = [stand_ins.shrunk(cases[0])]
    for windows in cases[:: -(-len(cases) // _LAYER_SIZES)]:
        layer = stand_ins.seeded_layer(windows)
        goal = Goal(tuple(cases), single_layer.opset_for(windows, layer.opset), target)
        ours, theirs = single_layer.run(layer), single_layer.run(layer, simplest_form(goal))
        gap = measures.gap(ours, theirs) if ours.shape == theirs.shape else None
        if gap is None or gap.changed:
            raise _refusal("gives other values in an edited layer")
        worst = max(worst, (gap.largest, gap.relative or 0))
    return worst
