"""Writes files so that no reader ever sees half of one, and nothing of the user's is lost."""

from __future__ import annotations

import shutil
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import FrameType

from convcheck.errors import ConvcheckError, reason

_STOP_SIGNALS = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]


def protect(output: Path, inputs: Iterable[str | Path | None]) -> None:
    """Refuse an output that is one of the inputs, under any name."""
    existing = (path for path in inputs if path and Path(path).exists())
    if output.exists() and any(map(output.samefile, existing)):
        raise ConvcheckError(f"{output} is one of the inputs, and will not be overwritten")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` if the block ends well.

    Other files that the block writes beside the scratch file are first moved beside `path`.
    """
    with exiting_on_stop_signals(), _writing(path):
        is_device = path.exists() and not path.is_file()
        final = path.resolve()
        # A file is replaced in one step only from within its own file system.
        nearby = None if is_device else next(filter(Path.exists, final.parents))
        with tempfile.TemporaryDirectory(prefix=".convcheck-", dir=nearby) as folder:
            scratch = Path(folder, path.name)
            yield scratch
            if is_device:
                with scratch.open("rb") as source, path.open("wb") as device:
                    shutil.copyfileobj(source, device)
                return
            final.parent.mkdir(parents=True, exist_ok=True)
            for companion in set(Path(folder).iterdir()) - {scratch}:
                shutil.move(companion, path.with_name(companion.name))
            if final.exists():
                shutil.copymode(final, scratch)
            scratch.replace(final)


def new_folder(parent: Path, name: str) -> Path:
    """An empty one that is the caller's alone, even if other processes want the same name."""
    with _writing(parent / name):
        parent.mkdir(parents=True, exist_ok=True)
        folder, taken = parent / name, 1
        while True:
            try:
                folder.mkdir()
                return folder
            except FileExistsError:
                taken += 1
                folder = parent / f"{name}-{taken}"


def write_text(path: Path, text: str) -> None:
    """Write a file whole or not at all, as UTF-8 with Unix line ends."""
    with replacing(path) as scratch:
        scratch.write_text(text, "utf-8", "backslashreplace", newline="\n")


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    """Put the operating system's errors down to this file. Ours say what they concern."""
    try:
        yield
    except OSError as error:
        raise ConvcheckError(f"cannot write {path}: {reason(error)}") from error


@contextmanager
def exiting_on_stop_signals() -> Iterator[None]:
    """Turn a signal that would end the process on the spot into an exit that cleans up."""
    taken = []
    if threading.current_thread() is threading.main_thread():  # no other may set a handler
        taken = [each for each in _STOP_SIGNALS if signal.getsignal(each) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, _exit)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)


def forget_stop_signals() -> None:
    """For a forked child, which has its parent's handlers and as yet nothing to clean up."""
    for number in _STOP_SIGNALS:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def _exit(number: int, frame: FrameType | None) -> None:
    raise SystemExit(128 + number)  # as a shell reports a signal
