"""The export file: JSON Lines, with a header first and a count and a hash last.

Keys, bodies and header values are base64 or null, so nothing is lost or reinterpreted.
"""

import hashlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import msgspec
from msgspec import Struct

from mqops.brokers.model import Attributes, Message, PartitionId
from mqops.governance.plans import Instant
from mqops.support import files
from mqops.support.errors import ValidationError
from mqops.support.formats import FileFormat

FORMAT = FileFormat("mqgov-messages", 2)
MAX_LINE_LENGTH = 256 * 1024 * 1024


class ArchiveHeader(Struct, frozen=True):
    topic: str
    backend: str
    partitions: int | None
    created: Instant


class _MessageHeader(Struct, frozen=True, omit_defaults=True, rename="camel"):
    name: str
    value: bytes | None
    # Only for a name that is not UTF-8.
    name_base64: bytes | None = None


class _Entry(Struct, frozen=True, tag="message", omit_defaults=True, forbid_unknown_fields=True):
    key: bytes | None
    body: bytes | None
    headers: tuple[_MessageHeader, ...] = ()
    partition: PartitionId | None = None
    offset: int | None = None
    timestamp: Instant | None = None
    subject: str | None = None
    # Since version 2.
    attributes: Attributes | None = None


class _Trailer(Struct, frozen=True, tag="end"):
    count: int
    sha256: str


@dataclass(frozen=True)
class ArchiveSummary:
    header: ArchiveHeader
    count: int
    sha256: str


_decode = msgspec.json.Decoder(_Entry | _Trailer).decode


def _pack(name: str, value: bytes | None) -> _MessageHeader:
    raw = name.encode("utf-8", "surrogateescape")
    readable = raw.decode("utf-8", "replace")
    return _MessageHeader(readable, value, None if readable == name else raw)


def _unpack(header: _MessageHeader) -> tuple[str, bytes | None]:
    raw = header.name_base64
    return header.name if raw is None else raw.decode("utf-8", "surrogateescape"), header.value


def write_archive(path: Path, header: ArchiveHeader, messages: Iterable[Message]) -> ArchiveSummary:
    """Writes a new file, which appears whole and synced or not at all."""
    digest, count = hashlib.sha256(), 0
    with files.atomic_writer(path, replace=False) as stream:
        stream.write(FORMAT.encode(header))
        for m in messages:
            headers = tuple(_pack(*pair) for pair in m.headers)
            place = m.partition, m.offset, m.timestamp
            entry = _Entry(m.key, m.body, headers, *place, m.subject, m.attributes)
            line = msgspec.json.encode(entry)
            digest.update(line)
            stream.write(line + b"\n")
            count += 1
        stream.write(msgspec.json.encode(_Trailer(count, digest.hexdigest())) + b"\n")
    return ArchiveSummary(header, count, digest.hexdigest())


class ArchiveReader:
    """Reads an export. Iterating checks each line, and at the end the count and the hash."""

    def __init__(self, path: Path, copy: IO[bytes] | None = None) -> None:
        self._path = path
        self._copy = copy
        lines = self._lines()
        self.header = FORMAT.decode(next(lines, (1, ""))[1], ArchiveHeader, str(path))
        self.contents = ArchiveSummary(self.header, 0, "")

    @contextmanager
    def frozen(self, directory: Path) -> Iterator["ArchiveReader"]:
        """A reader of a nameless copy, which no one can change between checking and sending."""
        with tempfile.TemporaryFile(dir=directory) as copy:
            with files.io_errors(f"copy {self._path}"), self._path.open("rb") as original:
                shutil.copyfileobj(original, copy)
                copy.flush()
            yield ArchiveReader(self._path, copy)

    def verify(self) -> ArchiveSummary:
        for _ in self:
            pass
        return self.contents

    def __iter__(self) -> Iterator[Message]:
        digest, count, trailer = hashlib.sha256(), 0, None
        lines = self._lines()
        next(lines, None)
        for number, line in lines:
            try:
                entry = _decode(line)
            except (msgspec.DecodeError, ValueError) as error:
                raise self._damaged(f"line {number} is cut short or malformed: {error}") from None
            if trailer is not None:
                raise self._damaged(f"line {number} follows the end record")
            if isinstance(entry, _Trailer):
                trailer = entry
                continue
            digest.update(line.encode())
            count += 1
            headers = tuple(map(_unpack, entry.headers))
            place = entry.partition, entry.offset, entry.timestamp
            yield Message(
                entry.key, entry.body, headers, *place, entry.subject, attributes=entry.attributes
            )
        if trailer is None:
            raise self._damaged(f"it is cut short: no end record follows its {count:,} messages")
        if trailer != _Trailer(count, digest.hexdigest()):
            raise self._damaged("its messages do not match the count and hash in its end record")
        self.contents = ArchiveSummary(self.header, count, trailer.sha256)

    def _open(self) -> io.BufferedReader:
        if self._copy is None:
            return self._path.open("rb")
        os.lseek(self._copy.fileno(), 0, os.SEEK_SET)
        return open(self._copy.fileno(), "rb", closefd=False)

    def _lines(self) -> Iterator[tuple[int, str]]:
        with files.io_errors(f"read {self._path}"), self._open() as raw:
            encoding = json.detect_encoding(raw.peek(4)[:4])
            text = io.TextIOWrapper(raw, encoding, errors="replace")
            for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_LENGTH), ""), 1):
                if stripped := line.strip(" \t\n\x1a"):
                    yield number, stripped

    def _damaged(self, cause: str) -> ValidationError:
        return FORMAT.damaged(str(self._path), cause)
