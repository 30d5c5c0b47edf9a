"""Dumps and data that ask for too much are refused before the memory is spent."""

import io
import os
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
from fuzz_targets.archives import npy, npz, packed
from fuzz_targets.dumps import MODEL, X, polygraphy_seeds
from photos import photo
from PIL import Image

import convcheck
from convcheck import ConvcheckError, limits
from convcheck.running import data_files, images

MIB = 2**20


def as_dump(path):
    convcheck.diff(MODEL, path, data={"x": X})


def as_data(path):
    data_files.load(path)


def as_image(path):
    return images.decode(path, (4, 4), grey=False)


either_use = pytest.mark.parametrize("use", [as_dump, as_data])


def assert_refused(use, path, words, content=None):
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(ConvcheckError, match=words):
        use(path)  # which also imports all that is needed
    tracemalloc.start()
    try:
        with pytest.raises(ConvcheckError):
            use(path)
        assert tracemalloc.get_traced_memory()[1] < 2 * MIB
    finally:
        tracemalloc.stop()


def with_header(text, version=b"\x02\0"):
    return b"\x93NUMPY" + version + struct.pack("<I", len(text)) + text.encode()


def claiming(shape):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}")


@either_use
def test_a_zip_bomb(use, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ZIP_BYTES", 4 * MIB)
    bomb = npz(dict.fromkeys("xy", np.zeros(3 * MIB, "B")), zipfile.ZIP_DEFLATED)
    assert_refused(use, tmp_path / "a.npz", "over 100 times its size", bomb)


@either_use
@pytest.mark.parametrize("method", [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_compression_that_cannot_be_bounded(use, method, tmp_path):
    assert_refused(use, tmp_path / "a.npz", "another method", npz({"x": X}, method))


@either_use
@pytest.mark.parametrize(
    ("content", "words"),
    [
        (claiming((2**20, 2**20)), "has 0 of its 4,398,046,511,104 bytes"),
        (claiming((-1, -1)), "damaged|truncated"),
        (with_header(" " * 3 * MIB), "damaged|truncated"),
    ],
    ids=["huge", "negative", "long"],
)
def test_a_header_that_lies(use, content, words, tmp_path):
    assert_refused(use, tmp_path / "a.npy", words, content)
    assert_refused(use, tmp_path / "a.npz", words, packed({"x.npy": content}, zipfile.ZIP_DEFLATED))


@either_use
def test_a_header_that_is_too_deep_to_parse(use, tmp_path):
    (tmp_path / "a.npy").write_bytes(with_header("-" * 4000 + "1"))
    with pytest.raises(ConvcheckError, match=r"damaged|truncated"):
        use(tmp_path / "a.npy")


@pytest.mark.parametrize(
    ("limit", "most", "words"),
    [
        ("DUMP_TENSORS", 2, "more than 2 tensors"),
        ("DUMP_FILES", 2, "more than 2 files"),
        ("DUMP_TENSOR_BYTES", 399, "a tensor may have"),
        ("DUMP_BYTES", 1000, "its tensors come to over"),
    ],
)
def test_tensors_are_counted_as_float32(limit, most, words, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, most)
    for name in "abc":
        np.save(tmp_path / name, np.ones(100, "B"))
    assert_refused(as_dump, tmp_path, words)


@pytest.mark.parametrize(
    ("limit", "most", "words"),
    [("DUMP_TEXT_BYTES", 500, "of text; save it"), ("DUMP_LINE_BYTES", 100, "a line has over")],
)
def test_text(limit, most, words, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, most)
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text("1 " * 100)
    assert_refused(as_dump, tmp_path, words)


@pytest.mark.parametrize(
    ("limit", "words"), [("DUMP_TEXT_BYTES", "of text"), ("DUMP_JSON_VALUES", "values of JSON")]
)
def test_json(limit, words, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, limit, 10)
    assert_refused(as_dump, tmp_path / "a.json", words, *polygraphy_seeds(tmp_path))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@either_use
def test_a_pipe_is_never_opened(use, tmp_path):
    for name in ("a.json", "a.npz", "a.npy"):
        os.mkfifo(tmp_path / name)
        assert_refused(use, tmp_path / name, "not a regular file")
    assert_refused(use, tmp_path, "not a regular file")


@either_use
def test_links_that_go_in_a_circle(use, tmp_path):
    (tmp_path / "again").symlink_to(tmp_path)
    (tmp_path / "a.npy").symlink_to("a.npy")
    assert_refused(use, tmp_path, r"a\.npy: no such file")


def test_too_many_files_or_arrays_of_data(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DATA_FILES", 1)
    monkeypatch.setattr(limits, "DATA_ARRAYS", 1)
    assert_refused(as_data, tmp_path / "a.npz", "holds 2 arrays", npz({"a": X, "b": X}))
    assert_refused(as_data, tmp_path / "b.npz", "holds 0 arrays", npz({}))
    assert_refused(as_data, tmp_path, "more than 1 files")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_a_large_npz_stays_on_disk(save, order, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAPPED_BYTES", X.nbytes)
    save(path := tmp_path / "a.npz", small=[1], x=np.asarray(X, order=order))
    found = data_files.arrays_in(path)["x"]
    assert isinstance(found, np.memmap)
    assert np.array_equal(found, X)


def test_a_mapped_array_still_has_its_checksum_verified(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAPPED_BYTES", 1)
    x = np.arange(5000, dtype="f")
    spoilt = npz({"x": x}).replace(npy(x)[-8:], bytes(8))
    (tmp_path / "a.npz").write_bytes(spoilt)
    with pytest.raises(ConvcheckError, match="truncated"):
        as_data(tmp_path / "a.npz")


def encoded(format, **options):
    photo(0).save(file := io.BytesIO(), format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("size", "words"), [((20_000, 20_000), "claims over"), ((1, 2**26), "a side of over")]
)
def test_a_png_that_claims_a_huge_size(size, words, tmp_path):
    good, header = encoded("PNG"), b"IHDR" + struct.pack(">IIBBBBB", *size, 8, 2, 0, 0, 0)
    content = good[:12] + header + struct.pack(">I", zlib.crc32(header)) + good[33:]
    assert_refused(as_image, tmp_path / "a.png", words, content)


def test_a_jpeg_that_claims_too_much(tmp_path, monkeypatch):
    good, path = encoded("JPEG", progressive=True), tmp_path / "a.jpg"
    huge = good.replace(struct.pack(">BHH", 8, 30, 40), struct.pack(">BHH", 8, 12_000, 12_000))
    assert_refused(as_image, path, "claims over", huge)
    scans = good[:-2] + good[good.rindex(b"\xff\xda") : -2] * limits.IMAGE_SCANS + good[-2:]
    assert_refused(as_image, path, "over 100 scans", scans)
    assert_refused(as_image, path, "truncated", good[: len(good) // 2])
    monkeypatch.setattr(limits, "IMAGE_BYTES", 100)
    assert_refused(as_image, path, "file may have", good)


def test_an_animation_gives_its_first_frame(tmp_path):
    frames = {"save_all": True, "append_images": [photo(1)]}
    (tmp_path / "a.png").write_bytes(encoded("PNG", **frames))
    first = photo(0).resize((4, 4), Image.Resampling.BILINEAR)
    assert np.array_equal(as_image(tmp_path / "a.png"), first)
