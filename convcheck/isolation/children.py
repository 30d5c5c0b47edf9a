"""Spreads work over child processes, and turns a crash or a hang into one item's result."""

from __future__ import annotations

import math
import operator
import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from multiprocessing import current_process
from multiprocessing.connection import wait
from typing import Any, Self, TypeVar

from convcheck import limits, outputs
from convcheck.errors import ConvcheckError, Crashed, Hung
from convcheck.isolation import machine
from convcheck.isolation.child import Child, Service
from convcheck.isolation.progress import Listener

R = TypeVar("R")
_TICK = 0.25  # seconds between two looks at the clock
_LIKELY_CAUSES = {
    "SIGBUS": "as when a file is cut short while it is being read",
    "SIGABRT": "as a runtime does on a damaged model",
    "SIGKILL": "as when the machine runs out of memory",
}
_spares: list[Child] = []
_imports: list[str] = []  # that every child starts with


@contextmanager
def head_start(*imports: str) -> Iterator[None]:
    """Have a child import these while the caller works out what there is to do."""
    _imports[:] = imports
    _spares.append(Child(imports))
    try:
        yield
    finally:
        for unused in _spares:
            unused.interrupt()
            unused.bury()
        _spares.clear()
        _imports.clear()


@dataclass
class _Task:
    """An item that a child is working on."""

    position: int
    seconds_left: float = math.inf  # without a sign of life; they count once the child has begun


class Children:
    """The children of one service, which start when there is work and stay until `close`."""

    def __init__(self, service: Service, at_once: int | None = None) -> None:
        self._service, self._at_once = service, at_once or machine.at_once()
        self._idle: list[Child] = []
        self._busy: dict[Child, _Task] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        for child in self._idle:
            child.dismiss()
        for child in self._busy:
            child.interrupt()
        leaving, self._idle, self._busy = [*self._idle, *self._busy], [], {}
        for child in leaving:
            child.bury()

    def map(self, items: Sequence[Any], listener: Listener, patience: float) -> list[Any]:
        """Each item's result, in order; or in its place, a Crashed or a Hung.

        An item hangs if it gives no sign of life for `patience` seconds. An error that the service
        raises ends all the work, and is raised here.
        """
        with outputs.exiting_on_stop_signals():
            try:
                is_alone = len(items) == 1 and not self._idle
                results = self._map(items, listener, patience)
                if not is_alone:
                    # Another item may have taken the memory or left the damage, so a crash counts
                    # only if it happens again, alone in a new child.
                    for at in (at for at, each in enumerate(results) if isinstance(each, Crashed)):
                        self.close()
                        (results[at],) = self._map([items[at]], Listener(), patience)
                return results
            except BaseException:
                self.close()
                raise

    def _map(self, items: Sequence[Any], listener: Listener, patience: float) -> list[Any]:
        results: list[Any] = [None] * len(items)
        waiting, count = deque(range(len(items))), min(self._at_once, len(items))
        while waiting or self._busy:
            while waiting and len(self._busy) < count:
                child = self._idle.pop() if self._idle else self._start(count)
                task = self._busy[child] = _Task(waiting.popleft())
                listener.starting(items[task.position])
                child.give(items[task.position])
            before = time.monotonic()
            ready = wait([child.pipe for child in self._busy], _TICK)
            # Time in which everything stood still, as after Ctrl-Z, is nobody's hang.
            waited = min(time.monotonic() - before, 2 * _TICK)
            for child, task in list(self._busy.items()):
                task.seconds_left -= waited
                if child.pipe in ready:
                    self._hear(child, results, listener, patience)
                elif task.seconds_left < 0:
                    child.interrupt()
                    self._drop(child)
                    results[task.position] = Hung(
                        f"it was stopped after {patience:g} s with no progress;"
                        " --timeout sets another limit"
                    )
        return results

    def _start(self, siblings: int) -> Child:
        child = _spares.pop() if _spares else Child(_imports)
        child.hire(self._service, share=self._at_once // siblings)
        return child

    def _hear(self, child: Child, results: list[Any], listener: Listener, patience: float) -> None:
        """Act on a child's next message."""
        task = self._busy[child]
        match child.receive():
            case ("begun",):
                task.seconds_left = patience
            case "alive", busy_for:
                task.seconds_left = max(task.seconds_left, patience + busy_for)
            case "done", result:
                results[task.position] = result
                del self._busy[child]
                self._idle.append(child)
            case "died", code:
                results[task.position] = Crashed(_cause_of_death(code))
                self._drop(child)
            case "failed", error:
                raise error
            case kind, *details:
                task.seconds_left = max(task.seconds_left, patience)
                getattr(listener, kind)(*details)

    def _drop(self, child: Child) -> None:
        del self._busy[child]
        child.bury()


def usual_patience(timeout: float | None) -> float:
    """Where the user's timeout is for something within the work, and so must not shorten it."""
    return limits.HANG_SECONDS + max(timeout or 0, 0)


def apart(call: Callable[[], R], patience: float, listener: Listener | None = None) -> R:
    """What a function returns in a child of its own. Raises Crashed, Hung, or its own error."""
    if current_process().daemon:  # such as a worker of the caller's Pool, which may have no child
        return call()
    with Children(_calling) as children:
        (result,) = children.map([call], listener or Listener(), patience)
    if isinstance(result, ConvcheckError):
        raise result
    return result  # type: ignore[no-any-return]


def _calling() -> AbstractContextManager[Callable[[Any], Any]]:
    return nullcontext(operator.call)


def _cause_of_death(code: int) -> str:
    if code >= 0:
        return f"the process that was working on it ended early, with exit code {code}"
    likely = next((f", {x}" for n, x in _LIKELY_CAUSES.items() if getattr(signal, n) == -code), "")
    return f"the process that was working on it crashed ({signal.strsignal(-code)}){likely}"
