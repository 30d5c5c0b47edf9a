"""What work in a child tells its parent, which moves a bar and knows that it has not hung.

Outside a child, these functions do nothing.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any, NamedTuple

_SECONDS_BETWEEN_SIGNS = 0.1  # a replay makes thousands of runs in a second
_send: Callable[..., None] | None = None
_next_sign = 0.0


class Listener(NamedTuple):
    """The parent's end."""

    starting: Callable[[Any], None] = lambda item: None  # the next piece of work
    doing: Callable[[str], None] = lambda step: None  # something slow within it
    samples: Callable[[int, int], None] = lambda done, total: None


def report_to(send: Callable[..., None]) -> None:
    global _send
    _send = send


def doing(step: str) -> None:
    if _send:
        _send("doing", step)


def samples(done: int, total: int) -> None:
    if _send:
        _send("samples", done, total)


def alive(busy_for: float = 0) -> None:
    """A sign of life. What starts now may take `busy_for` seconds more than is usually allowed."""
    global _next_sign
    if _send and time.monotonic() + busy_for >= _next_sign:
        _next_sign = time.monotonic() + _SECONDS_BETWEEN_SIGNS
        _send("alive", busy_for)
