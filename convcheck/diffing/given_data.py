"""The user's data and sizes, fitted to both models."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

from convcheck.diffing.input_pairs import Plan, Planner
from convcheck.errors import ConvcheckError
from convcheck.formats.model import Model
from convcheck.input_shapes import AskedShapes, fixed_sizes, match_shapes
from convcheck.layers import Shapes, known
from convcheck.results.diff import Layout
from convcheck.running import data_files
from convcheck.running.data_files import Data, Named
from convcheck.running.images import Numbers, Preprocessing, Scaling
from convcheck.running.samples import Samples
from convcheck.running.user_data import NO_IMAGES, Fed, UserData, are_images
from convcheck.sizes.choose import usual_shapes


class SideOptions(NamedTuple):
    """One model's data, as the user gave it."""

    data: Data
    mean: Numbers | None
    std: Numbers | None
    bgr: bool | None  # None for the port is the same as the source


@dataclass(frozen=True)
class Fitted:
    """What two models are to be compared on."""

    planner: Planner
    source: Samples
    converted: Samples  # only for the inputs that do not get the source's values
    notes: tuple[str, ...]

    @property
    def count(self) -> int:
        return max(self.source.count, self.converted.count)


@dataclass(frozen=True)
class GivenData:
    """All that the user said of the inputs, before the models are read."""

    asked: AskedShapes
    source: UserData
    converted: UserData

    @classmethod
    def load(
        cls, asked: AskedShapes, ours: SideOptions, theirs: SideOptions, max_samples: int | None
    ) -> GivenData:
        bgr = bool(ours.bgr if theirs.bgr is None else theirs.bgr)
        source = UserData(
            data_files.load(ours.data),
            Preprocessing.of(ours.mean, ours.std, bool(ours.bgr)),
            max_samples,
        )
        converted = replace(
            source,
            named=data_files.load(theirs.data, "--converted-data"),
            preprocessing=Preprocessing.of(theirs.mean, theirs.std, bgr, "--converted-"),
            option="--converted-data",
        )
        for_the_port = converted.preprocessing.scaling or theirs.bgr is not None
        if not (source.has_images or converted.has_images) and (
            source.preprocessing != Preprocessing() or for_the_port
        ):
            raise ConvcheckError(NO_IMAGES)
        return cls(asked, source, converted)

    @property
    def names(self) -> set[str]:
        """Of the inputs that have data, in either model."""
        return self.source.names | self.converted.names

    def for_source(self, model: Model) -> Samples:
        """Fitted to the source by itself, where the port is no model."""
        sizes = self._sizes(model)
        fed = _fed(model, sizes)._replace(image_shapes=lambda: {**usual_shapes(model), **sizes})
        return self.source.fit(fed)

    def _sizes(self, source: Model) -> Shapes:
        sizes = fixed_sizes(match_shapes(self.asked, source.inputs))
        if any(known(shape) is None for shape in sizes.values()):
            raise ConvcheckError("diff runs at one input size, not a range")
        return sizes

    def fit(
        self, source: Model, port: Model, names: Mapping[str, str], layout: Layout | None
    ) -> Fitted:
        sizes = self._sizes(source)
        planner = Planner(source, port, sizes, names=names, layout=layout)
        spare = self.source.spare(source.inputs)
        port_only = {x.name for x in port.inputs}.intersection(spare)
        ours = replace(self.source, named=[x for x in self.source.named if x[0] not in port_only])
        fed = _fed(source, sizes)
        usual = cache(lambda: next(planner.plans(), ()))

        def scaling(name: str) -> Scaling | None:
            """If the source does not say, a port that gets the same values may."""
            shared = not (self.converted.preprocessing.scaling or self.converted.named)
            partner = next((x.converted for x in usual() if x.source == name and shared), None)
            return fed.scaling(name) or (_fed(port, {}).scaling(partner) if partner else None)

        samples = ours.fit(
            fed._replace(
                image_shapes=lambda: {
                    **usual_shapes(source),
                    **sizes,
                    **{pair.source: pair.source_shape for pair in usual()},
                },
                scaling=scaling,
                open_batch=_fixed_batch(port),
            )
        )
        sized = replace(planner, sizes={**sizes, **{n: x.shape for n, x in samples.first.items()}})
        theirs = Samples()
        if ours.has_images or self.converted.named or port_only:
            moved = [x for x in self.source.named if x[0] in port_only]
            theirs = self._for_the_port(sized, ours, moved, samples)
        unused = (name for name in spare if name not in port_only)
        notes = (f"--data '{name}' is no input of the source, and was not used." for name in unused)
        return Fitted(sized, samples, theirs, (*notes, *self._unused(port)))

    def _unused(self, port: Model) -> Iterator[str]:
        for name in self.converted.spare(port.inputs):
            yield f"--converted-data '{name}' is no input of the port, and was not used."

    def _for_the_port(
        self, planner: Planner, ours: UserData, moved: Named, samples: Samples
    ) -> Samples:
        port, plan = planner.converted, next(planner.plans(), ())
        given = replace(self.converted, named=[*moved, *self.converted.named])
        shapes = {pair.converted: pair.converted_shape for pair in plan}
        fed = _fed(port, shapes if samples.first else {})
        contents = dict(self._images_anew(planner, plan, ours)) | given.by_input(port.inputs)

        def scaling(name: str) -> Scaling | None:
            return (
                fed.scaling(name)
                if _takes_pixels(port, name)
                else (ours.preprocessing.scaling or fed.scaling(name))
            )

        theirs = replace(given, named=list(contents.items())).fit(
            fed._replace(image_shapes=lambda: {**usual_shapes(port), **shapes}, scaling=scaling)
        )
        paired = any(x.source in samples.first and x.converted in contents for x in plan)
        if theirs.count != samples.count and (paired or min(theirs.count, samples.count) > 1):
            raise ConvcheckError(
                f"the source's data has {samples.count:,} samples, and the port's {theirs.count:,}"
            )
        return theirs

    def _images_anew(self, planner: Planner, plan: Plan, ours: UserData) -> Named:
        """The source's images, for each of the port's inputs that wants them in another form."""
        mine, other = ours.preprocessing, self.converted.preprocessing
        contents = ours.by_input(planner.source.inputs)
        return [
            (pair.converted, content)
            for pair in plan
            if (content := contents.get(pair.source))
            and are_images(content)
            and (
                other.scaling not in (None, mine.scaling)
                or other.bgr != mine.bgr
                or (mine.scaling and _takes_pixels(planner.converted, pair.converted))
            )
        ]


def _fed(model: Model, sizes: Shapes) -> Fed:
    return Fed.of(model, sizes)._replace(resizable=model.resizable)


def _takes_pixels(model: Model, name: str) -> bool:
    """Whether an input is of plain integers, which could not hold the source's scaled values."""
    dtype = next(x.dtype for x in model.inputs if x.name == name)
    return "int" in dtype and not model.input_grid(name)


def _fixed_batch(port: Model) -> int | None:
    """A source with an open batch takes the port's, so that every sample is compared."""
    dims = max((x.dims or () for x in port.inputs), key=len, default=())
    fixed = len(dims) > 1 and port.framework != "caffe"
    return dims[0] if fixed and isinstance(dims[0], int) else None
