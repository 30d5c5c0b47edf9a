"""The one exception that convcheck raises on purpose."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class ConvcheckError(Exception):
    """The job could not be done. The message is one line that names the cause."""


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
