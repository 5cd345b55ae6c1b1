"""Pulsar, through its makers' Python client and plain requests to the admin API."""

import itertools
import json
import os
import re
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote, unquote_plus

import urllib3

from tests.contract.driver import Driver, Record, unique
from tests.contract.drivers._pulsar_draws import Draws
from tests.servers import pulsar as servers
from tests.servers import toolchains
from tests.servers.processes import wait_until

NAMESPACE = "public/default"
KEEP_ALL = {"retentionTimeInMinutes": -1, "retentionSizeInMB": -1}


def full_name(topic):
    return f"persistent://{topic}" if "/" in topic else f"persistent://{NAMESPACE}/{topic}"


def rate_of(messages, seconds):
    rate = {"dispatchThrottlingRateInMsg": messages, "dispatchThrottlingRateInByte": -1}
    return rate | {"ratePeriodInSecond": seconds}


def place_of(message):
    found = message.message_id()
    return found.ledger_id(), found.entry_id(), max(found.batch_index(), 0)


def _positions(text):
    return [tuple(map(int, found.split(":"))) for found in re.findall(r"[-0-9:]*:[-0-9]+", text)]


class PulsarDriver(Draws, Driver):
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

    def request(self, method, path, body=None):
        return self._http.request(
            method,
            f"{self.server.admin_url}/admin/v2/{path}",
            body=None if body is None else json.dumps(body),
            headers={
                "Authorization": f"Bearer {self.server.token}",
                "Content-Type": "application/json",
            },
        )

    def rest(self, method, path, body=None, missing_ok=False):
        reply = self.request(method, path, body)
        if missing_ok and reply.status == 404:
            return None
        assert reply.status < 300, (method, path, reply.status, reply.data[:500])
        return reply.json() if reply.data else None

    def on_topic(self, method, topic, tail="", body=None, **options):
        path = f"persistent/{quote(full_name(topic).removeprefix('persistent://'))}/{tail}".rstrip(
            "/"
        )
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

    def set_policy(self, topic, key, value=None, method="POST"):
        """A value that Pulsar takes in the query is a part of `key`. Waits until it shows."""
        name = key.partition("?")[0].replace("backlogQuota", "backlogQuotaMap")
        shown = name + "?isGlobal=true" * ("isGlobal" in key)
        before = self.on_topic("GET", topic, shown)
        self.on_topic(method, topic, key, value)
        wait_until(lambda: self.on_topic("GET", topic, shown) != before, f"the policy {name}")

    def retain(self, topic):
        self.set_policy(topic, "retention", KEEP_ALL)

    def limit_rate(self, topic, messages, seconds):
        self.set_policy(topic, "dispatchRate", rate_of(messages, seconds))

    def limit_backlog(self, topic, size, policy="consumer_backlog_eviction"):
        self.set_policy(topic, "backlogQuota", {"limitSize": size, "policy": policy})

    def compact(self, topic, trim=False):
        """`trim` also deletes the original ledgers, which no subscription may still need."""
        for name in self.partitions(topic):
            self.on_topic("PUT", name, "compaction")
            wait_until(partial(self._is_compacted, name), "the compaction", 120)
            if trim:
                self.on_topic("PUT", name, "unload")
                wait_until(partial(self._is_trimmed, name), "the trim", 120)

    def _is_compacted(self, name):
        done = self.on_topic("GET", name, "compaction")["status"] == "SUCCESS"
        return (
            done
            and not self.on_topic("GET", name, "stats")["subscriptions"]["__compaction"][
                "consumers"
            ]
        )

    def _is_trimmed(self, name):
        self.on_topic("GET", name, "stats")
        self.on_topic("POST", name, "trim")
        return not self._entry_ids(name)

    def transact(self, endings):
        """For each topic, endings such as `commit,abort,open`: transactions of two messages."""
        self.run_java("Transactions", *itertools.chain(*endings.items()))

    def run_java(self, program, *arguments):
        java = [toolchains.program("java"), *toolchains.JAVA_FLAGS, "-cp", servers.jars() / "*"]
        source = Path(__file__).parents[2] / "brokers" / "pulsar" / f"{program}.java"
        toolchains.run([*java, source, self.server.service_url, self.server.token, *arguments])

    def _listing(self, suffix=""):
        names = self.rest("GET", f"persistent/{NAMESPACE}{suffix}")
        return {name.removeprefix(full_name("")) for name in names if "/__" not in name}

    def topic_names(self):
        partitioned = self._listing("/partitioned")
        plain = {n for n in self._listing() if n.rpartition("-partition-")[0] not in partitioned}
        return sorted(partitioned | plain)

    def send(self, topic, records, batch=1, each=None, **options):
        """With `batch`, that many records go into each entry. `each` are options of a send."""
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
                self._send_to(name, mine, options, each or {})

    def _send_to(self, name, records, options, each):
        results = []
        options = {"block_if_queue_full": True, "send_timeout_millis": 120_000, **options}
        with closing(self.client.create_producer(full_name(name), **options)) as producer:
            for record in records:
                producer.send_async(
                    record.body,
                    lambda result, _: results.append(result),
                    properties={key: value.decode() for key, value in record.headers},
                    partition_key=None if record.key is None else record.key.decode(),
                    **each,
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

    def messages(self, name, compacted=False):
        """Every stored message of one partition, as the makers' client gives it."""
        if not compacted and not self._entry_ids(name):
            return []
        earliest = self.pulsar.MessageId.earliest
        reader = self.client.create_reader(full_name(name), earliest, is_read_compacted=compacted)
        with closing(reader):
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
        unread = [place_of(message)[:2] for message in self.unread(group, name)]
        wanted = [entry for entry in unread if entry in unread[:limit]]
        if not wanted:
            return []
        with self.subscribe(group, name) as consumer:
            taken = [consumer.receive(120_000) for _ in wanted]
            for message in taken:
                consumer.acknowledge(message)
        assert [place_of(message)[:2] for message in taken] == wanted
        wait_until(lambda: all(map(self._acknowledged(group, name), wanted)), "the cursor")
        return taken

    def _acknowledged(self, group, name):
        """A test of whether the subscription has, by now, acknowledged an entry."""
        cursors = self.on_topic("GET", name, "internalStats")["cursors"]
        cursor = {unquote_plus(key): value for key, value in cursors.items()}[group]
        edges = [(-1, -1), *_positions(cursor["markDeletePosition"])]
        edges += _positions(cursor["individuallyDeletedMessages"])
        ranges = list(zip(edges[::2], edges[1::2], strict=True))
        return lambda entry: any(low < entry <= high for low, high in ranges)

    def unread(self, group, name):
        is_acknowledged = self._acknowledged(group, name)
        return [each for each in self.messages(name) if not is_acknowledged(place_of(each)[:2])]

    def dead_letter(self, records):
        origin, group = unique("origin"), "worker"
        dlq = f"{origin}-{group}-DLQ"
        self.create_topic(origin)
        self.create_topic(dlq)
        self.create_group(group, origin)
        self.send(origin, records)
        self.refuse_all(group, origin)
        return dlq, origin

    def refuse_all(self, group, origin):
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

    def _state_of(self, name):
        """Backlogs, not cursors: Pulsar itself moves an idle cursor onto each new ledger."""
        stats = self.on_topic("GET", name, "stats?getPreciseBacklog=true")
        backlogs = {group: each["msgBacklog"] for group, each in stats["subscriptions"].items()}
        return stats["msgInCounter"], backlogs

    def inventory(self):
        topics = {name: self._state_of(name) for name in self._listing()}
        return topics, self._listing("/partitioned")

    def feature_names(self):
        """A topic's policies are the fields of the records in which the broker stores them."""
        self.create_topic(name := unique("features"))
        self.retain(name)
        schema = self.rest("GET", f"schemas/{NAMESPACE}/__change_events/schema")["data"]
        fields = {}

        def note(node):
            if node.get("type") == "record":
                fields[node["name"]] = {field["name"] for field in node["fields"]}
            return node

        json.loads(schema, object_hook=note)
        # The reply leaves out a policy that is not set, and the broker's class has them all.
        javap = [toolchains.program("javap"), "-cp", servers.jars() / "*"]
        declared = toolchains.run([*javap, "org.apache.pulsar.common.policies.data.Policies"])
        of_namespace = set(re.findall(r"public (?!static).* (\w+);", declared))
        assert of_namespace >= set(self.rest("GET", f"namespaces/{NAMESPACE}"))
        kinds = re.search(r'"SubType".*?"symbols":(\[.*?])', schema)[1]
        of_groups = fields["SubscriptionPolicies"] | {f"type={kind}" for kind in json.loads(kinds)}
        return of_namespace | fields["TopicPolicies"], of_groups

    def held(self, topic):
        found = {}
        for index, name in enumerate(self.partitions(topic)):
            messages = self.messages(name)
            if self.on_topic("GET", name, "internalStats")["compactedLedger"]["entries"] > 0:
                messages += self.messages(name, compacted=True)
            found |= {place_of(each): self._record(each, index) for each in messages}
        return list(found.values())

    def purgeable(self, topic):
        """What some subscription has not read; with nothing to keep the rest, that too."""
        groups = set(self.on_topic("GET", topic, "subscriptions")) - {"__compaction"}
        if "keeper" not in groups and not self.on_topic("GET", topic, "retention"):
            return self.stored(topic)
        found = {
            place_of(message): self._record(message, index)
            for index, name in enumerate(self.partitions(topic))
            for group in groups
            for message in self.unread(group, name)
        }
        return list(found.values())

    def letters(self, dlq):
        cursor = self.on_topic("GET", dlq, "stats")["subscriptions"].get("mqgov-redrive")
        if cursor is None:
            return self.stored(dlq)
        listed = " ".join(cursor.get("subscriptionProperties", {}).values())
        moved = {(*place, 0)[:3] for place in _positions(listed)}
        unread = self.unread("mqgov-redrive", dlq)
        return [self._record(each, 0) for each in unread if place_of(each) not in moved]

    def discard(self, topic):
        """It stays if it is a DLQ whose producer the client has left open."""
        tail = "/partitions" if self.partitions(topic) != [topic] else ""
        assert self.request("DELETE", f"persistent/{NAMESPACE}/{topic}{tail}").status in (204, 412)

    def close(self):
        self.client.close()
        self._http.clear()


DRIVER = PulsarDriver
