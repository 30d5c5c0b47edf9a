"""Compares a source with a dump: settles the input and the precision, and replays."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from enum import IntEnum
from math import inf
from typing import NamedTuple

import numpy as np

from convcheck.diffing.comparison import Criteria, run
from convcheck.diffing.dumps import findings, inputs, mix_ups, readings
from convcheck.errors import ConvcheckError, about, unknown
from convcheck.formats import dump
from convcheck.formats.model import Model
from convcheck.onnx_graph.facts import Array
from convcheck.replay.dumps import arithmetic, proofs
from convcheck.replay.dumps.arithmetic import BF16, FP32, TF32, Arithmetic
from convcheck.replay.dumps.catalogue import Catalogue, distance, spread
from convcheck.replay.dumps.judge import FUSED, Judge
from convcheck.replay.dumps.walk import DumpReplay
from convcheck.replay.steps import Steps
from convcheck.results.diff import DiffResult
from convcheck.running.noise import RELATIVE
from convcheck.running.samples import Samples

_NEAR = 0.25  # times the error of a constant


class _Support(IntEnum):
    """How well a replay bears out the way in which the dump was read."""

    NONE = 0
    ROUGH = 1  # a tensor is near the source's
    SOME_LAYER = 2  # one is equal, or has a proved cause
    FIRST_LAYER = 3  # which shows that the sample is the right one too


class _Attempt(NamedTuple):
    """The replay of one reading of the dump."""

    replay: DumpReplay
    fed: inputs.Fed
    notes: list[str]

    @property
    def support(self) -> _Support:
        pairs = (x for x in self.replay.pairs.values() if x.ours.shape == x.theirs.shape)
        computed = (x for x in pairs if x.block.computing)
        near = [x for x in computed if distance(x.ours, x.theirs) < _NEAR * spread(x.theirs)]
        proved = [self.replay.pairs[step] for step, x in self.replay.faults.items() if x.proof]
        sure = [*proved, *(x for x in near if x.fit)]
        if any(x.reads_only_inputs for x in sure):
            return _Support.FIRST_LAYER
        return _Support.SOME_LAYER if sure else _Support.ROUGH if near else _Support.NONE


def diff_dump(
    source: Model,
    converted: dump.DumpSource,
    data: Samples,
    precision: str | None,
    criteria: Criteria,
) -> DiffResult:
    """`data` is the user's, fitted to the source's inputs. The dump must hold any that it lacks."""
    if precision is not None and precision not in arithmetic.BY_NAME:
        raise ConvcheckError(f"--precision: {unknown('precision', precision, arithmetic.BY_NAME)}")
    with np.errstate(all="ignore"):  # a dump may hold any bits, even signalling NaNs
        replay, fed, notes = _likeliest(source, converted, data.first, precision, criteria)
        mix_ups.refuse(replay, replay.dump, criteria.labels[1])
        result = findings.result(replay, fed, criteria)
    if result.equal and not precision and _rests_on_tf32(replay):
        notes.append(
            "The dump shows too few layers to tell TF32 from a slight fault. If the device computes"
            " in float32, the error is too large for rounding: pass --precision fp32."
        )
    notes += data.notes("The dump was taken to be of a run")
    return replace(result, notes=(*source.notes, *notes, *result.notes))


def _likeliest(
    source: Model,
    converted: dump.DumpSource,
    data: Mapping[str, Array],
    precision: str | None,
    criteria: Criteria,
) -> _Attempt:
    """The plain reading, with its refusal if it has one, unless another has more support."""
    plain = None
    outcome: _Attempt | ConvcheckError
    try:
        plain = dump.read(converted)
        outcome = _attempt(source, readings.Reading(plain, data), precision, criteria)
    except ConvcheckError as refusal:
        outcome = refusal
    most = _Support.NONE if isinstance(outcome, ConvcheckError) else outcome.support
    in_doubt = most < _Support.SOME_LAYER
    for reading in readings.others(source, converted, plain, data) if in_doubt else ():
        with suppress(ConvcheckError):
            if (other := _attempt(source, reading, precision, criteria)).support > most:
                outcome, most = other, other.support
        if most is _Support.FIRST_LAYER:
            break
    if isinstance(outcome, ConvcheckError):
        raise outcome
    return outcome


def _attempt(
    source: Model, reading: readings.Reading, precision: str | None, criteria: Criteria
) -> _Attempt:
    catalogue = Catalogue(reading.dump.tensors)
    fed, steps = _run_on_its_input(source, catalogue, reading.data, criteria)
    for name in criteria.skipped:
        if name not in steps.outputs:
            raise ConvcheckError(f"--skip-output: {unknown('output', name, steps.outputs)}")
    notes = [*reading.dump.notes, *fed.notes]
    if precision:
        judge = Judge(arithmetic.BY_NAME[precision], criteria.tolerance)
        return _Attempt(DumpReplay(steps, catalogue, judge), fed, notes)
    replay, why = _in_its_precision(steps, catalogue, fed, criteria.tolerance)
    name = replay.judge.arithmetic.name
    notes.append(f"The precision was taken to be {name}, {why}; --precision overrides that.")
    return _Attempt(replay, fed, notes)


def _rests_on_tf32(replay: DumpReplay) -> bool:
    near = [x for x in replay.equals if x.has_weights and x.block.depth <= FUSED]
    return replay.judge.arithmetic is TF32 and len(near) < arithmetic.FEWEST_LAYERS


def _run_on_its_input(
    source: Model, catalogue: Catalogue, data: Mapping[str, Array], criteria: Criteria
) -> tuple[inputs.Fed, Steps]:
    """Where the dump holds the input in a layout that its shape does not tell, each is tried."""
    options = inputs.options(source, catalogue, data, criteria.labels[1])

    def steps(fed: inputs.Fed) -> Steps:
        with about(criteria.labels[0]):
            return run(source, fed.arrays)

    def agreement(fed: inputs.Fed, proves: bool) -> tuple[bool, int, float]:
        """Whether a first layer bears the input out, how many do at all, and how near it comes."""
        try:
            trial = DumpReplay(steps(fed), catalogue, Judge(BF16, None), proves)
        except ConvcheckError:  # a source that states no shape may still refuse this one
            return False, -1, -inf
        first = [x for x in trial.pairs.values() if x.reads_only_inputs]
        proved = {step for step, fault in trial.faults.items() if fault.proof}
        errors = (distance(x.ours, x.theirs) for x in first if x.ours.shape == x.theirs.shape)
        borne_out = any(x.step in proved or (x.fit and x.block.depth) for x in first)
        return borne_out, len(trial.equals), -min(errors, default=inf)

    best = options[0]
    # After a faulty first layer the rest agree with any input, so only a proof tells which.
    for proves in (False, True) if len(options) > 1 else ():
        scores = [agreement(fed, proves) for fed in options]
        best = options[scores.index(max(scores))]
        if max(scores)[0]:
            break
    return best, steps(best)


def _in_its_precision(
    steps: Steps, catalogue: Catalogue, fed: inputs.Fed, tolerance: float | None
) -> tuple[DumpReplay, str]:
    """The replay in the arithmetic that the dump shows, and how it shows that."""

    def replayed(kind: Arithmetic, proves: bool = True) -> DumpReplay:
        return DumpReplay(steps, catalogue, Judge(kind, tolerance), proves)

    computed = (x for x in catalogue.tensors if x not in fed.tensors.values())
    stored = arithmetic.from_values(
        x.read() for x in computed
    )  # past the cache, as any may be huge
    if stored is not FP32:
        return replayed(stored), "which holds the dump's values exactly"
    why = "from the size of the errors"
    survey = replayed(BF16, proves=False)
    fits = [(pair, pair.fit) for pair in survey.equals if pair.fit]
    is_whole = not survey.faults and survey.passed.issuperset(steps.outputs.values())
    if is_whole and all(fit.relative < RELATIVE["float32"] for _, fit in fits):
        survey.judge = Judge(FP32, tolerance)  # which would have found the very same
        return survey, why
    layers = [(pair, fit.loss) for pair, fit in fits if pair.has_weights]
    own = [each for each in layers if each[0].block.depth <= FUSED]
    # An error that has grown through many layers says only that they were not float32.
    kind = arithmetic.from_errors([x for _, x in own] or sorted(x for _, x in layers)[-1:])
    # One slight fault in every layer, such as another epsilon, looks like rounding too.
    if kind is not FP32:
        worst, _ = max(own or layers, key=lambda each: each[1])
        if arithmetic.is_systematic(worst.ours, worst.theirs) or proofs.reproduces(
            survey, worst, Judge(FP32, tolerance)
        ):
            kind = FP32
    return replayed(kind), why
