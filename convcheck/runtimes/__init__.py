"""Run a model. Each module is the only one that imports its runtime."""

from convcheck.errors import ConvcheckError


class CannotRun(ConvcheckError):
    """The runtime refused the model, or the model is too costly to run."""


class OverBudget(CannotRun):
    """Nothing is wrong with the model, but it would take too much memory or time."""


class FailedMidway(CannotRun):
    """The model loaded and then failed, which another input size might avoid."""


def first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:300].rstrip(".")
