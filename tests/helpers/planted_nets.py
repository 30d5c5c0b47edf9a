"""A seeded net, a port of it with faults planted, and the right answers.

Nothing here uses convcheck. Whether a fault changes its layer is measured in onnxruntime.
"""

import random
from typing import NamedTuple

import numpy as np
from models import normal, run
from planted_architectures import ARCHITECTURES
from planted_faults import FLOAT32_ONLY, edited, possible_faults
from planted_porting import write_port, write_source
from planted_precisions import PRECISIONS

# The least that a fault must change its layer's output: largest change over largest value.
LEAST_EFFECT = {"float32": 5e-5, "fp16": 0.01, "int8": 0.05, "dynamic": 0.05}


class Planted(NamedTuple):
    kind: str
    layers: tuple  # the source's nodes that are right answers, the main one first
    causes: tuple  # those that may be reported as proved


def case(architecture, precision, seed, faults=None, stored=True):
    """The source, the port and what was planted, in the order of the layers.

    `faults` lists the kinds to plant: none for a faithful port, and by default one to four.
    Unless it is `stored` in the precision, the port stays float32.
    """
    net = ARCHITECTURES[architecture](seed)
    chosen = choose(
        net, precision, seed, faults, random.Random(f"{architecture} {precision} {seed}")
    )
    source = write_source(net, net.layers, seed)
    port = write_port(net, edited(net.layers, chosen), seed)
    port = PRECISIONS[precision](port, seed) if stored else port
    order = [layer.name for layer in net.layers]
    chosen.sort(key=lambda fault: order.index(fault.layers[0]))
    return source, port, [Planted(f.kind, nodes_of(source, f.layers), f.causes) for f in chosen]


def choose(net, precision, seed, kinds, rng):
    """Faults that share no layer, and that each still show when the others are present."""
    places = {}
    for fault in possible_faults(net):
        if precision == "float32" or fault.kind not in FLOAT32_ONLY:
            places.setdefault(fault.kind, []).append(fault)
    # Seeds take turns to start with each of the scarcest kinds, which chance alone leaves out.
    order = sorted(places, key=lambda kind: len(places[kind]))[seed % 6 :]
    chosen = []
    for wanted in [None] * rng.randint(1, 4) if kinds is None else kinds:
        taken = {name for fault in chosen for name in fault.layers}
        candidates = (
            fault
            for kind in ([wanted] if wanted else order)
            for fault in shuffled(places.get(kind, []), rng)
            if taken.isdisjoint(fault.layers)
            and min(effects(net, [*chosen, fault], seed)) >= LEAST_EFFECT[precision]
        )
        fault = next(candidates, None)
        if fault is None:
            raise ValueError(f"no layer is left where {wanted} shows in {precision}")
        chosen.append(fault)
        order = shuffled(list(places), rng)
    return chosen


def shuffled(items, rng):
    return rng.sample(items, len(items))


def effects(net, faults, seed):
    """How far each fault moves its layer in float32, on the input that the others leave it."""
    image = normal(1, 3, net.size, net.size, seed=seed)

    def tensors(present):
        names = [fault.shows_at for fault in faults]
        return run(write_source(net, edited(net.layers, present), seed, names), image)

    for i, faulty in enumerate(tensors(faults)):
        right = tensors(faults[:i] + faults[i + 1 :])[i]
        yield np.abs(faulty - right).max() / np.abs(right).max(initial=1e-6)


def nodes_of(source, layers):
    """Any node of a layer that is written as several, such as SiLU, is a right answer."""
    names = [n.name for n in source.graph.node]
    parts = ([name for name in names if name.split("/")[0] == layer] or [layer] for layer in layers)
    return tuple(name for part in parts for name in part)
