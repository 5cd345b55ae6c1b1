"""What a queue would do with copies."""

from collections.abc import Sequence

from mqops.brokers.model import SHORT_LIFE_SECONDS, Message, TargetCapacity, Topic
from mqops.brokers.queen import queues
from mqops.brokers.queen.client import QueenClient
from mqops.brokers.queen.options import expiries


class QueenCapacity:
    """Says whether a queue would keep copies."""

    def __init__(self, client: QueenClient) -> None:
        self._client = client

    def capacity_for(self, topic: Topic, copies: Sequence[Message]) -> TargetCapacity:
        """The hazards of a short retention. No limit drops one message for another."""
        settings = queues.settings(self._client, queues.describe(self._client, topic.name))
        hazards = (
            f"{topic.name} has {name}={age}, and then removes what is unread"
            for name, age in expiries(settings.options).items()
            if age < SHORT_LIFE_SECONDS and name != "completedRetentionSeconds"
        )
        return TargetCapacity(hazards=tuple(hazards))
