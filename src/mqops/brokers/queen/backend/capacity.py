"""What a queue would do with copies, and what of it a backup cannot hold."""

from collections.abc import Sequence

from mqops.brokers.model import Advice, Message, Room, Span, Stored, Topic
from mqops.brokers.queen import queues
from mqops.brokers.queen.backend.log import Log
from mqops.brokers.queen.backend.offsets import Offsets
from mqops.brokers.queen.client import for_each
from mqops.brokers.queen.options import expiries
from mqops.support.text import plural
from mqops.support.times import EPOCH

# An age limit below this many seconds may take a copy before any consumer has had a chance at it.
_SHORT_AGE = 60


class Capacity:
    def __init__(self, offsets: Offsets, log: Log) -> None:
        self._offsets = offsets
        self._client = offsets.client
        self._log = log

    def room_for(self, topic: Topic, copies: Sequence[Message]) -> Room:
        """No limit makes a queue drop one message for another, and consuming removes none."""
        settings = queues.settings(self._client, queues.describe(self._client, topic.name))
        hazards = (
            f"{topic.name} has {name}={age}, and then removes what is unread"
            for name, age in expiries(settings.options).items()
            if age < _SHORT_AGE and name != "completedRetentionSeconds"
        )
        return Room(hazards=tuple(hazards))

    def stored_in(self, topic: Topic, spans: Sequence[Span] | None) -> Stored | None:
        """Spans are only ever asked about for a deletion, which takes the dead letters too."""
        if spans is None:
            return None
        snapshot = self._offsets.snapshot(topic.name)

        def unlisted(span: Span) -> int:
            window = snapshot.extent(span.partition).window
            if span.start == span.end or window.at(span.start):
                return 0
            first = window.oldest_since(EPOCH, span.end - span.start)
            return (
                min(max(first.offset, span.start), span.end) if first else span.end
            ) - span.start

        beyond = []
        if old := sum(for_each(unlisted, spans)):
            beyond.append(f"{plural(old, 'message')} too old for the broker to list")
        if letters := snapshot.queue.totals.dead_letter:
            beyond.append(f"{plural(letters, 'dead letter')}, which 'dlq purge --backup' can save")
        return Stored(
            "Queen's total",
            snapshot.queue.totals.total,
            out_of_reach=f"it has {' and '.join(beyond)}" if beyond else None,
        )

    def check_restore(self, topic: Topic, message: Message) -> Advice:
        if message.body == b"null" and message.offset is not None:
            return Advice(("a message reads as null, as does JSON that the broker cannot show",))
        return Advice(self._log.check_message(topic, message).blockers)
