"""Reads NDJSON as it arrives, in memory that does not grow with the input.

UTF-8 or UTF-16, byte order marks, any line ending and blank lines all give the same lines.
"""

import codecs
import io
import json
import select
from collections.abc import Iterator
from typing import TypeAlias, TypeVar

import msgspec

from mqops.brokers.queen import payloads
from mqops.support.errors import ValidationError

T = TypeVar("T")
# A line's number and UTF-8 bytes. None says that the input has paused: act on what has come.
Line: TypeAlias = tuple[int, bytes] | None

MAX_LINE_BYTES = 16 * 1024 * 1024

_CHUNK = 256 * 1024
_PAUSE = 0.05
_PADDING = b" \t\x1a"


def read_lines(stream: io.BufferedIOBase) -> Iterator[Line]:
    number, after_return = 0, False
    unfinished = bytearray()
    for chunk in filter(None, _utf8_chunks(stream)):
        if after_return:
            chunk = chunk.removeprefix(b"\n")
        after_return = chunk.endswith(b"\r")
        cut = max(chunk.rfind(b"\n"), chunk.rfind(b"\r")) + 1
        if cut:
            unfinished += chunk[:cut]
            for line in bytes(unfinished).splitlines():
                number += 1
                if len(line) > MAX_LINE_BYTES:
                    raise _too_long(number)
                # Files that were joined with `cat` each bring their own mark.
                if line := line.removeprefix(codecs.BOM_UTF8).strip(_PADDING):
                    yield number, line
            unfinished.clear()
        unfinished += chunk[cut:]
        if len(unfinished) > MAX_LINE_BYTES:
            raise _too_long(number + 1)
        if _has_paused(stream):
            yield None


def parse_line(text: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """Decodes one line. An error never quotes it, since it is somebody's data."""
    try:
        if not text.isascii():
            text.decode()
        return payloads.decode(decoder, text)
    except UnicodeDecodeError:
        raise ValidationError("the text is not UTF-8", suggestion="Save it as UTF-8.") from None
    except RecursionError:
        raise ValidationError("the JSON is nested too deeply") from None
    except msgspec.ValidationError as error:
        raise ValidationError(str(error).replace("`$.", "`")) from None
    except msgspec.DecodeError as error:
        raise ValidationError(
            f"not valid JSON ({str(error).removeprefix('JSON is malformed: ')})",
            suggestion="Each line holds one whole value. For indented JSON, pipe it through "
            "jq -c . first; for an array, through jq -c '.[]'.",
        ) from None


def at_line(number: int, error: Exception) -> ValidationError:
    return ValidationError(f"line {number}: {error}", suggestion=getattr(error, "suggestion", None))


def _utf8_chunks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """The input as UTF-8, with a line end after it."""
    chunk = stream.read1(_CHUNK)
    if len(chunk) == 1:
        chunk += stream.read1(_CHUNK)
    encoding = json.detect_encoding(chunk[:4] if len(chunk) > 3 else chunk[:2])
    decoder = None if encoding.startswith("utf-8") else codecs.getincrementaldecoder(encoding)
    # A lone surrogate becomes bytes that are not UTF-8, and is then reported with its line.
    decode = decoder("surrogatepass").decode if decoder else None
    try:
        while chunk:
            yield decode(chunk).encode("utf-8", "surrogatepass") if decode else chunk
            chunk = stream.read1(_CHUNK)
        if decode:
            decode(b"", True)
    except UnicodeDecodeError:
        raise ValidationError(f"the input starts as {encoding.upper()} but is damaged") from None
    yield b"\n"


def _has_paused(stream: io.BufferedIOBase) -> bool:
    try:
        return not stream.seekable() and not select.select([stream], [], [], _PAUSE)[0]
    except (OSError, ValueError):  # Windows cannot poll a pipe
        return True


def _too_long(number: int) -> ValidationError:
    return ValidationError(f"line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MiB")
