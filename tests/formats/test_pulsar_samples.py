"""What a release stored about Pulsar. The samples are never regenerated."""

import json
from pathlib import Path

from mqops.brokers.pulsar import dead_letters, groups, positions
from mqops.brokers.pulsar.names import Namespace, TopicName
from mqops.brokers.pulsar.partitions import (
    CursorStats,
    InternalStats,
    Ledger,
    PartitionStats,
    SubscriptionStats,
    TopicStats,
)
from mqops.operations.catalog import restore_request

SAMPLES = Path(__file__).with_name("samples")


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def shown(ranges):
    return [(positions.show(start), positions.show(end)) for start, end in ranges]


def test_the_moved_letters_of_unfinished_batches_are_not_pending():
    stored = sample("mqgov-pulsar-moved-v1.json")
    state = PartitionStats(
        0,
        TopicName(Namespace("public", "default"), "orders-billing-DLQ"),
        TopicStats({"mqgov-redrive": SubscriptionStats(2, [], subscription_properties=stored)}, []),
        InternalStats(
            "46:1",
            [Ledger(46, 0)],
            {"mqgov-redrive": CursorStats("46:-1", "[]")},
            total_size=0,
            compacted_ledger=Ledger(-1, -1),
            state="LedgerOpened",
        ),
    )
    pending = [("46:0:1", "46:0:3"), ("46:0:4", "46:1:2"), ("46:1:3", "46:2")]
    assert shown(dead_letters._pending(state)) == pending


def test_a_saved_position_keeps_its_acknowledged_ranges():
    request = sample("mqgov-undo-v1.json")["request"]
    request["seeks"] = [sample("mqgov-pulsar-position-v1.json")]
    (seek,) = restore_request(request, "the sample").seeks
    assert positions.show(seek.offset) == "46:2"
    assert shown(groups._acknowledged(seek)) == [("46:4", "46:6"), ("46:8", "46:9")]
