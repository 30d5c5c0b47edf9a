"""The report that programs read. `check.schema.json` beside this file describes it."""

from __future__ import annotations

import json
import math
from dataclasses import fields, is_dataclass
from typing import Any

from convcheck.results import Run

SCHEMA = 1
_LEFT_OUT = {"written", "ported", "heat_map", "by_depth", "targets", "fail_on", "settings"}


def plain(value: Any) -> Any:
    """Results as JSON's own types, with null for what JSON cannot spell."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, tuple | list):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if not is_dataclass(value):
        return str(value)
    named = {f.name: getattr(value, f.name) for f in fields(value) if f.name not in _LEFT_OUT}
    return plain(
        named | {k: v for k, v in getattr(value, "settings", {}).items() if k not in named}
    )


def dumps(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2, allow_nan=False) + "\n"


def render(run: Run) -> str:
    models = [plain(model) | {"passed": model.passed} for model in run.models]
    return dumps(
        {"schema": SCHEMA, "passed": run.exit_code == 0, "models": models, "notes": run.notes}
    )
