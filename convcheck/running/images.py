"""PNG and JPEG files, decoded and made into a model's input."""

from __future__ import annotations

import io
import math
import re
import warnings
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from convcheck import limits
from convcheck.errors import ConvcheckError, one_line
from convcheck.files import first_bytes
from convcheck.geometry import Ints
from convcheck.layers import Input, spell
from convcheck.onnx_graph.facts import Array
from convcheck.running.quantisation import Grid

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg")
HEADS = (b"\x89PNG", b"\xff\xd8\xff")
Numbers = float | str | Sequence[float]  # one for all channels, or R, G and B

_PNG_SIZE = re.compile(rb"\0\0\0\rIHDR(.{4})(.{4})", re.DOTALL)
_JPEG_SCAN = re.compile(rb"\xff\xda\x00[\x08\x0a\x0c\x0e][\x01-\x04]")


class Scaling(NamedTuple):
    """A model gets (pixel - mean) / std. Each is one number, or R, G and B."""

    mean: tuple[float, ...] = (0,)
    std: tuple[float, ...] = (1,)


class Preprocessing(NamedTuple):
    """What the user said of how pixels become a model's input."""

    scaling: Scaling | None = None
    bgr: bool = False

    @classmethod
    def of(
        cls, mean: Numbers | None, std: Numbers | None, bgr: bool, prefix: str = "--"
    ) -> Preprocessing:
        """`prefix` is that of the options, for errors."""
        if mean is None and std is None:
            return cls(bgr=bgr)
        scaling = Scaling(
            mean=_numbers(0 if mean is None else mean, f"{prefix}mean"),
            std=_numbers(1 if std is None else std, f"{prefix}std"),
        )
        if min(scaling.std) <= 0:
            raise ConvcheckError(f"{prefix}std must be above 0")
        if max(*scaling.std, *scaling.mean) < 1:  # as torchvision states them, for pixels up to 1
            means, stds = (
                ",".join(f"{255 * x:.4g}" for x in each) for each in (scaling.mean, scaling.std)
            )
            raise ConvcheckError(
                f"{prefix}mean and {prefix}std are in pixel values, from 0 to 255;"
                f" did you mean {prefix}mean {means} {prefix}std {stds}?"
            )
        return cls(scaling, bgr)


def _numbers(given: Numbers, option: str) -> tuple[float, ...]:
    try:
        parts = given.split(",") if isinstance(given, str) else np.ravel(given)
        numbers = tuple(map(float, parts))
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) not in (1, 3) or not all(map(math.isfinite, numbers)):
        raise ConvcheckError(f"{option} takes R,G,B or one number, in pixel values, not '{given}'")
    return numbers[:1] if len(set(numbers)) == 1 else numbers


def stated_scaling(given: Input, grid: Grid | None) -> Scaling | None:
    """What an input's own type says: pixels span its grid, or else are its integers."""
    if grid:
        low, high = grid.bounds
        return Scaling(mean=(-255 * low / (high - low),), std=(255 / (high - low),))
    if "int" in given.dtype:
        return Scaling(mean=(128 if given.dtype == "int8" else 0,))
    return None


class ImageInput:
    """An input that takes images, and how their pixels become its values."""

    def __init__(
        self,
        given: Input,
        shape: Ints,
        grid: Grid | None,
        channels_last: bool,
        scaling: Scaling,
        bgr: bool,
    ) -> None:
        """`channels_last` decides only where the shape could be either."""
        fitting = [axis for axis in (-3, -1) if len(shape) in (3, 4) and shape[axis] in (1, 3)]
        if not fitting or not given.dtype or given.dtype == "bool":
            raise ConvcheckError(
                f"input '{given.name}' ({spell(shape)}) takes no image of 1 or 3 channels"
            )
        self._last = channels_last if len(fitting) > 1 else fitting == [-1]
        height, width = shape[-3:-1] if self._last else shape[-2:]
        self.size, self.grey = (width, height), shape[fitting[-self._last]] == 1
        if self.grey and max(map(len, scaling)) > 1:
            raise ConvcheckError(f"input '{given.name}' is grey, so give one mean and one std")
        self._scaling, self._bgr, self._rank = scaling, bgr and not self.grey, len(shape)
        self._tables = _tables(given, grid, scaling)

    def values(self, pixels: Array) -> Array:
        """One sample, from height by width by channel."""
        order = range(pixels.shape[-1])[:: -1 if self._bgr else 1]
        planes = [self._tables[at].take(pixels[..., at]) for at in order]
        sample = np.stack(planes, -1 if self._last else 0)
        return sample[None] if self._rank == 4 else sample

    def __str__(self) -> str:
        mean, std = (",".join(f"{x + 0:.6g}" for x in each) for each in self._scaling)
        order = "grey" if self.grey else "BGR" if self._bgr else "RGB"
        return f"resized to {spell(self.size[::-1])}, {order}, mean {mean}, std {std}"


def _tables(given: Input, grid: Grid | None, scaling: Scaling) -> Array:
    """For each channel, the input's value for each of a pixel's."""
    mean, std = (np.resize(np.float32(each), (3, 1)) for each in np.broadcast_arrays(*scaling))
    with np.errstate(all="ignore"):
        real: Array = (np.arange(256, dtype=np.float32) - mean) / std
        if grid and "int" in given.dtype:
            return grid.encode(real).astype(given.dtype)
        stored = real.astype(given.dtype)
    if not np.isfinite(stored).all() or ("int" in given.dtype and (stored != real).any()):
        raise ConvcheckError(
            f"input '{given.name}' is {given.dtype}, which cannot hold pixels scaled that way"
        )
    return stored


def decode(path: Path, size: tuple[int, int], grey: bool) -> Array:
    """Its pixels, upright and at that width and height: height by width by channel, 0 to 255."""
    from PIL import Image, ImageOps, UnidentifiedImageError

    file = io.BytesIO(_content(path))
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(file, "r", ["PNG", "JPEG"]) as x:
            _require_modest(*x.size)
            ImageOps.exif_transpose(x, in_place=True)
            resized = _eight_bit(x, "L" if grey else "RGB").resize(size, Image.Resampling.BILINEAR)
    except Image.DecompressionBombError:
        raise _too_many_pixels() from None
    except UnidentifiedImageError:
        raise ConvcheckError("not a PNG or JPEG image, or one whose start is damaged") from None
    except (ConvcheckError, MemoryError):
        raise
    except Exception as error:  # its decoders raise many kinds
        raise ConvcheckError(f"a damaged or truncated image: {one_line(error)}") from None
    return np.atleast_3d(np.asarray(resized))


def _content(path: Path) -> bytes:
    first_bytes(path)  # refuses an empty file and the like
    if path.stat().st_size > limits.IMAGE_BYTES:
        raise ConvcheckError(f"an image's file may have {limits.IMAGE_BYTES >> 20} MiB at most")
    content = path.read_bytes()
    if content.startswith(HEADS[0]):
        # Some versions of Pillow fill an animation's canvas as they open the file.
        for size in _PNG_SIZE.finditer(content):
            _require_modest(int.from_bytes(size[1]), int.from_bytes(size[2]))
    elif next(islice(_JPEG_SCAN.finditer(content), limits.IMAGE_SCANS, None), None):
        raise ConvcheckError(f"it has over {limits.IMAGE_SCANS} scans, and is not decoded")
    return content


def _require_modest(width: int, height: int) -> None:
    if width * height > limits.IMAGE_PIXELS:
        raise _too_many_pixels()
    if max(width, height) > limits.IMAGE_SIDE:
        raise ConvcheckError(f"it claims a side of over {limits.IMAGE_SIDE:,} pixels")


def _too_many_pixels() -> ConvcheckError:
    return ConvcheckError(f"it claims over {limits.IMAGE_PIXELS:,} pixels, and is not decoded")


def _eight_bit(image: Image, mode: str) -> Image:
    """Alpha is dropped, as torchvision's and OpenCV's loaders drop it."""
    from PIL.Image import fromarray

    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip at 255
        image = fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return image if image.mode == mode else image.convert(mode)
