"""LiteRT, with its built-in kernels so that every tensor can be seen."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from convcheck.errors import ConvcheckError, missing_extra
from convcheck.runtimes import CannotRun, first_line

try:
    from ai_edge_litert import interpreter as _library
    from ai_edge_litert import schema_py_generated as schema
except ImportError:
    raise missing_extra("TFLite models", "tflite") from None

__all__ = ["Interpreter", "schema"]


class Interpreter:
    def __init__(self, path: Path, *, keep_tensors: bool = False) -> None:
        """The file is verified here, so that nothing later reads outside it."""
        try:
            with warnings.catch_warnings(action="ignore"):
                self._interpreter = _library.Interpreter(
                    model_path=str(path),
                    experimental_op_resolver_type=_library.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
                    experimental_preserve_all_tensors=keep_tensors,
                )
        except (ValueError, RuntimeError) as error:
            raise ConvcheckError(
                f"a damaged or truncated TFLite model: {first_line(error)}"
            ) from None

    def resize(self, shapes: Mapping[int, Iterable[int]]) -> None:
        try:
            for index, shape in shapes.items():
                self._interpreter.resize_tensor_input(index, list(shape))
            self._interpreter.allocate_tensors()
        except (ValueError, RuntimeError) as error:
            raise CannotRun(f"LiteRT refuses it: {first_line(error)}") from None

    def run(self, feeds: Mapping[int, Any]) -> None:
        self.resize({index: array.shape for index, array in feeds.items()})
        try:
            for index, array in feeds.items():
                self._interpreter.set_tensor(index, array)
            self._interpreter.invoke()
        except (ValueError, RuntimeError) as error:
            raise CannotRun(f"LiteRT refuses it: {first_line(error)}") from None

    def shape(self, index: int) -> tuple[int, ...] | None:
        try:
            return tuple(self._interpreter.tensor(index)().shape)
        except ValueError:  # it has no memory until the model runs
            return None

    def tensor(self, index: int) -> Any:
        try:
            return self._interpreter.get_tensor(index)
        except ValueError:
            return None
