"""Checks many models, each under its own settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict

import convcheck
from convcheck.checking.targets import Targets
from convcheck.errors import ConvcheckError, NotInstalled, reason
from convcheck.formats import CHECKED_SUFFIXES
from convcheck.gate import baseline, config
from convcheck.gate.config import Config
from convcheck.gate.scan import models_in
from convcheck.gate.settings import Ignore, Settings
from convcheck.results import ModelResult, Run

if TYPE_CHECKING:
    from convcheck.files import FilePath
    from convcheck.formats import Source
    from convcheck.running.data_files import Data
    from convcheck.running.images import Numbers
    from convcheck.running.samples import Progress
    from convcheck.runtimes.workers.pool import Workers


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


class Gate:
    """Checks models under the user's flags and configuration, and remembers the files it read."""

    def __init__(
        self,
        *,
        flags: Settings | None = None,  # these win over any configuration
        config_file: Path | None = None,  # used instead of the nearest
        isolated: bool = False,  # use no configuration file
        options: CheckOptions | None = None,
        write_baseline: Path | None = None,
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

    def check(
        self, source: Source, settings: Settings, progress: Progress | None = None
    ) -> ModelResult:
        """Check one model, with its ignores but with no baseline."""
        result: ModelResult = convcheck.check(
            source,
            targets=settings.targets or (),
            static=bool(settings.static),
            input_shapes=settings.input_shapes,
            progress=progress,
            **self._options,
        )
        for ignore in settings.ignore:
            self._ignore_matched.setdefault(ignore, False)
        kept, ignored = [], []
        for finding in result.findings:
            covering = [ignore for ignore in settings.ignore if ignore.covers(finding)]
            for ignore in covering:
                self._ignore_matched[ignore] = True
            if covering:
                ignored.append(replace(finding, ignored_because=covering[-1].reason or None))
            else:
                kept.append(finding)
        return replace(
            result,
            findings=tuple(kept),
            ignored=tuple(ignored),
            fail_on=settings.fail_on or "error",
        )

    def run(
        self,
        paths: Sequence[Path],
        starting: Callable[[Path], None] = lambda path: None,
        progress: Progress | None = None,
    ) -> Run:
        """Check every model, and apply or write the baseline. `starting` is called before each."""
        # A bad configuration or baseline stops everything, before any time is spent.
        all_settings = [self.settings(path) for path in paths]
        baselines = [self._baseline_to_read(settings) for settings in all_settings]
        self._start_toolchains(all_settings)
        results = []
        for path, settings in zip(paths, all_settings, strict=True):
            starting(path)
            results.append(self._check_or_record_error(path, settings, progress))
        notes = self._unmatched_ignores() + self._unmatched_globs(paths)
        if self._write_baseline:
            baselines = [baseline.write(self._write_baseline, results)] * len(results)
            notes.append(f"Wrote the baseline {self._write_baseline}.")
        models = tuple(
            accepted.apply(result) if accepted and result.error is None else result
            for result, accepted in zip(results, baselines, strict=True)
        )
        return Run(models=models, notes=tuple(notes))

    def _start_toolchains(self, all_settings: Sequence[Settings]) -> None:
        """They are imported while onnx is. Also refuses options that the targets cannot honour."""
        workers, reproducer = self._options.get("workers"), self._options.get("reproducer")
        for names, static in dict.fromkeys((x.targets or (), bool(x.static)) for x in all_settings):
            targets = Targets.from_names(names)
            targets.refuse_unsuited(static=static, reproducer=reproducer is not None)
            for toolchain in targets.toolchains:
                if workers:
                    workers.start(toolchain)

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

    def _check_or_record_error(
        self, path: Path, settings: Settings, progress: Progress | None
    ) -> ModelResult:
        try:
            if path.is_dir():
                raise ConvcheckError(
                    f"the folder holds no model to check ({', '.join(CHECKED_SUFFIXES)})"
                )
            return self.check(path, settings, progress)
        except NotInstalled:
            raise
        except Exception as error:  # one bad file must not cost the others their check
            return ModelResult(path=str(path), error=reason(error))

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
