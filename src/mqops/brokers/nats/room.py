"""Keeps a redrive from pushing its own copies out of the target. No I/O.

A full stream confirms a message and drops its oldest. Were that an earlier copy, whose letter has
already left the DLQ, the message would be lost.
"""

from collections import Counter

from mqops.brokers.model import Message
from mqops.brokers.nats import headers
from mqops.brokers.nats.records import Stream
from mqops.support.errors import BackendError

_PER_SUBJECT = "max_msgs_per_subject"
# The most that a stream counts for a message beside its subject, headers and body.
_RECORD_BYTES = 34


def dropping_limits(stream: Stream) -> dict[str, int]:
    """The limits that the stream keeps by dropping old messages, not by refusing new ones."""
    config = stream.config
    names = [] if config.get("discard") == "new" else ["max_msgs", "max_bytes"]
    names += [] if config.get("discard_new_per_subject") else [_PER_SUBJECT]
    return {name: config[name] for name in names if config.get(name, -1) > 0}


class Room:
    """What one redrive has used of one stream's limits."""

    def __init__(self, stream: Stream) -> None:
        self._name = stream.name
        self._limits = dropping_limits(stream)
        self._used = Counter[tuple[str, str]]()

    def take(self, subject: str, message: Message) -> None:
        for name, limit in self._limits.items():
            key = name, subject if name == _PER_SUBJECT else ""
            self._used[key] += _size(subject, message) if name == "max_bytes" else 1
            if self._used[key] > limit:
                raise BackendError(
                    f"{self._name} has {name}={limit}, so another copy could push out an earlier "
                    "one: let its consumers catch up before moving more",
                    suggestion=f"Or raise that limit: mqgov topic config set {self._name}",
                )


def _size(subject: str, message: Message) -> int:
    content = len(headers.encode(message)) + len(message.body or b"")
    return _RECORD_BYTES + len(subject.encode()) + content
