"""A stem and a head, with any nodes between them: the smallest net in which a fault has a place."""

import numpy as np
from models import model, node, normal

import convcheck

CHANNELS = 8


def around(*middle, shape=(1, 3, 12, 12), gain=1, opset=20, **constants):
    """The first of `middle` reads "stem", and the head reads the last."""
    stored = {
        "w": gain * normal(CHANNELS, 3, 3, 3) / 4,
        "b": normal(CHANNELS, seed=1),
        "v": normal(4, CHANNELS, 1, 1, seed=2),
        **{k: np.float32(v) if isinstance(v, int | float) else v for k, v in constants.items()},
    }
    nodes = [
        node("Conv", "x,w,b", "stem", pads=[1] * 4),
        *middle,
        node("Conv", [middle[-1].output[0] if middle else "stem", "v"], "head"),
    ]
    return model(nodes, list(shape), stored, opset)


def faults(source, port, **options):
    """Each divergence as its layer and cause."""
    found = convcheck.diff(source, port, **options).divergences
    assert all(each.proved == (each.cause != "unknown") for each in found)
    return [(each.source_layer, each.cause) for each in found]


def message(source, port, **options):
    (found,) = convcheck.diff(source, port, **options).divergences
    return found.message
