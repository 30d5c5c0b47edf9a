"""A PyTorch model that can be run, whatever it came from."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

from convcheck.runtimes.pytorch.library import torch

Enter = Callable[[str], None]  # told the path of the module that runs next; "" is the outermost


class Program(Protocol):
    """A module, or an exported graph with its weights."""

    @property
    def types(self) -> set[str]:
        """The types of its weights, as numpy spells them."""

    def run(self, feeds: Mapping[str, Any], enter: Enter) -> object:
        """What the model returns for these tensors."""


def named_outputs(result: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each tensor in a result, by its keys. No exporter's own name for another looks like these."""
    if isinstance(result, torch.Tensor | int | float):
        yield path or "output", torch.as_tensor(result)
    elif isinstance(result, Mapping):
        for key, each in result.items():
            yield from named_outputs(each, f"{path}.{key}" if path else str(key))
    elif dataclasses.is_dataclass(result):
        fields = dataclasses.fields(result)
        yield from named_outputs({x.name: getattr(result, x.name) for x in fields}, path)
    elif isinstance(result, tuple) and hasattr(result, "_asdict"):
        yield from named_outputs(result._asdict(), path)
    elif isinstance(result, tuple | list):
        for at, each in enumerate(result):
            yield from named_outputs(each, f"{path or 'output'}[{at}]")
    elif not isinstance(result, str | None):
        raise TypeError(f"it returns a {type(result).__name__}, and not tensors, tuples or dicts")
