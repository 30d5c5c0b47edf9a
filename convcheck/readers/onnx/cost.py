"""What a run would cost in memory and time, worked out from the shapes before it starts."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from convcheck import limits
from convcheck.geometry import Kind
from convcheck.graph.facts import size_in_bytes
from convcheck.graph.window_ops import WINDOW_OPS
from convcheck.layers import Trace, known
from convcheck.runtimes import CannotRun, OverBudget

if TYPE_CHECKING:
    from convcheck.readers.onnx.model import OnnxModel

_POOL_COST = 32  # pools are not vectorised as convolutions are
_SLOWEST_RATE = 2e9  # multiplications a second


def peak_bytes(model: OnnxModel, trace: Trace) -> int:
    """The most that is alive at once, if each tensor is freed after its last reader."""
    sizes = {key: size_in_bytes(column[0]) for key, column in trace.tensors.items()}
    inner = max((size for (scope, _), size in sizes.items() if scope), default=0)
    root, peak = model.root, 0
    alive = {value.name for value in root.proto.output}
    held = sum(sizes["", name] for name in alive)
    for node in reversed(root.nodes):
        for name in (*node.reads(), *node.outputs):
            if name and name not in alive and name not in root.constants:
                alive.add(name)
                held += sizes["", name]
        if node.op != "Constant":
            peak = max(peak, held + 3 * inner * bool(node.bodies))
        held -= sum(sizes["", name] for name in node.outputs if name)
    return peak


def room_left(model: OnnxModel, trace: Trace, budget: int) -> int:
    """Bytes of the budget that a run leaves for tensors to be kept. Raises CannotRun."""
    if model.weights.missing:
        raise CannotRun(f"its external data '{model.weights.missing[0]}' is missing")
    if 0 in trace.misfits and trace.misfits[0].reason.endswith("too small for its kernel"):
        raise CannotRun(str(trace.misfits[0]))
    # Operators need working space of about their output's size.
    needed = 2 * peak_bytes(model, trace)
    if needed > budget:
        raise OverBudget(
            f"it needs about {needed / 2**30:,.1f} GiB for activations,"
            f" over the budget of {budget / 2**30:g} GiB"
        )
    return budget - needed


def multiplications(model: OnnxModel, trace: Trace) -> int:
    total = 0
    for key, (scope, node) in model.nodes.items():
        op = WINDOW_OPS.get(node.op)
        if op is None and node.op not in ("MatMul", "Gemm"):
            continue
        x, *others = (known(fact.shape) or (1,) for fact in model.operands(scope, node, trace))
        cells = prod(known(trace.tensors[key][0].shape) or ()) if key in trace.tensors else 1
        if op is None:
            total += cells * x[-1]
        elif op.weights:
            windows = prod(x) if op.kind is Kind.DECONV else cells
            total += windows * prod(others[op.weights - 1][1:])
        else:
            total += cells * prod(node.attributes["kernel_shape"]) * _POOL_COST
    return total


def seconds_allowed(model: OnnxModel, trace: Trace) -> float | None:
    """Only a Loop can run for ever. Raises OverBudget for a model that would take minutes."""
    work = multiplications(model, trace)
    if work > limits.MULTIPLICATIONS:
        raise OverBudget(
            f"it takes about {work:.0e} multiplications,"
            f" over the budget of {limits.MULTIPLICATIONS:.0e}"
        )
    loops = any(node.op == "Loop" for _, node in model.nodes.values())
    return limits.LOOP_SECONDS + work / _SLOWEST_RATE if loops else None
