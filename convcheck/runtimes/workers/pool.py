"""The workers of every toolchain, which start once and serve any number of models."""

from __future__ import annotations

import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any, Self, TypeVar

from convcheck import outputs
from convcheck.errors import ConvcheckError, NotInstalled, unknown
from convcheck.isolation import machine
from convcheck.runtimes import loops, toolchains
from convcheck.runtimes.toolchains import Toolchain
from convcheck.runtimes.workers.process import Ending, Job, Worker

T = TypeVar("T")
R = TypeVar("R")


def interpreters(options: Sequence[str] | None) -> dict[str, str]:
    """From each NAME=INTERPRETER of `--python`."""
    named = {}
    for option in options or ():
        name, _, python = option.partition("=")
        if not python:
            raise ConvcheckError(f"--python takes NAME=INTERPRETER, not '{option}'")
        named[name] = python
    return named


class Workers:
    """Runs jobs in toolchains. Use it in a `with` block, whose end stops every worker.

    `python` names an interpreter for each toolchain that is not installed in this one. `timeout`
    is the seconds that one conversion and run may take; by default they follow the model's size.
    """

    def __init__(
        self,
        python: Mapping[str, str | os.PathLike[str]] | None = None,
        timeout: float | None = None,
    ) -> None:
        self._python = {name: os.fspath(path) for name, path in (python or {}).items()}
        for name in self._python:
            if not toolchains.is_toolchain(name):
                raise unknown("toolchain", name, toolchains.names())
        loops.refuse_bad_timeout(timeout)
        self.timeout = timeout
        self.at_once = machine.at_once()  # jobs
        self._all: list[Worker] = []
        self._idle: list[Worker] = []
        self._versions: dict[Toolchain, str] = {}
        self._lock, self._slots = threading.RLock(), threading.Semaphore(self.at_once)
        self._cleanup = ExitStack()
        self._scratch: Path | None = None
        self._closed = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop every worker, and remove the scratch folder."""
        self.interrupt()
        for worker in self._all:
            worker.stop()
        self._cleanup.close()

    def interrupt(self) -> None:
        """Make every job fail from now on, so that the threads which wait for one can end."""
        with self._lock:
            self._closed = True
            for worker in self._all:
                if worker.alive:
                    worker.kill()

    def interpreter(self, toolchain: Toolchain) -> str:
        """Never from a configuration file, which may have come with a downloaded model."""
        variable = f"CONVCHECK_PYTHON_{toolchain.family.upper().replace('-', '_')}"
        named = self._python.get(toolchain.name) or self._python.get(toolchain.family)
        named = named or os.environ.get(variable)
        if not named:
            return sys.executable
        found = shutil.which(os.path.expanduser(named))  # noqa: PTH111  # a Path drops "./"
        if found is None:
            raise NotInstalled(f"the Python for {toolchain.family}, {named}, is not a program")
        return str(Path(found).absolute())  # a virtual environment's is a link, and must stay one

    def start(self, toolchain: Toolchain, count: int = 1) -> None:
        """Have so many workers import the toolchain, without waiting for them."""
        with self._lock:
            running = sum(each.toolchain == toolchain and each.alive for each in self._all)
            self._idle += [self._new(toolchain) for _ in range(min(count, self.at_once) - running)]

    def version(self, toolchain: Toolchain) -> str:
        """Raises NotInstalled."""
        if toolchain not in self._versions:
            with self._worker(toolchain) as worker:
                self._versions[toolchain] = worker.version
        return self._versions[toolchain]

    def map(self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Several at once, for functions that spend their time waiting for jobs."""
        if len(items) < 2:
            return [function(item) for item in items]
        from concurrent.futures import ThreadPoolExecutor  # most commands never need it

        with ThreadPoolExecutor(self.at_once) as threads:
            try:
                context = copy_context()  # it holds the time allowed for a loop
                return list(threads.map(lambda x: context.copy().run(function, x), items))
            except (KeyboardInterrupt, SystemExit):
                self.interrupt()
                raise

    def both(self, first: Callable[[], T], second: Callable[[], R]) -> tuple[T, R]:
        """Two such functions at once."""
        calls: list[Callable[[], Any]] = [first, second]
        one, other = self.map(lambda call: call(), calls)
        return one, other

    @contextmanager
    def folder(self) -> Iterator[Path]:
        """An empty scratch folder, for as long as the block lasts."""
        folder = Path(tempfile.mkdtemp(prefix="job-", dir=self._scratch_folder()))
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def do(self, toolchain: Toolchain, job: Job, write: Callable[[Path], None]) -> Ending:
        """`write` fills the job's folder. Raises NotInstalled."""
        with self._slots:
            while True:
                write(job.folder)
                with self._worker(toolchain) as worker:
                    ending = worker.do(job)
                    self._versions[toolchain] = worker.version
                self._require_open()
                # An earlier job may have left the damage, so only a fresh worker's crash counts.
                if ending.status != "crashed" or worker.jobs_done == 1:
                    return ending
                self._replace_idle(toolchain)
                shutil.rmtree(job.folder)
                job.folder.mkdir()

    def _replace_idle(self, toolchain: Toolchain) -> None:
        """Put a fresh worker first in line."""
        with self._lock:
            self._idle.insert(0, self._new(toolchain))

    @contextmanager
    def _worker(self, toolchain: Toolchain) -> Iterator[Worker]:
        with self._lock:
            self._require_open()
            worker = next((each for each in self._idle if each.toolchain == toolchain), None)
            if worker:
                self._idle.remove(worker)
        worker = worker or self._new(toolchain)
        yield worker
        if worker.alive:
            with self._lock:
                self._idle.append(worker)

    def _new(self, toolchain: Toolchain) -> Worker:
        with self._lock:
            self._require_open()
            worker = Worker(toolchain, self.interpreter(toolchain), self._scratch_folder())
            self._all = [*(each for each in self._all if each.alive), worker]
            return worker

    def _scratch_folder(self) -> Path:
        with self._lock:
            self._require_open()
            if self._scratch is None:
                self._cleanup.enter_context(outputs.exiting_on_stop_signals())
                self._scratch = Path(tempfile.mkdtemp(prefix="convcheck-")).resolve()
                self._cleanup.callback(shutil.rmtree, self._scratch, ignore_errors=True)
            return self._scratch

    def _require_open(self) -> None:
        if self._closed:
            raise ConvcheckError("the workers have been stopped")
