"""A prototxt as the layers of its TEST phase."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Any

from google.protobuf import text_format

from convcheck.errors import ConvcheckError
from convcheck.files import is_solver
from convcheck.formats.caffe import schema
from convcheck.formats.caffe.net import Net, NetLayer, UnknownField
from convcheck.formats.caffe.unknown_fields import unknown_fields

_OLD_TYPE = re.compile(r"\b[A-Z][A-Z0-9_]+\b", re.ASCII)
_WINDOW_BLOCKS = (("convolution_param",), ("pooling_param",))
_RULE_BLOCKS = (("include",), ("exclude",))
_LEVEL = 0  # Caffe's own default, which replaces the file's `state { level }`


def parse(text: str) -> Net:
    """The net that Caffe builds from this text for its TEST phase."""
    old_types = ("NONE", *sorted({*_OLD_TYPE.findall(text)} - {"NONE"}))
    proto = _message(text, old_types)
    unknown = unknown_fields(text)
    if outside := unknown[None]:
        # It may be a misspelt `layer`, or a fork's setting for the whole net.
        raise _no_such_field(outside[0], "the net")
    layers = [
        NetLayer(
            type=layer.type if proto.layer else old_types[layer.type - schema.OLD_TYPES_FROM],
            proto=layer,
            unknown_fields=tuple(unknown[position]),
        )
        for position, layer in enumerate(proto.layer or proto.layers)
    ]
    for layer in layers:
        _refuse_slips(layer)
    stages = set(proto.state.stage)
    tested = [*_input_layer(proto), *(layer for layer in layers if _is_tested(layer, stages))]
    borrowed = _borrowed_data_layers(layers, tested)
    notes = tuple(
        f"The TEST phase has no data layer for '{layer.proto.top[0]}',"
        f" so '{layer.name}' ({layer.type}) stands in."
        for layer in borrowed
    )
    return Net(layers=[*borrowed, *tested], notes=notes)


def _message(text: str, old_types: tuple[str, ...]) -> Any:
    """The parsed text, if it is a net in a syntax that Caffe 1.0 has."""
    if "\0" in text:
        raise ConvcheckError("not UTF-8 text; if it is UTF-16, save it as UTF-8")
    if is_solver(text.encode()):
        raise ConvcheckError("a Caffe solver, not a net; check the net that it names")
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
    return net


def _no_such_field(field: UnknownField, outermost: str) -> ConvcheckError:
    where = field.blocks[-1] if field.blocks else outermost
    hint = f"did you mean '{field.nearest}'?" if field.nearest else "remove it if it is harmless"
    return ConvcheckError(f"line {field.line}: {where} has no field '{field.name}'; {hint}")


def _refuse_slips(layer: NetLayer) -> None:
    """Refuse a misspelt window field, and a rule that cannot be followed. Others become cuts."""
    for field in layer.unknown_fields:
        if field.blocks in _RULE_BLOCKS or (field.blocks in _WINDOW_BLOCKS and field.nearest):
            raise _no_such_field(field, "a layer")


def _is_tested(layer: NetLayer, stages: set[str]) -> bool:
    """Whether its `include` and `exclude` rules keep it in the TEST phase."""

    def holds(rule: Any) -> bool:
        return (
            (not rule.HasField("phase") or rule.phase == schema.TEST)
            and (not rule.HasField("min_level") or rule.min_level <= _LEVEL)
            and (not rule.HasField("max_level") or rule.max_level >= _LEVEL)
            and stages.issuperset(rule.stage)
            and stages.isdisjoint(rule.not_stage)
        )

    include, exclude = layer.proto.include, layer.proto.exclude
    if include and exclude:
        raise layer.error("it has both `include` and `exclude`, which Caffe refuses")
    return any(map(holds, include)) if include else not any(map(holds, exclude))


def _input_layer(net: Any) -> Iterable[NetLayer]:
    """The layer that Caffe makes of the inputs that are stated outside any layer."""
    dims = list(net.input_dim)
    shapes = [list(shape.dim) for shape in net.input_shape]
    shapes += [dims[at : at + 4] for at in range(0, len(dims), 4)]
    if shapes and (len(shapes) != len(net.input) or len(dims) % 4):
        raise ConvcheckError("each `input` needs one input_shape, or four input_dim")
    if net.input:
        proto = type(net)().layer.add(name="input", top=net.input)
        for shape in shapes:
            proto.input_param.shape.add(dim=shape)
        yield NetLayer(type="Input", proto=proto)


def _borrowed_data_layers(layers: Sequence[NetLayer], tested: Sequence[NetLayer]) -> list[NetLayer]:
    """Data layers of another phase or stage, for a file that feeds its net only there."""
    made: set[str] = set()
    lacking: set[str] = set()
    for layer in tested:
        lacking.update(name for name in layer.proto.bottom if name not in made)
        made.update(layer.proto.top)
    fed = {top for layer in tested if layer.is_data for top in layer.proto.top}
    borrowed = []
    for layer in sorted(layers, key=_is_for_training):  # validation data is nearer to a test
        tops = layer.proto.top
        if layer.is_data and not lacking.isdisjoint(tops[:1]) and fed.isdisjoint(tops):
            borrowed.append(layer)
            fed.update(tops)
    return borrowed


def _is_for_training(layer: NetLayer) -> bool:
    return any(r.HasField("phase") and r.phase == schema.TRAIN for r in layer.proto.include)
