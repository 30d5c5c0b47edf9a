"""Standard output and standard error. rich is loaded only for a terminal."""

from __future__ import annotations

import io
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from convcheck.isolation.progress import Listener
from convcheck.reports.page import Page
from convcheck.reports.phrases import printable

_SECONDS_BEFORE_PROGRESS = 1.5  # most runs end sooner, and a bar would only flash
_SECONDS_BETWEEN_LINES = 10  # in a log, which cannot show a bar
_SECONDS_BETWEEN_STEPS = 60  # there too; a slow converter takes several minutes to find a fault


def prepare() -> None:
    """A name that the terminal cannot spell must not end the run."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def show(report: Page | str) -> None:
    """A page is for a person, in the terminal's encoding; any other report is UTF-8."""
    try:
        if isinstance(report, str):
            sys.stdout.flush()
            sys.stdout.buffer.write(report.encode(errors="backslashreplace"))
        elif sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
            _show_in_colour(report)
        else:
            sys.stdout.write(str(report))
        sys.stdout.flush()
    except OSError as error:
        # Without this, Python would try the same write again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        # A reader that has seen enough changes no verdict.
        if not isinstance(error, BrokenPipeError):
            raise


def _show_in_colour(page: Page) -> None:
    from rich.console import Console
    from rich.text import Text

    lines = (Text.assemble(*spans) for spans in page.lines)
    Console(soft_wrap=True).print(Text("\n").join(lines), end="\n" if page.lines else "")


def complain(message: str) -> None:
    """Print an error on standard error."""
    print(f"convcheck: error: {printable(message)}", file=sys.stderr)


def _counted(done: int, total: int) -> str:
    return f"{done:,} of {total:,} samples"


def _now_and_then(seconds: float) -> Callable[[str], None]:
    """Prints a line only once so long has passed since the last."""
    due = time.monotonic() + seconds

    def report(line: str) -> None:
        nonlocal due
        if time.monotonic() >= due:
            print(f"convcheck: {printable(line)}", file=sys.stderr, flush=True)
            due = time.monotonic() + seconds

    return report


@contextmanager
def progress(total: int) -> Iterator[Listener]:
    """A bar over so many models, if standard error is a terminal; else a line now and then."""
    if not sys.stderr.isatty():
        counting = _now_and_then(_SECONDS_BETWEEN_LINES)
        yield Listener(
            doing=_now_and_then(_SECONDS_BETWEEN_STEPS),
            samples=lambda done, of: counting(_counted(done, of)),
        )
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, TextColumn, TimeElapsedColumn
    from rich.progress import Progress as Bar

    columns = (
        BarColumn(),
        *([MofNCompleteColumn()] if total > 1 else []),
        TimeElapsedColumn(),
        TextColumn("{task.description}", markup=False),
        TextColumn("{task.fields[step]}", style="dim", markup=False),
    )
    bar = Bar(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    # The count goes up as a model starts, and should show how many are done.
    task = bar.add_task("", total=total if total > 1 else None, completed=-1, step="")

    def samples(done: int, of: int) -> None:
        bar.update(task, step=_counted(done, of))
        if total == 1:
            bar.update(task, completed=done, total=of)

    timer = threading.Timer(_SECONDS_BEFORE_PROGRESS, bar.start)
    timer.start()
    try:
        yield Listener(
            lambda path: bar.update(task, advance=1, description=printable(path.name), step=""),
            lambda step: bar.update(task, step=printable(step)),
            samples,
        )
    finally:
        timer.cancel()
        timer.join()
        if bar.live.is_started:
            bar.stop()
