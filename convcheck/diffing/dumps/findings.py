"""Gathers what the replay of a dump showed into a result."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convcheck import limits
from convcheck.diffing import wording
from convcheck.diffing.comparison import Criteria
from convcheck.diffing.dumps import added_steps
from convcheck.diffing.dumps.inputs import Fed
from convcheck.diffing.findings import coarsest
from convcheck.diffing.output_verdicts import median_cosine
from convcheck.formats.dump.tensors import plain_name
from convcheck.replay.blocks import descendants, whole_block
from convcheck.replay.dumps.arithmetic import INT8
from convcheck.replay.dumps.judge import FUSED
from convcheck.replay.dumps.pairs import Pair, is_named
from convcheck.replay.dumps.walk import DumpReplay
from convcheck.replay.steps import Step
from convcheck.results.diff import (
    Coverage,
    DiffResult,
    Divergence,
    FedInput,
    InputPair,
    LayerError,
    LayerNoise,
    Layout,
    OutputPair,
)
from convcheck.running import measures
from convcheck.running.noise import RELATIVE

_LISTED = 4  # names, in a note


def result(replay: DumpReplay, fed: Fed, criteria: Criteria) -> DiffResult:
    source = replay.source
    pairs = sorted(replay.pairs.values(), key=lambda pair: pair.step.position)
    shown = {name: x for name, step in source.outputs.items() if (x := _showing(replay, step))}
    drifted = set(descendants(list(replay.faults)))
    outputs = [_output(name, source.outputs[name], x, drifted) for name, x in shown.items()]
    missing = tuple(name for name in source.outputs if name not in shown)
    noise = _noise(replay)
    found = _in_layers(replay)
    ruined = [x for x in outputs if x.cosine is not None and x.cosine < criteria.min_cosine]
    if ruined and not found:
        found.append(wording.ruined(ruined[0], noise, source, criteria.min_cosine))
        outputs = [replace(x, equal=False) if x in ruined else x for x in outputs]
    found += _crossed(shown)
    found += _added_steps(replay, {a: b for a, b in shown.items() if a not in criteria.skipped})
    found += [_not_reached(replay, name) for name in missing if name not in criteria.skipped]
    inputs = source.inputs.items()
    first = max((step.value.shape for _, step in inputs), key=len, default=())
    return DiffResult(
        source=criteria.labels[0],
        converted=criteria.labels[1],
        precision=coarsest([source.model.precision, replay.judge.arithmetic.precision]),
        inputs=tuple(_input(name, fed) for name in fed.tensors),
        outputs=tuple(outputs),
        unpaired={"source": missing, "converted": ()},
        divergences=tuple(found),
        runs=(tuple(_fed(name, step) for name, step in inputs),),
        samples=first[0] if len(first) > 1 else 1,
        layers=tuple(_own_error(replay, pair) for pair in pairs),
        noise=noise,
        matched_tensors=len(replay.equals),
        error_by_depth=tuple(
            (x.step.layer, measures.largest_error(x.step.value, x.theirs)[1]) for x in pairs
        ),
        notes=(*_notes(replay, [x for x in missing if x in criteria.skipped]),),
        tolerance=criteria.tolerance,
        coverage=_coverage(replay),
    )


def _showing(replay: DumpReplay, output: Step) -> Pair | None:
    """The pair that holds an output's values, in whichever shape."""
    if output in replay.pairs:
        return replay.pairs[output]
    block, ours = whole_block(output, replay.anchors), replay.rerun().value(output)
    for pair in (replay.pairs[x] for x in block.feeders if x in replay.pairs):
        # The last step may change nothing, as a ReLU of positive values does.
        if not block.computing or np.array_equal(ours, pair.theirs):
            return pair._replace(theirs=ours)
    return None


def _output(name: str, step: Step, pair: Pair, drifted: set[Step]) -> OutputPair:
    """End to end, with the source left to itself."""
    ours, theirs = step.value, pair.theirs
    largest, relative = measures.largest_error(ours, theirs)
    scores = ours.dtype.kind == "f" and ours.size > 0 and ours.shape == theirs.shape
    return OutputPair(
        source=name,
        converted=pair.tensor.name,
        source_shape=ours.shape,
        converted_shape=pair.tensor.shape,
        equal=step not in drifted or (relative is not None and relative < RELATIVE["float32"]),
        max_abs_error=largest,
        relative_error=relative,
        cosine=median_cosine(ours, theirs) if scores else None,
        top1_agreement=measures.top1_agreement(ours, theirs) if scores else None,
    )


def _in_layers(replay: DumpReplay) -> list[Divergence]:
    faults = sorted(replay.faults.values(), key=lambda fault: fault.culprits[0].position)
    found = (wording.describe(fault, framework=None, dynamic=False) for fault in faults)
    modules = replay.source.model.modules
    distinct = {(x.source_layer, x.cause): x for x in found}
    return [replace(x, source_module=modules.get(x.source_layer)) for x in distinct.values()]


def _crossed(shown: dict[str, Pair]) -> Iterator[Divergence]:
    names = {plain_name(name) for name in shown}
    theirs = {name: plain_name(pair.tensor.name) for name, pair in shown.items()}
    for name, pair in shown.items():
        if theirs[name] in names - {plain_name(name)} and plain_name(name) in theirs.values():
            yield wording.crossed(name, pair.tensor.name)


def _added_steps(replay: DumpReplay, shown: dict[str, Pair]) -> Iterator[Divergence]:
    """A tensor with the output's own name is the port's output, whatever follows it."""
    for name, pair in shown.items():
        output = replay.source.outputs[name]
        if is_named(pair.tensor, output) or output.children or not replay.left_over:
            continue
        if added := added_steps.after(pair, replay):
            step, tensor = added
            message = (
                f"The dump's '{tensor.name}' is the {step} of the output '{name}',"
                " and the source has no such step."
            )
            found = wording.divergence(
                "unknown", pair.step.layer, tensor.name, message, proved=False
            )
            yield replace(found, advice="If that step is meant, leave its tensor out of the dump.")


def _not_reached(replay: DumpReplay, output: str) -> Divergence:
    layers = whole_block(replay.source.outputs[output], replay.passed).computing
    message = "The dump does not hold this output"
    if layers:
        message += f", so nothing from '{layers[0].layer}' on was judged"
    advice = f"Dump it too, or pass --skip-output {output} to judge only the layers before."
    return replace(wording.missing(output), message=f"{message}.", advice=advice)


def _input(name: str, fed: Fed) -> InputPair:
    ours, tensor = fed.arrays[name].shape, fed.tensors[name]
    layout: Layout = "same"
    if len(ours) == len(tensor.shape) > 2 and ours != tensor.shape:
        layout = "nchw-to-nhwc" if tensor.shape[-1] == ours[1] else "nhwc-to-nchw"
    return InputPair(name, tensor.name, ours, tensor.shape, layout)


def _fed(name: str, step: Step) -> FedInput:
    x = step.value if step.value.size else np.zeros(1)
    return FedInput(name, step.value.shape, float(x.min()), float(x.max()), seeded=False)


def _own_error(replay: DumpReplay, pair: Pair) -> LayerError:
    if pair.fit:
        return LayerError(pair.step.layer, pair.tensor.name, pair.fit.relative, equal=True)
    step = replay.faults[pair.step].culprits[0] if pair.step in replay.faults else pair.step
    error = measures.largest_error(pair.ours, pair.theirs)[1]
    return LayerError(step.layer, pair.tensor.name, error, equal=False)


def _noise(replay: DumpReplay) -> tuple[LayerNoise, ...]:
    fits = [(x.step.layer, x.fit) for x in replay.equals if x.fit and replay.judge.rounds]
    return tuple(
        LayerNoise(layer, -20 * math.log10(fit.loss), fit.clipped)
        for layer, fit in sorted(fits, key=lambda each: -each[1].loss)
        if fit.loss > RELATIVE["float32"]
    )


def _coverage(replay: DumpReplay) -> Coverage:
    near = (pair for pair in replay.pairs.values() if pair.block.depth <= FUSED)
    return Coverage(
        tensors=len(replay.taken) + len(replay.left_over),
        matched=len(replay.taken),
        layers=len({step.layer for step in replay.source.steps if step.computes}),
        judged=len({x.layer for pair in near for x in pair.block.steps if x.computes}),
    )


def _notes(replay: DumpReplay, skipped: list[str]) -> Iterator[str]:
    pairs = replay.pairs.values()
    if moved := sum(map(_is_moved, pairs)):
        yield f"{moved:,} of the dump's tensors were taken to be in another layout."
    if left := replay.left_over:
        names = ", ".join(f"'{x.name}'" for x in left[:_LISTED])
        more = f" and {len(left) - _LISTED:,} more" if len(left) > _LISTED else ""
        yield f"The source has nothing like {names}{more}, which went unjudged."
    if deep := [x for x in replay.equals if x.block.depth > FUSED]:
        yield (
            f"The dump shows nothing of the {len(deep[0].block.computing):,} layers up to"
            f" '{deep[0].step.layer}'{', among others' if len(deep) > 1 else ''}. They were judged"
            " together, by how far rounding alone moves them, which can hide a slight fault."
        )
    if replay.judge.arithmetic is INT8:
        yield "A dump does not state its grids, so a clip may pass for one, as may a slight fault."
    first = (replay.pairs[step] for step, fault in replay.faults.items() if not fault.proof)
    if any(pair.reads_only_inputs for pair in first):
        yield "The very first tensor differs, so make sure that the dump was made from this input."
    if len(replay.faults) >= limits.DUMP_FAULTS:
        yield f"The comparison stopped after {limits.DUMP_FAULTS} faults."
    for name in skipped:
        yield f"The source model's output '{name}' was not compared."


def _is_moved(pair: Pair) -> bool:
    """Whether its cells lie in another order than the source's."""
    orders = ((pair.alignment.ours, pair.theirs.shape), (pair.alignment.theirs, pair.tensor.shape))
    long = (
        [axis for axis in order if shape[axis] > 1]
        for order, shape in orders
        if len(order) == len(shape)
    )
    return any(axes != sorted(axes) for axes in long)
