"""Runs the fixed model beside the original, and judges each edit on the original's own tensors.

After each edited layer the fixed model goes on from the original's value. So no layer is blamed
for rounding that an earlier one left, which a quantiser can turn into a whole step.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from convcheck import limits
from convcheck.errors import CannotRun, ConvcheckError, OverBudget
from convcheck.formats.model import Model
from convcheck.layers import Precision
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.running import graph_run, measures
from convcheck.running.noise import NOISE, noise_of
from convcheck.running.recording import Recording


class FixedModelFails(ConvcheckError):
    """The original runs, and the fixed model does not."""


def agree(ours: Mapping[str, Array], theirs: Mapping[str, Array], precision: Precision) -> bool:
    """Whether two models' numeric outputs differ by no more than rounding."""
    return all(
        name in theirs and _within(y, theirs[name], NOISE[precision].same_model * measures.scale(y))
        for name, y in measures.numeric(ours).items()
    )


def _same_layer(ours: Array, theirs: Array) -> bool:
    """Whether one layer's two outputs, on one input, differ by no more than its own rounding."""
    if ours.dtype.kind in "iu":
        return _within(ours, theirs, 1)
    return _within(ours, theirs, noise_of(ours.dtype).same_model * measures.scale(ours))


def _within(ours: Array, theirs: Array, allowed: float) -> bool:
    return ours.shape == theirs.shape and not measures.gap(ours, theirs, allowed).changed


class Lockstep:
    """Both runs, each advanced only as far as the other needs, so that few tensors are held."""

    def __init__(
        self,
        original: Model,
        fixed: OnnxGraph,
        feeds: Mapping[str, Array],
        edited: Collection[str],
        *,
        as_stored: bool,
    ) -> None:
        """`edited` names the edited layers' outputs. `as_stored` is how the original runs."""
        self.outputs: dict[str, Array] = {}  # the original's
        self.shown: set[str] = set()  # the edited tensors that agreed, on values that vary
        self._precision = original.precision
        self._waiting: dict[str, Array] = {}  # the original's tensors, until they are compared
        self._original_failure: CannotRun | None = None
        shapes, budget = [{name: x.shape for name, x in feeds.items()}], limits.TENSOR_MEMORY // 2
        assert original.graph, "only a model that is held as a graph can be fixed"
        self._original = graph_run.run(
            original.graph,
            original.trace(shapes),
            feeds,
            edited,
            as_stored=as_stored,
            budget=budget,
        )
        self._fixed = graph_run.run(
            fixed,
            fixed.trace(shapes),
            feeds,
            edited,
            as_stored=True,
            budget=budget,
            resume=self._advance_original_to,
        )

    def compare(self) -> bool:
        """Whether all agree. Raises CannotRun for the original, or FixedModelFails."""
        outputs: dict[str, Array] = {}
        for piece in self._fixed_pieces():
            outputs |= piece.outputs
            if not all(self._compare_layer(name, y) for name, y in piece.tensors.items()):
                return False
        self._advance_original_to(None)
        return agree(self.outputs, outputs, self._precision)

    def _compare_layer(self, name: str, theirs: Array) -> bool:
        ours = self._waiting.pop(name, None)
        if ours is None:  # the run could not keep it
            return True
        # NaN, or one value throughout, would come out of a wrong edit too.
        if ours.size == 1 or (ours.size and ours.min() < ours.max()):
            self.shown.add(name)
        return _same_layer(ours, theirs)

    def _fixed_pieces(self) -> Iterator[Recording]:
        try:
            yield from self._fixed
        except OverBudget:
            raise
        except CannotRun as error:
            self._advance_original_to(None)  # if that fails too, the edits are not to blame
            raise FixedModelFails(str(error)) from None

    def _advance_original_to(self, name: str | None) -> Array | None:
        """Run the original until it has made that tensor; with None, to its end."""
        if self._original_failure:
            raise self._original_failure
        try:
            while name not in self._waiting and (piece := next(self._original, None)):
                self.outputs |= piece.outputs
                if name is not None:
                    self._waiting |= piece.tensors
        except CannotRun as error:
            self._original_failure = error
            raise
        return self._waiting.get(name or "")
