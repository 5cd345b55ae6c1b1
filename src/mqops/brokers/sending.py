"""What producers that confirm each message have in common."""

from mqops.brokers.model import Message
from mqops.support.errors import MqopsError, PartialFailureError
from mqops.support.text import plural


def is_copy(message: Message) -> bool:
    """Whether it was read from a broker or a file, rather than typed by a person."""
    return message.timestamp is not None or message.offset is not None


def stopped_sending(
    topic: str, total: int, stored: int, unsure: int, error: MqopsError
) -> PartialFailureError:
    def some(count: int) -> list[str]:
        return [f"{plural(count, 'message')} to {topic}"] if count else []

    return PartialFailureError(
        f"{topic} confirmed {stored:,} of {plural(total, 'message')}",
        succeeded=some(stored),
        failed=some(total - stored - unsure),
        uncertain=some(unsure),
        cause=str(error),
        suggestion=f"Before you send again, see what arrived: mqgov topic describe {topic}",
    )
