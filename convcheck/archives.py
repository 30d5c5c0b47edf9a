"""Opens the zip archives that .npz, .pt2 and .keras files are, and refuses a zip bomb."""

from __future__ import annotations

import zipfile
from pathlib import Path

from convcheck import limits
from convcheck.errors import ConvcheckError


def opened(path: Path) -> zipfile.ZipFile:
    """Read a member a block at a time, or by its stated size, which is all that is checked here."""
    archive = zipfile.ZipFile(path)
    try:
        _require_modest(archive.infolist(), path.stat().st_size)
    except ConvcheckError:
        archive.close()
        raise
    return archive


def member(archive: zipfile.ZipFile, name: str) -> bytes:
    """`ZipFile.read` would unpack it all before it cut that to the stated size."""
    with archive.open(name) as file:
        return file.read(archive.getinfo(name).file_size)


def _require_modest(members: list[zipfile.ZipInfo], length: int) -> None:
    # zipfile puts no bound on what one block of bzip2 or LZMA unpacks to.
    if any(x.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for x in members):
        raise ConvcheckError("damaged, or compressed by another method than deflate")
    if any(not 0 <= x.header_offset <= length - x.compress_size for x in members):
        raise ConvcheckError("truncated or damaged: it lists more than it holds")
    unpacked = sum(x.file_size for x in members)
    if unpacked > max(limits.ZIP_BYTES, limits.ZIP_RATIO * length):
        raise ConvcheckError(
            f"it unpacks to {unpacked >> 20:,} MiB, over {limits.ZIP_RATIO} times its size;"
            " if it is sound, save it without compression"
        )
