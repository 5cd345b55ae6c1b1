"""Ten times the usual size, beside the usual size: the cost of one item should not grow."""

import json
import os
import sys
from functools import partial

from benchmarks import gateway_rig as rig
from benchmarks.harness import Row, measure, side_by_side
from mqops.gateway.server.process import raise_file_limit
from tests.commands import executable
from tests.contract.drivers.kafka import KafkaDriver
from tests.servers import kafka

PEER = "itself, on a tenth"
GOAL = 0.5
TOPICS = 10_000
TOPICS_AT_ONCE = 500
# The work, the words of `mq-gateway bench` that do it, and its size.
GATEWAY_WORK = (
    ("One subscriber gets {:,} retained messages", "retained live/r -msgs {}", 100_000),
    ("One session drains a backlog of {:,}", "resume stored/b -msgs {}", 1_000_000),
    ("{:,} stored sessions reconnect at once", "resume stored/s -msgs 1 -clients {}", 5_000),
)


def _gateway_rate(words, size):
    mode, topic, *flags = words.format(size).split()
    with rig.gateway() as gateway:
        flags += ["-s", f"127.0.0.1:{gateway.port}", "-timeout", "5m"]
        flags += ["-user", "mqtt_client", "-password", rig.PASSWORD]
        bench = [sys.executable, "-m", "mqops.cli.gateway", "bench", mode]
        return float(rig.run_load(*bench, *flags, topic)["msgs_per_s"])


def _add_topics(driver, count):
    for start in range(0, count, TOPICS_AT_ONCE):
        numbers = range(start, min(start + TOPICS_AT_ONCE, count))
        topics = [driver.kafka_admin.NewTopic(f"topic-{number}", 1) for number in numbers]
        for created in driver.admin.create_topics(topics).values():
            created.result()
    # The broker makes their logs afterwards, and is idle again once it can write to the last.
    driver.create_topic("last")


def _listing_rate(home, server, count):
    flags = ["--backend", "kafka", "-o", "json", "topic", "list"]
    environment = os.environ | {"HOME": str(home), "KAFKA_BROKERS": server.bootstrap}
    with (home / "output").open("w+") as output:
        usage = measure([executable("mqgov"), *flags], stdout=output, env=environment)
        output.seek(0)
        assert len(json.load(output)["data"]["items"]) == count + 1
    return count / usage.seconds


def _topics_row(count):
    with (
        rig.scratch() as one,
        rig.scratch() as other,
        kafka.start(one) as large,
        kafka.start(other) as small,
    ):
        _add_topics(KafkaDriver(large), count)
        _add_topics(KafkaDriver(small), count // 10)
        rates = side_by_side(
            partial(_listing_rate, one, large, count),
            partial(_listing_rate, other, small, count // 10),
        )
    return Row(f"Kafka: topic list of {count:,}", PEER, "topics/s", *rates, True, GOAL)


def rows(scale):
    raise_file_limit()
    yield _topics_row(max(10, round(TOPICS * scale)))
    for work, words, usual in GATEWAY_WORK:
        size = max(10, round(usual * scale))
        rates = side_by_side(
            partial(_gateway_rate, words, size), partial(_gateway_rate, words, size // 10)
        )
        yield Row(rig.labelled(work.format(size)), PEER, "msg/s", *rates, True, GOAL)
