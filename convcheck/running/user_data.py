"""`--data`: the user's own arrays and images, matched and fitted to a model's inputs."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

from convcheck.errors import ConvcheckError, about, unknown
from convcheck.layers import Input, Shapes, known
from convcheck.onnx_graph.facts import Array
from convcheck.running import data_files, images
from convcheck.running.data_files import Content, Files, Named, Stored
from convcheck.running.images import ImageInput, Preprocessing, Scaling
from convcheck.running.quantisation import Grid
from convcheck.running.samples import Column, Sample, Samples, fitted, naming, rows

NO_IMAGES = "a mean, a std and a channel order go with images as --data"

# An open first axis may be a sequence's, so only a long one of images or of much data is split.
_MOST_AT_ONCE, _MUCH_DATA = 8, 2**20
_OPEN_BATCH = 2  # enough to show a batch of 1 that is baked in
_UNIT = Scaling(std=(255,))


class Takes(Protocol):
    """The part of a model that says what its inputs take."""

    inputs: tuple[Input, ...]
    framework: str | None
    channels_last: bool

    def input_grid(self, name: str) -> Grid | None: ...


class Fed(NamedTuple):
    """What fitting data needs to know of a model."""

    inputs: Sequence[Input]
    sizes: Shapes  # that override the declared ones
    image_shapes: Callable[[], Shapes]  # whole shapes for the inputs; asked only for images
    grid: Callable[[str], Grid | None]
    scaling: Callable[[str], Scaling | None]  # of an input's images, if the user gave none
    channels_last: bool = False
    resizable: bool = False  # data may have other sizes than it declares
    open_batch: int | None = None  # the batch to use if it leaves that open

    @classmethod
    def of(cls, model: Takes, sizes: Shapes, image_shapes: Callable[[], Shapes] = dict) -> Fed:
        def scaling(name: str) -> Scaling | None:
            given = next(x for x in model.inputs if x.name == name)
            stated = images.stated_scaling(given, model.input_grid(name))
            return stated or (Scaling() if model.framework == "caffe" else None)

        return cls(
            model.inputs, sizes, image_shapes, model.input_grid, scaling, model.channels_last
        )


@dataclass(frozen=True)
class UserData:
    """What the user gave for one model, before the model is known."""

    named: Named
    preprocessing: Preprocessing = field(default_factory=Preprocessing)
    max_samples: int | None = None
    option: str = "--data"
    # A port's images are most often the source's, and are then decoded once.
    decode: Callable[[Path, tuple[int, int], bool], Array] = field(
        default_factory=lambda: lru_cache(maxsize=_MOST_AT_ONCE)(images.decode)
    )

    def __post_init__(self) -> None:
        if self.max_samples is not None and self.max_samples < 1:
            raise ConvcheckError(f"--max-samples is a number from 1 up, not {self.max_samples}")

    @property
    def names(self) -> set[str]:
        return {name for name, _ in self.named}

    @property
    def has_images(self) -> bool:
        return any(are_images(content) for _, content in self.named)

    def require_images_to_prepare(self) -> None:
        if self.preprocessing != Preprocessing() and not self.has_images:
            raise ConvcheckError(NO_IMAGES)

    def spare(self, inputs: Sequence[Input]) -> list[str]:
        """The names that match no input."""
        taken = {"", *(given.name for given in inputs)}
        return [name for name in dict(self.named) if name not in taken]

    def by_input(self, inputs: Sequence[Input]) -> dict[str, Content]:
        """Data with no name goes to the next input of its rank."""
        by_name = {given.name: given for given in inputs}
        named = _merged(self.named, unnamed_too=len(self.named) > len(inputs))
        matched = {name: content for name, content in named if name in by_name}
        for content in (content for name, content in named if not name):
            waiting = [given for given in inputs if given.name not in matched]
            if not waiting:
                raise ConvcheckError(
                    f"{self.option} holds more arrays than the model's {len(inputs)} inputs"
                )
            rank = content.array.ndim if isinstance(content, Stored) else 4
            fitting = (given for given in waiting if len(given.dims or ()) == rank)
            matched[next(fitting, waiting[0]).name] = content
        # A file may hold more than the inputs, such as labels. But a misspelt name must not leave
        # its input to seeded values.
        unfed = [name for name in by_name if name not in matched]
        for name in self.spare(inputs):
            if not matched or get_close_matches(name, unfed):
                raise ConvcheckError(f"{self.option}: {unknown('input', name, unfed)}")
        return matched

    def fit(self, model: Fed) -> Samples:
        """Nothing is decoded yet. Data that has as many samples as the leading input's goes along
        with it, and the rest is the same in every run.
        """
        contents, shapes = self.by_input(model.inputs), cache(model.image_shapes)
        offers, described = [], {}
        for given in (given for given in model.inputs if given.name in contents):
            content = contents[given.name]
            if isinstance(content, Files) and content.are_images:
                with about(content.folder / content.names[0]):
                    offer, described[given.name] = self._images(content, given, model, shapes())
            else:
                offer = _arrays(content, given, model, self.max_samples)
            offers.append(offer)
        if not offers:
            return Samples()
        lead = max(offers, key=lambda x: (x.whole is None and x.column.length, x.rank))
        batch = lead.batch or model.open_batch or lead.column.length
        if not lead.batch and lead.whole is None and not model.open_batch:
            alike = all(x.in_one_array and x.column.length == lead.column.length for x in offers)
            batch = _OPEN_BATCH if alike else 1
        along = [lead, *(x for x in offers if x is not lead and x.goes_with(lead, batch))]
        count = min(lead.column.length, self.max_samples or lead.column.length)
        streams = lead.column.length > batch
        return Samples(
            columns=tuple(x.at(batch if streams or x.batch else count) for x in along),
            constants={
                x.column.given.name: x.constant(lead, streams)
                for x in offers
                if not any(x is each for each in along)
            },
            count=count,
            batch=batch,
            preprocessing=described,
        )

    def _images(self, files: Files, given: Input, model: Fed, shapes: Shapes) -> tuple[_Offer, str]:
        shape = known(shapes.get(given.name)) or ()
        taker = ImageInput(
            given,
            shape,
            grid=model.grid(given.name),
            channels_last=model.channels_last,
            scaling=self.preprocessing.scaling or model.scaling(given.name) or _UNIT,
            bgr=self.preprocessing.bgr,
        )

        def read() -> Iterator[Sample]:
            for name in files.names:
                with about(path := files.folder / name):
                    pixels = self.decode(path, taker.size, taker.grey)
                yield Sample(name, taker.values(pixels))

        column = Column(given._replace(dims=shape), len(files.names), read)
        batch = shape[0] if len(shape) == 4 else 1
        return _Offer(column, str(files.folder), len(shape), batch, stacked=True), str(taker)


def are_images(content: Content) -> bool:
    return isinstance(content, Files) and content.are_images


def _merged(named: Named, unnamed_too: bool) -> Named:
    """Images that are given one by one for the same input, as one set."""
    merged: Named = []
    places: dict[str, int] = {}
    for name, content in named:
        if isinstance(content, Files) and content.are_images and (name or unnamed_too):
            at = places.setdefault(name, len(merged))
            if at < len(merged) and isinstance(before := merged[at][1], Files):
                paths = [os.fspath(x.folder / each) for x in (before, content) for each in x.names]
                merged[at] = name, Files(Path(), tuple(paths), are_images=True)
                continue
        merged.append((name, content))
    return merged


class _Offer(NamedTuple):
    """One input's data, before it is known how many samples a run takes."""

    column: Column
    file: str
    rank: int
    batch: int | None  # None if the input leaves it open
    stacked: bool = False  # the column's shape is already that of a run
    whole: Array | None = None  # if one run can take it all
    in_one_array: bool = False

    def goes_with(self, lead: _Offer, batch: int) -> bool:
        return 1 < self.column.length == lead.column.length and self.batch in (None, batch)

    def at(self, batch: int) -> Column:
        given = self.column.given
        if given.dims and not self.stacked:
            given = given._replace(dims=(batch, *given.dims[1:]))
        whole = None if self.whole is None else Sample("", self.whole, self.file)
        return self.column._replace(given=given, whole=whole)

    def constant(self, lead: _Offer, streams: bool) -> Array:
        given, length = self.column.given, self.column.length
        if self.whole is not None and not (streams and length > 1 and self.batch != length):
            with naming(self.file):
                return fitted(self.whole, given)
        if length == 1:
            return Samples((self.column,)).first[given.name]
        with naming(self.file):
            raise ConvcheckError(
                f"there are {length:,} samples for '{given.name}', which cannot go with the"
                f" {lead.column.length:,} for '{lead.column.given.name}'"
            )


def _arrays(content: Content, given: Input, model: Fed, most: int | None) -> _Offer:
    """An array may be one sample, samples along its first axis, or a stack of whole runs."""
    stated = model.sizes.get(given.name, given.dims)
    loose = model.resizable and given.name not in model.sizes
    given = given._replace(dims=("",) * len(stated or ()) if loose else _dims(stated))
    batch = stated[0] if stated and len(stated) > 1 and isinstance(stated[0], int) else None
    if isinstance(content, Files):
        parts = [_Part(content.folder / name, name, content.key) for name in content.names[:most]]
        lengths = [_length(part.array(), given) for part in parts]
        first, file = parts[0].array(), str(content.folder)
        column = Column(
            given,
            sum(lengths),
            lambda: (x for at in parts for x in _samples(at.array(), given, at.name, str(at.path))),
        )
    else:
        first, file = content
        column = Column(given, _length(first, given), lambda: _samples(first, given, "", file))
    rank = len(given.dims) if given.dims is not None else first.ndim
    if first.ndim > rank or rank < 2:
        whole = first if isinstance(content, Stored) and column.length == 1 else None
        whole = whole[0] if whole is not None and whole.ndim > rank and len(whole) else whole
        return _Offer(column, file, rank, batch=1, stacked=True, whole=whole)
    if isinstance(content, Files):
        return _Offer(column, file, rank, None if loose and batch != 1 else batch)
    if batch:
        fits = column.length <= batch
    else:
        heavy = rank > 3 or (len(model.inputs) == 1 and first.nbytes > _MUCH_DATA)
        fits = column.length <= _MOST_AT_ONCE or not heavy
    batch = None if loose and fits else batch
    return _Offer(column, file, rank, batch, whole=first if fits else None, in_one_array=True)


def _dims(shape: Collection[int | str | None] | None) -> tuple[int | str, ...] | None:
    return None if shape is None else tuple("" if n is None else n for n in shape)


class _Part(NamedTuple):
    """One file in a folder of arrays."""

    path: Path
    name: str
    key: str

    def array(self) -> Array:
        with about(self.path):
            found: Mapping[str, Array] = data_files.arrays_in(self.path, only=self.key)
            if self.key not in found:
                raise ConvcheckError("it does not hold the same arrays as the folder's first file")
        return found[self.key]


def _length(array: Array, given: Input) -> int:
    """How many samples it holds."""
    rank = array.ndim if given.dims is None else len(given.dims)
    several = array.ndim == rank > 1 or array.ndim == rank + 1 > 1
    return max(1, len(array)) if several else 1


def _samples(array: Array, given: Input, name: str, file: str) -> Iterator[Sample]:
    stacked = given.dims is not None and array.ndim == len(given.dims) + 1 > 1 and array.size > 0
    if _length(array, given) == 1:
        yield Sample(name or "0", array[0] if stacked else array, file)
        return
    for at, row in enumerate(rows(array)):
        label = f"{name}[{at}]" if name else str(at)
        yield Sample(label, row[0] if stacked else row, f"{file or given.name}[{at}]")
