"""The first run of a model, which checks the sizes that it was judged at."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from convcheck.checking.confirming.model_run import ModelRun, RunOptions, run_model
from convcheck.checking.judgement import Judgement, judge
from convcheck.errors import FailedMidway
from convcheck.input_shapes import AskedShapes
from convcheck.layers import Key, Shape, known, spell
from convcheck.sizes.all_sizes import AllSizes
from convcheck.sizes.choose import choose

_MOST_SIZES = 4  # tried for a dynamic model, before it is taken not to run at all


class FirstRun(NamedTuple):
    """A run at the size that is reported, and the judgement that agrees with it."""

    judgement: Judgement
    run: ModelRun
    notes: list[str]


def first_run(judgement: Judgement, asked: AskedShapes, options: RunOptions) -> FirstRun:
    """Run the model as written, and judge it again if that shows sizes that we did not have."""
    judgement, run = _at_a_size_that_runs(judgement, asked, options)
    if run.recording is None:
        return FirstRun(judgement, run, [f"The whole model was not run: {run.failure}."])
    real = run.recording.shapes
    computed = {key: run.trace.tensors[key][0].shape for key in real}
    if computed == real:
        return FirstRun(judgement, run, [])
    contradictions = [
        f"'{key[1]}' ran as {spell(shape)}, not {spell(computed[key])}; the run was believed."
        for key, shape in real.items()
        if known(computed[key]) not in (None, shape)
    ]
    judgement = _judge_again(judgement, real, contradicted=bool(contradictions))
    if judgement.flags:
        run.release()
        run = _run(judgement, options)
    return FirstRun(judgement, run, contradictions[:1])


def _run(judgement: Judgement, options: RunOptions) -> ModelRun:
    sizes = judgement.sizes
    flags = [each for each in judgement.flags if each.trace is sizes.space.trace]
    return run_model(sizes.model, sizes.space.trace, flags, options)


def _at_a_size_that_runs(
    judgement: Judgement, asked: AskedShapes, options: RunOptions
) -> tuple[Judgement, ModelRun]:
    """An operator that we cannot follow may not take the size that we chose, so try others."""
    model, data_shapes = judgement.sizes.model, {n: x.shape for n, x in options.data.items()}
    run, tried = _run(judgement, options), [judgement.sizes.space.base]
    while (
        isinstance(run.failure, FailedMidway)
        and judgement.sizes.space.chosen
        and len(tried) < _MOST_SIZES
    ):
        space = choose(model, asked, data_shapes, avoid=tried)
        tried.append(space.base)
        if run_model(model, space.trace, [], options).recording:
            judgement = judge(AllSizes(model, space), judgement.targets)
            run.release()
            run = _run(judgement, options)
    return judgement, run


def _judge_again(judgement: Judgement, real: Mapping[Key, Shape], contradicted: bool) -> Judgement:
    """With the run's shapes. If they contradict ours, what we found of other sizes is dropped."""
    model, space = judgement.sizes.model, judgement.sizes.space
    unsure = {
        layer
        for layer, sized in zip(model.layers, space.trace.at(), strict=True)
        if not layer.spatial(sized.input) and model.size_follows_data(layer, space.trace)
    }
    space = replace(space, trace=model.trace(space.trace.probes, real))
    sizes = AllSizes(model, space, sweeps=[] if contradicted else judgement.sizes.sweeps)
    return judge(sizes, judgement.targets, unsure)
