"""Images become a model's input, and files that are not what they seem get one line."""

import struct
import zlib

import numpy as np
import pytest
from photos import MEAN, STD, classifier, photo, write_photos
from PIL import Image

from convcheck.layers import Input
from convcheck.running import data_files
from convcheck.running.images import Preprocessing, stated_scaling
from convcheck.running.quantisation import Grid
from convcheck.running.user_data import Fed, UserData


def fed(path, shape, dtype="float32", grid=None, mean=None, std=None, bgr=False):
    given = Input("x", shape, dtype)
    scaling = stated_scaling(given, grid)
    model = Fed([given], {}, lambda: {"x": shape}, lambda _: grid, lambda _: scaling)
    return UserData(data_files.load(path), Preprocessing.of(mean, std, bgr)).fit(model).first["x"]


@pytest.fixture
def picture(tmp_path):
    photo(0).save(tmp_path / "a.png")
    return tmp_path / "a.png", np.asarray(photo(0).resize((8, 6), Image.Resampling.BILINEAR))


def test_the_mean_is_red_first_whatever_the_order(picture):
    path, pixels = picture
    wanted = ((pixels - MEAN) / STD)[None]
    assert np.allclose(fed(path, (1, 6, 8, 3), mean=MEAN, std=STD), wanted)
    got = fed(path, (1, 3, 6, 8), mean="124,116,104", std=STD, bgr=True)
    assert np.allclose(got, wanted[..., ::-1].transpose(0, 3, 1, 2))


def test_the_default_follows_the_inputs_type(picture):
    path, pixels = picture
    assert np.allclose(fed(path, (6, 8, 3)), pixels / 255)
    assert np.allclose(fed(path, (6, 8, 3), mean=100), pixels - 100.0)
    assert np.array_equal(fed(path, (6, 8, 3), "uint8"), pixels)
    codes = fed(path, (6, 8, 3), "int8", Grid(0.02, -14, "int8"))
    assert np.array_equal(codes, pixels.astype(int) - 128)


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "CMYK", "I;16", "1"])
@pytest.mark.parametrize("channels", [1, 3])
def test_every_mode_gives_the_same_grey(tmp_path, mode, channels):
    level, path = 255 if mode == "1" else 102, tmp_path / ("a.jpg" if mode == "CMYK" else "a.png")
    image = Image.new("RGB", (9, 9), (level,) * 3)
    deep = Image.fromarray(np.full((9, 9), 257 * level, np.uint16))
    (deep if mode == "I;16" else image.convert(mode)).save(path)
    assert np.allclose(fed(path, (1, channels, 5, 5), std=1), level, atol=1)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x112] = 6
    photo(0).rotate(90, expand=True).save(tmp_path / "a.jpg", exif=exif, quality=98, subsampling=0)
    assert np.abs(fed(tmp_path / "a.jpg", (30, 40, 3), std=1) - photo(0)).mean() < 2


def test_a_folder_as_users_have_it(cli, save, tmp_path):
    folder = tmp_path / "val"
    write_photos(folder / "cat", 2, "JPEG")
    write_photos(folder / "dog", 3, "PNG")
    write_photos(folder / ".thumbnails", 1)
    for stray in (".DS_Store", "labels.txt", "cat/._000.JPEG"):
        (folder / stray).write_text("stray")
    (folder / "dog/loop").symlink_to(folder)
    path = save(classifier())
    assert cli("diff", path, path, "--data", folder, "--format", "json").json["samples"] == 5
    for command in (["diff", path, path], ["check", path]):
        assert cli(*command, "--data", f"x={folder}", "-o", folder / "labels.txt").code == 2
    assert (folder / "labels.txt").read_text() == "stray"


def bomb(good):
    header = b"IHDR" + struct.pack(">IIBBBBB", 12_000, 12_000, 8, 2, 0, 0, 0)
    return good[:12] + header + struct.pack(">I", zlib.crc32(header)) + good[33:]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda good: b"", "empty"),
        (lambda good: good[: len(good) // 2], "truncated"),
        (lambda good: b"<html>Not found</html>", "not a PNG or JPEG"),
        (bomb, "pixels"),
    ],
)
@pytest.mark.parametrize("command", ["diff", "check"])
def test_a_bad_image_gets_one_line(cli, save, tmp_path, spoil, words, command):
    bad = write_photos(tmp_path / "val", 4) / "002.png"
    bad.write_bytes(spoil(bad.read_bytes()))
    paths = [save(classifier())] * (2 if command == "diff" else 1)
    result = cli(command, *paths, "--data", bad.parent)
    (line,) = result.err.splitlines()
    assert result.code == 2
    assert str(bad) in line
    assert words in line


@pytest.mark.parametrize("content", [b"", b"\x93NUMPY\x01", None, "other size", "png"])
def test_a_bad_array_gets_one_line(cli, save, tmp_path, content):
    folder = tmp_path / "val"
    folder.mkdir()
    for name in "abc":
        np.save(folder / name, np.ones((3, 16, 16), "f").cumsum(1))
    bad = folder / ("b.png" if content == "png" else "b.npy")
    if content == "other size":
        np.save(bad, np.ones((16, 16, 3), "f"))
    else:
        bad.write_bytes(
            content if isinstance(content, bytes) else (folder / "a.npy").read_bytes()[:200]
        )
    result = cli("diff", *[save(classifier())] * 2, "--data", folder)
    (line,) = result.err.splitlines()
    assert result.code == 2
    assert bad.name in line


@pytest.mark.parametrize("options", [["--mean", "1,2"], ["--std", "0"], ["--mean", "red"]])
def test_bad_preprocessing_is_refused(cli, save, picture, options):
    result = cli("diff", *[save(classifier())] * 2, "--data", picture[0], *options)
    assert result.code == 2
    assert options[0] in result.err
