"""The rules about an ONNX file itself, apart from its windows."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace

from onnx import TensorProto

from convcheck.geometry import Kind
from convcheck.geometry.margins import Pair
from convcheck.graph.nodes import Node, Scope
from convcheck.graph.shape_rules import pads_of
from convcheck.layers import Fact, Key, Layer, Shape, Sized, Trace, spell
from convcheck.readers.onnx.model import OnnxModel
from convcheck.rules.claims import Claim, claim

_RECODING = {"Identity", "Cast", "QuantizeLinear", "DequantizeLinear"}
_NEVER_NEGATIVE = set("Relu Sigmoid HardSigmoid Softmax Softplus Abs Exp Sqrt LpPool".split())
_SIGN_OF_FIRST = _RECODING | set(
    """MaxPool AveragePool GlobalAveragePool GlobalMaxPool Transpose Reshape Flatten Squeeze
    Unsqueeze Slice Split Gather Dropout LRN LeakyRelu Elu HardSwish Tanh Upsample DepthToSpace
    PRelu SpaceToDepth Tile Expand ReduceMax ReduceMean""".split()
)
_SIGN_OF_ALL = {"Concat", "Add", "Sum", "Mul", "Div", "Mean", "Min"}
_LOWEST: dict[int, int] = {TensorProto.UINT8: 0, TensorProto.INT8: -128}


def claims(model: OnnxModel, trace: Trace) -> Iterator[Claim]:
    for layer, sized in zip(model.layers, trace.at(), strict=True):
        if found := _zero_pad_before(model, trace, layer, sized):
            message = f"The zeros of the Pad '{found[0].name}' win over negative inputs."
            fields = {"geometry": f"zeros {found[1]}", "written": layer.windows(sized)}
            yield replace(
                claim(layer, trace, "zero-pad-max", "warning", message, **fields),
                zero_pads=found[1],
            )
    for (path, name), stated, computed in stale_shapes(model, trace):
        node = model.scopes[path].producers[name]
        layer = Layer(node.name, node.proto.op_type, name, (path, name))
        message = f"The file says that '{name}' is {spell(stated)}; it is {spell(computed)}."
        yield claim(layer, trace, "declared-shape", "warning", message, geometry=spell(stated))


def stale_shapes(model: OnnxModel, trace: Trace) -> Iterator[tuple[Key, Shape, Shape]]:
    """Each stored shape that the computed one contradicts, with both."""
    if not model.is_declared_size(trace.probes[0]):
        return
    for key, stated in model.declared.items():
        computed = trace.tensors[key][0].shape
        if computed is None or stated == computed or 0 in trace.idle.get(key[0], ()):
            continue
        # Exporters write an empty shape for one that they do not know.
        if stated and (
            len(stated) != len(computed)
            or any(m and n and m != n for m, n in zip(stated, computed, strict=True))
        ):
            yield key, stated, computed


def _zero_pad_before(
    model: OnnxModel, trace: Trace, layer: Layer, sized: Sized
) -> tuple[Node, list[Pair]] | None:
    """The Pad whose zeros can win in this max pool, with its pads on the pool's own axes."""
    if not (sized.kernel and sized.kernel.kind is Kind.MAX and layer.key in model.nodes):
        return None
    scope, pool = model.nodes[layer.key]
    node, order = scope.producer(pool.inputs[0]), list(range(len(sized.kernel.size) + 2))
    while node and (node.op in _RECODING or node.op == "Transpose"):
        if node.op == "Transpose":
            permutation = node.attributes.get("perm") or sorted(order, reverse=True)
            order = [dict(enumerate(permutation)).get(axis, axis) for axis in order]
        node = scope.producer(node.input(0))
    if (
        node is None
        or node.op != "Pad"
        or not node.inputs
        or not _pads_zero(model, trace, scope, node)
    ):
        return None
    pads = dict(enumerate(pads_of(node, model.operands(scope, node, trace)) or []))
    pairs = [pads.get(axis, (0, 0)) for axis in (order[1:-1] if layer.channels_last else order[2:])]
    windows = layer.windows(sized)
    unread = [max(0, -axis.overhang) for axis in windows.axes] if windows else [0] * len(pairs)
    touched = not pads or any(
        before > 0 or after > spare for (before, after), spare in zip(pairs, unread, strict=True)
    )
    return (
        (node, pairs) if touched and _may_be_negative(model, trace, scope, node.inputs[0]) else None
    )


def _fill(node: Node, operands: tuple[Fact, ...]) -> float | None:
    value = operands[2].value if node.input(2) else (node.attributes.get("value", 0),)
    return value[0] if value else None


def _pads_zero(model: OnnxModel, trace: Trace, scope: Scope, pad: Node) -> bool:
    operands = model.operands(scope, pad, trace)
    constant = pad.attributes.get("mode", "constant") == "constant"
    return constant and _fill(pad, operands) == 0 and operands[0].dtype != TensorProto.UINT8


def _may_be_negative(model: OnnxModel, trace: Trace, scope: Scope, name: str) -> bool:
    pending, seen = [name], {name}
    while pending:
        name = pending.pop()
        value = trace.tensors.get(scope.key(name), [Fact()])[0].value
        node = scope.producer(name)
        if value and min(value) >= 0:
            continue
        sources = _sign_sources(node, model.operands(scope, node, trace)) if node else None
        if sources is None:
            return True
        pending += [source for source in sources if source not in seen]
        seen.update(sources)
    return False


def _sign_sources(node: Node, operands: tuple[Fact, ...]) -> tuple[str, ...] | None:
    """The tensors whose signs decide the node's; None if it can make a negative by itself."""
    attributes: Mapping[str, object] = node.attributes
    if node.op in _NEVER_NEGATIVE or attributes.get("activation") == "Relu":
        return ()
    if node.op == "Clip":
        low = operands[1].value if node.input(1) else (node.attributes.get("min", -1),)
        return () if low and low[0] >= 0 else node.inputs[:1]
    if node.op == "DequantizeLinear" and operands:
        # Quantisers drop a Relu by putting the zero point at the bottom of the range.
        zero_point = operands[2].value if node.input(2) else (0,)
        return () if zero_point == (_LOWEST.get(operands[0].dtype),) else node.inputs[:1]
    if node.op == "Pad":
        return node.inputs[:1] if (_fill(node, operands) or 0) >= 0 else None
    if node.op in _SIGN_OF_FIRST or (node.op == "Resize" and attributes.get("mode") != "cubic"):
        return node.inputs[:1]
    return node.inputs if node.op in _SIGN_OF_ALL else None
