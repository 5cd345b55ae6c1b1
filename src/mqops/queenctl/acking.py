"""`ack`: one message, or the lines that `pop` and `tail` wrote."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from mqops.brokers.queen import data_plane
from mqops.brokers.queen.client import QueenClient
from mqops.brokers.queen.data_plane import AckItem
from mqops.queenctl import values
from mqops.queenctl.lines import Line, at_line, parse_line
from mqops.support.errors import MqopsError, UsageError, ValidationError

_BATCH = 1000
_LARGEST_BATCH = 100_000
_NO_GROUP = "this went to the shared cursor; if a group popped the message, name it with --cg"


class AckLine(msgspec.Struct, rename="camel"):
    """What `ack` reads from a popped line."""

    transaction_id: str
    partition_id: str
    lease_id: str | None = None
    consumer_group: str | None = None


_RECEIPT = msgspec.json.Decoder(AckLine)


@dataclass
class Acknowledger:
    """Sends acks, and counts them. `group` overrides a line's; `lease_id` fills in for none."""

    client: QueenClient
    # Raises if an ack may not go without a lease.
    allow_leaseless: Callable[[], None]
    group: str | None = None
    lease_id: str | None = None
    failed: bool = False
    error: str | None = None
    accepted: int = 0
    refused: int = 0
    first_refusal: str | None = None
    advice: tuple[str, ...] = ()

    def send(self, receipts: Iterable[AckLine]) -> None:
        status: data_plane.AckStatus = "failed" if self.failed else "completed"
        by_group = defaultdict(list)
        for one in receipts:
            lease_id = one.lease_id or self.lease_id
            if not lease_id:
                self.allow_leaseless()
            ack = AckItem(one.transaction_id, one.partition_id, status, lease_id, self.error)
            by_group[self.group or one.consumer_group].append(ack)
        for group, acks in by_group.items():
            for verdict in data_plane.acknowledge(self.client, group, acks):
                self.accepted += verdict.success
                self.refused += not verdict.success
                if not verdict.success and self.first_refusal is None:
                    self.first_refusal = verdict.error or "the broker gave no reason"
                    self.advice = () if group else (_NO_GROUP,)

    def send_lines(self, lines: Iterable[Line]) -> None:
        """Acks lines whenever the input pauses, since a `tail` upstream waits for that."""
        try:
            self._stream(lines)
        except MqopsError as error:
            error.message = f"{error}; {self.accepted:,} already acknowledged"
            error.cause = None
            raise

    def _stream(self, lines: Iterable[Line]) -> None:
        pending: list[AckLine] = []
        for line in lines:
            receipt = None if line is None else _receipt(*line)
            # A lease stays in one call: an old message is accepted only with its whole batch.
            if receipt is None or (
                len(pending) >= _BATCH
                and (receipt.lease_id != pending[-1].lease_id or len(pending) >= _LARGEST_BATCH)
            ):
                self.send(pending)
                pending = []
            if receipt is not None:
                pending.append(receipt)
        self.send(pending)


def _receipt(number: int, text: bytes) -> AckLine:
    try:
        receipt = parse_line(text, _RECEIPT)
        values.name(receipt.transaction_id)
        receipt.partition_id = values.partition_id(receipt.partition_id)
    except (UsageError, ValidationError) as error:
        raise at_line(number, error) from None
    return receipt
