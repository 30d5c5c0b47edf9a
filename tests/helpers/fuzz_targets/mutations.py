"""Changes to a file that get past its checksums and its syntax, to the code behind them.

Each takes the bytes and a `random.Random`, and gives new bytes.
"""

import base64
import contextlib
import copy
import io
import json
import re
import struct
import warnings
import zipfile
import zlib

import numpy as np
from google.protobuf import json_format

from fuzz_targets import archives

NUMBERS = [0, 1, -1, 2, 3, 4, 7, -2, 255, 2**16, 2**31 - 1, -(2**31), 2**40, 2**63, 10**30]
REALS = [0.0, -1.0, 0.5, 1e-40, 3e38, -3e38, 1e300, float("inf"), float("nan")]
OTHERS = [None, True, "", "x", "a\nb", "\ud800", [], {}, [[]], [None]]
TYPES = "? u1 i1 >i2 i4 i8 u8 f2 >f4 f8 g c8 S2 U1 M8[s] V4 f4,f4".split()
NAMES = "x.npy x.raw y.bin y.txt .npy a/.raw npy/x.npy runtime/y.npy Result_1/y.raw".split()


def any_bytes(data, rng):
    data = bytearray(data)
    # Weights are most of a file and decide nothing, so the changes go where the structure is.
    places = [match.start() for match in re.finditer(rb"[\x00-\x7f](?=[\x00-\x7f]{5})", data)]
    for at in sorted(rng.choices(places or [0], k=rng.randint(1, 3)), reverse=True):
        byte = rng.choice([bytes([rng.randrange(256)]), bytes([rng.randrange(12)]), b"0", b"9"])
        data[at : at + 1] = byte if rng.random() < 0.8 else b""
    return bytes(data[: rng.randint(0, len(data))] if rng.random() < 0.05 else data)


def any_file(data, rng):
    """By its structure if its first bytes show one, and now and then as mere bytes."""
    for head, mutate in _BY_HEAD.items():
        if data.startswith(head):
            return by_structure(mutate, data, rng)
    return any_bytes(data, rng)


def by_structure(mutate, data, rng):
    if rng.random() < 0.85:
        # An earlier mutation may have broken the structure, and this one may not fit in it.
        with contextlib.suppress(Exception), warnings.catch_warnings(action="ignore"):
            return mutate(data, rng)
    return any_bytes(data, rng)


def archive(data, rng, mutate=any_file, favoured=""):
    """Most changes go to the members whose names end in `favoured`."""
    members = archives.unpacked(data)
    name = rng.choices(list(members), [30 if x.endswith(favoured) else 1 for x in members])[0]
    match rng.randrange(12):
        case 0:
            del members[name]
        case 1:
            members[rng.choice([*NAMES, *members])] = members[name]
        case 2:
            members[rng.choice(NAMES)] = members.pop(name)
        case _:
            members[name] = mutate(members[name], rng)
    methods = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
    return archives.packed(members, rng.choices(methods, [20, 4, 1, 1])[0])


def array(data, rng):
    if rng.random() < 0.75:
        return archives.npy(values(np.load(io.BytesIO(data)), rng))
    x, file = np.load(io.BytesIO(data)), io.BytesIO()
    header = tree(np.lib.format.header_data_from_array_1_0(x) | {"shape": [*x.shape]}, rng)
    np.lib.format.write_array_header_2_0(file, header | {"shape": tuple(header["shape"])})
    return file.getvalue() + x.tobytes()


def values(x, rng):
    def some_cells():
        y = x.copy()
        y.flat[rng.randrange(x.size) :: rng.choice([1, 2, x.size])] = rng.choice(REALS)
        return y

    axis = rng.randrange(x.ndim or 1)
    changes = [
        some_cells,
        lambda: x.astype(rng.choice(TYPES)),
        lambda: x * rng.choice(REALS + NUMBERS[:10]),
        lambda: np.full_like(x, rng.choice(REALS)),
        lambda: x.take(range(rng.randrange(x.shape[axis])), axis),
        lambda: np.concatenate([x, x], axis),
        lambda: x.take(0, axis),
        lambda: np.moveaxis(x, axis, -1),
        lambda: np.flip(x, axis),
        lambda: np.expand_dims(x, axis),
        lambda: np.asfortranarray(x),
        lambda: x.ravel(),
        lambda: x.flat[0],
    ]
    return rng.choice(changes)()


def png(data, rng):
    chunks, at = [], 8
    while at < len(data):
        (length,) = struct.unpack_from(">I", data, at)
        chunks.append((data[at + 4 : at + 8], data[at + 8 : at + 8 + length]))
        at += length + 12
    kind, content = chunks[at := rng.randrange(len(chunks))]
    if kind == b"IDAT" and rng.random() < 0.5:
        changed = zlib.compress(any_bytes(zlib.decompress(content), rng))
    else:
        changed = any_bytes(content, rng)
    other = rng.choice(b"IHDR PLTE tRNS acTL fcTL fdAT eXIf iCCP zTXt iTXt gAMA".split())
    chunks[at : at + 1] = rng.choices(
        [[(kind, changed)], [], [chunks[at], (other, changed)]], [6, 1, 2]
    )[0]
    return data[:8] + b"".join(
        struct.pack(">I", len(x)) + kind + x + struct.pack(">I", zlib.crc32(kind + x))
        for kind, x in chunks
    )


def json_text(data, rng):
    return json.dumps(tree(json.loads(data), rng)).encode()


def message(kind, data, rng):
    """A protobuf message of that class."""
    changed = tree(json_format.MessageToDict(kind.FromString(data)), rng)
    return json_format.ParseDict(changed, kind()).SerializeToString()


def tree(root, rng):
    """Changes one place among nested lists, dicts and objects."""
    places = list(_places(root))
    holder, key = rng.choice(places)
    old, roll = holder[key], rng.random()
    if roll < 0.1:
        del holder[key]
    elif roll < 0.15 and isinstance(holder, list):
        holder.insert(key, copy.deepcopy(old))
    elif roll < 0.25:
        holder[key] = copy.deepcopy(rng.choice(OTHERS + NUMBERS))
    elif roll < 0.6 or (new := _like(old, rng)) is None:
        alike = [a[b] for a, b in places if type(a[b]) is type(old) and (b == key or roll < 0.35)]
        holder[key] = copy.deepcopy(rng.choice(alike))
    else:
        holder[key] = new
    return root


def _places(x):
    x = getattr(x, "__dict__", x)
    for key in x if isinstance(x, dict) else range(len(x)) if isinstance(x, list) else ():
        if x[key] is not None:
            yield x, key
            yield from _places(x[key])


def _like(old, rng):
    """Another value of its type, if that is a plain one."""
    match old:
        case bool():
            return not old
        case int():
            return rng.choice([rng.choice(NUMBERS), old + 1, old - 1, rng.randrange(160)])
        case float():
            return rng.choice(REALS)
        case str() if re.fullmatch(r"-?\d+", old):  # how protobuf spells an int64
            return str(_like(int(old), rng))
        case str() if old.startswith("k05VTVBZ"):  # a .npy file in base64
            return base64.b64encode(any_file(base64.b64decode(old), rng)).decode()
        case str():
            return any_file(old.encode(), rng).decode(errors="replace")
        case bytes():
            return any_bytes(old, rng)
    return None


_BY_HEAD = {b"PK": archive, b"\x93NUMPY": array, b"\x89PNG": png, (b"{", b"["): json_text}
