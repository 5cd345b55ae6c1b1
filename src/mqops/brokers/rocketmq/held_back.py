"""Messages that a broker keeps outside their topic until a time has come, or a commit.

One with a delay level, as every retry has, waits in the schedule topic. One with a delivery time
waits in the timer topic, and so does the record of what a POP consumer has taken. One in an open
transaction waits in the half topic. All of a broker's topics share these, so they are read up to a
bound, unless an exact count is asked for.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import msgspec
from msgspec import Struct

from mqops.brokers.framed import MalformedError
from mqops.brokers.model import Count
from mqops.brokers.rocketmq import records
from mqops.brokers.rocketmq.log import RocketMqLog
from mqops.brokers.rocketmq.membership import Broker
from mqops.brokers.rocketmq.offsets import GroupOffsets
from mqops.brokers.rocketmq.queues import MessageQueue, MessageQueueFinder
from mqops.brokers.rocketmq.remoting import RemotingRequest, RequestCode, ResponseCode
from mqops.support.errors import AuthError
from mqops.support.times import now_millis

_SCHEDULE, _TIMER = "SCHEDULE_TOPIC_XXXX", "rmq_sys_wheel_timer"
_REVIVE_LOG, _REVIVE_GROUP = "rmq_sys_REVIVE_LOG_", "CID_RMQ_SYS_REVIVE_GROUP"
_HALVES, _ENDINGS = "RMQ_SYS_TRANS_HALF_TOPIC", "RMQ_SYS_TRANS_OP_HALF_TOPIC"
_CHECKER_GROUP = "CID_RMQ_SYS_TRANS"
_MOST_READ = 2000
_CHECKPOINT = "ck"


class _HeldMessage(NamedTuple):
    """What counting needs of a waiting message. Only the broker's own records keep a body."""

    offset: int
    topic: str
    origin: str
    id: str
    due: int
    cancels: str
    tag: str
    body: bytes

    @classmethod
    def of(cls, stored: records.LogRecord) -> "_HeldMessage":
        topic = stored.text("REAL_TOPIC") or stored.topic
        return cls(
            stored.offset,
            topic,
            stored.text(records.ORIGIN),
            stored.text(records.ID) or str(stored.offset),
            stored.number("TIMER_OUT_MS") or 0,
            stored.text("TIMER_DEL_UNIQKEY").removeprefix(f"{topic}+"),
            stored.text("TAGS"),
            stored.body if topic.startswith((_REVIVE_LOG, _ENDINGS)) else b"",
        )


# The newest entries of a queue, and whether they are all.
_Tail = tuple[list[_HeldMessage], bool]


class _PopRecord(Struct, frozen=True):
    """A checkpoint of the messages that one POP took, or an acknowledgement of some of them."""

    group: str = msgspec.field(name="c")
    topic: str = msgspec.field(name="t")
    queue: int = msgspec.field(name="q")
    start: int = msgspec.field(name="so")
    time: int = msgspec.field(name="pt")
    taken: int = msgspec.field(name="n", default=0)
    gaps: list[int] | None = msgspec.field(name="d", default=None)
    acknowledged_bits: int = msgspec.field(name="bm", default=0)
    acknowledged: int = msgspec.field(name="ao", default=-1)
    all_acknowledged: list[int] | None = msgspec.field(name="aol", default=None)

    def offsets(self, tag: str) -> list[int]:
        if tag != _CHECKPOINT:
            return self.all_acknowledged or [self.acknowledged]
        gaps = enumerate(self.gaps or range(self.taken))
        return [self.start + gap for at, gap in gaps if not self.acknowledged_bits >> at & 1]


class _DelayOffsets(Struct, rename="camel"):
    offset_table: dict[int, int]


class _Metric(Struct):
    count: int


class _TimerMetrics(Struct, rename="camel"):
    timing_count: dict[str, _Metric]


class HeldBackMessages:
    """Counts delayed, uncommitted and popped messages in a broker's system topics."""

    def __init__(self, queues: MessageQueueFinder, offsets: GroupOffsets, log: RocketMqLog) -> None:
        self._queues = queues
        self._client = queues.client
        self._offsets = offsets
        self._log = log
        self._last_read: dict[MessageQueue, dict[int, _HeldMessage]] = {}

    def _tail(self, queue: MessageQueue, offsets: range, exact: bool) -> _Tail:
        """Reads the newest entries. What was read before is not read again."""
        wanted = offsets if exact else offsets[-_MOST_READ:]
        known = self._last_read.get(queue, {})
        first_new = next((offset for offset in wanted if offset not in known), wanted.stop)
        entries = {offset: known[offset] for offset in range(wanted.start, first_new)}
        for stored in self._log.stored(queue, first_new, wanted.stop):
            entries[stored.offset] = _HeldMessage.of(stored)
        self._last_read[queue] = entries
        return list(entries.values()), len(wanted) == len(offsets)

    def _unseen(self, what: str, topics: str) -> Count:
        self._client.warn(f"{what} cannot be counted without the Get action on {topics}.")
        return Count(0, "lower-bound")

    def scheduled(self, broker: Broker, topic: str, origin: str | None, exact: bool) -> Count:
        """Counts messages with a delay level that are bound for `topic`, from any or one origin."""
        try:
            request = RemotingRequest(RequestCode.DELAY_OFFSETS)
            reply = self._client.ask(broker, request, "list the delays")
            delivered = reply.parse(_DelayOffsets).offset_table
            queues = self._queues.on_broker(broker, _SCHEDULE)
            counts = [Count(0)]
            for queue, bounds in zip(queues, self._queues.bounds(queues), strict=True):
                pending = range(max(delivered.get(queue.number + 1, 0), bounds.start), bounds.end)
                entries, whole = self._tail(queue, pending, exact)
                found = sum(e.topic == topic and origin in (None, e.origin) for e in entries)
                counts.append(Count(found, "exact" if whole else "lower-bound"))
        except AuthError:
            return self._unseen("Delayed messages and retries", f"the topic {_SCHEDULE}")
        return Count.total(counts)

    def uncommitted(self, broker: Broker, topic: str, exact: bool) -> Count:
        """Counts messages in open transactions, as an upper bound: ends are noted late."""
        try:
            halves, whole = self._unchecked(broker, _HALVES, exact)
            mine = {b"%d" % half.offset for half in halves if half.topic == topic}
            for ending in self._unchecked(broker, _ENDINGS, exact)[0] if mine else ():
                mine.difference_update(ending.body.split(b","))
        except AuthError:
            return self._unseen("Open transactions", f"RMQ_SYS_TRANS_* and {_CHECKER_GROUP}")
        return Count.at_most(len(mine)) if whole else Count(len(mine), "unknown")

    def _unchecked(self, broker: Broker, topic: str, exact: bool) -> _Tail:
        queue = MessageQueue(0, topic, broker, 0, writable=False)
        (bounds,) = self._queues.bounds([queue])
        (committed,) = self._offsets.committed(_CHECKER_GROUP, [queue]) if bounds.end else [None]
        return self._tail(queue, range(max(committed or 0, bounds.start), bounds.end), exact)

    def _timer_count(self, broker: Broker, topic: str) -> int | None:
        """The broker's own count, which trails by a moment. None where it has no timers."""
        request = RemotingRequest(RequestCode.TIMER_METRICS)
        absent = [ResponseCode.UNKNOWN_REQUEST, ResponseCode.FAILED]
        reply = self._client.ask(broker, request, "count the timers", absent)
        if not reply.ok:
            return None
        return max(reply.parse(_TimerMetrics).timing_count.get(topic, _Metric(0)).count, 0)

    def _timer_span(self, broker: Broker) -> tuple[MessageQueue, range]:
        queue = MessageQueue(0, _TIMER, broker, 0, writable=False)
        return queue, self._queues.stored_range(queue)

    def timed(self, broker: Broker, topic: str) -> Count:
        """Counts the messages of `topic` whose delivery time has not come."""
        reported = self._timer_count(broker, topic)
        if reported is None:
            return Count(0)
        try:
            entries, _ = self._tail(*self._timer_span(broker), exact=False)
        except AuthError:
            return Count(reported)
        now = now_millis()
        mine = [entry for entry in entries if entry.topic == topic and entry.due > now]
        ids = {entry.id for entry in mine if not entry.cancels} - {each.cancels for each in mine}
        return Count(max(reported, len(ids)))

    def popped(
        self, broker: Broker, group: str, topics: list[str], exact: bool
    ) -> tuple[list[tuple[str, int]], bool]:
        """The topic and queue of each message that the group took by POP and has not acknowledged.

        The group's offset is already past them. Also says whether that is all of them.
        """
        log = _REVIVE_LOG + broker.cluster
        reported = self._timer_count(broker, log)
        if reported is None:
            return [], True
        try:
            timer, span = self._timer_span(broker)
            if not span or (len(span) > _MOST_READ and not self._may_pop(broker, group, topics)):
                return [], True
            timed, whole = self._tail(timer, span, exact)
            due, last_due = self._unrevived(broker, log, exact)
        except AuthError:
            if reported:
                self._unseen("What POP consumers have taken", "the topics rmq_sys_*")
            return [], not reported
        pending = (each for each in timed if each.topic == log and each.due > last_due)
        taken: set[tuple[str, int, int, int]] = set()
        acknowledged = taken.copy()
        for tag, record in _pop_records(itertools.chain(pending, due)):
            if record.group == group and record.topic in topics:
                (taken if tag == _CHECKPOINT else acknowledged).update(
                    (record.topic, record.queue, record.time, at) for at in record.offsets(tag)
                )
        return [place[:2] for place in taken - acknowledged], whole or not reported

    def _may_pop(self, broker: Broker, group: str, topics: list[str]) -> bool:
        """Whether it may use POP. One that pulls is spared reading a busy broker's timers."""
        fields = {"statsName": "GROUP_CK_NUMS", "statsKey": f"{topics[0]}@{group}"}
        request = RemotingRequest(RequestCode.STATISTIC, fields)
        accept = [ResponseCode.FAILED, ResponseCode.DENIED]
        reply = self._client.ask(broker, request, f"say how {group} reads", accept)
        return "not exist" not in reply.remark

    def _unrevived(self, broker: Broker, log: str, exact: bool) -> tuple[list[_HeldMessage], int]:
        """Records that are due but not dealt with, and the latest time that has come due."""
        found, last_due = [], 0
        for position in self._offsets.positions(_REVIVE_GROUP, self._queues.on_broker(broker, log)):
            queue, bounds, committed = position
            # This group's offset is that of the last record done, not of the next.
            entries, whole = self._tail(queue, position.unread, exact)
            last_due = max([last_due, *(entry.due for entry in entries)])
            found += entries[whole and committed is not None and committed >= bounds.start :]
        return found, last_due


def _pop_records(entries: Iterator[_HeldMessage]) -> Iterator[tuple[str, _PopRecord]]:
    for entry in entries:
        try:
            yield entry.tag, msgspec.json.decode(entry.body, type=_PopRecord)
        except msgspec.DecodeError as error:
            raise MalformedError(f"a POP record is not as expected: {error}") from None
