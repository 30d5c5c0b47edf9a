"""What a run would cost in memory and time, worked out from the shapes before it starts."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from math import prod

from onnx import TensorProto

from convcheck import limits
from convcheck.errors import CannotRun, OverBudget
from convcheck.geometry import Kind
from convcheck.isolation import progress
from convcheck.layers import Fact, Key, Trace, known
from convcheck.onnx_graph.facts import size_in_bytes
from convcheck.onnx_graph.graph import OnnxGraph
from convcheck.onnx_graph.nodes import SOFTMAX_OPS, Node
from convcheck.onnx_graph.window_ops import WINDOW_OPS
from convcheck.runtimes import loops

_POOL_COST = 32  # pools are not vectorised as convolutions are
_SUBGRAPH_TENSORS = 4  # alive at once in a subgraph: operands, an output and working space
_SLOWEST_RATE = 2e9  # multiplications a second
_WRITE_STRAIGHT_TO_THEIR_OUTPUT = {
    *WINDOW_OPS,
    *"Relu LeakyRelu PRelu Clip Sigmoid Tanh BatchNormalization Add Sub Mul Div".split(),
    *"Concat Slice Pad Reshape Transpose Identity".split(),
}

# As measured in onnxruntime 1.32, where most other operators need one copy or none.
_NEED_TWO_COPIES = ("LRN", "Where", "GroupNormalization", "MeanVarianceNormalization")


def working_bytes(node: Node, operands: Sequence[Fact], output: Fact, rewritten: bool) -> int:
    """What a node needs beside its operands and output. A `rewritten` layer is several nodes."""
    needed = 0
    if rewritten:  # a padded copy of its input, and its output before a crop
        needed = size_in_bytes(operands[0]) + size_in_bytes(output)
    elif output.dtype != TensorProto.FLOAT or node.op not in _WRITE_STRAIGHT_TO_THEIR_OUTPUT:
        needed = int(_copies(node, output) * size_in_bytes(output))
    if node.op in ("ConvTranspose", "ConvInteger"):  # these lay out every cell of every window
        placed = operands[0] if node.op == "ConvTranspose" else output
        windows = prod(known(placed.shape and placed.shape[2:]) or ())
        needed += 4 * windows * prod((known(operands[1].shape) or ())[1:])
    return needed


def _copies(node: Node, output: Fact) -> float:
    """How many tensors like its output a node makes on the way, in another layout or type."""
    shape = output.shape or ()
    if node.op in SOFTMAX_OPS:  # transposed there and back, but on the last axis
        return 1 if node.attributes.get("axis", -1) in (-1, len(shape) - 1) else 2
    if node.op == "LRN" and len(shape) > 1 and isinstance(size := node.attributes.get("size"), int):
        return 2 + max(size - 1, 0) / (shape[1] or 1)  # its squares are padded along the channels
    return 2 if node.op in _NEED_TWO_COPIES else 1


def held_bytes(graph: OnnxGraph, trace: Trace) -> int:
    """The size of the inputs and outputs, which stay in memory after a run."""
    ends = {given.name for given in graph.inputs} | {y.name for y in graph.root.proto.output}
    return sum(size_in_bytes(trace.tensors["", name][0]) for name in ends)


def peak_bytes(graph: OnnxGraph, trace: Trace, rewritten: Collection[Key]) -> int:
    """The most that a run holds at once, if each tensor is freed after its last reader."""
    sizes = {key: size_in_bytes(column[0]) for key, column in trace.tensors.items()}
    inner = max((size for (scope, _), size in sizes.items() if scope), default=0)
    root = graph.root
    alive = {given.name for given in graph.inputs} | {value.name for value in root.proto.output}
    peak = held = held_bytes(graph, trace)
    for node in reversed(root.running_order):
        for name in (*node.reads(), *node.outputs):
            if name and name not in alive and name not in root.constants:
                alive.add(name)
                held += sizes["", name]
        if node.bodies:
            peak = max(peak, held + _SUBGRAPH_TENSORS * inner)
        elif node.op != "Constant" and node.output:
            operands, output = graph.operands(root, node, trace), trace.tensors["", node.output][0]
            working = working_bytes(node, operands, output, ("", node.output) in rewritten)
            peak = max(peak, held + working)
        held -= sum(sizes["", name] for name in node.outputs if name)
    return peak


def room_left(graph: OnnxGraph, trace: Trace, budget: int, rewritten: Collection[Key] = ()) -> int:
    """Bytes of the budget that a run leaves for tensors to be kept. Raises CannotRun."""
    if graph.weights.missing:
        raise CannotRun(f"its external data '{graph.weights.missing[0]}' is missing")
    # onnxruntime 1.23 crashes on blocks of another size than this processor's.
    if any(node.domain == "com.microsoft.nchwc" for _, node in graph.nodes.values()):
        raise CannotRun("its blocked layout suits only the processor that optimised it")
    if 0 in trace.misfits and trace.misfits[0].input_too_small:
        raise CannotRun(str(trace.misfits[0]))
    needed = peak_bytes(graph, trace, rewritten)
    if needed > budget:
        raise OverBudget(
            f"it needs about {needed / 2**30:,.2f} GiB for activations,"
            f" and the memory budget leaves {max(budget, 0) / 2**30:.2f} GiB"
        )
    return budget - needed


def multiplications(graph: OnnxGraph, trace: Trace) -> int:
    """About how many the layers and matrix products take, which is nearly all of the work."""
    total = 0
    for key, (scope, node) in graph.nodes.items():
        op = WINDOW_OPS.get(node.op)
        if op is None and node.op not in ("MatMul", "Gemm"):
            continue
        x, *others = (known(fact.shape) or (1,) for fact in graph.operands(scope, node, trace))
        cells = prod(known(trace.tensors[key][0].shape) or ()) if key in trace.tensors else 1
        if op is None:
            total += cells * x[-1]
        elif op.weights:
            windows = prod(x) if op.kind is Kind.DECONV else cells
            total += windows * prod(others[op.weights - 1][1:])
        else:
            total += cells * prod(node.attributes["kernel_shape"]) * _POOL_COST
    return total


def seconds_allowed(graph: OnnxGraph, trace: Trace) -> float | None:
    """Only a Loop can run for ever. Raises OverBudget for a model that would take minutes."""
    work = multiplications(graph, trace)
    if work > limits.MULTIPLICATIONS:
        raise OverBudget(
            f"it takes about {work:.0e} multiplications,"
            f" over the budget of {limits.MULTIPLICATIONS:.0e}"
        )
    progress.alive(busy_for=work / _SLOWEST_RATE)
    if any(node.op == "Loop" for _, node in graph.nodes.values()):
        return loops.seconds(limits.LOOP_SECONDS + work / _SLOWEST_RATE)
    return None
