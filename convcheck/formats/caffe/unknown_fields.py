"""Finds the fields of a prototxt that protobuf's parser skips without a word."""

from __future__ import annotations

import re
from collections import defaultdict
from difflib import get_close_matches
from functools import lru_cache

from convcheck.formats.caffe import schema
from convcheck.formats.caffe.net import UnknownField

_TOKEN = re.compile(
    r"""\#.* | "(?:[^"\\\n]|\\.)*+" | '(?:[^'\\\n]|\\.)*+'
    | (?P<field> \b[A-Za-z_]\w*+ | \[[\w./]++\] ) (?= (?:\s|\#.*+)*+ [:{<] )
    | (?P<open> [{<] ) | (?P<close> [}>] )""",
    re.VERBOSE,
)
_LAYER_FIELDS = ("layer", "layers")
_LIKENESS = 0.72  # takes `strid` for `stride`, but not a fork's `hole` for `pool`


def unknown_fields(text: str) -> dict[int | None, list[UnknownField]]:
    """By the position of their layer in the file, or None outside the layers.

    The text must be one that protobuf has parsed.
    """
    found: dict[int | None, list[UnknownField]] = defaultdict(list)
    blocks: list[str] = []
    messages: list[str | None] = ["Net"]  # None inside a block whose content is not read
    name, position, line, counted = "", -1, 1, 0
    for token in _TOKEN.finditer(text):
        message = messages[-1]
        if token["open"]:
            if not blocks and name in _LAYER_FIELDS:
                position += 1
            blocks.append(name)
            messages.append(message and schema.fields_of(message).get(name))
        elif token["close"] and blocks:
            name = blocks.pop()  # in a list of blocks, the next has the same name
            messages.pop()
        elif token["field"]:
            name = token["field"]
            if message is None or name in schema.fields_of(message):
                continue
            line, counted = line + text.count("\n", counted, token.start()), token.start()
            in_layer = bool(blocks) and blocks[0] in _LAYER_FIELDS
            found[position if in_layer else None].append(
                UnknownField(
                    blocks=tuple(blocks[1:] if in_layer else blocks),
                    name=name,
                    line=line,
                    nearest=_nearest(name, message),
                )
            )
    return found


@lru_cache(maxsize=1024)  # a fork repeats the same few fields in every layer
def _nearest(name: str, message: str) -> str | None:
    """The message's field that `name` may be a slip for."""
    return next(iter(get_close_matches(name, schema.fields_of(message), 1, _LIKENESS)), None)
