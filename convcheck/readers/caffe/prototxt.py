"""A prototxt as the layers of its TEST phase."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any, NamedTuple

from google.protobuf import text_format

from convcheck.errors import ConvcheckError
from convcheck.files import is_solver
from convcheck.layers import Shape
from convcheck.readers.caffe import schema

_TOKEN = re.compile(
    r"""#.*|"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|([A-Za-z_]\w*)(?=\s*[:{<])|([{<])|([}>])"""
)
_OLD_TYPE = re.compile(r"\b[A-Z][A-Z0-9_]+\b", re.ASCII)
_STRICT_BLOCKS = {
    "convolution_param": [
        *schema.field_names("Convolution"),
        "weight_filler",
        "bias_filler",
        "engine",
        "force_nd_im2col",
    ],
    "pooling_param": [*schema.field_names("Pooling"), "engine"],
}
_TEST = 1


class NetLayer(NamedTuple):
    name: str
    type: str
    proto: Any
    foreign: tuple[str, ...] = ()  # a fork's fields that may move the windows

    @property
    def kind(self) -> str:
        """The same for `InnerProduct` and the older `INNER_PRODUCT`."""
        return self.type.replace("_", "").lower()

    @property
    def feeds(self) -> bool:
        return not self.proto.bottom and self.kind != "parameter"

    def error(self, reason: str) -> ConvcheckError:
        return ConvcheckError(f"layer '{self.name}' ({self.type}): {reason}")


class Net(NamedTuple):
    inputs: dict[str, Shape | None]  # those stated outside any layer
    layers: list[NetLayer]


def parse(text: str) -> Net:
    if "\0" in text:
        raise ConvcheckError("not UTF-8 text; if it is UTF-16, save it as UTF-8")
    if is_solver(text.encode()):
        raise ConvcheckError("a Caffe solver, not a net; check the net that it names")
    old_types = ("NONE", *sorted({*_OLD_TYPE.findall(text)} - {"NONE"}))
    try:
        net = text_format.Parse(text, schema.text_net(old_types)(), allow_unknown_field=True)
    except (text_format.ParseError, ValueError, RecursionError) as error:
        raise ConvcheckError(f"not a valid prototxt: {str(error)[:200]}") from None
    if any(layer.HasField("layer") for layer in net.layers):
        raise ConvcheckError(
            "Caffe's nested syntax of 2013; convert it with Caffe's upgrade_net_proto_text"
        )
    if net.layer and net.layers:
        raise ConvcheckError("it mixes `layer` and `layers`, which Caffe refuses")
    if not (net.layer or net.layers):
        raise ConvcheckError("not a Caffe net: it has no layers")
    if "" in (*net.input, *(top for layer in (*net.layer, *net.layers) for top in layer.top)):
        raise ConvcheckError("an input or a top has an empty name")
    foreign: dict[int, tuple[str, ...]] = {}
    for position, field in _foreign_fields(text):
        foreign[position] = (*foreign.get(position, ()), field)
    layers = [
        NetLayer(
            proto.name or next(iter(proto.top), ""),
            proto.type if net.layer else old_types[proto.type - schema.OLD_TYPES_FROM],
            proto,
            foreign.get(i, ()),
        )
        for i, proto in enumerate(net.layer or net.layers)
        if _in_test_phase(proto, net.state)
    ]
    return Net(_stated_inputs(net), layers)


def _foreign_fields(text: str) -> Iterator[tuple[int, str]]:
    """Fields that the parser dropped from a window's parameters, by the layer's position."""
    path: list[str] = []
    name, position = "", -1
    for match in _TOKEN.finditer(text):
        if match[2]:
            position += not path and name in ("layer", "layers")
            path.append(name)
        elif match[3]:
            del path[-1:]
        elif match[1]:
            name, known = match[1], _STRICT_BLOCKS.get(path[-1]) if len(path) == 2 else None
            if known is None or name in known:
                continue
            if nearest := get_close_matches(name, known, n=1, cutoff=0.72):
                line = text.count("\n", 0, match.start()) + 1
                raise ConvcheckError(
                    f"line {line}: {path[-1]} has no field '{name}'; did you mean '{nearest[0]}'?"
                )
            yield position, name


def _in_test_phase(layer: Any, state: Any) -> bool:
    def holds(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == _TEST)
            and (not rule.HasField("min_level") or state.level >= rule.min_level)
            and (not rule.HasField("max_level") or state.level <= rule.max_level)
            and set(state.stage).issuperset(rule.stage)
            and set(state.stage).isdisjoint(rule.not_stage)
        )

    return any(map(holds, layer.include)) if layer.include else not any(map(holds, layer.exclude))


def _stated_inputs(net: Any) -> dict[str, Shape | None]:
    dims = list(net.input_dim)
    shapes = [tuple(shape.dim) for shape in net.input_shape]
    shapes += [tuple(dims[at : at + 4]) for at in range(0, len(dims), 4)]
    if shapes and (len(shapes) != len(net.input) or len(dims) % 4):
        raise ConvcheckError("each `input` needs one input_shape, or four input_dim")
    return {name: shapes[i] if shapes else None for i, name in enumerate(net.input)}


def data_shapes(layer: NetLayer) -> dict[str, Shape | None]:
    """What a layer with no bottoms feeds. None in a shape is a size that the file leaves open."""
    p, tops = layer.proto, list(layer.proto.top)
    stated = [tuple(shape.dim) for shape in (*p.input_param.shape, *p.dummy_data_param.shape)]
    dummy = p.dummy_data_param
    stated += zip(dummy.num, dummy.channels, dummy.height, dummy.width, strict=False)
    if stated or layer.kind == "input":
        if len(stated) not in (0, 1, len(tops)):
            raise layer.error("it needs one shape, or one for each top")
        return {top: stated[i % len(stated)] if stated else None for i, top in enumerate(tops)}
    memory, images, transform = p.memory_data_param, p.image_data_param, p.transform_param
    crop = transform.crop_size or p.data_param.crop_size
    gray = transform.force_gray or not images.is_color
    channels = memory.channels or (
        1 if gray else len(transform.mean_value[1:]) and len(transform.mean_value)
    )
    sizes = (crop or memory.height or images.new_height, crop or memory.width or images.new_width)
    # Any further top is a label, which only the layers that are left out read.
    return dict.fromkeys(
        tops[:1], (memory.batch_size or 1, *(n or None for n in (channels, *sizes)))
    )
