"""An exported graph as plain data, which is run by calling its operators in turn."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from convcheck.runtimes.pytorch.library import pytree, torch, type_name
from convcheck.runtimes.pytorch.program import Enter


@dataclass(frozen=True)
class Name:
    """Stands for an input of the graph, or for the result of an earlier node."""

    text: str


class Node(NamedTuple):
    """One call. Names, and Graphs to call, may stand anywhere among its arguments."""

    function: Callable[..., Any]
    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    results: Any  # a Name, or nested lists of them; None is a result that nothing reads
    module: str


@dataclass(frozen=True)
class Graph:
    """A whole model, or a branch or block of one."""

    inputs: Sequence[str]
    nodes: Sequence[Node]
    outputs: Any

    def run(self, enter: Enter, *operands: Any) -> Any:
        values = dict(zip(self.inputs, operands, strict=True))

        def resolved(x: Any) -> Any:
            if isinstance(x, Graph):
                return partial(x.run, enter)
            if isinstance(x, torch.device):
                return torch.device("cpu")
            return values[x.text] if isinstance(x, Name) else x

        def bind(names: Any, result: Any) -> None:
            if isinstance(names, Name):
                values[names.text] = result
            elif isinstance(names, list):
                for pair in zip(names, result, strict=True):
                    bind(*pair)

        for node in self.nodes:
            enter(node.module)
            args, kwargs = pytree.tree_map(resolved, (list(node.args), dict(node.kwargs)))
            bind(node.results, node.function(*args, **kwargs))
        return pytree.tree_map(resolved, self.outputs)


class Size(NamedTuple):
    """One axis of an exported input."""

    example: int
    formula: str | None = None  # as sympy's `srepr` spells it, if the size is dynamic


class Declared(NamedTuple):
    """An exported input."""

    dtype: str
    sizes: Sequence[Size]


@dataclass(frozen=True)
class GraphProgram:
    """A graph with its weights, and what its export states of its inputs."""

    graph: Graph
    inputs: Mapping[str, Declared]
    weights: Mapping[str, Any]  # and every other input of the graph that the user does not give
    state: Sequence[str]  # the weights that a run may write to
    ranges: Mapping[str, tuple[float, float]]  # by symbol
    guards: Sequence[str]  # Python's spelling of further conditions on the sizes
    pack: Callable[[Sequence[Any]], object]  # from the graph's outputs to the model's result

    @property
    def types(self) -> set[str]:
        tensors = (x for x in self.weights.values() if isinstance(x, torch.Tensor))
        return {type_name(x.dtype) for x in tensors}

    @property
    def first_in_training(self) -> str | None:
        """The first Dropout or BatchNorm that was exported in training mode."""
        for node in self.graph.nodes:
            schema = getattr(node.function, "_schema", None)
            names = (x.name for x in schema.arguments) if schema else ()
            named = {**dict(zip(names, node.args, strict=False)), **node.kwargs}
            # A BatchNorm with no running statistics takes the batch's in either mode.
            if named.get("train") or (named.get("training") and named.get("running_mean")):
                return node.module or str(node.function)
        return None

    def run(self, feeds: Mapping[str, Any], enter: Enter) -> object:
        values = {**self.weights, **{x: self.weights[x].clone() for x in self.state}, **feeds}
        return self.pack(self.graph.run(enter, *(values[name] for name in self.graph.inputs)))


def _cond(condition: Any, if_true: Any, if_false: Any, operands: Sequence[Any]) -> Any:
    return (if_true if condition else if_false)(*operands)


def _while_loop(goes_on: Any, body: Any, carried: Sequence[Any], others: Sequence[Any]) -> Any:
    for _ in range(_MOST_TURNS):
        if not pytree.tree_leaves(goes_on(*carried, *others))[0]:
            return carried
        carried = body(*carried, *others)
    raise RuntimeError(f"a loop has not ended after {_MOST_TURNS} turns")


def _without_gradients(enabled: bool, body: Any, *operands: Any) -> Any:
    return body(*operands)


def _autocast(device: str, dtype: Any, enabled: bool, cache: Any, body: Any, *operands: Any) -> Any:
    with torch.autocast("cpu", dtype, enabled):
        return body(*operands)


_MOST_TURNS = 10_000  # every turn's tensors are kept

# PyTorch's own operators on graphs would hide their bodies from the tape.
CONTROL_FLOW: Mapping[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "wrap_with_set_grad_enabled": _without_gradients,
    "wrap_with_autocast": _autocast,
}
