"""Settings from `[tool.convcheck]` in pyproject.toml, or from convcheck.toml."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from convcheck.checking.targets import Targets
from convcheck.errors import ConvcheckError, about, unknown
from convcheck.gate import globs
from convcheck.gate.settings import Ignore, Settings
from convcheck.input_shapes import parse_shapes

T = TypeVar("T")
_MODEL_KEYS = ("targets", "input-shapes", "static", "ignore")
_TOP_KEYS = (*_MODEL_KEYS, "fail-on", "baseline", "exclude", "models")
_TYPE_NAMES = {list: "a list", dict: "a table", str: "a string", bool: "true or false"}


@dataclass(frozen=True, eq=False)
class Config:
    """One configuration file. Its globs are relative to its folder."""

    file: Path = Path("convcheck.toml")
    settings: Settings = field(default_factory=Settings)
    models: Mapping[str, Settings] = field(default_factory=dict)  # by glob; later ones win
    exclude: tuple[str, ...] = ()

    def tables_for(self, path: Path) -> list[str]:
        """The globs of the `models` tables that apply to a model."""
        return [glob for glob in self.models if globs.matches(glob, self.file.parent, path)]

    def for_model(self, path: Path) -> Settings:
        """The top-level settings, with each table that applies laid over them."""
        settings = self.settings
        for glob in self.tables_for(path):
            settings = self.models[glob].over(settings)
        return settings

    def excludes(self, path: Path) -> bool:
        """Whether a folder scan leaves this model out."""
        return any(globs.matches(glob, self.file.parent, path) for glob in self.exclude)

    @cached_property
    def unmatched_tables(self) -> list[str]:
        """The globs of `models` tables that match no model on disk."""
        return globs.matching_no_model(self.models, self.file.parent)

    @cached_property
    def unmatched_excludes(self) -> list[str]:
        """The globs in `exclude` that match nothing on disk."""
        return globs.unmatched(self.exclude, self.file.parent)

    def refuse_misspelt_table(self, path: Path) -> None:
        """A model with no table, beside a table with no model, would pass on the wrong settings."""
        if self.models and not self.tables_for(path) and self.unmatched_tables:
            glob, nearest = globs.nearest(self.unmatched_tables, self.file.parent, path)
            raise ConvcheckError(
                f"{self.file}: the models table '{glob}' matches no model, and {path} has no table;"
                f" did you mean '{nearest}'?"
            )


def load(path: Path) -> Config | None:
    """Read a configuration file. None for a pyproject.toml with no section of ours."""
    with about(path):
        try:
            table = tomllib.loads(path.read_text("utf-8-sig"))
        except UnicodeDecodeError:
            raise ConvcheckError("not UTF-8 text; save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            raise ConvcheckError(f"not valid TOML: {error}") from None
        tools = table.get("tool")
        if isinstance(tools, dict) and "convcheck" in tools:
            _refuse_settings_outside_the_section(table, path)
            return parse(_typed(tools, "convcheck", dict) or {}, path)
        return None if path.name == "pyproject.toml" else parse(table, path)


def _refuse_settings_outside_the_section(table: Mapping[str, Any], path: Path) -> None:
    """Only one of the two places would be read. In other files, other keys are other tools'."""
    for key in table:
        if key in _TOP_KEYS or (key != "tool" and path.name == "convcheck.toml"):
            raise ConvcheckError(
                f"it has both the top-level key '{key}' and [tool.convcheck];"
                " keep all the settings in one of the two"
            )


def candidates(folder: Path) -> Iterator[Path]:
    """Configuration files from a folder upward, the nearest first."""
    folder = folder.resolve()
    paths = (
        above / name
        for above in (folder, *folder.parents)
        for name in ("convcheck.toml", "pyproject.toml")
    )
    return filter(Path.is_file, paths)


def parse(table: Mapping[str, Any], path: Path) -> Config:
    """The configuration in a TOML table, which came from the file at `path`."""
    sections = _typed(table, "models", dict) or {}
    models = {}
    for glob in sections:
        section = _typed(sections, glob, dict) or {}
        models[glob] = _settings(section, _MODEL_KEYS, path, origin=f"{path.name}, for {glob}")
    return Config(
        file=path,
        settings=_settings(table, _TOP_KEYS, path, origin=path.name),
        models=models,
        exclude=_strings(table, "exclude") or (),
    )


def _typed(table: Mapping[str, Any], key: str, kind: type[T]) -> T | None:
    """A key's value, which must be of that type, or None if the key is absent."""
    value = table.get(key)
    if value is not None and not isinstance(value, kind):
        raise ConvcheckError(f"'{key}' must be {_TYPE_NAMES[kind]}")
    return value


def _strings(table: Mapping[str, Any], key: str) -> tuple[str, ...] | None:
    """A key's list of strings, or None if the key is absent."""
    values = _typed(table, key, list)
    if values is not None and not all(isinstance(value, str) for value in values):
        raise ConvcheckError(f"'{key}' must be a list of strings")
    return None if values is None else tuple(values)


def _refuse_other_keys(table: Mapping[str, Any], keys: tuple[str, ...]) -> None:
    for key in table:
        if key not in keys:
            raise unknown("key", key, keys)


def _settings(table: Mapping[str, Any], keys: tuple[str, ...], path: Path, origin: str) -> Settings:
    """The settings in a table that may hold only `keys`. `origin` names it in messages."""
    _refuse_other_keys(table, keys)
    targets, baseline = _strings(table, "targets"), _typed(table, "baseline", str)
    Targets.from_names(targets or ())  # refuses an unknown name
    fail_on = table.get("fail-on")
    if fail_on not in (None, "error", "warning"):
        raise unknown("fail-on level", str(fail_on), ["error", "warning"])
    shapes = _typed(table, "input-shapes", dict) or {}
    if not all(isinstance(shape, str | list) for shape in shapes.values()):
        raise ConvcheckError(
            "'input-shapes' must give a list of sizes for each input; quote a name with dots"
        )
    return Settings(
        targets=targets,
        static=_typed(table, "static", bool),
        fail_on=fail_on,
        baseline=path.parent / baseline if baseline else None,
        input_shapes=parse_shapes(shapes),
        ignore=tuple(_ignore(entry, origin) for entry in _typed(table, "ignore", list) or ()),
    )


def _ignore(entry: object, origin: str) -> Ignore:
    if isinstance(entry, str):
        return Ignore.parse(entry, origin)
    if isinstance(entry, dict):
        _refuse_other_keys(entry, ("rule", "layer", "reason"))
        if rule := _typed(entry, "rule", str):
            return Ignore(
                rule=rule,
                layer=_typed(entry, "layer", str) or "*",
                reason=_typed(entry, "reason", str) or "",
                origin=origin,
            )
    raise ConvcheckError('each ignore must be "RULE:LAYER" or a table with a rule')
