"""Computes a layer from its windows, cell by cell, to compare with recorded values."""

import numpy as np

from convcheck.geometry import Kind

LOWEST = float(np.finfo(np.float32).min)


def evaluate(layer, x, w=None):
    """`x` is a batch of single-channel inputs."""
    y = np.zeros((len(x), *layer.outputs))
    for at in np.ndindex(*(layer.sizes if layer.kind is Kind.DECONV else layer.outputs)):
        reads = [layer.reads(axis, i) for axis, i in zip(layer.axes, at, strict=True)]
        cells = (slice(None), *np.ix_(*[np.array(read[0], int) for read in reads]))
        here = (slice(None), *at)
        if not layer.kind.pools:
            taps = w[np.ix_(*[np.array(read[1], int) for read in reads])]
            if layer.kind is Kind.DECONV:
                y[cells] += np.multiply.outer(x[here], taps)
            else:
                y[here] = (x[cells] * taps).reshape(len(x), -1).sum(1)
            continue
        values = x[cells].reshape(len(x), -1)
        if layer.kind is Kind.MAX:
            y[here] = values.max(1, initial=LOWEST)
        elif layer.kind is Kind.NORM:
            y[here] = np.sqrt((values**2).sum(1))
        elif values.size:
            y[here] = values.sum(1) / np.prod(list(map(layer.divisor, layer.axes, at)))
    return y


def recorded_operands(line):
    """The input and kernel behind a line of the four framework files."""
    i, j = np.indices(line["input"])
    x = (37 * i + 11 * j + 5 * i * j + 3) % 41 - 20 - 21 * (line["data"] == "negative")
    a, b = np.indices(line["kernel"])
    return x.astype("f"), (2 * ((7 * a + 3 * b + 2 * a * b + 1) % 11) - 11).astype("f")


def recorded_values(line):
    return np.array([float(value) for value in line["values"]]).reshape(line["shape"])
