"""LiteRT, with its built-in kernels so that every tensor can be seen."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from convcheck import limits
from convcheck.errors import CannotRun, ConvcheckError, Crashed, Hung, missing_library, one_line
from convcheck.isolation import progress
from convcheck.isolation.children import apart
from convcheck.runtimes import loops

try:
    import flatbuffers
    from ai_edge_litert import interpreter as _library
    from ai_edge_litert import schema_py_generated as schema
except ImportError:
    raise missing_library("TFLite models", "ai-edge-litert") from None

__all__ = ["Interpreter", "pack", "schema"]


class Interpreter:
    """One subgraph of a file, loaded in LiteRT. Tensors go by their positions in it."""

    def __init__(
        self,
        model: Path | bytes,
        subgraph: int = 0,
        *,
        keep_tensors: bool = False,
        may_loop: bool = False,
    ) -> None:
        """The file is verified here, so that nothing later reads outside it."""
        self._model, self._may_loop = model, may_loop
        try:
            with warnings.catch_warnings(action="ignore"):
                self._owner = _library.Interpreter(
                    model_path=str(model) if isinstance(model, Path) else None,
                    model_content=None if isinstance(model, Path) else model,
                    experimental_op_resolver_type=_library.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
                    experimental_preserve_all_tensors=keep_tensors,
                )
        except (ValueError, RuntimeError) as error:
            raise ConvcheckError(
                f"a damaged or truncated TFLite model: {one_line(error)}"
            ) from None
        # The public class can size only the first subgraph without running it.
        self._native, self._subgraph = self._owner._interpreter, subgraph

    def resize(self, shapes: Mapping[int, Iterable[int]]) -> None:
        """Give the inputs these shapes, and work out the others."""
        with _refusals():
            for index, shape in shapes.items():
                sizes = np.array(list(shape), np.int32)
                self._native.ResizeInputTensor(index, sizes, False, self._subgraph)
            self._native.AllocateTensors(self._subgraph)

    def run(self, feeds: Mapping[int, Any]) -> None:
        if self._may_loop:
            self._rehearse(feeds)
        self.resize({index: array.shape for index, array in feeds.items()})
        with _refusals():
            for index, array in feeds.items():
                self._native.SetTensor(index, array, self._subgraph)
            self._native.Invoke(self._subgraph)

    def _rehearse(self, feeds: Mapping[int, Any]) -> None:
        """LiteRT cannot be made to leave a loop, so a child goes first, which can be stopped."""
        model = self._model
        megabytes = (model.stat().st_size if isinstance(model, Path) else len(model)) / 2**20
        usual = limits.TFLITE_LOOP_SECONDS + limits.TFLITE_LOOP_SECONDS_PER_MB * megabytes
        seconds = loops.seconds(usual)
        progress.alive(busy_for=2 * seconds)
        try:
            apart(partial(_run_once, model, self._subgraph, feeds), patience=seconds)
        except Hung:
            raise loops.still_running(seconds) from None
        except Crashed as error:
            raise CannotRun(str(error)) from None

    def shape(self, index: int) -> tuple[int, ...] | None:
        try:
            return tuple(self._native.tensor(self._native, index, self._subgraph).shape)
        except ValueError:  # it has no memory until the model runs
            return None

    def tensor(self, index: int) -> Any:
        """A copy of its value, or None if it has none."""
        try:
            return self._native.GetTensor(index, self._subgraph)
        except ValueError:
            return None


def _run_once(model: Path | bytes, subgraph: int, feeds: Mapping[int, Any]) -> None:
    Interpreter(model, subgraph).run(feeds)


def pack(model: Any) -> bytes:
    """The file for a `schema.ModelT`."""
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


@contextmanager
def _refusals() -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError) as error:
        raise CannotRun(f"LiteRT refuses it: {one_line(error)}") from None
