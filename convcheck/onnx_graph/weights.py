"""Where a model's large tensors are, since the graph holds only references to them."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

from onnx import ModelProto, TensorProto, numpy_helper

from convcheck.errors import CannotRun, ConvcheckError
from convcheck.files import LFS_POINTER, is_lfs_pointer
from convcheck.isolation import progress
from convcheck.onnx_graph.facts import Array, stored_bytes
from convcheck.onnx_graph.nodes import tensors_in
from convcheck.onnx_graph.wire import Span

OWN_FILE = "\0file"  # locations that no real file can have
IN_MEMORY = "\0memory"
_CHUNK = 2**24  # bytes copied at a time: few reads, and little memory


def refer(tensor: TensorProto, location: str, span: Span | None = None) -> TensorProto:
    """Make a tensor a reference to data at this location, and return it."""
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    if span:
        tensor.external_data.add(key="offset", value=str(span.start))
        tensor.external_data.add(key="length", value=str(span.length))
    return tensor


def reference(tensor: TensorProto) -> dict[str, str]:
    """The location, offset and length of a tensor; empty if its data is in the graph."""
    if tensor.data_location != TensorProto.EXTERNAL:
        return {}
    return {"location": ""} | {entry.key: str(entry.value) for entry in tensor.external_data}


@dataclass
class Weights:
    """The files and arrays that hold the data of a model's references."""

    files: dict[str, Path] = field(default_factory=dict)  # by location, with links resolved
    held: dict[str, Callable[[], Array]] = field(default_factory=dict)  # by tensor name
    missing: list[str] = field(default_factory=list)  # locations
    inline: bool = False  # a model is saved with all of them in its own file, if they fit

    @property
    def are_external(self) -> bool:
        """Whether a model is saved with a second file for some of them."""
        return not self.inline and bool(self.files.keys() - {OWN_FILE})

    def admit(self, location: str, model: Path) -> None:
        """Find an external file, which must lie beside the model or beside what it links to."""
        if location in self.files or (location == IN_MEMORY and self.held):
            return
        parts = PureWindowsPath(location)  # which takes either kind of slash
        if "\0" not in location and parts.parts and not parts.anchor and ".." not in parts.parts:
            folders = [model.parent.resolve(), model.resolve().parent]
            found = [folder.joinpath(*parts.parts).resolve() for folder in folders]
            path = next(filter(Path.exists, found), found[0])
            if any(map(path.is_relative_to, folders)):
                self.files[location] = path
                if not path.is_file():
                    self.missing.append(location)
                elif is_lfs_pointer(path):
                    raise ConvcheckError(f"its external data '{location}' is {LFS_POINTER}")
                return
        raise ConvcheckError(f"its external data '{location}' lies outside the model's folder")

    @property
    def folder(self) -> Path | None:
        """One folder above all the files, for onnxruntime to find them from."""
        parents = [path.parent for path in self.files.values()]
        if len({parent.anchor for parent in parents}) > 1:
            raise CannotRun("its weights are on several drives, where onnxruntime cannot find them")
        return Path(os.path.commonpath(parents)) if parents else None

    def length(self, tensor: TensorProto) -> int:
        """In bytes, of a tensor that is a reference."""
        where = reference(tensor)
        if where["location"] == IN_MEMORY:
            return stored_bytes(tensor)
        offset, stated = where.get("offset") or "0", where.get("length")
        if not re.fullmatch("[0-9]{1,36}", offset + (stated or "")):
            raise ConvcheckError(f"the external data of '{tensor.name}' has a bad offset or length")
        room = self.files[where["location"]].stat().st_size - int(offset)
        length = int(stated or 0) or stored_bytes(tensor)  # the length is optional
        if not 0 <= length <= room:
            raise ConvcheckError(f"its external data '{where['location']}' is truncated")
        return length

    def chunks(self, tensor: TensorProto) -> Iterator[bytes]:
        """The raw data of a tensor that is a reference, a piece at a time."""
        where, length = reference(tensor), self.length(tensor)
        if where["location"] == IN_MEMORY:
            yield self.held[tensor.name]().tobytes()
            return
        with self.files[where["location"]].open("rb") as file:
            file.seek(int(where.get("offset") or 0))
            for done in range(0, length, _CHUNK):
                progress.alive()
                yield file.read(min(_CHUNK, length - done))

    def embed(self, tensor: TensorProto) -> None:
        """Put a tensor's data into it."""
        if reference(tensor):
            tensor.raw_data = b"".join(self.chunks(tensor))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")

    def embedded(self, model: ModelProto) -> ModelProto:
        """The model, changed to hold all its tensors."""
        if self.missing:
            raise ConvcheckError(f"its external data '{self.missing[0]}' is missing")
        for tensor in tensors_in(model):
            self.embed(tensor)
        return model

    def read(self, tensor: TensorProto) -> Array:
        """A tensor's values, wherever they are."""
        whole = TensorProto()
        whole.CopyFrom(tensor)
        self.embed(whole)
        try:
            return numpy_helper.to_array(whole)
        except ValueError:
            raise CannotRun(f"the data of '{tensor.name}' does not fill its shape") from None
