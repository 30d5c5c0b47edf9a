"""Catch the silent drift when a CNN moves between frameworks."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convcheck.checking.command import check as check
    from convcheck.diffing.command import diff as diff
    from convcheck.errors import ConvcheckError as ConvcheckError
    from convcheck.fixing.command import fix as fix
    from convcheck.fixing.load import load as load
    from convcheck.results.check import Finding as Finding
    from convcheck.results.check import ModelResult as ModelResult
    from convcheck.results.diff import DiffResult as DiffResult
    from convcheck.results.fix import FixResult as FixResult
    from convcheck.runtimes.workers.pool import Workers as Workers

__version__ = "0.1.0"

# Imported on first use: onnx takes most of a second, and every pytest run loads this package.
_MODULE_OF = {
    "check": "checking.command",
    "fix": "fixing.command",
    "diff": "diffing.command",
    "load": "fixing.load",
    "ConvcheckError": "errors",
    "DiffResult": "results.diff",
    "FixResult": "results.fix",
    "Finding": "results.check",
    "ModelResult": "results.check",
    "Workers": "runtimes.workers.pool",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'convcheck' has no attribute '{name}'")
    return getattr(import_module(f"convcheck.{_MODULE_OF[name]}"), name)
