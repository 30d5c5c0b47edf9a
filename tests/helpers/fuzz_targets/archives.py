"""Several files as the bytes of one zip archive, which is what a fuzzer can keep and mutate."""

import contextlib
import io
import shutil
import zipfile

import numpy as np


def packed(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)
    return file.getvalue()


def unpacked(data):
    """Nothing, if it is damaged."""
    with contextlib.suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {name: archive.read(name) for name in archive.namelist() if name}
    return {}


def of_folder(folder):
    files = (x for x in sorted(folder.rglob("*")) if x.is_file())
    return packed({x.relative_to(folder).as_posix(): x.read_bytes() for x in files})


def as_folder(data, folder):
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    # `extractall` keeps every name inside the folder.
    with contextlib.suppress(Exception), zipfile.ZipFile(io.BytesIO(data)) as archive:
        archive.extractall(folder)
    return folder


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def npz(arrays, method=zipfile.ZIP_STORED):
    return packed({f"{name}.npy": npy(x) for name, x in arrays.items()}, method)
