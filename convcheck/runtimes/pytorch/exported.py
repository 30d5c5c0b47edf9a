"""An ExportedProgram that the caller holds in memory."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from convcheck.errors import ConvcheckError
from convcheck.runtimes.pytorch.graph import (
    CONTROL_FLOW,
    Declared,
    Graph,
    GraphProgram,
    Name,
    Node,
    Size,
)
from convcheck.runtimes.pytorch.library import torch, type_name


def read(exported: Any) -> GraphProgram:
    signature, stored = exported.graph_signature, {**exported.state_dict, **exported.constants}
    examples = {x.name: x.meta.get("val") for x in exported.graph.find_nodes(op="placeholder")}
    inputs, weights, state = {}, {}, []
    for spec in signature.input_specs:
        name, example = spec.arg.name, examples[spec.arg.name]
        if spec.target in stored:
            value = stored[spec.target]
            is_tensor = isinstance(value, torch.Tensor)
            # A copy, since an operator may write to any of the caller's tensors.
            weights[name] = value.detach().to("cpu", copy=True) if is_tensor else value
            state += [name] if is_tensor and spec.kind.name != "PARAMETER" else []
        elif isinstance(example, torch.Tensor):
            inputs[name] = Declared(type_name(example.dtype), [*map(_size, example.shape)])
        elif isinstance(example, torch.SymInt):
            weights[name] = example.node.hint
        else:
            weights[name] = getattr(spec.arg, "value", None)
    returned = [spec.kind.name == "USER_OUTPUT" for spec in signature.output_specs]

    def pack(outputs: Sequence[Any]) -> object:
        own = [y for y, is_returned in zip(outputs, returned, strict=True) if is_returned]
        return exported.call_spec.out_spec.unflatten(own)

    ranges = exported.range_constraints.items()
    return GraphProgram(
        graph=_graph(exported.graph_module),
        inputs=inputs,
        weights=weights,
        state=state,
        ranges={str(symbol): (float(x.lower), float(x.upper)) for symbol, x in ranges},
        guards=getattr(exported, "_guards_code", ()),
        pack=pack,
    )


def _size(size: Any) -> Size:
    if isinstance(size, int) or size.node.expr.is_number:
        return Size(int(size))
    from sympy import srepr  # PyTorch has loaded it

    return Size(size.node.hint, srepr(size.node.expr))


def _graph(module: Any) -> Graph:
    def argument(node: Any) -> Any:
        if node.op != "get_attr":
            return Name(node.name)
        held = attrgetter(node.target)(module)
        return _graph(held) if isinstance(held, torch.fx.GraphModule) else held

    nodes = []
    for node in (node for node in module.graph.nodes if node.op == "call_function"):
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), argument)
        path, _ = [("", ""), *node.meta.get("nn_module_stack", {}).values()][-1]
        nodes.append(Node(_function(node.target), args, kwargs, Name(node.name), path))
    inputs = [x.name for x in module.graph.find_nodes(op="placeholder")]
    return Graph(inputs, nodes, torch.fx.map_arg(module.graph.output_node().args[0], argument))


def _function(target: Any) -> Any:
    if not isinstance(target, torch._ops.HigherOrderOperator):
        return target
    if target.name() not in CONTROL_FLOW:
        raise ConvcheckError(f"convcheck cannot run its operator '{target.name()}'")
    return CONTROL_FLOW[target.name()]
