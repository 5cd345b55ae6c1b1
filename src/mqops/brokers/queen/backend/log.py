"""Reading a queue's window, and pushing to it."""

from collections.abc import Generator, Sequence
from datetime import datetime

import msgspec

from mqops.brokers.model import Count, Message, PartitionId, Preflight, ProduceReceipt, Span, Topic
from mqops.brokers.queen import data_plane, payloads
from mqops.brokers.queen.backend.offsets import RE_ENCODED, QueenPart
from mqops.brokers.queen.backlog import backlog_after
from mqops.brokers.queen.fetching import reader
from mqops.brokers.queen.messages import WindowReader
from mqops.brokers.steps import in_batches
from mqops.support.errors import BackendError, PartialFailureError
from mqops.support.partial_writes import PartialWrite, counted
from mqops.support.text import plural

MAX_BODY_BYTES = 32 * 1024 * 1024

_ANY_JSON = msgspec.json.Decoder(msgspec.Raw)
_BATCH = 1000
_BATCH_BYTES = 16 * 1024 * 1024
_MAY_NOT_BE_NULL = (
    "a message was read as null, which is also how the broker shows JSON that it cannot "
    "re-encode; only a consumer, such as queenctl tail, gets its real body"
)


class QueenLog(QueenPart):
    def offsets_at(self, topic: Topic, moment: datetime) -> dict[PartitionId, int]:
        snapshot = self._offsets.snapshot(topic.name)
        backlog = backlog_after(self._client, snapshot.queue, moment)
        if unsure := sum(not bounds.exact for bounds in backlog.values()):
            self._warn(
                f"that time is older than what the broker lists of {plural(unsure, 'partition')}, "
                "so the offset shown for it there is the earliest that it could be"
            )
        return {name: snapshot.extent(name).end - left.most for name, left in backlog.items()}

    def count(self, topic: Topic, spans: Sequence[Span], exact: bool) -> list[Count]:
        """Counts by offsets, which have no gaps."""
        held = {partition.id: partition for partition in topic.partitions or ()}
        return [
            Count(max(0, span.end - max(span.start, held[span.partition].start))) for span in spans
        ]

    def read(self, topic: Topic, spans: Sequence[Span]) -> Generator[Message, None, None]:
        for span in spans:
            expected = span.start
            window = reader(self._client, topic.name, str(span.partition))
            for row in window.read(span.start, span.end):
                if expected == span.start:
                    self._warn(RE_ENCODED)
                if bytes(row.data) == b"null":
                    self._warn(_MAY_NOT_BE_NULL)
                self._note_hidden(window, row.offset - expected)
                expected = row.offset + 1
                yield Message(
                    body=bytes(row.data),
                    partition=span.partition,
                    offset=row.offset,
                    timestamp=row.created_at,
                )
            self._note_hidden(window, span.end - expected)

    def check_message(self, topic: Topic, message: Message) -> Preflight:
        blockers = []
        if not _is_json(message.body):
            blockers.append("a Queen message must be one JSON value, in UTF-8")
        elif len(message.body or b"") > MAX_BODY_BYTES:
            blockers.append(f"a message is larger than {MAX_BODY_BYTES >> 20} MiB")
        if any(char < " " for char in _partition(message)):
            blockers.append("a partition's name cannot hold a control character")
        lost = {
            "Queen has no keys, so the key is not stored": message.key is not None,
            "Queen has no headers, so they are not stored": bool(message.headers),
            "Queen stamps each message with the time of its push": message.timestamp is not None,
        }
        return Preflight(tuple(blockers), tuple(text for text, applies in lost.items() if applies))

    def produce(self, topic: Topic, messages: Sequence[Message]) -> list[ProduceReceipt]:
        receipts: list[ProduceReceipt] = []
        ids = data_plane.transaction_ids()
        for batch in in_batches(messages, _BATCH, lambda message: message, _BATCH_BYTES):
            items = [_item(topic, message, next(ids)) for message in batch]
            with PartialWrite(
                "the push stopped halfway",
                succeeded=counted(len(receipts), "message"),
                attempted=counted(len(items), "message") if receipts else [],
            ):
                statuses = data_plane.push(self._client, items, resend=False).statuses
            _require_stored(statuses, len(receipts), len(messages))
            receipts += [ProduceReceipt(item.partition, None) for item in items]
        return receipts

    def _note_hidden(self, window: WindowReader, count: int) -> None:
        if count > 0 and self._client.can_fetch:
            self._warn(f"retention took {plural(count, 'message')} during the read")
        elif count > 0:
            self._warn(
                f"{plural(count, 'older message')} in partition {window.partition} of "
                f"{window.queue} could not be read: without consuming, the broker shows only "
                "recent ones (an hour's, by default)"
            )


def _item(topic: Topic, message: Message, transaction_id: str) -> data_plane.PushItem:
    if not _is_json(message.body):  # it is set into the request as it is
        raise BackendError("a Queen message must be one JSON value, in UTF-8")
    payload = msgspec.Raw(message.body or b"")
    return data_plane.PushItem(topic.name, payload, transaction_id, _partition(message))


def _partition(message: Message) -> str:
    return (
        data_plane.DEFAULT_PARTITION if message.partition in (None, "") else str(message.partition)
    )


def _is_json(body: bytes | None) -> bool:
    try:
        payloads.decode(_ANY_JSON, (body or b"").decode().encode())
    except (ValueError, RecursionError, msgspec.DecodeError):
        return False
    return True


def _require_stored(statuses: list[str], earlier: int, total: int) -> None:
    stored = earlier + sum(status in data_plane.STORED for status in statuses)
    if stored == earlier + len(statuses):
        return
    spooled = statuses.count("buffered")
    if not stored and not spooled:
        raise BackendError("the broker did not store the message")
    raise PartialFailureError(
        "the broker did not store every message",
        succeeded=counted(stored, "message"),
        failed=counted(total - stored - spooled, "message"),
        uncertain=counted(spooled, "message", "spooled on its disk"),
        suggestion="Do not send spooled messages again: they are stored when maintenance ends.",
    )
