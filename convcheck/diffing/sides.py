"""The models that are to be compared, each read only when one of its signatures is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from convcheck import formats
from convcheck.diffing.given_data import GivenData
from convcheck.errors import ConvcheckError, about, unknown
from convcheck.files import FilePath
from convcheck.formats import ReadOptions, Source
from convcheck.formats.model import Model


class Side:
    """The source or the port. Every error names it."""

    def __init__(self, source: Source, options: ReadOptions) -> None:
        self.label, self._source, self._options = formats.label(source), source, options
        self.signatures = formats.signatures(source)
        # One signature may be compared with each of the other model's.
        self.read = lru_cache(maxsize=1)(self._read)

    def _read(self, signature: str) -> Model:
        if signature not in self.signatures:
            raise unknown("signature", signature, self.signatures)
        with about(self.label):
            model = formats.read(self._source, replace(self._options, signature=signature))
            if model.seeded_weights:
                raise ConvcheckError("the net has no weights; give its caffemodel as --weights")
        return model


def opened(sources: Sequence[Source], weights: FilePath | None, given: GivenData) -> list[Side]:
    """The asked sizes are the first model's, and the `weights` the first prototxt's."""
    found: list[Side] = []
    for source in sources:
        with about(formats.label(source)):
            own = Path(weights) if weights and formats.format_of(source).takes_weights else None
            shapes = {} if found else given.asked
            found.append(Side(source, ReadOptions(own, shapes, fed=given.names)))
        weights = None if own else weights
    if weights:
        raise ConvcheckError("--weights goes with a Caffe prototxt")
    return found
