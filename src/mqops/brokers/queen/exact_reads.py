"""Reads messages byte for byte, whatever their age, as only a consumer can.

Every listing re-encodes payloads and rounds long numbers. So a write that rests on a copy consumes
the originals, with groups of its own that are deleted afterwards.
"""

import json
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from secrets import token_hex

import msgspec

from mqops.brokers.queen import data_plane, groups, messages
from mqops.brokers.queen.client import QueenClient
from mqops.brokers.queen.dead_letters import DeadLetterRow
from mqops.support.caching import cached_property
from mqops.support.errors import AuthError, BackendError, NotFoundError
from mqops.support.times import EPOCH, parse_instant

LONG_NUMBERS = (
    "the broker may round numbers of over 15 digits in its list of dead letters, so such a payload "
    "is taken from the stored message, which needs the role admin"
)


class ExactReader(ExitStack):
    """Reads one queue's messages as they were pushed. It makes its groups on first use."""

    def __init__(self, client: QueenClient, queue: str) -> None:
        super().__init__()
        self._client = client
        self._queue = queue

    def since(self, partition: str, moment: datetime) -> Iterator[data_plane.PoppedMessage]:
        """Yields a partition's messages from a time on, but for those that are delayed."""
        groups.seek(self._client, self._reader, self._queue, moment, partition)
        source = data_plane.PopSource(self._queue, partition, group=self._reader, mode="all")
        size = 1
        while batch := data_plane.pop(self._client, source, size, 0).messages:
            acks = [message.ack() for message in batch]
            for verdict in data_plane.acknowledge(self._client, self._reader, acks):
                if not verdict.success:  # the batch would come again
                    raise BackendError(f"cannot read on in {self._queue!r}", cause=verdict.error)
            yield from batch
            size = messages.next_page_size(len(batch), sum(len(one.data) for one in batch))

    def payload_of(self, letter: DeadLetterRow) -> msgspec.Raw:
        """A dead letter's payload with every number as pushed, if the message is still stored."""
        if not letter.may_be_rounded:
            return letter.data
        stored_at = messages.stored_at(self._client, *letter.address)
        if stored_at is None:
            return letter.data
        for message in self.since(letter.partition, stored_at):
            if message.transaction_id == letter.transaction_id and _agree(message, letter):
                return message.data
            if message.created_at and parse_instant(message.created_at) > letter.failed_at:
                break
        raise BackendError(
            f"the broker did not deliver the original of dead letter {letter.transaction_id!r}, "
            "so the letter was kept",
            cause="its own listing may have rounded a number",
            suggestion="Repeat this when pop maintenance is off and the partition is quiet.",
        )

    @cached_property
    def _reader(self) -> str:
        # Were the reader the queue's only group, retention could take what it has acknowledged.
        groups.seek(self._client, self._new_group(), self._queue, EPOCH)
        return self._new_group()

    def _new_group(self) -> str:
        name = f"mqgov-read-{token_hex(8)}"
        try:
            self._delete(name)
        except AuthError as error:
            raise AuthError(
                f"an exact copy from {self._queue!r} takes a short-lived group, which this token "
                "could not delete again",
                cause=error.cause,
                suggestion="Use a token with the role admin.",
            ) from None
        self.callback(self._delete, name)
        return name

    def _delete(self, group: str) -> None:
        with suppress(NotFoundError):
            groups.delete(self._client, group, None, metadata=True)


def _agree(message: data_plane.PoppedMessage, letter: DeadLetterRow) -> bool:
    """Whether both hold the same payload, to twelve digits: an id may have been reused."""

    def rough(number: str) -> str:
        return f"{float(number):.11e}"

    try:
        one, other = (
            json.loads(bytes(data), parse_int=rough, parse_float=rough)
            for data in (message.data, letter.data)
        )
    except (ValueError, RecursionError):
        return False
    return bool(one == other)
