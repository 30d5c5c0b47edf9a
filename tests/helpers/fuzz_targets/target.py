"""What a target is, and the commands that it hands its file to."""

import zlib
from collections.abc import Callable
from contextlib import contextmanager
from typing import NamedTuple

import convcheck
from convcheck.reports import Format, render
from convcheck.reports import diff as diff_report
from convcheck.results import Run
from fuzz_targets import mutations


class Target(NamedTuple):
    run: Callable  # takes any bytes and a scratch folder, and must raise nothing
    seeds: Callable  # from a scratch folder to some sound files' bytes
    mutate: Callable = mutations.any_file
    extra: str | None = None  # the module of convcheck that needs one
    rounds: int = 100  # in the test suite


@contextmanager
def refusals():
    """A ConvcheckError is a fine end, unless it only wraps a failure of ours."""
    try:
        yield
    except convcheck.ConvcheckError as error:
        if "internal error" in str(error) or "out of memory" in str(error):
            raise


def check(path, static=True, **options):
    with refusals():
        str(render(Run((convcheck.check(path, static=static, **options),)), Format.TEXT))


def diff(source, converted, **options):
    with refusals():
        result = convcheck.diff(source, converted, **options)
        for format in ("text", "json"):
            str(diff_report.render(result, format))


def either_way(data):
    """A choice that follows from the input, so that a replay makes it again."""
    return bool(zlib.crc32(data) & 1)


def diff_either_way(data, path, sound):
    diff(*((path, sound) if either_way(data) else (sound, path)))
