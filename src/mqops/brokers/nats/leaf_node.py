"""Reads a stream that lies beyond a leaf node's link.

Asked for a message by sequence, the server answers in base64. For one over three quarters of
`max_payload` that answer is too large for the link, which then closes on all its users. A consumer
delivers the message as it is, so one is made for each stretch, and deleted at once.
"""

from contextlib import suppress
from datetime import timedelta
from secrets import token_hex

from mqops.brokers.nats.api import JetStreamApi
from mqops.brokers.nats.api_types import ConsumerInfo, StreamInfo
from mqops.support.errors import BackendError, MqopsError, NotSupportedError
from mqops.support.nats_protocol import DeliveryMetadata, NatsMessage
from mqops.support.nats_types import StoredMessage
from mqops.support.times import EPOCH

_STRETCH_BYTES = 16 << 20
# What an answer holds beside the message: its subject, time and the JSON around them.
_ENVELOPE_BYTES = 8192
_FORGOTTEN_AFTER = 30 * 10**9


class UnsafeReadError(NotSupportedError):
    """A read that could close a leaf node's link. The server shows no size to go by."""

    def __init__(self, api: JetStreamApi, stream: StreamInfo, why_no_consumer: str) -> None:
        super().__init__(
            f"a large message of {stream.name} would close the leaf node's link",
            cause=f"one crosses it safely only through a consumer, and {why_no_consumer}",
            suggestion="Connect to a server of the stream's own JetStream domain, or give the "
            f"stream a max_msg_size of at most {_safe_size(api)} if no message is larger.",
        )


def may_break_link(api: JetStreamApi, stream: StreamInfo) -> bool:
    largest = stream.config.get("max_msg_size", 0)
    return min(stream.state.size, largest if largest > 0 else stream.state.size) > _safe_size(api)


def pull(
    api: JetStreamApi, name: str, start: int, pattern: str, most: int, width: int
) -> list[StoredMessage]:
    """Up to `most` messages from `start` on, `width` at a time. Empty only at the stream's end."""
    consumer = f"mqgov-read-{token_hex(8)}"
    config = {
        "name": consumer,
        "deliver_policy": "by_start_sequence",
        "opt_start_seq": start,
        "filter_subject": "" if pattern == ">" else pattern,
        "ack_policy": "none",
        "mem_storage": True,
        "num_replicas": 1,
        "inactive_threshold": _FORGOTTEN_AFTER,
    }
    body = {"stream_name": name, "config": config}
    made = api.ask(f"read {name}", f"CONSUMER.CREATE.{name}.{consumer}", body, ConsumerInfo)
    request = api.request(f"CONSUMER.MSG.NEXT.{name}.{consumer}", {"batch": 1, "no_wait": True})
    found: list[StoredMessage] = []
    size = 0
    try:
        while (left := min(most, made.num_pending) - len(found)) and size < _STRETCH_BYTES:
            replies = api.wire.pull(request, min(left, width))
            found += [_stored(each) for each in replies if each.reply]
            size += sum(len(reply.payload) for reply in replies)
            if statuses := {each.status() for each in replies if not each.reply}:
                if statuses != {404}:
                    raise BackendError(f"JetStream stopped delivering {name} to mqgov's consumer")
                break
    finally:
        with suppress(MqopsError):  # the server forgets it by itself
            api.call(f"stop reading {name}", f"CONSUMER.DELETE.{name}.{consumer}")
    return sorted(found, key=lambda message: message.seq)


def _safe_size(api: JetStreamApi) -> int:
    return (api.wire.greeting.max_payload - _ENVELOPE_BYTES) * 3 // 4


def _stored(delivery: NatsMessage) -> StoredMessage:
    place = DeliveryMetadata(delivery.reply)
    time = (EPOCH + timedelta(microseconds=int(place.timestamp) // 1000)).isoformat()
    return StoredMessage(delivery.subject, place.sequence, time, delivery.headers, delivery.payload)
