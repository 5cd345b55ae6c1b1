"""Exchanges and queues as the sessions bucket stores them: JSON under `a.x.NAME` and `a.q.NAME`.

Maps named by stream use `Stream.key`. Sequences are those of that stream.
"""

import secrets
from typing import Any, Final, TypeVar

import msgspec
from msgspec import Struct

from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.common.keys import escape_token

EXCHANGE_VERSION: Final = 1
QUEUE_VERSION: Final = 2
ALL_KEYS: Final = "a.>"
QUEUE_KEYS: Final = "a.q."
EXCHANGE_KEYS: Final = "a.x."


class ExchangeRecord(Struct, frozen=True):
    name: str
    kind: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    version: int = EXCHANGE_VERSION


class StreamPlace(Struct, frozen=True, array_like=True):
    """The place after `sequence` in a stream. The messages up to it were stored by `time`.

    A stream that is made again or restored uses sequences a second time, but for later messages.
    Times are nanoseconds since 1970.
    """

    sequence: int
    time: int

    def is_past(self, sequence: int, stored_at: str) -> bool:
        """Whether a message lies before this place."""
        return sequence <= self.sequence and int(stored_at) <= self.time


class SettledSpan(Struct, frozen=True):
    """Messages that a queue is done with. JetStream knows them too, but forgets in a restore."""

    consumer: str  # when the consumer that said so was created
    first: int  # the time at which the span begins
    last: StreamPlace

    def holds(self, sequence: int, stored_at: str) -> bool:
        return self.last.is_past(sequence, stored_at) and int(stored_at) >= self.first


class QueueBinding(Struct, frozen=True, omit_defaults=True):
    """A stored binding. It routes the messages after `since` and, once unbound, up to `until`."""

    exchange: str
    kind: str  # the exchange's, or `subject` when `key` is a NATS pattern and there is no exchange
    key: str
    arguments: bytes = b""  # an encoded table
    since: dict[str, StreamPlace] = {}
    until: dict[str, StreamPlace] | None = None

    def is_active(self, like: "QueueBinding") -> bool:
        ours = self.exchange, self.key, self.arguments
        return self.until is None and ours == (like.exchange, like.key, like.arguments)


class QueuePolicy(Struct, frozen=True, omit_defaults=True):
    """What a queue's arguments ask for. Times are milliseconds."""

    message_ttl: int | None = None
    expires: int | None = None
    dead_letter_exchange: str | None = None
    dead_letter_routing_key: str | None = None


class QueueRecord(Struct, kw_only=True):
    version: int = QUEUE_VERSION
    name: str
    id: str  # differs between two queues that had the same name
    durable: bool = False
    auto_delete: bool = False
    policy: QueuePolicy = QueuePolicy()
    owner: str = ""  # of an exclusive queue: the gateway's instance,
    connection: str = ""  # and the connection there
    subscription: bool = False  # an AMQP 1.0 link's: it has one bind and no subject of its own
    binds: list[QueueBinding] = []
    starts: dict[str, StreamPlace] = {}  # the streams that have a consumer, and where each began
    floor: dict[str, StreamPlace] = {}  # where the last purge ended
    settled: dict[str, list[SettledSpan]] = {}
    gaps: dict[str, int] = {}  # when each stream was last made anew, once that has been reported
    consumers: dict[str, int] = {}  # by instance
    sole_consumer: bool = False
    uses: int = 0  # counted up to restart the clock of `expires`
    editor: str = ""  # the instance that is bringing the consumers in line with this record

    @property
    def label(self) -> str:
        """What a log calls it. One that only hears a subject has no name."""
        return self.name or self.binds[0].key


BUILT_IN: Final = {
    name: ExchangeRecord(name, kind)
    for name, kind in {
        "": "direct",
        "amq.direct": "direct",
        "amq.fanout": "fanout",
        "amq.topic": "topic",
        "amq.headers": "headers",
        "amq.match": "headers",
    }.items()
}

R = TypeVar("R", ExchangeRecord, QueueRecord)


def new_id() -> str:
    return secrets.token_hex(6)


def queue_key(name: str) -> str:
    return QUEUE_KEYS + escape_token(name)


def exchange_key(name: str) -> str:
    return EXCHANGE_KEYS + escape_token(name)


class _Head(Struct):
    name: str
    version: int = 1


def decode(value: bytes, kind: type[R], written: float) -> R:
    """Decode a stored record. `written` is when the bucket stored it, in seconds since 1970."""
    try:
        head = msgspec.json.decode(value, type=_Head)
        if kind is QueueRecord and head.version == 1:
            fields = _upgraded(msgspec.json.decode(value), int(written * 1e9))
            return msgspec.convert(fields, kind)
        if head.version == (QUEUE_VERSION if kind is QueueRecord else EXCHANGE_VERSION):
            return msgspec.json.decode(value, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, AttributeError, TypeError) as error:
        raise AmqpError(Fault.INTERNAL_ERROR, f"a stored record is damaged: {error}") from None
    text = f"the record of '{head.name}' has version {head.version}; upgrade this gateway"
    raise AmqpError(Fault.INTERNAL_ERROR, text)


def _upgraded(queue: dict[str, Any], written: int) -> dict[str, Any]:
    """Add times to the sequences of version 1, all taken before the record was written."""

    def add_times(holder: dict[str, Any], field: str, shift: int = 0) -> None:
        if holder.get(field):
            holder[field] = {key: [at + shift, written] for key, at in holder[field].items()}

    add_times(queue, "starts", -1)  # which named the first message, not the one before it
    add_times(queue, "floor")
    for bind in queue.get("binds", []):
        add_times(bind, "since")
        add_times(bind, "until")
    return queue | {"version": QUEUE_VERSION}
