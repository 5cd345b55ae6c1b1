"""Reads the last message of each subject in a stream, whatever their sizes.

A `last_per_subject` consumer passes over the message at which a pull runs out of bytes, and cannot
be started in the middle. So bodies come with it only until that happens, or anything else goes
wrong. Its successor lists headers, which cannot outgrow a pull, and the bodies are fetched.

In a cluster NATS picks the consumer's server, and a follower may still hold a value that was
replaced before the scan began. So a follower is believed only if one pull brings the whole scan.
"""

import asyncio
import contextlib
from collections.abc import AsyncGenerator
from typing import NamedTuple

from mqops.gateway.net.nats.jetstream import RETRY_TIMEOUT, SECOND, JetStreamClient, with_retries
from mqops.gateway.net.nats.pull import RETRY_PAUSE, Puller, create_reader, reader_config
from mqops.support.errors import NetworkError
from mqops.support.nats_protocol import DeliveryMetadata, NatsMessage, decode_headers
from mqops.support.nats_types import ClusterInfo

_PULL_BYTES = 1 << 20
_FIRST_PULL = 32
_LARGEST_PULL = 1024
_LISTED_TOGETHER = 64
_LARGEST_LISTING = 73 << 10  # JetStream stores at most 64 KiB of headers
_EMPTY_PULLS = 3


class ScannedMessage(NamedTuple):
    """A subject's last message. `written` is in seconds since 1970."""

    message: NatsMessage
    sequence: int
    written: float


class _InterruptedError(Exception):
    """The consumer can no longer be trusted to bring every message."""


class _OnFollowerError(_InterruptedError):
    """The consumer is on a replica that may be behind. The next may be placed on the leader."""


class LastMessageScan:
    """One reading of the messages that match `filters`, in order, from after `sequence`.

    It covers all that was stored when it began. A subject that changes meanwhile may come twice.
    """

    def __init__(self, jetstream: JetStreamClient, stream: str, filters: list[str], sequence: int):
        self._jetstream = jetstream
        self._stream = stream
        self._filters = filters
        self._sequence = sequence
        self._headers_only = sequence > 0
        self._arrived: list[NatsMessage] = []
        self._pull_ended = asyncio.Event()
        self._healthy = True

    async def read(self) -> AsyncGenerator[ScannedMessage, None]:
        """Yield the messages, no faster than they are taken. To leave early, use `aclosing`."""
        clock = asyncio.get_running_loop().time
        deadline = clock() + RETRY_TIMEOUT
        while await self._has_more():
            try:
                async with contextlib.aclosing(self._read_consumer()) as batches:
                    async for batch in batches:
                        for found in batch:
                            yield found
                        deadline = clock() + RETRY_TIMEOUT
                return
            except _InterruptedError as error:
                if clock() > deadline:
                    raise NetworkError(f"cannot read {self._stream}") from None
                if isinstance(error, _OnFollowerError):
                    continue
                if self._headers_only:
                    await asyncio.sleep(RETRY_PAUSE)
                self._headers_only = True

    async def _read_consumer(self) -> AsyncGenerator[list[ScannedMessage], None]:
        config = reader_config(self._filters, 1)
        config |= {"deliver_policy": "last_per_subject", "headers_only": self._headers_only}
        stream = await with_retries(lambda: self._jetstream.leader_info(self._stream))
        end = await self._last_sequence()
        consumer = await create_reader(self._jetstream, self._stream, config)
        on_leader = _leader(consumer.cluster) in ("", _leader(stream.cluster))
        name, left = consumer.name, consumer.num_pending
        puller = Puller(self._jetstream, self._stream, name, self._arrived.extend, self._idle)
        try:
            count, delivered, empty_pulls = _FIRST_PULL, 0, 0
            while left > 0 or self._sequence < end:
                messages = await self._pull(puller, count)
                fresh: list[ScannedMessage] = []
                for message in messages:
                    position = DeliveryMetadata(message.reply)
                    delivered += 1
                    if position.consumer_sequence != delivered:
                        raise _InterruptedError
                    left = min(left - 1, position.pending)
                    if position.sequence > self._sequence:
                        written = int(position.timestamp) / SECOND
                        fresh.append(ScannedMessage(message, position.sequence, written))
                if not on_leader and self._sequence < end:
                    if not fresh or fresh[-1].sequence < end:
                        raise _OnFollowerError
                    fresh = _latest(fresh)
                for batch in _batches(fresh, self._headers_only):
                    yield await self._with_bodies(batch) if self._headers_only else batch
                    self._sequence = batch[-1].sequence
                if puller.out_of_bytes or not self._healthy or empty_pulls >= _EMPTY_PULLS:
                    raise _InterruptedError
                if messages:
                    count, empty_pulls = _next_count(messages), 0
                elif await self._has_more():
                    empty_pulls += 1
                    await asyncio.sleep(RETRY_PAUSE / 10 * empty_pulls)
                else:
                    return
        finally:
            puller.close()
            self._jetstream.discard_consumer(self._stream, name)

    async def _pull(self, puller: Puller, count: int) -> list[NatsMessage]:
        self._arrived.clear()
        self._pull_ended.clear()
        if self._headers_only:
            puller.pull(_LISTED_TOGETHER, _LISTED_TOGETHER * _LARGEST_LISTING, wait=False)
        else:
            puller.pull(count, _PULL_BYTES, wait=False)
        await self._pull_ended.wait()
        return list(self._arrived)

    def _idle(self, healthy: bool) -> None:
        self._healthy = healthy
        self._pull_ended.set()

    async def _with_bodies(self, listed: list[ScannedMessage]) -> list[ScannedMessage]:
        lookups = (self._jetstream.find(self._stream, {"seq": each.sequence}) for each in listed)
        fetched = await asyncio.gather(*lookups)
        return [
            each._replace(message=stored.message())
            for each, stored in zip(listed, fetched, strict=True)
            if stored is not None
        ]

    async def _has_more(self) -> bool:
        return await self._jetstream.has_after(self._stream, self._filters, self._sequence)

    async def _last_sequence(self) -> int:
        queries = [{"last_by_subj": pattern} for pattern in self._filters]
        found = [await self._jetstream.find(self._stream, query) for query in queries]
        return max([stored.seq for stored in found if stored is not None], default=0)


def _leader(cluster: ClusterInfo | None) -> str:
    return cluster.leader if cluster else ""


def _latest(found: list[ScannedMessage]) -> list[ScannedMessage]:
    last = {each.message.subject: each.sequence for each in found}
    return [each for each in found if last[each.message.subject] == each.sequence]


def _next_count(messages: list[NatsMessage]) -> int:
    """The next pull's size: as many as would fill half of it, if all were like the largest."""
    largest = max([len(each.payload) + len(each.headers) for each in messages]) + 256
    return max(1, min(_LARGEST_PULL, _PULL_BYTES // (2 * largest)))


def _batches(found: list[ScannedMessage], listed: bool) -> list[list[ScannedMessage]]:
    """Cut messages that were only listed into batches whose bodies are about a pull's worth."""
    if not listed:
        return [found] if found else []
    batches: list[list[ScannedMessage]] = []
    size = _PULL_BYTES
    for each in found:
        if size >= _PULL_BYTES:
            batches.append([])
            size = 0
        batches[-1].append(each)
        stated = dict(decode_headers(each.message.headers)).get("Nats-Msg-Size", "")
        size += int(stated) if stated.isdecimal() else _PULL_BYTES
    return batches
