"""Runs an ONNX graph on many samples, in a session that is made once."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from onnx import helper

from convcheck.errors import CannotRun
from convcheck.layers import Trace
from convcheck.onnx_graph.explicit import explicit_editor
from convcheck.onnx_graph.facts import Array
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.rewrite import Editor
from convcheck.onnx_graph.weights import IN_MEMORY, reference
from convcheck.running import cost, measures
from convcheck.running.exact_integers import use_unsigned_weights
from convcheck.running.noise import NOISE
from convcheck.running.recording import as_numbers
from convcheck.running.runnable_copy import made_runnable
from convcheck.runtimes.onnxruntime import Session

# Rewriting a graph for speed costs as much as some runs, and pays only if many more follow.
_RUNS_BEFORE_OPTIMISING = 4


class RepeatedRun:
    """Gives a graph's outputs at the trace's size. `as_stored` is as for `graph_run.run`."""

    def __init__(self, model: OnnxGraph, trace: Trace, *, as_stored: bool, optimise: bool) -> None:
        """`optimise` suits float32 alone: fused layers round at other places. Raises CannotRun."""
        editor = (
            Editor(model.proto, model.root, trace) if as_stored else explicit_editor(model, trace)
        )
        self._proto = made_runnable(editor.result(), model, trace)
        graph = self._proto.graph
        if as_stored:
            use_unsigned_weights(graph, trace)
        self._held: dict[str, Array] = {}
        for at, stored in reversed(list(enumerate(graph.initializer))):
            if reference(stored).get("location") == IN_MEMORY:
                self._held[stored.name] = model.weights.held[stored.name]()
                graph.input.append(
                    helper.make_tensor_value_info(stored.name, stored.data_type, None)
                )
                del graph.initializer[at]
        self._folder, self._seconds = model.weights.folder, cost.seconds_allowed(model, trace)
        self._session = Session(self._proto, folder=self._folder, long=True)
        self._runs, self._optimise = 0, optimise

    def __call__(self, feeds: Mapping[str, Array]) -> dict[str, Any]:
        feeds = {**self._held, **feeds}
        outputs = self._session.run(feeds, self._seconds)
        self._runs += 1
        if self._optimise and self._runs == _RUNS_BEFORE_OPTIMISING:
            with suppress(CannotRun):
                quick = Session(self._proto, folder=self._folder, long=True, optimised=True)
                again = quick.run(feeds, self._seconds)
                if all(_same(y, again[name]) for name, y in outputs.items()):
                    self._session = quick
        return outputs


def _same(plain: object, optimised: object) -> bool:
    """The optimiser is trusted only where it is seen to change nothing."""
    error = measures.largest_error(*(np.asarray(as_numbers(y)) for y in (plain, optimised)))[1]
    return error is not None and error <= NOISE["single"].one_layer
