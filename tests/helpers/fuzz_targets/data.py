"""The files that --data takes."""

import io
import zipfile

import numpy as np
from models import model, normal, window
from photos import photo
from PIL import Image

from fuzz_targets import archives
from fuzz_targets.target import Target, check, diff, either_way

MODEL = model([window("MaxPool", "x", "y", 3, 2, 1)], ["n", 3, 4, 4])


def image(data, folder):
    (folder / "a.png").write_bytes(data)
    diff(MODEL, MODEL, data=folder / "a.png")


def image_seeds(_):
    def saved(mode, format, **options):
        picture = photo(0, (12, 9))
        deep = Image.fromarray(np.asarray(picture, np.uint16)[..., 0] * 257)
        picture = deep if mode == "I;16" else picture.convert(mode)
        picture.save(file := io.BytesIO(), format, **options)
        return file.getvalue()

    exif = Image.Exif()
    exif[0x112] = 6  # on its side
    frames = {"save_all": True, "append_images": [photo(1, (12, 9))]}
    return [
        saved("RGBA", "PNG", exif=exif, icc_profile=b"profile"),
        saved("P", "PNG", transparency=1),
        saved("I;16", "PNG"),
        saved("RGB", "PNG", **frames),
        saved("RGB", "JPEG", exif=exif),
        saved("CMYK", "JPEG", progressive=True),
        saved("RGB", "MPO", **frames),
    ]


def arrays(data, folder):
    """As one file, or as a folder's."""
    (folder / "val").mkdir(exist_ok=True)
    (path := folder / "val/a.npz").write_bytes(data)
    path = path.parent if len(data) % 3 == 0 else path
    if either_way(data):
        diff(MODEL, MODEL, data=path)
    else:
        check(MODEL, static=False, data=path)


def array_seeds(_):
    return [
        archives.npy(normal(3, 4, 4)),
        archives.npy(normal(10, 3, 4, 4)),
        archives.npz({"x": normal(2, 3, 4, 4)}),
        archives.npz({"arr_0": normal(10, 3, 4, 4, dtype="f2")}, zipfile.ZIP_DEFLATED),
    ]


TARGETS = [Target(image, image_seeds, rounds=40), Target(arrays, array_seeds, rounds=40)]
