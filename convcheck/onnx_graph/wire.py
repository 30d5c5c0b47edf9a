"""Walks a protobuf file without reading its bulk, which stays on disk under its offset."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

from google.protobuf.message import DecodeError

BULK = 4096  # bytes; anything smaller is simply read
_DEEPEST = 100  # protobuf's own limit
_MOST_FIELDS = 64  # a tensor with more stores its numbers one by one
_LONGEST_VARINT = 10  # bytes, for 64 bits
_LONGEST_VARINT32 = 5  # for a tag or a length
_VARINT, _FIXED64, _WITH_LENGTH, _FIXED32 = 0, 1, 2, 5  # protobuf's wire types


class Span(NamedTuple):
    """A range of bytes in a file."""

    start: int
    end: int

    @property
    def length(self) -> int:
        return self.end - self.start


class Field(NamedTuple):
    """Where one field of a message lies in a file."""

    number: int
    start: int
    tag: bytes
    payload: Span  # empty unless the field has a length


class Truncated(DecodeError):
    """A field is longer than what contains it."""


@dataclass
class Layout:
    """The fields of a message that can hold bulk, by number."""

    messages: dict[int, Layout] = field(default_factory=dict)
    tensors: dict[int, Callable[[BinaryIO, Span], bytes]] = field(default_factory=dict)


def read(file: BinaryIO, span: Span) -> bytes:
    file.seek(span.start)
    return file.read(span.length)


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The integer that starts at an offset, and the offset after it."""
    value = 0
    for shift, byte in enumerate(data[at : at + _LONGEST_VARINT]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value, at + shift + 1
    raise Truncated


def _as_varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, value.bit_length() or 1, 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def header(number: int, length: int) -> bytes:
    """What stands before a field's payload."""
    return _as_varint(number << 3 | _WITH_LENGTH) + _as_varint(length)


def fields(file: BinaryIO, span: Span) -> Iterator[Field]:
    """The fields of the message in a span, without their payloads being read."""
    at = span.start
    while at < span.end:
        file.seek(at)
        head = file.read(2 * _LONGEST_VARINT)
        tag, after_tag = _varint(head, 0)
        number, wire_type, length = tag >> 3, tag & 7, 0
        if wire_type == _WITH_LENGTH:
            length, used = _varint(head, after_tag)
        elif wire_type == _VARINT:
            _, used = _varint(head, after_tag)
        elif wire_type in (_FIXED64, _FIXED32):
            used = after_tag + (8 if wire_type == _FIXED64 else 4)
        else:
            raise DecodeError("not a protobuf field")
        overlong = wire_type == _WITH_LENGTH and used - after_tag > _LONGEST_VARINT32
        if number == 0 or after_tag > _LONGEST_VARINT32 or overlong:
            raise DecodeError("not a protobuf field")
        if at + used + length > span.end:
            raise Truncated
        payload = Span(at + used, at + used + length)
        yield Field(number=number, start=at, tag=head[:after_tag], payload=payload)
        at += used + length


def without_bulk(file: BinaryIO, span: Span, layout: Layout, depth: int = 0) -> bytes:
    """The message, with each large tensor replaced by what its handler returns."""
    if depth > _DEEPEST:
        raise DecodeError("nested too deeply")
    parts, copied = [], span.start
    for number, start, tag, payload in fields(file, span):
        if payload.end - payload.start < BULK:
            continue
        if number in layout.messages:
            inner = without_bulk(file, payload, layout.messages[number], depth + 1)
        elif number in layout.tensors:
            inner = layout.tensors[number](file, payload)
        else:
            continue
        parts += [read(file, Span(copied, start)), tag, _as_varint(len(inner)), inner]
        copied = payload.end
    return b"".join([*parts, read(file, Span(copied, span.end))])


def split_bulk(file: BinaryIO, span: Span, numbers: tuple[int, ...]) -> tuple[bytes, Field] | None:
    """A tensor's other fields and its one large data field, if that is how it is stored."""
    found = None
    for count, candidate in enumerate(fields(file, span)):
        if count > _MOST_FIELDS or (found and candidate.number in numbers):
            return None
        if candidate.number in numbers:
            found = candidate
    if found is None or found.payload.length < BULK // 2:
        return None
    rest = read(file, Span(span.start, found.start)) + read(file, Span(found.payload.end, span.end))
    return rest, found
