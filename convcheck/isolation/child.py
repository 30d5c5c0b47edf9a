"""One child process, from both ends of its pipe."""

from __future__ import annotations

import multiprocessing
import os
import signal
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

from convcheck import outputs
from convcheck.errors import ConvcheckError, reason
from convcheck.isolation import machine, progress

# Opens what a child keeps from one item to the next, and gives the function that does an item.
Service = Callable[[], AbstractContextManager[Callable[[Any], Any]]]

# A fork starts in a millisecond, and does not import the caller's script again.
_PROCESSES: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
_SECONDS_TO_CLEAN_UP = 5


class Child:
    """A process that does items for one service, one after another. All that crosses is pickled."""

    def __init__(self, imports: Sequence[str] = ()) -> None:
        """It imports these modules while it waits to be hired."""
        self.pipe, theirs = _PROCESSES.Pipe()
        self._process = _PROCESSES.Process(target=_serve, args=(theirs, imports))
        # Python warns of a fork beside any thread, even an idle one of numpy's.
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning), theirs:
            self._process.start()

    def hire(self, service: Service, share: int) -> None:
        """`share` is its part of `machine.at_once()`."""
        self._send(service, share)

    def give(self, item: object) -> None:
        self._send(item)

    def _send(self, *message: object) -> None:
        with suppress(OSError):  # if it has died, `receive` will say so
            self.pipe.send(message)

    def receive(self) -> tuple[Any, ...]:
        """Its next message: a kind, and what goes with that. The last may be "died"."""
        try:
            message: tuple[Any, ...] = self.pipe.recv()
        except (EOFError, OSError):
            self._process.join()
            return "died", self._process.exitcode
        return message

    def dismiss(self) -> None:
        """Let an idle one go."""
        self._send()

    def interrupt(self) -> None:
        """Make a busy one clean up and go."""
        self._process.terminate()

    def bury(self) -> None:
        """Wait for it to go. One that is stuck in native code is killed."""
        try:
            self._process.join(_SECONDS_TO_CLEAN_UP)
        finally:
            self._process.kill()
            self._process.join()
            self.pipe.close()


def _serve(pipe: Connection, imports: Sequence[str]) -> None:
    """The child's whole life."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # its parent gets Ctrl-C too, and interrupts it
    outputs.forget_stop_signals()
    threading.Thread(target=_end_with_parent, daemon=True).start()
    for name, value in machine.NO_SPINNING.items():
        os.environ.setdefault(name, value)
    lock = threading.Lock()

    def send(*message: object) -> None:
        with lock, suppress(OSError):  # the parent has gone, and this process is about to
            pipe.send(message)

    progress.report_to(send)
    try:
        for module in imports:
            import_module(module)
        service, share = pipe.recv()
        machine.take_share(share)
        with service() as do:
            while given := pipe.recv():
                send("begun")
                send("done", do(*given))
    except Exception as error:
        # Another library's exception might not unpickle, or only by importing that library.
        send(
            "failed", error if isinstance(error, ConvcheckError) else ConvcheckError(reason(error))
        )


def _end_with_parent() -> None:
    """Nothing may outlive a parent that is killed outright."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)
