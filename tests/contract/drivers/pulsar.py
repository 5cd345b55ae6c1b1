"""Pulsar, through its makers' Python client and plain requests to the admin API."""

import itertools
import json
import os
from contextlib import closing, suppress
from urllib.parse import quote

import urllib3

from tests.brokers import toolchains
from tests.brokers.processes import wait_until
from tests.contract.driver import Driver, Record, unique

NAMESPACE = "public/default"
KEEP_ALL = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}


def full_name(topic):
    return f"persistent://{NAMESPACE}/{topic}"


class PulsarDriver(Driver):
    suite = "pulsar"
    max_partitions = 4
    keeps = frozenset({"keys", "headers", "binary bodies", "null bodies", "empty bodies"})
    awkward_names = ("a b", "a+b", "a%41", "a?force=true", "a#b", "a;b", "café")
    harmless_setting = ("maxProducers", "25")
    risky_setting = ("messageTTL", "86400")

    def __init__(self, server):
        super().__init__(server)
        self.pulsar = toolchains.library("pulsar")
        self.client = self.pulsar.Client(
            server.service_url,
            authentication=self.pulsar.AuthenticationToken(server.token),
            # The default logger writes to stdout.
            logger=self.pulsar.FileLogger(self.pulsar.LoggerLevel.Error, os.devnull),
            operation_timeout_seconds=120,
        )
        self._http = urllib3.PoolManager(retries=False, timeout=120)

    @property
    def variables(self):
        return {"PULSAR_TOKEN": self.server.token}

    @property
    def acl_flags(self):
        shared = ["--principal", unique("role"), "--permission", "allow"]
        shared += ["--resource-type", "namespace", "--resource-name", NAMESPACE]
        return [[*shared, "--operation", action] for action in ("produce", "consume")]

    def rest(self, method, path, body=None, missing_ok=False):
        reply = self._http.request(
            method,
            f"{self.server.admin_url}/admin/v2/{path}",
            body=None if body is None else json.dumps(body),
            headers={
                "Authorization": f"Bearer {self.server.token}",
                "Content-Type": "application/json",
            },
        )
        if missing_ok and reply.status == 404:
            return None
        assert reply.status < 300, (method, path, reply.status, reply.data[:500])
        return reply.json() if reply.data else None

    def on_topic(self, method, topic, tail="", body=None, **options):
        path = f"persistent/{NAMESPACE}/{quote(topic, safe='')}/{tail}".rstrip("/")
        return self.rest(method, path, body, **options)

    def partitions(self, topic):
        count = self.on_topic("GET", topic, "partitions")["partitions"]
        return [f"{topic}-partition-{index}" for index in range(count)] or [topic]

    def create_topic(self, name, partitions=1):
        if partitions > 1:
            self.on_topic("PUT", name, "partitions", partitions)
        else:
            self.on_topic("PUT", name)

    def create_queue(self, name):
        """Without a subscription, Pulsar keeps nothing."""
        self.create_topic(name)
        self.create_group("keeper", name)

    def retain(self, topic):
        self.on_topic("POST", topic, "retention", KEEP_ALL)
        wait_until(lambda: self.on_topic("GET", topic, "retention"), "the retention policy")

    def _listing(self, suffix=""):
        names = self.rest("GET", f"persistent/{NAMESPACE}{suffix}")
        return {name.removeprefix(full_name("")) for name in names if "/__" not in name}

    def topic_names(self):
        partitioned = self._listing("/partitioned")
        plain = {n for n in self._listing() if n.rpartition("-partition-")[0] not in partitioned}
        return sorted(partitioned | plain)

    def send(self, topic, records, batch=1, **options):
        """With `batch`, that many records go into each entry."""
        names = self.partitions(topic)
        if batch > 1:
            options |= {
                "batching_enabled": True,
                "batching_max_messages": batch,
                "batching_max_publish_delay_ms": 600_000,
            }
        for index, name in enumerate(names):
            mine = [record for record in records if record.partition == index]
            if mine:
                self._send_to(name, mine, options)

    def _send_to(self, name, records, options):
        results = []
        options = {"block_if_queue_full": True, "send_timeout_millis": 120_000, **options}
        with closing(self.client.create_producer(full_name(name), **options)) as producer:
            for record in records:
                producer.send_async(
                    record.body,
                    lambda result, _: results.append(result),
                    properties={key: value.decode() for key, value in record.headers},
                    partition_key=None if record.key is None else record.key.decode(),
                )
            producer.flush()
            wait_until(lambda: len(results) == len(records), "the receipts")
        assert set(results) == {self.pulsar.Result.Ok}

    def send_awkwardly(self, topic, records, rng):
        kinds = self.pulsar.CompressionType
        codec = rng.choice([kinds.NONE, kinds.LZ4, kinds.ZLib, kinds.ZSTD, kinds.SNAPPY])
        self.send(topic, records, batch=rng.randint(2, 5), compression_type=codec)

    def _record(self, message, partition):
        return Record(
            None if message.has_null_value() else message.data(),
            message.partition_key().encode() or None,
            tuple((key, value.encode()) for key, value in message.properties().items()),
            partition,
        )

    def messages(self, name):
        """Every stored message of one partition, as the makers' client gives it."""
        if not self._entry_ids(name):
            return []
        earliest = self.pulsar.MessageId.earliest
        with closing(self.client.create_reader(full_name(name), earliest)) as reader:
            found = []
            while reader.has_message_available():
                found.append(reader.read_next(120_000))
            return found

    def _entry_ids(self, name):
        stats = self.on_topic("GET", name, "internalStats")
        last_ledger, last_entry = map(int, stats["lastConfirmedEntry"].split(":"))
        return [
            (ledger["ledgerId"], entry)
            for ledger in stats["ledgers"]
            for entry in range(
                last_entry + 1 if ledger["ledgerId"] == last_ledger else ledger["entries"]
            )
        ]

    def stored(self, topic):
        return [
            self._record(message, index)
            for index, name in enumerate(self.partitions(topic))
            for message in self.messages(name)
        ]

    def create_group(self, group, topic):
        earliest = {"ledgerId": -1, "entryId": -1}
        self.on_topic("PUT", topic, f"subscription/{quote(quote(group, safe=''))}", earliest)

    def subscribe(self, group, name, **options):
        options = {"initial_position": self.pulsar.InitialPosition.Earliest, **options}
        return closing(self.client.subscribe(full_name(name), group, **options))

    def backlog(self, group, name):
        """In entries."""
        stats = self.on_topic("GET", name, "stats?getPreciseBacklog=true")
        return stats["subscriptions"][group]["msgBacklog"]

    def consume(self, group, topic, limit=None):
        """Pulsar forgets acknowledgements within an unfinished batch, so this finishes it."""
        records = []
        for index, name in enumerate(self.partitions(topic)):
            wanted = None if limit is None else limit - len(records)
            if wanted is None or wanted > 0:
                records += [self._record(m, index) for m in self._consume(group, name, wanted)]
        return records

    def _consume(self, group, name, limit):
        def entry_of(message):
            return message.message_id().ledger_id(), message.message_id().entry_id()

        backlog = self.backlog(group, name)
        if not backlog:
            return []
        sizes = {
            key: len(list(run)) for key, run in itertools.groupby(self.messages(name), entry_of)
        }
        taken = []
        with self.subscribe(group, name) as consumer:
            while backlog and (limit is None or len(taken) < limit):
                taken.append(consumer.receive(120_000))
                taken += [consumer.receive(120_000) for _ in range(sizes[entry_of(taken[-1])] - 1)]
                backlog -= 1
            for message in taken:
                consumer.acknowledge(message)
        wait_until(lambda: self.backlog(group, name) == backlog, "the acknowledgements")
        return taken

    def dead_letter(self, records):
        origin, group = unique("origin"), "worker"
        dlq = f"{origin}-{group}-DLQ"
        self.create_topic(origin)
        self.create_topic(dlq)
        self.create_group(group, origin)
        self.send(origin, records)
        with self.subscribe(
            group,
            origin,
            consumer_type=self.pulsar.ConsumerType.Shared,
            dead_letter_policy=self.pulsar.ConsumerDeadLetterPolicy(1),
            negative_ack_redelivery_delay_ms=100,
        ) as consumer:

            def refuse_one():
                consumer.negative_acknowledge(consumer.receive(50))

            def all_are_dead():
                with suppress(self.pulsar.Timeout):
                    while True:
                        refuse_one()
                return self.backlog(group, origin) == 0

            wait_until(all_are_dead, "the dead letters", 120)
        return dlq, origin

    def _state_of(self, name):
        """Backlogs, not cursors: Pulsar itself moves an idle cursor onto each new ledger."""
        stats = self.on_topic("GET", name, "stats?getPreciseBacklog=true")
        backlogs = {group: each["msgBacklog"] for group, each in stats["subscriptions"].items()}
        return stats["msgInCounter"], backlogs

    def inventory(self):
        topics = {name: self._state_of(name) for name in self._listing()}
        return topics, self._listing("/partitioned")

    def close(self):
        self.client.close()
        self._http.clear()


DRIVER = PulsarDriver
