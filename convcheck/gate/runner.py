"""Checks many models, each under its own settings."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import convcheck
from convcheck.errors import ConvcheckError, reason
from convcheck.formats import CHECKED_SUFFIXES
from convcheck.frameworks import framework
from convcheck.gate import baseline, config
from convcheck.gate.config import Config, Ignore, Settings
from convcheck.gate.scan import models_in
from convcheck.results import ModelResult, Run

if TYPE_CHECKING:
    from convcheck.formats import Source


@dataclass
class Gate:
    flags: Settings = field(default_factory=Settings)  # these win over any configuration
    config_file: Path | None = None
    isolated: bool = False
    options: dict[str, Any] = field(default_factory=dict)  # further arguments of `check`
    write_baseline: Path | None = None

    def __post_init__(self) -> None:
        self._load_config, self._load_baseline = cache(config.load), cache(baseline.load)
        self._config_in = cache(self._find_config)
        self._used: dict[Ignore, bool] = {}
        for target in self.flags.targets or ():
            framework(target)

    def _find_config(self, folder: Path) -> Config:
        if self.isolated:
            return Config()
        if self.config_file:
            if found := self._load_config(self.config_file):
                return found
            raise ConvcheckError(f"{self.config_file} has no [tool.convcheck] section")
        files = (file for start in (folder, Path()) for file in config.candidates(start))
        return next(filter(None, map(self._load_config, files)), Config())

    def settings(self, path: Path) -> Settings:
        found = self._config_in(path.parent)
        if path.is_file():
            found.refuse_misspelt_table(path)
        return self.flags.over(found.for_model(path))

    def excludes(self, path: Path) -> bool:
        return self._config_in(path.parent).excludes(path)

    def expand(self, paths: Iterable[Path]) -> list[Path]:
        """The models that the paths name or hold."""
        found: list[Path] = []
        for path in paths:
            inside = [p for p in models_in(path) if not self.excludes(p)] if path.is_dir() else []
            found += inside or [path]
        return list(dict.fromkeys(found))

    def check(self, source: Source, settings: Settings) -> ModelResult:
        result: ModelResult = convcheck.check(
            source,
            targets=settings.targets or (),
            static=bool(settings.static),
            input_shapes=settings.input_shapes,
            **self.options,
        )
        for ignore in settings.ignore:
            self._used.setdefault(ignore, False)
        kept, ignored = [], []
        for finding in result.findings:
            covering = [ignore for ignore in settings.ignore if ignore.covers(finding)]
            self._used |= dict.fromkeys(covering, True)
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
        self, paths: Sequence[Path], starting: Callable[[Path], None] = lambda path: None
    ) -> Run:
        # A bad configuration or baseline stops everything, before any time is spent.
        settings = [self.settings(path) for path in paths]
        files = [None if self.write_baseline else each.baseline for each in settings]
        baselines = [self._load_baseline(file) if file else None for file in files]
        results = []
        for path, each in zip(paths, settings, strict=True):
            starting(path)
            try:
                if path.is_dir():
                    raise ConvcheckError(
                        f"the folder holds no model to check ({', '.join(CHECKED_SUFFIXES)})"
                    )
                results.append(self.check(path, each))
            except Exception as error:  # one bad file must not cost the others their check
                results.append(ModelResult(str(path), reason(error)))
        notes = [
            f"The ignore {ignore.rule}:{ignore.layer} ({ignore.origin}) matches nothing."
            for ignore, used in self._used.items()
            if not used
        ]
        for found in dict.fromkeys(self._config_in(path.parent) for path in paths):
            idle = {"models table": found.idle_tables, "exclude": found.idle_excludes}
            notes += [
                f"The {kind} '{glob}' ({found.file.name}) matches nothing."
                for kind, globs in idle.items()
                for glob in globs
            ]
        if self.write_baseline:
            baselines = [baseline.write(self.write_baseline, results)] * len(results)
            notes.append(f"Wrote the baseline {self.write_baseline}.")
        pairs = zip(results, baselines, strict=True)
        return Run(
            tuple(b.apply(r) if b and r.error is None else r for r, b in pairs), tuple(notes)
        )
