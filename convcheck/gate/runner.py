"""Checks many models, each under its own settings."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Self

from convcheck.checking.targets import Targets
from convcheck.errors import ConvcheckError
from convcheck.gate import baseline, checker, config
from convcheck.gate.checker import CheckOptions, Task
from convcheck.gate.config import Config
from convcheck.gate.scan import models_in
from convcheck.gate.settings import Ignore, Settings
from convcheck.isolation.children import Children, usual_patience
from convcheck.isolation.progress import Listener
from convcheck.results.check import ModelResult, Run
from convcheck.runtimes.workers.pool import Workers


class Gate:
    """Checks models under the user's flags and configuration, and remembers the files it read.

    The checks run in child processes, which stay from one `run` to the next. Use it in a `with`
    block, whose end stops them.
    """

    def __init__(
        self,
        *,
        flags: Settings | None = None,  # these win over any configuration
        config_file: Path | None = None,  # used instead of the nearest
        isolated: bool = False,  # use no configuration file
        options: CheckOptions | None = None,
        write_baseline: Path | None = None,
        python: Mapping[str, str] | None = None,  # as for Workers
        timeout: float | None = None,
        jobs: int | None = None,  # how many models or toolchains work at once
    ) -> None:
        self._flags = flags or Settings()
        self._config_file = config_file
        self._isolated = isolated
        self._options: CheckOptions = options or {}
        self._write_baseline = write_baseline
        self._load_config = cache(config.load)
        self._load_baseline = cache(baseline.load)
        self._config_in = cache(self._find_config)
        self._ignore_matched: dict[Ignore, bool] = {}  # over every model checked so far
        Targets.from_names(self._flags.targets or ())  # refuses an unknown name
        self._workers = Workers(python, timeout)  # only for its settings: each child has its own
        self._children = Children(
            partial(checker.service, self._options, python or {}, timeout), jobs
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._children.close()

    def settings(self, path: Path) -> Settings:
        """The flags, laid over a model's configuration."""
        found = self._config_in(path.parent)
        if path.is_file():
            found.refuse_misspelt_table(path)
        return self._flags.over(found.for_model(path))

    def excludes(self, path: Path) -> bool:
        """Whether a folder scan leaves this model out."""
        return self._config_in(path.parent).excludes(path)

    def expand(self, paths: Iterable[Path]) -> list[Path]:
        """The models that the paths name or hold. A folder with none stays, to be reported."""
        found: list[Path] = []
        for path in paths:
            inside = models_in(path) if path.is_dir() else ()
            included = [model for model in inside if not self.excludes(model)]
            found += included or [path]
        return list(dict.fromkeys(found))

    def run(self, paths: Sequence[Path], listener: Listener | None = None) -> Run:
        """Check every model, and apply or write the baseline."""
        # A bad configuration or baseline stops everything, before any time is spent.
        tasks = [Task(path, self.settings(path)) for path in paths]
        baselines = [self._baseline_to_read(task.settings) for task in tasks]
        results = self._check_all(tasks, listener or Listener())
        notes = self._unmatched_ignores() + self._unmatched_globs(paths)
        if self._write_baseline:
            baselines = [baseline.write(self._write_baseline, results)] * len(results)
            notes.append(f"Wrote the baseline {self._write_baseline}.")
        models = tuple(
            accepted.apply(result) if accepted and result.error is None else result
            for result, accepted in zip(results, baselines, strict=True)
        )
        return Run(models=models, notes=tuple(notes))

    def _check_all(self, tasks: Sequence[Task], listener: Listener) -> list[ModelResult]:
        timeout = self._workers.timeout
        is_for_jobs = self._has_toolchains(tasks)
        patience = timeout if timeout and not is_for_jobs else usual_patience(timeout)
        by_path = listener._replace(starting=lambda task: listener.starting(task.path))
        results = []
        for task, result in zip(tasks, self._children.map(tasks, by_path, patience), strict=True):
            if isinstance(result, ConvcheckError):
                result = ModelResult(path=str(task.path), error=str(result))
            if result.error is None:
                self._note_matches(task.settings.ignore, result)
                result = task.settings.applied_to(result)
            results.append(result)
        return results

    def _has_toolchains(self, tasks: Sequence[Task]) -> bool:
        """Also refuses options that the targets cannot honour, and a Python that is not there."""
        found, reproducer = False, self._options.get("reproducer") is not None
        for names, static in dict.fromkeys((x.targets, x.static) for _, x in tasks):
            targets = Targets.from_names(names or ())
            targets.refuse_unsuited(static=bool(static), reproducer=reproducer)
            for toolchain in targets.toolchains:
                self._workers.interpreter(toolchain)
                found = True
        return found

    def _note_matches(self, ignores: Iterable[Ignore], result: ModelResult) -> None:
        for ignore in ignores:
            matched = self._ignore_matched.get(ignore) or any(map(ignore.covers, result.findings))
            self._ignore_matched[ignore] = matched

    def _find_config(self, folder: Path) -> Config:
        """The configuration that the flags choose, else the nearest to this folder or the cwd."""
        if self._isolated:
            return Config()
        if self._config_file:
            if found := self._load_config(self._config_file):
                return found
            raise ConvcheckError(f"{self._config_file} has no [tool.convcheck] section")
        for start in (folder, Path()):
            for file in config.candidates(start):
                if found := self._load_config(file):
                    return found
        return Config()

    def _baseline_to_read(self, settings: Settings) -> baseline.Baseline | None:
        if self._write_baseline or not settings.baseline:
            return None
        return self._load_baseline(settings.baseline)

    def _unmatched_ignores(self) -> list[str]:
        """A note for each ignore that has matched no finding."""
        return [
            f"The ignore {ignore.rule}:{ignore.layer} ({ignore.origin}) matches nothing."
            for ignore, matched in self._ignore_matched.items()
            if not matched
        ]

    def _unmatched_globs(self, paths: Sequence[Path]) -> list[str]:
        """A note for each glob in these models' configurations that matches nothing on disk."""
        notes = []
        for found in dict.fromkeys(self._config_in(path.parent) for path in paths):
            by_kind = {"models table": found.unmatched_tables, "exclude": found.unmatched_excludes}
            notes += [
                f"The {kind} '{glob}' ({found.file.name}) matches nothing."
                for kind, globs in by_kind.items()
                for glob in globs
            ]
        return notes
