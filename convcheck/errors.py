"""The exceptions that convcheck raises on purpose, and how others become one line."""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

# A long message has its point at one end, and a dump of settings or shapes in between.
_KEPT_AT_EACH_END = 240


class ConvcheckError(Exception):
    """The job could not be done. The message is one line that names the cause."""


class CannotRun(ConvcheckError):
    """The runtime refused the model, or the model is too costly to run."""


class OverBudget(CannotRun):
    """Nothing is wrong with the model, but it would take too much memory or time."""


class FailedMidway(CannotRun):
    """The model loaded and then failed, which another input size might avoid."""


class Crashed(ConvcheckError):
    """The process that worked on a model died."""


class Hung(ConvcheckError):
    """The process that worked on a model showed no progress, and was stopped."""


class NotInstalled(ConvcheckError):
    """A toolchain cannot be used at all, whatever the model."""

    def __init__(self, message: str, install: str | None = None) -> None:
        super().__init__(message)
        self.install = install  # the command that would mend it


def unknown(what: str, name: str, choices: Collection[str]) -> ConvcheckError:
    """The error for a name that is not one of the choices, with the nearest that is."""
    nearest = get_close_matches(name, choices, n=1)
    hint = f"did you mean '{nearest[0]}'?" if nearest else f"choose from {', '.join(choices)}"
    return ConvcheckError(f"unknown {what} '{name}'; {hint}")


def missing_library(what: str, package: str) -> ConvcheckError:
    """The error for a format whose optional library is not installed."""
    return ConvcheckError(f"{what} need {package}: pip install {package}")


@contextmanager
def about(subject: object) -> Iterator[None]:
    """Say which file an error concerns. The operating system's errors become ours."""
    try:
        yield
    except (ConvcheckError, OSError) as error:
        raise ConvcheckError(f"{subject}: {reason(error)}") from error


def reason(error: BaseException) -> str:
    """One line for any exception."""
    if isinstance(error, OSError) and error.strerror:
        return error.strerror[0].lower() + error.strerror[1:]
    if isinstance(error, MemoryError):
        return "out of memory"
    return str(error) if isinstance(error, ConvcheckError) else f"internal error: {error!r}"


def first_line(error: BaseException) -> str:
    """For onnx's errors, whose further lines hold a dump of the node."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")


def one_line(error: BaseException) -> str:
    """A library's whole reason on one line, without the errors that merely quote it."""
    while (inner := error.__context__) and len(str(inner).split()) > 1 and str(inner) in str(error):
        error = inner
    return condensed(str(error)) or type(error).__name__


def condensed(words: str) -> str:
    """A library's words on one line, with no colours and no full stop."""
    text = " ".join(re.sub(r"\x1b\[[\d;]*m", "", words).split()).rstrip(".")
    if len(text) > 2 * _KEPT_AT_EACH_END:
        return f"{text[:_KEPT_AT_EACH_END]} ... {text[-_KEPT_AT_EACH_END:]}"
    return text
