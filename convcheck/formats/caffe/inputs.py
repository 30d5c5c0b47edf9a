"""Which tops of a net's data layers are its inputs, and their shapes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from convcheck import limits
from convcheck.errors import ConvcheckError
from convcheck.formats.caffe import schema
from convcheck.formats.caffe.caffemodel import StoredLayer
from convcheck.formats.caffe.net import NetLayer
from convcheck.formats.caffe.wiring import Step
from convcheck.input_shapes import AskedShapes, fixed_sizes, match_shapes
from convcheck.layers import Input, Shape, Shapes, known, spell

_SOURCE_BLOCKS = ("data_param", "image_data_param", "window_data_param", "dense_image_data_param")
_COLOURS = 3


class Inputs(NamedTuple):
    """The shapes that the net is read at, and what the user should know about its inputs."""

    shapes: Shapes
    notes: tuple[str, ...]


class _Feed(NamedTuple):
    """One top of a data layer."""

    name: str
    layer: NetLayer
    shape: Shape | None  # None in it is a size that the file leaves open
    is_input: bool  # even if the user does not name it
    is_used: bool


def find_inputs(
    steps: Sequence[Step], stored: Sequence[StoredLayer] | None, request: AskedShapes
) -> Inputs:
    """The net's inputs, at the requested shapes or else at those that the file states."""
    feeds = [feed for step in steps if step.layer.is_data for feed in _feeds(step)]
    chosen = [feed for feed in feeds if feed.is_input or feed.name in request]
    # With no other input, DummyData is a placeholder for the user's images.
    chosen = chosen or [feed for feed in feeds if feed.is_used][:1] or feeds[:1]
    if not chosen:
        raise ConvcheckError("the net has no input in its TEST phase")
    declared = [
        Input(name=f.name, dims=("",) * len(f.shape) if f.shape else None, dtype="float32")
        for f in chosen
    ]
    asked, shapes = fixed_sizes(match_shapes(request, declared)), {}
    for feed in chosen:
        stated = feed.shape
        if stated and stated[1:2] == (None,):
            stated = (stated[0], _channels_of_first_kernel(steps, stored or ()), *stated[2:])
        shape = asked.get(feed.name) or known(stated)
        if shape is None:
            raise ConvcheckError(
                f"the net does not state its input size; give --input-shape {feed.name}=N,C,H,W"
            )
        if not is_possible(shape):
            raise ConvcheckError(f"input '{feed.name}' cannot be {spell(shape)}")
        shapes[feed.name] = shape
    return Inputs(shapes=shapes, notes=tuple(filter(None, map(_note, chosen))))


def is_possible(shape: Shape) -> bool:
    """Whether a blob can have this shape."""
    return len(shape) <= limits.RANK and all(n is None or 0 < n <= limits.DIMENSION for n in shape)


def per_top(layer: NetLayer, values: Sequence[Any], field: str) -> list[Any]:
    """A field that is given once for all the layer's tops, or once for each."""
    tops = len(layer.proto.top)
    if len(values) not in (1, tops):
        raise layer.error(f"it needs one {field}, or one for each top")
    return [values[index % len(values)] for index in range(tops)]


def dummy_shapes(layer: NetLayer) -> list[Shape]:
    """The shape of each top of a DummyData layer."""
    settings = layer.proto.dummy_data_param
    if not settings.num:
        return [tuple(shape.dim) for shape in per_top(layer, settings.shape, "shape")]
    axes = ("num", "channels", "height", "width")
    return list(zip(*(per_top(layer, getattr(settings, axis), axis) for axis in axes), strict=True))


def _feeds(step: Step) -> Iterator[_Feed]:
    layer = step.layer
    shapes: Sequence[Shape | None] = [None] * len(step.tops)
    if layer.kind == "dummydata":
        shapes = dummy_shapes(layer)
    elif stated := layer.proto.input_param.shape:
        shapes = [tuple(shape.dim) for shape in per_top(layer, stated, "shape")]
    elif layer.kind != "input":
        shapes = [_image_shape(layer), *shapes[1:]]
    for index, (top, shape) in enumerate(zip(step.tops, shapes, strict=False)):
        # A data layer's further tops are labels.
        is_data = layer.kind != "dummydata" and top.is_used and (index == 0 or shape is not None)
        yield _Feed(
            name=top.name,
            layer=layer,
            shape=shape,
            is_input=layer.kind == "input" or is_data,
            is_used=top.is_used,
        )


def _source(layer: NetLayer) -> Any:
    """The block that says where a data layer's images come from."""
    return getattr(layer.proto, next(filter(layer.proto.HasField, _SOURCE_BLOCKS), "data_param"))


def _image_shape(layer: NetLayer) -> Shape | None:
    """The shape of a data layer's first top, if the file states its size."""
    if layer.kind == "memorydata":  # its top keeps this shape, whatever transform_param says
        memory = layer.proto.memory_data_param
        return (memory.batch_size or 1, memory.channels, memory.height, memory.width)
    source, transform = _source(layer), layer.proto.transform_param
    resize = transform.resize_param  # SSD's; FIT_SMALL_SIZE keeps each image's own proportions
    sizes = [  # from the last step to the first
        (transform.crop_size, transform.crop_size),
        (transform.crop_h, transform.crop_w),
        (source.crop_size, source.crop_size),
        (source.crop_height, source.crop_width),
    ]
    if resize.resize_mode != schema.FIT_SMALL_SIZE:
        sizes += [(resize.height, resize.width), (source.new_height, source.new_width)]
    size = next(filter(all, sizes), None)
    if size is None:
        return None
    channels = None
    if transform.force_color:
        channels = _COLOURS
    elif transform.force_gray or not source.is_color:
        channels = 1
    elif len(transform.mean_value) > 1:
        channels = len(transform.mean_value)
    return (1, channels, *size)


def _channels_of_first_kernel(steps: Sequence[Step], stored: Sequence[StoredLayer]) -> int:
    """The channels that the first stored convolution takes; with none, those of a colour image."""
    kernels = {layer.name: layer.blobs[0].shape for layer in stored if layer.blobs}
    for layer in (step.layer for step in steps if step.layer.kind == "convolution"):
        if len(shape := kernels.get(layer.proto.name, ())) > 1:
            return int(shape[1] * layer.proto.convolution_param.group)
    return _COLOURS


def _note(feed: _Feed) -> str | None:
    """What of its data layer's work an input leaves to the caller."""
    layer = feed.layer
    if layer.kind == "dummydata":
        return f"'{feed.name}' is taken as an input, in place of its DummyData filler."
    if layer.kind == "input" or feed.name != layer.proto.top[0]:
        return None  # Caffe ignores an Input layer's transform_param
    transform, source = layer.proto.transform_param, _source(layer)
    if transform.mean_value or any(s.mean_file or s.scale != 1 for s in (transform, source)):
        return (
            f"The input '{feed.name}' is what layer '{layer.name}' ({layer.type}) puts out:"
            " apply that layer's mean and scale before you feed it."
        )
    return None
