"""Decides why the port has a tensor with no match: a harmless change, or a fault and its cause."""

from __future__ import annotations

from typing import NamedTuple

from convcheck.replay import causes, masking, placing
from convcheck.replay.causes.precision import overflows_half
from convcheck.replay.pairing import BLOCK_STEPS, CLEAN, Match, Pairing
from convcheck.replay.placing import Support
from convcheck.replay.rerun import Rerun
from convcheck.replay.steps import Step
from convcheck.replay.suspect import Proof, Suspect

DEEPEST = 2  # layers of the port with no match, beyond which it has stalled
_MERGED = 2  # more layers of the source than one of the port's may stand for


class Diagnosis(NamedTuple):
    """A fault's place, its cause if one is proved, and the source as it ran up to there."""

    pair: Match
    proof: Proof | None
    rerun: Rerun


def diagnose(pairing: Pairing, stall: Step, output: Step | None) -> Match | Diagnosis | None:
    """A match if the runs agree after all, and None if no tensor near has a fitting shape.

    `output` is the source's that the stall must equal, if it is one of the port's outputs.
    """
    block = pairing.block(stall)
    # The port may have merged layers.
    for target in block.computing[:BLOCK_STEPS]:
        if pairing.block(target).depth <= DEEPEST and (match := pairing.find(target, _MERGED)):
            return match
    # A fault lies before the first pair after which later layers agree.
    tried, weak = [], None
    for pair in placing.pairs(pairing, stall):
        support = placing.support(pairing, pair)
        if support is Support.FIRM:
            return _at(pairing, stall, pair, weak)
        tried.append(pair)
        weak = weak or (pair if support is Support.WEAK else None)
    # Or the port changed a tensor on purpose, and undoes that further on.
    if not overflows_half(stall) and (match := placing.agreement_further_on(pairing, stall)):
        return match
    # Or no layer follows that could agree,
    if output and block.depth <= 1:
        return _at(pairing, stall, weak or placing.forced(pairing, output, stall))
    # or the next is at fault too. A proof then shows the place as well.
    suspect = Suspect(pairing, stall)
    if proof := causes.prove(suspect):
        if proof.hypothesis.cause == "weights":  # they may be rescaled, and the next layer's too
            proof = causes.prove_specific(Suspect(pairing, stall, layers=2)) or proof
        return Diagnosis(proof.match, proof, suspect.rerun)
    guess = weak or placing.best_guess(pairing, stall, tried)
    return guess and _at(pairing, stall, guess)


def by_cause(pairing: Pairing, target: Step) -> Diagnosis | None:
    """A fault before a tensor of the port, if a specific cause shows whose counterpart that is."""
    if not pairing.block(target).computing:
        return None
    suspect = Suspect(pairing, target)
    proof = causes.prove_specific(suspect)
    return proof and Diagnosis(proof.match, proof, suspect.rerun)


def second_look(pairing: Pairing, match: Match) -> Diagnosis | None:
    """A fault that a match's allowance has covered."""
    if pairing.tolerance is not None or match.fit is None:
        return None
    if pair := masking.hidden_fault(pairing, match):
        return _at(pairing, match.target, pair)
    if match.fit.excess > CLEAN and not pairing.rounds:
        suspect = Suspect(pairing, match.target, match)
        if proof := causes.prove_slight(suspect):
            return Diagnosis(proof.match, proof, suspect.rerun)
    return None


def _at(pairing: Pairing, stall: Step, pair: Match, weak: Match | None = None) -> Diagnosis:
    """Of the fault before a pair. If no cause reproduces it, it may be two: then of the first."""
    suspect = Suspect(pairing, stall, pair)
    if proof := causes.prove(suspect):
        return Diagnosis(proof.match, proof, suspect.rerun)
    if weak and weak.target in pair.theirs.steps[:-1] and weak.step is not pair.step:
        return _at(pairing, stall, weak)
    earlier = placing.before_layer(pairing, pair)
    if earlier and _layer_has_its_own(pairing, earlier, pair):
        return _at(pairing, earlier.target, earlier)
    return Diagnosis(pair, None, suspect.rerun)


def _layer_has_its_own(pairing: Pairing, earlier: Match, pair: Match) -> bool:
    """Whether a cause is proved between two pairs, once the source goes on from the first."""
    trial = pairing.supposing(earlier)
    rerun = trial.rerun(pair.target)
    later = trial.match(pair.step, pair.target, rerun, pair.alignment, judged=False)
    proof = causes.prove(Suspect(trial, pair.target, later))
    # A converter may fold a scale into the next layer's weights, which is no fault.
    steps = earlier.ours.computing
    folded = bool(steps) and all(step.scales for step in steps)
    return proof is not None and not (folded and proof.hypothesis.cause == "weights")
