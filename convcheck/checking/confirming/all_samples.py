"""A model and its direct port, on every sample of the user's."""

from __future__ import annotations

from dataclasses import replace

from convcheck.checking.confirming.model_run import ModelRun, RunOptions
from convcheck.errors import ConvcheckError
from convcheck.layers import Trace, spell
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.results.check import Drift
from convcheck.running.agreement import Agreement
from convcheck.running.recording import is_numbers
from convcheck.running.repeated_run import RepeatedRun


def measured(
    drift: Drift, run: ModelRun, port: OnnxGraph, trace: Trace, options: RunOptions
) -> Drift:
    """The drift with its figures over all the samples. `trace` is the port's. Raises CannotRun."""
    assert run.model.graph
    samples, optimise = options.samples, run.model.precision == "single"
    original = RepeatedRun(run.model.graph, run.trace, as_stored=False, optimise=optimise)
    ported = RepeatedRun(port, trace, as_stored=False, optimise=optimise)
    agreements: dict[str, Agreement] = {}
    done = 0
    for labels, arrays in samples.batches():
        for name, x in arrays.items():
            if x.shape != (first := run.feeds[name].shape):
                raise ConvcheckError(
                    f"sample {labels[0]} is {spell(x.shape)}, and the first {spell(first)};"
                    " `check` runs them at one size"
                )
        feeds = {**run.feeds, **arrays}
        size = max((x.shape for x in arrays.values()), key=len)
        theirs = ported(feeds)
        for name, y in original(feeds).items():
            if is_numbers(y):
                batch = size[0] if len(size) > 1 else 1
                agreements.setdefault(name, Agreement()).add(labels, batch, y, theirs[name])
        done += len(labels)
        if options.progress:
            options.progress(done, samples.count)
    found = agreements.values()
    shares = (each.top1_agreement for each in found)
    return replace(
        drift,
        max_abs_error=max(each.largest_error for each in found),
        relative_error=max(each.relative_error for each in found),
        cosine=min(
            (each.cosine for each in found if each.cosine is not None), default=drift.cosine
        ),
        top1_agreement=next((share for share in shares if share is not None), None),
        samples=samples.count,
        worst_sample=max(found, key=lambda each: each.badness).worst,
    )
