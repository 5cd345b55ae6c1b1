"""One real broker as a test sees it: mqgov on one side, an independent client on the other."""

import json

from mqops.governance.risk import ALLOW_FLAGS
from tests.commands import mqgov, mqgov_json
from tests.contract.driver import Record, unique
from tests.servers.processes import wait_until

APPROVED = ["--yes", "--ticket", "OPS-1", *(f"--{flag}" for flag in ALLOW_FLAGS)]


def body(number):
    return json.dumps({"n": number}, separators=(",", ":")).encode()


def bodies(records):
    return sorted(record.body for record in records)


class Broker:
    def __init__(self, name, driver, commands):
        self.name = name
        self.driver = driver
        self.commands = commands
        self._sent = 0

    def add_context(self, name, *policy):
        assert mqgov_json("ctx", "set", name, *self.driver.context_flags, *policy, *APPROVED).data

    def run(self, *args, **options):
        return self.text("-o", "json", *args, **options)

    def text(self, *args, **options):
        context = [] if "--context" in args else ["--context", "test"]
        return mqgov(*context, *args, **options)

    def read(self, *args):
        return self.run(*args).data

    def preview(self, *args):
        data = self.read(*args, "--dry-run")
        assert data["dryRun"] is True
        return data

    def write(self, *args):
        data = self.read(*args, *APPROVED)
        assert data["dryRun"] is False
        return data

    def events(self, *filters):
        return mqgov_json("audit", "query", "--limit", 0, *filters).data["events"]

    def guard(self, *policy):
        assert self.run("ctx", "set", "test", *policy, *APPROVED).status == 0

    def records(self, count, partitions=1):
        """Each has a body that no other record of this test has."""
        numbers = range(self._sent, self._sent + count)
        self._sent += count
        keyed = "keys" in self.driver.keeps
        return [
            Record(body(n), f"key-{n}".encode() if keyed else None, partition=n % partitions)
            for n in numbers
        ]

    def topic(self, count=0, partitions=1):
        name = unique("topic")
        self.driver.create_topic(name, partitions)
        return name, self.send(name, count, partitions)

    def queue(self, count=0):
        name = unique("queue")
        self.driver.create_queue(name)
        return name, self.send(name, count)

    def send(self, topic, count, partitions=1):
        records = self.records(count, partitions)
        if records:
            self.driver.send(topic, records)
        return records

    def group(self, topic, consumed=0):
        name = unique("group")
        self.driver.create_group(name, topic)
        if consumed:
            assert len(self.driver.consume(name, topic, consumed)) == consumed
        return name

    @property
    def partitions(self):
        return min(3, self.driver.max_partitions)

    def await_topic(self, name, present):
        wait_until(lambda: (name in self.driver.topic_names()) == present, f"the topic {name}")
