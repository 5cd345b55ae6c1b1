"""Which queue a message belongs in, as RocketMQ's proxy and brokers choose it. No I/O."""

from collections.abc import Sequence

from mqops.brokers.rocketmq.queues import Queue

_MULTIPLIER = 2862933555777941757


def _signed(number: int) -> int:
    """As a Java int."""
    return (number + 2**31) % 2**32 - 2**31


def queue_of_key(ordering_key: str, writable: Sequence[Queue]) -> Queue:
    """A jump consistent hash of the key's Java hash code, over the queues in their order."""
    text, state = ordering_key.encode("utf-16-be"), 0
    for at in range(0, len(text), 2):
        state = _signed(31 * state + int.from_bytes(text[at : at + 2]))
    bucket = 0
    while True:
        state = (_MULTIPLIER * state + 1) % 2**64
        following = int((bucket + 1) / (_signed((state >> 33) + 1) / 2**31))
        if not 0 <= following < len(writable):
            return writable[bucket]
        bucket = following


def queue_of_priority(priority: int, near: Queue, writable: Sequence[Queue]) -> Queue:
    """The broker of `near` moves the message to the queue of that number, or to its last."""
    siblings = [queue for queue in writable if queue.broker == near.broker]
    return siblings[min(priority, len(siblings) - 1)]
