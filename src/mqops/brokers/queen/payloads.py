r"""Decodes JSON whose payloads are valid, and stored by the broker, but too much for msgspec.

One such message would block its partition for us. There are two kinds: half of a surrogate pair
such as "\ud83d", which JavaScript writes for a string that was cut inside an emoji, and nesting
beyond Python's recursion limit. Either is masked for the decoder, and put back afterwards.
"""

import re
import uuid
from collections.abc import Callable
from typing import TypeVar, cast

import msgspec

T = TypeVar("T")

_ESCAPES = re.compile(
    rb"\\\\"  # an escaped backslash, after which "ud83d" is plain text
    rb"|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"  # a whole pair
    rb"|\\u([dD][89a-fA-F][0-9a-fA-F]{2})"
)
_STRING_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"?|([\[{])|([\]}])')
# A float this long or this large may be a number that the broker's listing has rounded.
_DOUBTFUL_NUMBER = re.compile(rb'"(?:[^"\\]|\\.)*"|(\d[eE]\+?\d|(?=[\d.]{17})\d*\.\d)')
_LEVELS = 100
_ANY = msgspec.json.Decoder(msgspec.Raw)


def decode(decoder: msgspec.json.Decoder[T], text: bytes | msgspec.Raw) -> T:
    """Decodes JSON. Only a `Raw` part may hold half a pair or deep nesting, and keeps it."""
    try:
        return _with_half_pairs(decoder, text)
    except RecursionError:
        mask = uuid.uuid4().hex.encode()
        top, below = _top_levels(bytes(text), mask)

        def restore(raw: bytes) -> bytes:
            return re.sub(rb'\["%s(\d+)"\]' % mask, lambda found: below[int(found[1])], raw)

        return cast(T, _unmasked(_with_half_pairs(decoder, top), mask, restore))


def may_be_rounded(listed: bytes) -> bool:
    return any(found[1] for found in _DOUBTFUL_NUMBER.finditer(listed))


def _with_half_pairs(decoder: msgspec.json.Decoder[T], text: bytes | msgspec.Raw) -> T:
    try:
        return decoder.decode(text)
    except msgspec.DecodeError as error:
        mask = uuid.uuid4().hex.encode()
        masked = _ESCAPES.sub(lambda found: mask + found[1] if found[1] else found[0], bytes(text))
        if mask not in masked:
            raise
        try:
            value = _unmasked(decoder.decode(masked), mask, lambda raw: raw.replace(mask, rb"\u"))
        except msgspec.DecodeError:
            raise error from None
        return cast(T, value)


def _top_levels(text: bytes, mask: bytes) -> tuple[bytes, list[bytes]]:
    """The text with a numbered mask for each deep part, and those parts, checked layer by layer."""
    layers = [bytearray()]
    below: list[bytes] = []
    depth = copied = start = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        depth -= bool(token[2])
        if token.lastindex and depth > 0 and depth % _LEVELS == 0:
            edge = token.start() if token[1] else token.end()
            layers[-1] += text[copied:edge]
            copied = edge
            if token[1]:
                start = edge if depth == _LEVELS else start
                layers.append(bytearray())
            else:
                _with_half_pairs(_ANY, bytes(layers.pop()))
                layers[-1] += b'["%s%d"]' % (mask, len(below))
                below += [text[start:edge]] if depth == _LEVELS else []
        depth += bool(token[1])
    if depth:
        raise RecursionError
    return bytes(layers[0] + text[copied:]), below


def _unmasked(value: object, mask: bytes, restore: Callable[[bytes], bytes]) -> object:
    def inner(part: object) -> object:
        return _unmasked(part, mask, restore)

    match value:
        case msgspec.Raw():
            return msgspec.Raw(restore(bytes(value)))
        case msgspec.Struct():
            fields = msgspec.structs.asdict(value)
            return type(value)(**{key: inner(one) for key, one in fields.items()})
        case list():
            return [inner(one) for one in value]
        case dict():
            return {inner(key): inner(one) for key, one in value.items()}
        case str() if mask.decode() in value:
            raise msgspec.DecodeError("a payload is nested too deeply, or holds half a character")
    return value
