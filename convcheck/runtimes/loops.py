"""How long a model with a loop may run, since only a loop can go on for ever."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from convcheck.errors import CannotRun, ConvcheckError

_timeout: ContextVar[float | None] = ContextVar("timeout", default=None)


def refuse_bad_timeout(timeout: float | None) -> None:
    if timeout is not None and not timeout > 0:
        raise ConvcheckError(f"--timeout is a number of seconds above 0, not {timeout:g}")


@contextmanager
def allowed(timeout: float | None) -> Iterator[None]:
    """Within the block, the user's timeout replaces each runtime's own limit."""
    refuse_bad_timeout(timeout)
    token = _timeout.set(timeout)
    try:
        yield
    finally:
        _timeout.reset(token)


def seconds(usual: float) -> float:
    """For one run."""
    return min(_timeout.get() or usual, 10**6)  # the runtimes' clocks cannot hold infinity


def still_running(after: float) -> CannotRun:
    return CannotRun(f"its loop was still running after {after:.3g} s; --timeout allows more")
