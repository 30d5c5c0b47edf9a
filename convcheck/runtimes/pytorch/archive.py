"""Reads a .pt2 file as data: its graph is JSON, and its weights are raw bytes.

`torch.export.load` is never called. It unpickles sample inputs, weights and constants, evaluates
sizes with sympy, imports the modules that a pytree spec names, compiles the graph's names into
Python, and loads AOTInductor's libraries; `.module()` then executes the guards.
"""

from __future__ import annotations

import json
import re
import zipfile
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from convcheck import archives
from convcheck.errors import ConvcheckError, first_line
from convcheck.runtimes.pytorch import operators
from convcheck.runtimes.pytorch.graph import Declared, Graph, GraphProgram, Name, Node, Size
from convcheck.runtimes.pytorch.library import torch

_SCHEMA = 8
_AGAIN = "save it again with PyTorch 2.9 or later, or pass the module itself to convcheck.diff"
# By their numbers in the file.
_TYPE_NAMES = """uint8 int8 int16 int32 int64 float16 float32 float64 complex32 complex64 complex128
    bool bfloat16"""
_TYPES = {**dict(enumerate(_TYPE_NAMES.split(), 1)), 28: "uint16", 34: "uint32", 35: "uint64"}
_MEMORY_FORMATS = {
    1: torch.contiguous_format,
    2: torch.channels_last,
    3: torch.channels_last_3d,
    4: torch.preserve_format,
}
_LAYOUTS = {7: torch.strided}
_KEYWORD = 2  # an argument's kind


def read(path: Path) -> GraphProgram:
    try:
        with archives.opened(path) as file:
            return _Archive(file).program()
    except (ConvcheckError, MemoryError):
        raise
    except Exception as error:  # any field may be missing, or of another type
        cause = f"{type(error).__name__}: {first_line(error)}"
        raise ConvcheckError(f"not a .pt2 file, or a damaged one ({cause})") from None


class _Archive:
    def __init__(self, file: zipfile.ZipFile) -> None:
        # All lies in one folder, which has the file's first name.
        self._members = {name.partition("/")[2] or name: name for name in file.namelist()}
        self._file, self._bytes = file, cache(self._read)

    def _read(self, name: str) -> bytearray:
        return bytearray(archives.member(self._file, self._members[name]))

    def _model_name(self) -> str:
        names = [x[1] for name in self._members if (x := re.fullmatch(r"models/(.+)\.json", name))]
        if "serialized_exported_program.json" in self._members:
            raise ConvcheckError(f"its weights are pickled, and pickles are never loaded; {_AGAIN}")
        if not names and any("aotinductor/" in name for name in self._members):
            raise ConvcheckError(
                "it holds only code that AOTInductor compiled, which is never run; write the"
                " program with torch.export.save"
            )
        if "model" not in names and len(names) != 1:
            raise ConvcheckError(f"it holds {len(names)} exported programs, and not one")
        return "model" if "model" in names else names[0]

    def program(self) -> GraphProgram:
        model = self._model_name()
        whole = json.loads(self._bytes(f"models/{model}.json"))
        if (version := whole["schema_version"]["major"]) != _SCHEMA:
            raise ConvcheckError(f"its schema is version {version!r}, and only {_SCHEMA} is read")
        module = whole["graph_module"]
        graph, signature = _graph(module["graph"]), module["signature"]
        stored = dict(self._tensors(model))
        inputs, weights, state = {}, {}, []
        for name, spec in zip(graph.inputs, signature["input_specs"], strict=True):
            kind, fields = _one(spec)
            if kind in ("parameter", "buffer", "tensor_constant"):
                weights[name] = stored[fields[f"{kind}_name"]]
                state += [] if kind == "parameter" else [name]
            elif kind == "constant_input":
                weights[name] = _argument(fields["value"])
            elif kind != "user_input":
                raise ConvcheckError(f"it needs an object of its own code ({kind}), never loaded")
            elif meta := module["graph"]["tensor_values"].get(name):
                inputs[name] = Declared(_TYPES[meta["dtype"]], [*map(_size, meta["sizes"])])
            else:
                size = module["graph"]["sym_int_values"].get(name)
                weights[name] = _size(size).example if size else _argument(fields["arg"])
        returned = ["user_output" in spec for spec in signature["output_specs"]]
        _, layout = json.loads(module["module_call_graph"][0]["signature"]["out_spec"])

        def pack(outputs: Sequence[Any]) -> object:
            own = (y for y, is_returned in zip(outputs, returned, strict=True) if is_returned)
            return _packed(layout, own)

        return GraphProgram(
            graph=graph,
            inputs=inputs,
            weights=weights,
            state=state,
            ranges={
                symbol: (float(x["min_val"] or 0), float(x["max_val"] or "inf"))
                for symbol, x in whole["range_constraints"].items()
            },
            guards=[str(guard) for guard in whole.get("guards_code", ())],
            pack=pack,
        )

    def _tensors(self, model: str) -> Iterator[tuple[str, Any]]:
        for kind in ("weights", "constants"):
            if f"data/{kind}/{model}.pt" in self._members:
                raise ConvcheckError(
                    f"its {kind} are pickled, and pickles are never loaded; {_AGAIN}"
                )
            listed = json.loads(self._bytes(f"data/{kind}/{model}_{kind}_config.json"))["config"]
            for name, entry in listed.items():
                if entry["use_pickle"]:
                    raise ConvcheckError(
                        f"{name!r} is pickled, and pickles are never loaded; pass the module"
                        " itself to convcheck.diff"
                    )
                content = self._bytes(f"data/{kind}/{entry['path_name']}")
                yield name, _tensor(content, entry["tensor_meta"])


def _tensor(content: bytearray, meta: Any) -> Any:
    dtype = getattr(torch, _TYPES[meta["dtype"]])
    sizes, strides = ([x["as_int"] for x in meta[key]] for key in ("sizes", "strides"))
    if 0 in sizes:
        return torch.zeros(sizes, dtype=dtype)
    flat = torch.frombuffer(content, dtype=dtype)
    return flat.as_strided(sizes, strides, meta["storage_offset"]["as_int"])


def _one(union: Any) -> tuple[str, Any]:
    """The file spells a choice as an object with one key."""
    ((kind, value),) = union.items()
    return kind, value


def _size(size: Any) -> Size:
    kind, value = _one(size)
    if kind == "as_int":
        return Size(int(value))
    return Size(int(value["hint"]["as_int"]), str(value["expr_str"]))


def _graph(graph: Any) -> Graph:
    operands = enumerate(map(_argument, graph["inputs"]))
    inputs = [x.text if isinstance(x, Name) else f"constant {at}" for at, x in operands]
    outputs = [*map(_argument, graph["outputs"])]
    single = graph.get("is_single_tensor_return")
    return Graph(inputs, [*map(_node, graph["nodes"])], outputs[0] if single else outputs)


def _node(node: Any) -> Node:
    function, is_aten = operators.named(node["target"]), ".aten." in node["target"]
    args, kwargs = [], {}
    for each in node["inputs"]:
        if is_aten and each.get("kind") == _KEYWORD:
            kwargs[each["name"]] = _argument(each["arg"])
        else:
            args.append(_argument(each["arg"]))
    results = [*map(_argument, node["outputs"])]
    single = len(results) == 1 and node.get("is_hop_single_tensor_return") is not False
    if "higher_order" in node["target"] and single:
        function = _first_of(function)
    # Each entry is "key,path,class", from the outermost module inwards.
    innermost = node["metadata"].get("nn_module_stack", "").split(";")[-1]
    path = innermost.partition(",")[2].rpartition(",")[0]
    return Node(function, args, kwargs, results[0] if single else results or None, path)


def _first_of(function: Any) -> Any:
    """A body may give its one tensor bare or in a list, and the file does not say which."""

    def call(*args: Any) -> Any:
        result = function(*args)
        return result[0] if isinstance(result, list | tuple) else result

    return call


def _argument(argument: Any) -> Any:
    kind, value = _one(argument)
    match kind.removeprefix("as_"):
        case "none":
            return None
        case "int" | "ints" | "bool" | "bools" | "string" | "strings" | "int_lists":
            return value
        case "float":
            return float(value)  # infinity is spelt as text
        case "floats":
            return [float(x) for x in value]
        case "complex":
            return complex(value["real"], value["imag"])
        case "name":
            return Name(str(value))
        case "tensor":
            return Name(str(value["name"]))
        case "tensors":
            return [Name(str(x["name"])) for x in value]
        case "sym_int" | "sym_bool" | "sym_float" | "optional_tensor":
            return _argument(value)
        case "sym_ints" | "sym_bools" | "sym_floats" | "optional_tensors":
            return [_argument(x) for x in value]
        case "scalar_type":
            return getattr(torch, _TYPES[value])
        case "memory_format":
            return _MEMORY_FORMATS[value]
        case "layout":
            return _LAYOUTS[value]
        case "device":
            return torch.device("cpu")
        case "graph":
            return _graph(value["graph"])
    raise ConvcheckError(f"it has an argument of the kind {kind!r}, which is never loaded")


def _packed(layout: Any, outputs: Iterator[Any]) -> object:
    """The outputs in plain lists and dicts, whatever classes the file names."""
    if layout["type"] is None:
        return next(outputs)
    parts = [_packed(each, outputs) for each in layout["children_spec"]]
    try:
        keys = json.loads(layout["context"])
    except (TypeError, ValueError):
        return parts
    keyed = isinstance(keys, list) and len(keys) == len(parts)
    return dict(zip(map(str, keys), parts, strict=True)) if keyed else parts
