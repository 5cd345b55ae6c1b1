"""The arguments of queues, exchanges and binds. An `x-` argument is honoured or refused."""

from collections.abc import Collection
from typing import Final

from mqops.gateway.amqp.codec.addresses import MAX_NAME_BYTES
from mqops.gateway.amqp.codec.errors import AmqpError, Fault
from mqops.gateway.amqp.codec.fields import Table, encode_table, to_bytes
from mqops.gateway.amqp.queues.records import QueuePolicy

MAX_MILLISECONDS: Final = 315_360_000_000  # ten years, as in RabbitMQ

_POLICY: Final = (
    "x-message-ttl",
    "x-expires",
    "x-dead-letter-exchange",
    "x-dead-letter-routing-key",
)
# These say how and where to store a queue, which the stream decides. They change no behaviour.
_STORAGE_HINTS: Final = (
    "x-queue-type",
    "x-queue-mode",
    "x-queue-version",
    "x-queue-leader-locator",
    "x-queue-master-locator",
    "x-quorum-initial-group-size",
    "x-ha-policy",
)
_MATCH_MODES: Final = ("all", "any", "all-with-x", "any-with-x")


def _refusal(text: str) -> AmqpError:
    return AmqpError(Fault.PRECONDITION_FAILED, text)


def refuse_unknown(arguments: Table, known: Collection[str] = ()) -> None:
    for name in arguments:
        if (name.startswith("x-") or name == "alternate-exchange") and name not in known:
            raise _refusal(f"the argument '{name}' is not supported")


def queue_policy(arguments: Table) -> QueuePolicy:
    refuse_unknown(arguments, _POLICY + _STORAGE_HINTS)
    if arguments.get("x-queue-type", "classic") not in ("classic", "quorum"):
        raise _refusal("'x-queue-type' must be classic or quorum")
    policy = QueuePolicy(
        _milliseconds(arguments, "x-message-ttl", least=0),
        _milliseconds(arguments, "x-expires", least=1),
        _name(arguments, "x-dead-letter-exchange"),
        _name(arguments, "x-dead-letter-routing-key"),
    )
    if policy.dead_letter_exchange is None and policy.dead_letter_routing_key is not None:
        raise _refusal("'x-dead-letter-routing-key' needs 'x-dead-letter-exchange'")
    return policy


def bind_arguments(kind: str, arguments: Table) -> bytes:
    """Check and encode a binding's arguments, sorted so that an unbind finds its binding."""
    if kind == "headers" and arguments.get("x-match", "all") not in _MATCH_MODES:
        raise _refusal(f"'x-match' must be one of {', '.join(_MATCH_MODES)}")
    return encode_table({name: arguments[name] for name in sorted(arguments)})


def _milliseconds(arguments: Table, name: str, least: int) -> int | None:
    value = arguments.get(name)
    if value is None:
        return None
    is_flag = isinstance(value, bool)
    if is_flag or not isinstance(value, int) or not least <= value <= MAX_MILLISECONDS:
        raise _refusal(f"'{name}' must be whole milliseconds, from {least} to ten years")
    return value


def _name(arguments: Table, name: str) -> str | None:
    value = arguments.get(name)
    if value is None:
        return None
    raw = to_bytes(value) if isinstance(value, str) else b"\xff"
    if raw.decode(errors="ignore") != value or len(raw) > MAX_NAME_BYTES:
        raise _refusal(f"'{name}' must be text of at most {MAX_NAME_BYTES} bytes")
    return raw.decode()
