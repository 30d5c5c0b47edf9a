"""Assertions for a project's own tests. Each fails with the report that the command prints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Unpack

import convcheck
from convcheck.gate import checker
from convcheck.gate.checker import CheckOptions
from convcheck.gate.settings import Ignore, Settings
from convcheck.input_shapes import GivenShapes, parse_shapes
from convcheck.reports import diff, text
from convcheck.results.check import ModelResult, Run, Severity
from convcheck.results.diff import DiffResult

if TYPE_CHECKING:
    from convcheck.formats import Source


def assert_portable(
    model: Source,
    *,
    targets: Sequence[str] = (),
    static: bool = False,
    input_shapes: GivenShapes | None = None,
    ignore: Sequence[str] = (),
    fail_on: Severity = "error",
    **options: Unpack[CheckOptions],
) -> ModelResult:
    """Fail if another framework would compute a layer of the model differently.

    `ignore` holds RULE[:LAYER] entries; further options are those of `convcheck.check`.
    """
    __tracebackhide__ = True
    names = (targets,) if isinstance(targets, str) else tuple(targets)
    settings = Settings(
        targets=names,
        static=static,
        fail_on=fail_on,
        input_shapes=parse_shapes(input_shapes or {}),
        ignore=tuple(map(Ignore.parse, ignore)),
    )
    result = settings.applied_to(checker.check(model, settings, options))
    if not result.passed:
        report = text.render(Run(models=(result,)))
        raise AssertionError(f"the model is not portable\n\n{report}")
    return result


def assert_equivalent(source: Source, converted: Source, **options: Any) -> DiffResult:
    """Fail if a port drifts from its source. The options are those of `convcheck.diff`."""
    __tracebackhide__ = True
    result = convcheck.diff(source, converted, **options)
    if not result.equal:
        raise AssertionError(f"the models differ\n\n{diff.render(result, 'text')}")
    return result
