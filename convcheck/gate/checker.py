"""What each child of a gate does: check one model after another, with toolchains that stay."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, TypedDict

import convcheck
from convcheck.checking.targets import Targets
from convcheck.errors import ConvcheckError, NotInstalled, reason
from convcheck.formats import CHECKED_SUFFIXES
from convcheck.gate.settings import Settings
from convcheck.isolation import progress
from convcheck.results.check import ModelResult
from convcheck.runtimes.workers.pool import Workers

if TYPE_CHECKING:
    from convcheck.files import FilePath
    from convcheck.formats import Source
    from convcheck.running.data_files import Data
    from convcheck.running.images import Numbers


class CheckOptions(TypedDict, total=False):
    """The arguments of `convcheck.check` that no configuration file can set."""

    data: Data
    weights: FilePath | None
    pictures: bool
    workers: Workers | None
    reproducer: FilePath | None
    mean: Numbers | None
    std: Numbers | None
    bgr: bool
    max_samples: int | None


class Task(NamedTuple):
    """One model to check."""

    path: Path
    settings: Settings


def check(source: Source, settings: Settings, options: CheckOptions) -> ModelResult:
    """In this process, and with no regard to the ignores."""
    result: ModelResult = convcheck.check(
        source,
        targets=settings.targets or (),
        static=bool(settings.static),
        input_shapes=settings.input_shapes,
        progress=progress.samples,
        **options,
    )
    return result


@contextmanager
def service(
    options: CheckOptions, python: Mapping[str, str], timeout: float | None
) -> Iterator[Callable[[Task], ModelResult]]:
    """See `isolation.child.Service`."""
    with Workers(python, timeout) as workers:
        yield partial(_check_or_record_error, options, workers)


def _check_or_record_error(options: CheckOptions, workers: Workers, task: Task) -> ModelResult:
    path, settings = task
    for toolchain in Targets.from_names(settings.targets or ()).toolchains:
        workers.start(toolchain)  # it is imported while onnx is
    try:
        if path.is_dir():
            raise ConvcheckError(
                f"the folder holds no model to check ({', '.join(CHECKED_SUFFIXES)})"
            )
        before = _stamp(path)
        result = check(path, settings, {**options, "workers": workers})
        if _stamp(path) != before:  # its weights were read long after its graph
            raise ConvcheckError("the file changed while it was being checked")
        return result
    except NotInstalled:
        raise
    except Exception as error:  # one bad file must not cost the others their check
        return ModelResult(path=str(path), error=reason(error))


def _stamp(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_size, status.st_mtime_ns
