"""`pytest --convcheck` collects each model file as a test.

Every pytest run in the environment loads this module, so it imports nothing else until asked.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from convcheck.gate.runner import Gate

_GATE: pytest.StashKey[Gate] = pytest.StashKey()


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("convcheck")
    group.addoption(
        "--convcheck", action="store_true", help="check model files for framework drift"
    )
    group.addoption(
        "--convcheck-target", action="append", metavar="NAME", help="as convcheck --target"
    )
    group.addoption(
        "--convcheck-static", action="store_true", default=None, help="as convcheck --static"
    )
    group.addoption(
        "--convcheck-baseline", type=Path, metavar="FILE", help="as convcheck --baseline"
    )
    group.addoption(
        "--convcheck-python", action="append", metavar="NAME=PYTHON", help="as convcheck --python"
    )
    group.addoption(
        "--convcheck-timeout", type=float, metavar="SECONDS", help="as convcheck --timeout"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "convcheck: a model file that convcheck checks")
    if not config.option.convcheck:
        return
    from convcheck.errors import ConvcheckError
    from convcheck.gate.runner import Gate
    from convcheck.gate.settings import Settings
    from convcheck.runtimes.workers.pool import interpreters

    option = config.option
    targets = tuple(option.convcheck_target) if option.convcheck_target else None
    flags = Settings(
        targets=targets, static=option.convcheck_static, baseline=option.convcheck_baseline
    )
    try:
        python = interpreters(option.convcheck_python)
        gate = config.stash[_GATE] = Gate(
            flags=flags, python=python, timeout=option.convcheck_timeout
        )
        config.add_cleanup(gate.close)
    except ConvcheckError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if _GATE not in parent.config.stash:
        return None
    from convcheck.gate.scan import is_model

    return ModelFile.from_parent(parent, path=file_path) if is_model(file_path) else None


class ModelFile(pytest.File):
    """A model file, which holds one test unless the configuration excludes it."""

    def collect(self) -> list[pytest.Item]:
        if self.config.stash[_GATE].excludes(self.path):
            return []
        item = ModelItem.from_parent(self, name="convcheck")
        item.add_marker("convcheck")
        return [item]


class ModelItem(pytest.Item):
    """The test that a model passes `check`."""

    def runtest(self) -> None:
        from convcheck.reports import phrases, text

        run = self.config.stash[_GATE].run([self.path])
        if run.exit_code:
            error = run.models[0].error
            pytest.fail(phrases.printable(error) if error else str(text.render(run)), pytrace=False)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException], style: Any = None) -> Any:
        from convcheck.errors import ConvcheckError

        if isinstance(excinfo.value, ConvcheckError):
            return str(excinfo.value)
        return super().repr_failure(excinfo, style)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"convcheck {self.path.name}"
