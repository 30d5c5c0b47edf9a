"""Tries the causes on a dump's tensors, each taken as one layer of a port that shows no more."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from convcheck.formats.dump.tensors import Tensor
from convcheck.onnx_graph.facts import Array
from convcheck.replay.alignment import Alignment, alignments
from convcheck.replay.black_box import BlackBox
from convcheck.replay.blocks import whole_block
from convcheck.replay.dumps.catalogue import distance
from convcheck.replay.dumps.judge import FUSED, Judge
from convcheck.replay.pairing import Match, Pairing
from convcheck.replay.rerun import Rerun
from convcheck.replay.steps import Step, Steps, is_constant
from convcheck.running.recording import Origin, Recording
from convcheck.running.roles import Role

_NEARER = 0.6  # times an error


class DumpPairing(Pairing):
    """The source at some of its `anchors`, and tensors of a dump that may be computed from them."""

    def __init__(
        self,
        judge: Judge,
        anchors: Mapping[Step, Array],
        feeders: Sequence[Step],
        shown: Iterable[tuple[Tensor, Array]],
    ) -> None:
        seen, reads = Recording(), tuple(f"read {x.position}" for x in feeders)
        for name, step in zip(reads, feeders, strict=True):
            seen.add(name, anchors[step], Origin(step.layer, "Input"))
        tensors = {}
        for at, (tensor, value) in enumerate(shown):
            seen.add(str(at), value, Origin(tensor.name, "Conv", reads))
            tensors[str(at)] = tensor
        port = Steps(BlackBox(seen, judge.arithmetic.precision), seen)
        super().__init__(feeders[0].run, port, judge.tolerance, batches=(1, 1))
        self._judge = judge
        self.anchors.update(anchors)
        self._unchanged = Rerun(self.anchors, self._memory)
        self.targets = {port.by_tensor[name]: tensor for name, tensor in tensors.items()}
        for name, step in zip(reads, feeders, strict=True):
            target, x = port.by_tensor[name], anchors[step]
            blocks = whole_block(step, anchors), self.block(target)
            self.anchor(Match(step, target, alignments(x.shape, x.shape)[0], x, None, *blocks))

    def match(
        self, step: Step, target: Step, rerun: Rerun, alignment: Alignment, judged: bool = True
    ) -> Match:
        match = super().match(step, target, rerun, alignment, judged=False)
        ours = rerun.value(step)
        if not judged or ours.shape != match.value.shape:
            return match
        # Any of many changes can drown a long block in NaN or in zeros.
        if match.ours.depth > 1 and is_constant(np.nan_to_num(match.value, posinf=0, neginf=0)):
            return match
        # Judging is costly, and a hypothesis that comes no nearer than the source proves nothing.
        before = self._unchanged.value(step)
        if before.shape == ours.shape and (error := distance(ours, match.value)):
            # A sample may miss the few cells that it changes, until later layers spread them.
            shows = match.ours.depth > FUSED or distance(ours, before) > error / 2
            if shows and error > _NEARER * distance(before, match.value):
                return match
        inherited = self._lost_reach(step, rerun)
        return match._replace(fit=self._judge.fit(step, rerun, match.value, inherited))

    def _lost_reach(self, step: Step, rerun: Rerun) -> Iterator[Array]:
        """A hypothesis that replaces an activation whole drops the rounding of its layer."""
        steps = whole_block(step, self.anchors).steps
        if any(x in rerun.known for x in steps):
            layer = next((x for x in reversed(steps) if x.role is Role.MIXES or x.scales), None)
            if layer and self._unchanged.value(layer).shape == rerun.value(step).shape:
                yield self._judge.reach(layer, self._unchanged)

    def by_symmetry(self, match: Match, rerun: Rerun) -> bool:
        """A dump's layout may change at any tensor, but never so as to swap height and width."""
        return match.alignment.swaps_axes
