"""What a stream with interest retention deletes once a consumer stops waiting for it.

That is more than the consumer's lag: a message on which it has spent `max_deliver` leaves the lag,
and stays stored for that consumer alone.
"""

from mqops.brokers.model import Count, Preflight
from mqops.brokers.nats.api import JetStreamApi
from mqops.brokers.nats.api_types import ConsumerInfo, StreamInfo
from mqops.brokers.nats.leaf_node import UnsafeReadError
from mqops.brokers.nats.log import READ_BOUND, NatsLog
from mqops.support.errors import AuthError
from mqops.support.text import plural


def count_released(
    api: JetStreamApi, log: NatsLog, stream: StreamInfo, consumer: ConsumerInfo, end: int | None
) -> Count:
    """How many messages below `end` are stored for this consumer and no other.

    `end` is None for a deletion. One past `max_deliver` may stay on, with nothing to keep it.
    """
    state = stream.state
    if stream.retention != "interest" or not state.messages:
        return Count(0)
    if end is None and state.consumer_count == 1:
        return Count(state.messages)
    end, is_sure = state.end if end is None else end, not consumer.may_have_given_up
    try:
        if state.consumer_count == 1:
            own = log.matching(stream, state.start, end, consumer.filters, False)
            return own if is_sure or not own.value else Count(own.value, "upper-bound")
        if not consumer.lag and not consumer.may_have_given_up:
            return Count(0)
        others = [each for each in api.consumers(stream.name) if each.name != consumer.name]
        # All that an unfiltered consumer has yet to be given stays.
        end = min([end, *(each.undelivered for each in others if not each.filters)])
        count = 0
        for seen, stored in enumerate(log.stored(stream.name, state.start, end, consumer.filters)):
            if seen == READ_BOUND:
                break
            readers = [each for each in others if each.reads(stored.subject)]
            if all(stored.seq < each.undelivered for each in readers):
                count += 1
                may_wait = (each.num_ack_pending or each.may_have_given_up for each in readers)
                is_sure &= not any(may_wait)
        else:
            return Count(count) if is_sure else Count.at_most(count)
    except (AuthError, UnsafeReadError):
        pass
    return Count.at_most(state.messages if consumer.may_have_given_up else consumer.lag)


def preflight_for(stream: StreamInfo, consumer: ConsumerInfo, lost: Count) -> Preflight:
    if not lost.value:
        return Preflight()
    amount = ("" if lost.accuracy == "exact" else "up to ") + plural(lost.value, "message")
    spent = ", counting any past max_deliver" if consumer.may_have_given_up else ""
    sentence = (
        f"{stream.name} has interest retention: {amount} that it keeps only for {consumer.name} "
        f"will be deleted for good{spent}."
    )
    return Preflight(warnings=(sentence,), loses_unread=True)
