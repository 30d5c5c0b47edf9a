"""The rule `declared-shape`: a shape stored in an ONNX file contradicts the computed one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from convcheck.checking.flags import Flag, flag
from convcheck.layers import Key, Shape, Site, Trace, spell
from convcheck.onnx_graph.graph import OnnxGraph


class StaleShape(NamedTuple):
    """A tensor whose shape is not what its file says."""

    key: Key
    stated: Shape
    computed: Shape


def flags(graph: OnnxGraph, trace: Trace) -> Iterator[Flag]:
    for (path, name), stated, computed in stale_shapes(graph, trace):
        node = graph.scopes[path].producers[name]
        yield flag(
            Site(name=node.name, op=node.proto.op_type, output=name, key=(path, name)),
            trace,
            rule="declared-shape",
            severity="warning",
            message=f"The file says that '{name}' is {spell(stated)}; it is {spell(computed)}.",
            geometry=spell(stated),
        )


def stale_shapes(graph: OnnxGraph, trace: Trace) -> Iterator[StaleShape]:
    """There are none at an input size that the file does not speak for."""
    if not graph.allows(trace.probes[0]):
        return
    for key, stated in graph.declared.items():
        computed = trace.tensors[key][0].shape
        if computed is None or stated == computed or 0 in trace.idle.get(key[0], ()):
            continue
        # Exporters write an empty shape for one that they do not know.
        if stated and (
            len(stated) != len(computed)
            or any(m and n and m != n for m, n in zip(stated, computed, strict=True))
        ):
            yield StaleShape(key=key, stated=stated, computed=computed)
