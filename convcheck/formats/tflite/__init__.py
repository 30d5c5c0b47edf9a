"""TFLite models, which run in LiteRT. Sizes are the file's own, or LiteRT's for a resized input."""

from __future__ import annotations

from pathlib import Path

from convcheck.formats import ReadOptions
from convcheck.formats.tflite.model import TfliteModel


def read(path: Path, options: ReadOptions) -> TfliteModel:
    return TfliteModel(path, options.signature or None)


def signatures(path: Path) -> list[str]:
    return list(TfliteModel(path).signatures)
