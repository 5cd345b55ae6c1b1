"""As much of the Protobuf wire format as Pulsar's commands use. No I/O."""

from collections.abc import Mapping, Sequence

from mqops.brokers.framed import MalformedError
from mqops.support.varints import encode_varint

FieldValues = Mapping[int, int | str | bytes | Sequence[bytes] | None]
_VARINT, _FIXED64, _BYTES, _FIXED32 = 0, 1, 2, 5
_UINT64 = (1 << 64) - 1


def encode(fields: FieldValues) -> bytes:
    """Encodes fields by their numbers. None leaves a field out, and a sequence repeats it."""
    out = bytearray()
    for number, given in fields.items():
        if given is None:
            continue
        for value in [given] if isinstance(given, int | str | bytes) else given:
            if isinstance(value, int):
                out += encode_varint(number << 3 | _VARINT) + encode_varint(value & _UINT64)
            else:
                data = value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value
                out += encode_varint(number << 3 | _BYTES) + encode_varint(len(data)) + data
    return bytes(out)


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while at < len(data) and shift < 70:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value & _UINT64, at
        shift += 7
    raise MalformedError("a Protobuf number does not end")


class ProtoFields:
    """A decoded message. Nested ones are decoded only when asked for, so depth costs nothing."""

    __slots__ = ("_blobs", "_numbers")

    def __init__(self, data: bytes) -> None:
        self._numbers: dict[int, int] = {}
        self._blobs: dict[int, list[bytes]] = {}
        at, end = 0, len(data)
        while at < end:
            tag, at = _read_varint(data, at)
            kind = tag & 7
            if kind == _VARINT:
                self._numbers[tag >> 3], at = _read_varint(data, at)
            elif kind == _BYTES:
                size, at = _read_varint(data, at)
                self._blobs.setdefault(tag >> 3, []).append(data[at : at + size])
                at += size
            elif kind in (_FIXED64, _FIXED32):
                at += 8 if kind == _FIXED64 else 4
            else:
                raise MalformedError(f"Protobuf has no wire type {kind}")
        if at > end:
            raise MalformedError("a Protobuf field is cut short")

    def __contains__(self, number: int) -> bool:
        return number in self._numbers or number in self._blobs

    def number(self, number: int, default: int = 0) -> int:
        """A varint, read as signed because Pulsar writes -1 into unsigned fields too."""
        value = self._numbers.get(number, default)
        return value - (1 << 64) if value >= 1 << 63 else value

    def blobs(self, number: int) -> list[bytes]:
        return self._blobs.get(number, [])

    def blob(self, number: int) -> bytes | None:
        found = self._blobs.get(number)
        return found[-1] if found else None

    def text(self, number: int) -> str:
        return (self.blob(number) or b"").decode("utf-8", "surrogateescape")

    def nested(self, number: int) -> "ProtoFields":
        return ProtoFields(self.blob(number) or b"")
