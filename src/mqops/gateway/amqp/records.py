"""Exchanges and queues as the sessions bucket stores them: JSON under `a.x.NAME` and `a.q.NAME`.

Maps named by stream use `Stream.key`. Sequences are those of that stream.
"""

from typing import Final, TypeVar

import msgspec
from msgspec import Struct

from mqops.gateway.amqp.errors import AmqpError, Fault
from mqops.gateway.nats.keys import escape_token

VERSION: Final = 1
ALL_KEYS: Final = "a.>"
QUEUE_KEYS: Final = "a.q."
EXCHANGE_KEYS: Final = "a.x."


class Exchange(Struct, frozen=True):
    name: str
    kind: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    version: int = VERSION


class Bind(Struct, frozen=True, omit_defaults=True):
    """Routes the messages after `since` and, once unbound, up to `until`.

    `kind` is the exchange's, or `subject` when `key` is a NATS pattern and there is no exchange.
    `arguments` is an encoded table.
    """

    exchange: str
    kind: str
    key: str
    arguments: bytes = b""
    since: dict[str, int] = {}
    until: dict[str, int] | None = None

    def is_active(self, like: "Bind") -> bool:
        ours = self.exchange, self.key, self.arguments
        return self.until is None and ours == (like.exchange, like.key, like.arguments)


class Policy(Struct, frozen=True, omit_defaults=True):
    """What a queue's arguments ask for. Times are milliseconds."""

    message_ttl: int | None = None
    expires: int | None = None
    dead_letter_exchange: str | None = None
    dead_letter_routing_key: str | None = None


class Queue(Struct, kw_only=True):
    version: int = VERSION
    name: str
    id: str  # differs between two queues that had the same name
    durable: bool = False
    auto_delete: bool = False
    policy: Policy = Policy()
    owner: str = ""  # of an exclusive queue: the gateway's instance,
    connection: str = ""  # and the connection there
    subscription: bool = (
        False  # an AMQP 1.0 link's: fed by its one bind, with no subject of its own
    )
    binds: list[Bind] = []
    starts: dict[str, int] = {}  # the streams that have a consumer, and where each began
    floor: dict[str, int] = {}  # where the last purge ended
    consumers: dict[str, int] = {}  # by instance
    sole_consumer: bool = False
    uses: int = 0  # counted up to restart the clock of `expires`
    editor: str = ""  # the instance that is bringing the consumers in line with this record

    @property
    def label(self) -> str:
        """What a log calls it. One that only hears a subject has no name."""
        return self.name or self.binds[0].key


BUILT_IN: Final = {
    name: Exchange(name, kind)
    for name, kind in {
        "": "direct",
        "amq.direct": "direct",
        "amq.fanout": "fanout",
        "amq.topic": "topic",
        "amq.headers": "headers",
        "amq.match": "headers",
    }.items()
}

R = TypeVar("R", Exchange, Queue)


def queue_key(name: str) -> str:
    return QUEUE_KEYS + escape_token(name)


def exchange_key(name: str) -> str:
    return EXCHANGE_KEYS + escape_token(name)


def encode(record: Exchange | Queue) -> bytes:
    return msgspec.json.encode(record)


def decode(value: bytes, kind: type[R]) -> R:
    try:
        record = msgspec.json.decode(value, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise AmqpError(Fault.INTERNAL_ERROR, f"a stored record is damaged: {error}") from None
    if record.version != VERSION:
        raise AmqpError(
            Fault.INTERNAL_ERROR,
            f"the record of '{record.name}' has version {record.version}; upgrade this gateway",
        )
    return record
