"""Converts Avro's logical types. A value that its type cannot show exactly stays as stored."""

import struct
import uuid
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from mqops.support.times import EPOCH

_LOCAL_EPOCH = EPOCH.replace(tzinfo=None)
_MAX_DECIMAL_BYTES = _MAX_SCALE = 1 << 14

Declared = Mapping[str, Any]


def convert_logical(value: object, declared: Declared) -> object:
    convert = _CONVERSIONS.get((declared["type"], str(declared.get("logicalType"))))
    try:
        return convert(value, declared) if convert else value
    except (ValueError, OverflowError, struct.error):
        return value


def _decimal(data: bytes, declared: Declared) -> str:
    """A decimal with every digit, whatever precision the schema declares."""
    scale = int(str(declared.get("scale", 0)))
    if not 0 < len(data) <= _MAX_DECIMAL_BYTES or abs(scale) > _MAX_SCALE:
        raise ValueError
    sign, digits, _ = Decimal(int.from_bytes(data, signed=True)).as_tuple()
    return f"{Decimal((sign, digits, -scale)):f}"


def _time(since_midnight: timedelta) -> time:
    if since_midnight.days:
        raise ValueError
    return (EPOCH + since_midnight).time()


def _duration(data: bytes, _: Declared) -> str:
    """An ISO 8601 duration. Months stay months: they have no fixed length."""
    months, days, milliseconds = struct.unpack("<III", data)
    return f"P{months}M{days}DT{milliseconds // 1000}.{milliseconds % 1000:03}S"


_CONVERSIONS: dict[tuple[str, str], Callable[[Any, Declared], object]] = {
    ("bytes", "decimal"): _decimal,
    ("fixed", "decimal"): _decimal,
    ("fixed", "duration"): _duration,
    ("fixed", "uuid"): lambda data, _: uuid.UUID(bytes=data),
    ("int", "date"): lambda n, _: date(1970, 1, 1) + timedelta(days=n),
    ("int", "time-millis"): lambda n, _: _time(timedelta(milliseconds=n)),
    ("long", "time-micros"): lambda n, _: _time(timedelta(microseconds=n)),
    ("long", "timestamp-millis"): lambda n, _: EPOCH + timedelta(milliseconds=n),
    ("long", "timestamp-micros"): lambda n, _: EPOCH + timedelta(microseconds=n),
    ("long", "local-timestamp-millis"): lambda n, _: _LOCAL_EPOCH + timedelta(milliseconds=n),
    ("long", "local-timestamp-micros"): lambda n, _: _LOCAL_EPOCH + timedelta(microseconds=n),
}
