"""Runs the fixed model beside the original, and judges each edit on the original's own tensors.

After each edited layer the fixed model goes on from the original's value. So no layer is blamed
for rounding that an earlier one left, which a quantiser can turn into a whole step.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import numpy as np

from convcheck import limits
from convcheck.errors import CannotRun, ConvcheckError, OverBudget
from convcheck.formats.model import Model
from convcheck.layers import Precision
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.rewrite.padding import lowest
from convcheck.running import graph_run, measures
from convcheck.running.noise import NOISE, noise_of
from convcheck.running.pieces import Cuts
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


def _difference(layer: str, ours: Array, theirs: Array) -> str:
    """Words that follow "gives other values", for a layer whose two outputs differ."""
    comparable = ours.shape == theirs.shape and ours.dtype.kind == "f"
    if comparable and (np.isneginf(ours) & (theirs == lowest(theirs.dtype))).any():
        return (
            f" in '{layer}' (a window holds only -inf, and loses to the padding, which is the"
            " lowest finite value; mask with a finite value instead)"
        )
    return f" in '{layer}'"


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
        cuts: Cuts,
    ) -> None:
        """`edited` names the edited layers' outputs. `as_stored` is how the original runs."""
        self.outputs: dict[str, Array] = {}  # the original's
        self.shown: set[str] = set()  # the edited tensors that agreed, on values that vary
        self.difference = ""  # where and why they parted, if an edited layer is to blame
        self._precision = original.precision
        self._waiting: dict[str, Array] = {}  # the original's tensors, until they are compared
        self._original_failure: CannotRun | None = None
        shapes, budget = [{name: x.shape for name, x in feeds.items()}], limits.TENSOR_MEMORY // 2
        assert original.graph, "only a model that is held as a graph can be fixed"
        self._graph = original.graph.root
        nodes = enumerate(self._graph.running_order)
        self._position = {name: at for at, node in nodes for name in node.outputs}
        self._reached = -1  # the original has run at least up to this position
        self._original = graph_run.run(
            original.graph,
            original.trace(shapes),
            feeds,
            edited,
            as_stored=as_stored,
            budget=budget,
            cuts=cuts,
        )
        self._fixed = graph_run.run(
            fixed,
            fixed.trace(shapes),
            feeds,
            edited,
            as_stored=True,
            budget=budget,
            resume=self._advance_original_to,
            cuts=cuts,
        )

    def compare(self) -> bool:
        """Whether all agree. Raises CannotRun for the original, or FixedModelFails."""
        outputs: dict[str, Array] = {}
        for piece in self._fixed_pieces():
            outputs |= piece.outputs
            if not all(self._compare_layer(name, y) for name, y in piece.tensors.items()):
                return False
            # What the fixed model has passed without keeping will never be compared.
            passed = self._last_position(piece)
            for name in [n for n in self._waiting if self._position.get(n, -1) <= passed]:
                del self._waiting[name]
        self._advance_original_to(None)
        return agree(self.outputs, outputs, self._precision)

    def _compare_layer(self, name: str, theirs: Array) -> bool:
        ours = self._waiting.pop(name, None)
        if ours is None:  # the run could not keep it
            return True
        # NaN, or one value throughout, would come out of a wrong edit too.
        if ours.size == 1 or (ours.size and ours.min() < ours.max()):
            self.shown.add(name)
        if _same_layer(ours, theirs):
            return True
        node = self._graph.producers.get(name)
        self.difference = _difference(node.name if node else name, ours, theirs)
        return False

    def _last_position(self, piece: Recording) -> int:
        """How far a piece is known to reach, in the order of the original's nodes."""
        names = (*piece.tensors, *(name for _, name in piece.shapes))
        return max((self._position.get(name, -1) for name in names), default=-1)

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
        goal = len(self._graph.nodes) if name is None else self._position.get(name, -1)
        try:
            while self._reached < goal and (piece := next(self._original, None)):
                self._reached = max(self._reached, self._last_position(piece))
                self.outputs |= piece.outputs
                if name is not None:
                    self._waiting |= piece.tensors
        except CannotRun as error:
            self._original_failure = error
            raise
        return self._waiting.get(name or "")
