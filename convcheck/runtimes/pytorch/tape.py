"""Watches a run, and keeps each operator's call with its operands as they then were.

PyTorch writes in place, and through views. On the tape every value is written once: a write makes a
new value, and so does the next read of any other tensor in the same memory.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from convcheck import limits
from convcheck.errors import CannotRun
from convcheck.onnx_graph.facts import Array
from convcheck.runtimes.pytorch.library import (
    TorchDispatchMode,
    pytree,
    running,
    to_array,
    to_tensor,
    torch,
)
from convcheck.runtimes.pytorch.program import Program, named_outputs


@dataclass(eq=False)
class Value:
    """A tensor at one moment."""

    tensor: Any
    name: str | None = None  # if it depends on the inputs

    @property
    def array(self) -> Array | None:
        return to_array(self.tensor)


@dataclass(eq=False)
class Call:
    """One operator's call, of which some operand depends on the inputs."""

    op: str  # aten's name, without the underscore that means "in place"
    module: str
    function: Callable[..., Any]
    arguments: dict[str, Any]  # by name, defaults included, with a Value for each tensor
    random_state: Any = None  # before it, if it draws random numbers
    results: list[Value] = field(default_factory=list)

    @property
    def reads(self) -> tuple[str, ...]:
        leaves = pytree.tree_leaves(self.arguments)
        return tuple(x.name for x in leaves if isinstance(x, Value) and x.name)

    def again(self, result: Value, operands: Mapping[str, Array]) -> Array:
        """One of its results from other operands, and the same random numbers. Raises CannotRun."""

        def tensor(value: Value) -> Any:
            if value.name and value.name in operands:
                return to_tensor(operands[value.name]).to(value.tensor.dtype)
            return value.tensor.clone()

        with running():
            if self.random_state is not None:
                torch.set_rng_state(self.random_state)
            results = self.function(**pytree.tree_map_only(Value, tensor, self.arguments))
            array = to_array(_tensors(results)[self.results.index(result)])
        assert array is not None
        return array


class Tape(TorchDispatchMode):  # type: ignore[misc]
    """One run of a program."""

    def __init__(self) -> None:
        super().__init__()
        self.inputs: dict[str, Value] = {}
        self.outputs: dict[str, Value] = {}
        self.calls: dict[str, tuple[Call, Value]] = {}  # by their results' names, in running order
        self._module, self._bytes = "", 0
        # By a tensor's id: itself, so that the id stays its own; its value; and the writes in that.
        self._latest: dict[int, tuple[Any, Value, int]] = {}
        # By memory: the values that still lie in it, and each write with the tensor written to.
        self._sharing: dict[int, list[Value]] = defaultdict(list)
        self._writes: dict[int, list[tuple[Any, Value, str]]] = defaultdict(list)

    @classmethod
    def of(cls, program: Program, feeds: Mapping[str, Array]) -> Tape:
        """Raises CannotRun."""
        tape = cls()
        with running(), torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            tensors = {name: to_tensor(x) for name, x in feeds.items()}
            tape.inputs = {name: tape._keep(x, f"input {name}") for name, x in tensors.items()}
            with tape:
                result = program.run(tensors, tape._enter)
            tape.outputs = {name: tape._value(y) for name, y in named_outputs(result)}
        for live in (tape._latest, tape._sharing, tape._writes):
            live.clear()
        return tape

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or PyTorch imports its whole compiler, only to keep it away from the tape

    def _enter(self, module: str) -> None:
        self._module = module

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, schema = kwargs or {}, func._schema
        op = func.overloadpacket.__name__.strip("_")
        named = {x.name: x.default_value for x in schema.arguments if x.has_default_value()}
        named |= dict(zip((x.name for x in schema.arguments), args, strict=False)) | kwargs
        # Exporters spell these two in several nodes, each of which can then be compared.
        if op == "scaled_dot_product_attention":
            with self:
                return func.decompose(*args, **kwargs)
        if op == "linear" and args[0].dim() != 2:
            with self:
                product = torch.matmul(named["input"], named["weight"].t())
                return product if named["bias"] is None else product + named["bias"]

        arguments = pytree.tree_map_only(torch.Tensor, self._value, named)
        if op in ("copy", "fill"):  # neither reads the values that it replaces
            arguments["self"] = Value(torch.empty_like(named["self"]))
        # The schema's defaults are left out, since some are not in the form that a call takes.
        given = [*(x.name for x in schema.arguments[: len(args)]), *kwargs]
        call = Call(op, self._module, partial(_call, func, given, len(args)), arguments)
        if torch.Tag.nondeterministic_seeded in func.tags:
            call.random_state = torch.get_rng_state()
        written = list(_written(schema, named))
        for tensor in written:
            self._move_values_out_of(tensor)
        result = func(*args, **kwargs)
        # A Dropout that is off returns its operand, which must keep its own name too.
        if call.reads and not written and any(result is x for x in _tensors(args)):
            result = result.view_as(result)
        # `zeros_like` and its kin read only a shape.
        follows = call.reads and not (op.endswith("_like") or op.startswith("new_"))
        for tensor in _tensors(result):
            value = self._note(call, tensor) if follows else self._keep(tensor, None)
            if any(tensor is x for x in written):
                self._writes[_memory(tensor)].append((tensor, value, self._module))
                self._latest[id(tensor)] = tensor, value, len(self._writes[_memory(tensor)])
        return result

    def _keep(self, tensor: Any, name: str | None) -> Value:
        value, memory = Value(tensor.detach(), name), _memory(tensor)
        if name and memory not in self._sharing:
            self._bytes += tensor.numel() * tensor.element_size()
        if self._bytes > limits.DIFF_MEMORY:
            budget = limits.DIFF_MEMORY / 2**30
            raise CannotRun(f"its tensors are over the budget of {budget:g} GiB")
        self._latest[id(tensor)] = tensor, value, len(self._writes[memory])
        self._sharing[memory].append(value)
        return value

    def _note(self, call: Call, tensor: Any) -> Value:
        name = f"{call.op} {len(self.calls)}"
        value = self._keep(tensor, name)
        call.results.append(value)
        self.calls[name] = call, value
        return value

    def _value(self, tensor: Any) -> Value:
        """What a tensor holds now, which writes through other views may have changed."""
        if id(tensor) not in self._latest:
            return self._keep(tensor, None)
        _, value, seen = self._latest[id(tensor)]
        writes = self._writes[_memory(tensor)][seen:]
        if not writes:
            return value
        views = [_place(tensor), *(_place(view) for view, _, _ in writes)]
        arguments = {"parts": [value, *(part for _, part, _ in writes)]}
        cells = tensor.untyped_storage().nbytes() // tensor.element_size()
        call = Call("assign", writes[-1][2], partial(_assign, cells, views), arguments)
        return self._note(call, tensor) if call.reads else self._keep(tensor, None)

    def _move_values_out_of(self, tensor: Any) -> None:
        for value in self._sharing.pop(_memory(tensor), ()):
            value.tensor = value.tensor.clone()


def _call(func: Any, given: list[str], positional: int, /, **arguments: Any) -> Any:
    args = (arguments[name] for name in given[:positional])
    return func(*args, **{name: arguments[name] for name in given[positional:]})


def _assign(cells: int, views: list[tuple[Any, ...]], *, parts: list[Any]) -> Any:
    """The first view of a memory, after each part has been written to its own view in turn."""
    memory = parts[0].new_zeros(cells)
    for view, part in zip(views, parts, strict=True):
        memory.as_strided(*view).copy_(part)
    return memory.as_strided(*views[0])


def _place(tensor: Any) -> tuple[Any, ...]:
    return tensor.size(), tensor.stride(), tensor.storage_offset()


def _memory(tensor: Any) -> int:
    strided = tensor.layout is torch.strided
    return int(tensor.untyped_storage().data_ptr()) if strided else id(tensor)


def _tensors(tree: object) -> list[Any]:
    return [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor)]


def _written(schema: Any, named: Mapping[str, Any]) -> Iterator[Any]:
    for argument in schema.arguments:
        # A BatchNorm's schema does not say that it updates these.
        updated = argument.name.startswith("running_") and named.get("training")
        if updated or (argument.alias_info and argument.alias_info.is_write):
            yield from _tensors(named.get(argument.name))
