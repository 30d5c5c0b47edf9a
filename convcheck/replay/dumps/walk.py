"""Walks a source from its inputs to its outputs, and finds its tensors in a dump on the way."""

from __future__ import annotations

from math import inf

import numpy as np

from convcheck import limits
from convcheck.replay import causes
from convcheck.replay.blocks import whole_block
from convcheck.replay.dumps import leftovers, locating, proofs
from convcheck.replay.dumps.catalogue import Catalogue
from convcheck.replay.dumps.judge import FUSED, Judge
from convcheck.replay.dumps.matches import Matches
from convcheck.replay.dumps.pairs import Pair
from convcheck.replay.pairing import CLEAN
from convcheck.replay.steps import Step, Steps
from convcheck.replay.suspect import Proof
from convcheck.replay.walk import Fault
from convcheck.running.roles import Role

_FURTHER = range(FUSED + 1, 4 * FUSED)  # layers ahead, past a few faults with no tensor between


class DumpReplay(Matches):
    """One comparison of a run with a dump. Making it does all the work."""

    def __init__(self, source: Steps, dump: Catalogue, judge: Judge, proves: bool = True) -> None:
        super().__init__(source, dump, judge)
        self.faults: dict[Step, Fault] = {}  # by the step of their pair
        self._proves = proves
        self._advance()
        while len(self.faults) < limits.DUMP_FAULTS and self._get_past_stall():
            self._advance()
        for pair in leftovers.inside_blocks(self):
            self._blame(pair, self._prove(pair))
        for pair in leftovers.after_outputs(self):
            self._blame(pair, None)

    def _advance(self) -> None:
        """Match all that lies within a fused block of the matches before it."""
        rerun = self.rerun()
        for step, _ in self.ahead(FUSED):
            if pair := self.match(step, rerun):
                self._accept(pair)
                rerun = self.rerun()

    def _accept(self, pair: Pair) -> None:
        assert pair.fit
        slight = pair.fit.excess > CLEAN and pair.block.depth <= 1 and not self.judge.rounds
        looks = self._proves and self.judge.tolerance is None and not self.source.rounds
        if slight and looks and (proof := causes.prove_slight(proofs.suspect_of(self, pair))):
            self._blame(pair, proof)
        else:
            self.anchor(pair)

    def _get_past_stall(self) -> bool:
        """False if nothing more of the dump can be placed."""
        if not self.left_over or not any(self.ahead(inf)):
            return False
        if pair := locating.borne_out(self, range(FUSED + 1)):
            self._diagnose(pair)
            return True
        # Or the dump leaves out many layers,
        rerun = self.rerun()
        far = (self.match(step, rerun) for step, depth in self.ahead(inf) if depth > FUSED)
        if pair := next(filter(None, far), None):
            self._accept(pair)
            return True
        # or no layer follows that could agree. A proof then shows the place as well.
        if self._blame_next_layer():
            return True
        if pair := locating.borne_out(self, _FURTHER) or locating.best_guess(self):
            self._diagnose(pair)
        return pair is not None

    def _diagnose(self, pair: Pair) -> None:
        """If no cause reproduces a fault, it may be two, and the dump may show the first."""
        pair = locating.earliest(self, pair)
        proof = self._prove(pair)
        if proof or len(pair.block.computing) < 2 or not self._blame_next_layer(within=pair):
            self._blame(pair, proof)

    def _prove(self, pair: Pair) -> Proof | None:
        return proofs.prove(self, pair) if self._proves else None

    def _blame_next_layer(self, within: Pair | None = None) -> bool:
        """Within a long block also the one after it, as the dump may lack the first's tensor."""
        depths = (1, FUSED) if within and within.block.depth > FUSED else (1,)
        for deepest in depths if self._proves else ():
            if found := proofs.in_next_layers(self, deepest, within):
                self._blame(*found)
                return True
        return False

    def _blame(self, pair: Pair, proof: Proof | None) -> None:
        """Note a fault, and go on from the dump's tensor."""
        rerun = self.rerun()
        if proof and proof.match.step not in self.passed:
            step, alignment = proof.match.step, proof.match.alignment
            block = whole_block(step, self.anchors)
            pair = Pair(
                step, pair.tensor, alignment, proof.match.value, rerun.value(step), block, None
            )
        match = proof.match if proof else proofs.suspect_of(self, pair).pair
        assert match
        layers = sorted(
            pair.block.computing, key=lambda x: (x.role is not Role.MIXES, "pad" in x.op)
        )
        culprits = [proof.hypothesis.culprit] if proof else layers or [pair.step]
        if proof or not self._follows_an_overflow(pair):
            self.faults[pair.step] = Fault(
                pair=match._replace(ours=pair.block, value=pair.theirs, fit=None),
                proof=proof,
                culprits=culprits,
                ours=pair.ours,
                operation=rerun.operation(culprits[0]),
                transposed_at=None,
            )
        self.anchor(pair._replace(fit=None))

    def _follows_an_overflow(self, pair: Pair) -> bool:
        return bool(self.faults) and any(
            np.isfinite(x.value).all() and not np.isfinite(self.anchors[x]).all()
            for x in pair.block.feeders
        )
