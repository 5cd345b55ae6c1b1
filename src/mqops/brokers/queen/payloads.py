r"""Decodes JSON whose payloads may hold half of a surrogate pair, such as "\ud83d".

JavaScript writes that for a string that was cut inside an emoji. It is valid JSON and the broker
stores it, but msgspec refuses it, so one such message would block its partition for us.
"""

import re
import uuid
from typing import TypeVar, cast

import msgspec

T = TypeVar("T")

_ESCAPES = re.compile(
    rb"\\\\"  # an escaped backslash, after which "ud83d" is plain text
    rb"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"  # a whole pair
    rb"|\\u([dD][89a-fA-F][0-9a-fA-F]{2})"
)


def decode(decoder: msgspec.json.Decoder[T], text: bytes | msgspec.Raw) -> T:
    """A `Raw` part keeps such an escape as it was written. Anywhere else it is still an error."""
    try:
        return decoder.decode(text)
    except msgspec.DecodeError as error:
        mask = uuid.uuid4().hex.encode()
        masked = _ESCAPES.sub(lambda found: mask + found[1] if found[1] else found[0], bytes(text))
        if mask not in masked:
            raise
        try:
            return cast(T, _unmasked(decoder.decode(masked), mask))
        except msgspec.DecodeError:
            raise error from None


def _unmasked(value: object, mask: bytes) -> object:
    match value:
        case msgspec.Raw():
            return msgspec.Raw(bytes(value).replace(mask, rb"\u"))
        case msgspec.Struct():
            fields = msgspec.structs.asdict(value)
            return type(value)(**{key: _unmasked(one, mask) for key, one in fields.items()})
        case list():
            return [_unmasked(one, mask) for one in value]
        case dict():
            return {_unmasked(key, mask): _unmasked(one, mask) for key, one in value.items()}
        case str() if mask.decode() in value:
            raise msgspec.DecodeError
    return value
