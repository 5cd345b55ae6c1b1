"""Which subject to publish on, and which one the stream then stores. No I/O.

The two differ on a stream with a `subject_transform`. A copy was read with its stored subject, so
it is published on one that the transform turns back into that.
"""

import re
from typing import NamedTuple

from mqops.brokers.model import Message
from mqops.brokers.nats.api_types import StreamInfo
from mqops.support.subjects import covers, intersection, is_publishable

_WILDCARD = re.compile(r"\$(\d+)|\{\{\s*[wW]ildcard\s*\(\s*(\d+)\s*\)\s*\}\}")
_PARTITION = re.compile(r"\{\{\s*[pP]artition\s*\(([\d\s,]+)\)\s*\}\}")


class SubjectRoute(NamedTuple):
    """The subject that a message is published on, and the one that it is stored under."""

    published: str
    # None where the transform uses a function that we do not compute.
    stored: str | None


class SubjectTransform(NamedTuple):
    source: str
    destination: str

    @classmethod
    def of(cls, stream: StreamInfo) -> "SubjectTransform":
        given = stream.config.get("subject_transform") or {}
        return cls(given.get("src") or ">", given.get("dest") or ">")

    def apply(self, subject: str) -> str | None:
        if not covers(self.source, subject):
            return subject
        tokens, source = subject.split("."), self.source.split(".")
        stars = [tokens[index] for index, token in enumerate(source) if token == "*"]
        result = []
        for token in self.destination.split("."):
            if token == ">":
                result += tokens[len(source) - 1 :]
            elif found := _WILDCARD.fullmatch(token):
                result.append(stars[int(found[1] or found[2]) - 1])
            elif found := _PARTITION.fullmatch(token):
                count, *chosen = map(int, found[1].split(","))
                key = "".join(stars[number - 1] for number in chosen) if chosen else subject
                result.append(str(_fnv1a(key.encode()) % count if count else 0))
            elif "{{" in token:
                return None
            else:
                result.append(token)
        return ".".join(result)

    def undo(self, stored: str) -> str:
        """A pattern of the subjects that may have become `stored`. `apply` has the last word."""
        tokens, source = stored.split("."), self.source.split(".")
        stars = [index for index, token in enumerate(source) if token == "*"]
        for index, token in enumerate(self.destination.split(".")[: len(tokens)]):
            if token == ">":
                source[-1] = ".".join(tokens[index:])
            elif found := _WILDCARD.fullmatch(token):
                source[stars[int(found[1] or found[2]) - 1]] = tokens[index]
        return ".".join(source)


def route(stream: StreamInfo, message: Message) -> SubjectRoute | None:
    """The subjects for a message. None if the stream has none for it."""
    transform, wanted = SubjectTransform.of(stream), message.subject
    if wanted is not None and not message.is_copy:
        return SubjectRoute(wanted, transform.apply(wanted)) if listens_on(stream, wanted) else None
    if wanted is not None and is_publishable(wanted):
        earlier = (intersection(transform.undo(wanted), each) for each in stream.subjects)
        for subject in (wanted, *filter(None, earlier)):
            if listens_on(stream, subject) and transform.apply(subject) == wanted:
                return SubjectRoute(subject, wanted)
        if listens_on(stream, wanted):
            return None
    if len(stream.subjects) == 1 and is_publishable(only := stream.subjects[0]):
        return SubjectRoute(only, transform.apply(only))
    return None


def listens_on(stream: StreamInfo, subject: str) -> bool:
    return is_publishable(subject) and any(covers(each, subject) for each in stream.subjects)


def _fnv1a(data: bytes) -> int:
    digest = 0x811C9DC5
    for byte in data:
        digest = (digest ^ byte) * 0x01000193 & 0xFFFFFFFF
    return digest
