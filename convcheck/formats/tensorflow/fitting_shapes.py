"""Finds input shapes that fit a graph which leaves its sizes, channels or ranks open."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from itertools import islice, product
from math import prod
from typing import Any, NamedTuple

from convcheck.formats.tensorflow import data_flow
from convcheck.geometry import Ints
from convcheck.runtimes.tensorflow import graph_defs
from convcheck.runtimes.tensorflow.library import tf
from convcheck.runtimes.tensorflow.running import RunnableGraph

_CONVOLUTIONS = {"Conv2D": 4, "DepthwiseConv2dNative": 4, "Conv3D": 5}  # and their inputs' ranks
_USUAL_SIZES = (224, 256, 299, 128, 64, 32, 28, 512)  # of published image models
_VOLUME_SIZE = 32  # 224 on three axes would take gigabytes
_USUAL_CHANNELS = (3, 1, 4, 2)
_LARGEST_SIZE = 640
_NODES_TRIED = 200_000  # over all candidates, which takes some ten seconds
_LARGEST_SHAPE_CONSTANT = 256  # cells; a larger one is a weight, whose values size nothing


class _Layout(NamedTuple):
    """A guess at what an input's open dimensions are."""

    rank: int
    channel_axis: int
    channels: int
    scalars: Collection[str]  # the inputs of open rank that are single numbers


def fitting_shapes(model: RunnableGraph) -> dict[str, Ints]:
    """The likeliest shapes that TensorFlow's shape inference accepts, or else the likeliest."""
    stated = [x.shape for x in model.inputs.values()]
    first_layers = _first_convolutions(model, model.inputs.values())
    planar = any(op.inputs[1].shape[0] != 1 for op in first_layers)

    def shapes(layout: _Layout, size: int) -> dict[str, Ints]:
        return {
            name: () if name in layout.scalars else _filled(x, layout, size, planar)
            for name, x in model.inputs.items()
        }

    layouts = list(_layouts(first_layers, _likely_scalars(model, first_layers)))
    sizes = (_VOLUME_SIZE, *_USUAL_SIZES) if layouts[0].rank == 5 else _USUAL_SIZES
    fallback = shapes(layouts[0], sizes[0])
    if all(shape.rank is not None and shape[1:].is_fully_defined() for shape in stated):
        return fallback
    skeleton = _without_weights(model)
    guesses = [
        *((layout, size) for size, layout in product(sizes, layouts)),
        *((layout, size) for size, layout in product(range(1, _LARGEST_SIZE + 1), layouts[:2])),
    ]
    distinct = {str(shapes(*guess)): guess for guess in guesses}.values()
    for layout, size in islice(distinct, _NODES_TRIED // len(skeleton.node) + 1):
        if batch := _output_batch(model, skeleton, shapes(layout, size)):
            # Too large an input may pass a Reshape to [-1, n] as several samples.
            for smaller in (round(size / batch ** (1 / axes)) for axes in (2, 1, 3) if batch > 1):
                if smaller and _output_batch(model, skeleton, shapes(layout, smaller)) == 1:
                    return shapes(layout, smaller)
            return shapes(layout, size)
    return fallback


def _first_convolutions(model: RunnableGraph, inputs: Iterable[Any]) -> list[Any]:
    """Those that read one of the inputs before any other convolution has."""

    def reads(tensor: Any) -> list[Any]:
        return [] if tensor.op.type in _CONVOLUTIONS else data_flow.operands(tensor)

    reached = data_flow.downstream(model.operations, inputs, reads)
    found = (op for op in model.operations if op.type in _CONVOLUTIONS)
    return [op for op in found if op.inputs[0].name in reached and op.inputs[1].shape.rank]


def _likely_scalars(model: RunnableGraph, first_layers: list[Any]) -> list[str]:
    """Inputs of open rank beside the image. Older graphs store a scalar's rank as open."""
    unranked = {name: x for name, x in model.inputs.items() if x.shape.rank is None}
    if any((x.shape.rank or 0) > 2 for x in model.inputs.values()):
        return list(unranked)
    return [k for k, x in unranked.items() if first_layers and not _first_convolutions(model, [x])]


def _layouts(first_layers: list[Any], likely_scalars: list[str]) -> Iterator[_Layout]:
    # The weights' own count comes first: a multiple of it would fit too, as a grouped convolution.
    counts = [n for op in first_layers if (n := op.inputs[1].shape[-2])]
    ranks = [_CONVOLUTIONS[op.type] for op in first_layers]
    for scalars, channels, rank, axis in product(
        (likely_scalars, []),
        dict.fromkeys([*counts, *_USUAL_CHANNELS]),
        dict.fromkeys([*ranks, 4, 3, 2]),
        (-1, 1),
    ):
        yield _Layout(rank=rank, channel_axis=axis, channels=channels, scalars=scalars)


def _filled(x: Any, layout: _Layout, size: int, planar: bool) -> Ints:
    """An input's shape with its gaps filled. A `planar` model's windows have two axes."""
    if x.shape.rank is None and x.dtype.is_bool:
        return ()  # a flag, whose shape few authors state
    dims = [None] * layout.rank if x.shape.rank is None else x.shape.as_list()
    guess = [size] * len(dims)
    if len(dims) > 2:
        guess[layout.channel_axis] = layout.channels
    lone_image = planar and len(dims) == 3 and dims[1] is None and dims[2] in _USUAL_CHANNELS
    if dims and not lone_image:
        guess[0] = 1
    return tuple(n or guessed for n, guessed in zip(dims, guess, strict=True))


def _without_weights(model: RunnableGraph) -> Any:
    """A copy of the graph that is quick to import."""
    graph_def = model.graph.as_graph_def()
    for node in graph_def.node:
        node.attr.pop("_output_shapes", None)
        if node.op == "Const":
            value = node.attr["value"].tensor
            if prod(dim.size for dim in value.tensor_shape.dim) > _LARGEST_SHAPE_CONSTANT:
                node.CopyFrom(graph_defs.placeholder(node.name, value.dtype, value.tensor_shape))
    return graph_def


def _output_batch(model: RunnableGraph, skeleton: Any, shapes: dict[str, Ints]) -> int:
    """How many samples come out at these input shapes; 0 if they do not fit."""
    with tf.Graph().as_default():
        inputs = {
            x.name: tf.compat.v1.placeholder(x.dtype, shapes[name])
            for name, x in model.inputs.items()
        }
        names = [y.name for y in model.outputs.values()]
        try:
            outputs = tf.graph_util.import_graph_def(skeleton, inputs, names)
        except ValueError:
            return 0
    if any(y.shape.num_elements() == 0 for y in outputs):
        return 0
    return max((y.shape[0] or 1 for y in outputs if y.shape.rank), default=1)
