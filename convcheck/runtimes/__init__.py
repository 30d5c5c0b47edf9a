"""Run a model. Each module is the only one that imports its runtime."""

import re

from convcheck.errors import ConvcheckError

# A long message has its point at one end, and a dump of settings or shapes in between.
_KEPT_AT_EACH_END = 240


class CannotRun(ConvcheckError):
    """The runtime refused the model, or the model is too costly to run."""


class OverBudget(CannotRun):
    """Nothing is wrong with the model, but it would take too much memory or time."""


class FailedMidway(CannotRun):
    """The model loaded and then failed, which another input size might avoid."""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")


def one_line(error: BaseException) -> str:
    """A library's whole reason on one line, without the errors that merely quote it."""
    while (inner := error.__context__) and len(str(inner).split()) > 1 and str(inner) in str(error):
        error = inner
    text = " ".join(re.sub(r"\x1b\[\d+m", "", str(error)).split()).rstrip(".")
    if len(text) > 2 * _KEPT_AT_EACH_END:
        return f"{text[:_KEPT_AT_EACH_END]} ... {text[-_KEPT_AT_EACH_END:]}"
    return text or type(error).__name__
