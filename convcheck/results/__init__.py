"""What the commands find, in a file for each. Every report is written from these types.

Any of them can be imported from here. A dataclass takes a millisecond to make, so each command
loads only its own.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convcheck.results.check import *  # noqa: F403
    from convcheck.results.diff import *  # noqa: F403
    from convcheck.results.fix import *  # noqa: F403


def __getattr__(name: str) -> Any:
    for command in ("check", "fix", "diff") if name[0].isupper() else ():
        if found := getattr(import_module(f"{__name__}.{command}"), name, None):
            return found
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
