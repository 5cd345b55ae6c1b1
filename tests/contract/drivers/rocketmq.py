"""RocketMQ, through its makers' Java clients in tests/brokers/java/RocketMqDriver.java."""

import base64
import json
import re
import subprocess
import tempfile

from tests.brokers import rocketmq
from tests.brokers.processes import wait_until
from tests.contract.driver import Driver, Record, unique

# What the broker and the client add to a message.
_SYSTEM_PROPERTIES = {
    *("KEYS", "UNIQ_KEY", "WAIT", "CLUSTER", "MSG_REGION", "TRACE_ON"),
    *("MIN_OFFSET", "MAX_OFFSET", "REAL_TOPIC", "REAL_QID", "DELAY"),
}
_BACKGROUND = re.compile("%RETRY%|rmq_sys", re.IGNORECASE)
_OF_A_TEST = re.compile("-[0-9a-f]{10}")


def _record(shown, partition):
    properties = shown["properties"]
    headers = sorted((k, v.encode()) for k, v in properties.items() if k not in _SYSTEM_PROPERTIES)
    key = properties["KEYS"].encode() if "KEYS" in properties else None
    return Record(base64.b64decode(shown["body"]), key, tuple(headers), partition)


def _shown(record):
    properties = {name: value.decode() for name, value in record.headers}
    if record.key:
        properties["KEYS"] = record.key.decode()
    return {"body": base64.b64encode(record.body).decode(), "properties": properties}


class RocketMqDriver(Driver):
    """Works on the first broker, unless a method is given another."""

    suite = "rocketmq"
    max_partitions = 4
    keeps = frozenset({"keys", "headers", "binary bodies"})
    awkward_names = ("a%41", "a|b")
    harmless_setting = ("message.type", "NORMAL")
    purges_topics = False
    idle_accuracy = "upper-bound"

    def __init__(self, server):
        super().__init__(server)
        self.broker = next(iter(server.brokers))
        self._directory = tempfile.TemporaryDirectory()
        command = rocketmq.java(self._directory.name, server.name_server, "-Xmx256m")
        self._java = subprocess.Popen(
            [*command, "RocketMqDriver", server.user, server.password],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
        )

    def ask(self, do, broker=None, **fields):
        broker = broker or self.broker
        request = {"do": do, "broker": broker, "address": self.server.brokers[broker], **fields}
        print(json.dumps(request), file=self._java.stdin, flush=True)
        chatter = []
        for line in self._java.stdout:
            if line.startswith("reply "):
                # Java writes numbers as keys without quotes.
                reply = json.loads(
                    re.sub(r"(?<=[{,])(\d+):", r'"\1":', line.removeprefix("reply "))
                )
                assert "error" not in reply, (request["do"], reply)
                return reply.get("result")
            chatter.append(line)
        raise SystemError(f"the Java driver ended:\n{''.join(chatter)}")

    @property
    def variables(self):
        return {"ROCKETMQ_SECRET_KEY": self.server.password}

    def create_user(self, password="user-secret"):
        user = unique("user")
        for broker in self.server.brokers:
            self.ask("createUser", broker, user=user, password=password)
        return user

    @property
    def acl_flags(self):
        shared = ["--principal", f"User:{self.create_user()}", "--permission", "allow"]
        shared += ["--resource-type", "topic", "--resource-name", "orders"]
        return [[*shared, "--operation", action] for action in ("produce", "consume")]

    def create_topic(self, name, partitions=1, broker=None):
        self.ask("createTopic", broker, topic=name, count=partitions)
        self._await_route(name, broker)

    def _await_route(self, topic, broker=None):
        def routed():
            return (broker or self.broker) in str(self.ask("routed", topic=topic))

        wait_until(routed, f"the route of {topic}", ignoring=AssertionError)

    def topic_names(self):
        return sorted(self.ask("topics"))

    def queues(self, topic, broker=None):
        return range(self.ask("topics", broker)[topic]["readQueueNums"])

    def send(self, topic, records, style="plain", broker=None, flag=0):
        for queue in sorted({record.partition for record in records}):
            mine = [_shown(record) for record in records if record.partition == queue]
            place = {"broker": broker, "topic": topic, "queue": queue}
            end = self.ask("end", **place) + len(mine)
            self.ask("send", records=mine, style=style, flag=flag, **place)
            # The index is written a moment after the message.
            wait_until(lambda: self.ask("end", **place) >= end, "the index")  # noqa: B023

    def send_awkwardly(self, topic, records, rng):
        self.send(topic, records, rng.choice(["batch", "zlib", "lz4", "zstd"]))

    def stored(self, topic, broker=None):
        return [
            _record(shown, queue)
            for queue in self.queues(topic, broker)
            for shown in self.ask("read", broker, topic=topic, queue=queue)
        ]

    def create_group(self, group, topic, broker=None):
        self.ask("createGroup", broker, group=group)
        for queue in self.queues(topic, broker):
            self.ask("commit", broker, group=group, topic=topic, queue=queue, offset=0)

    def committed(self, group, topic, broker=None):
        offsets = self.ask("offsets", broker).get(f"{topic}@{group}", {})
        return {int(queue): offset for queue, offset in offsets.items()}

    def consume(self, group, topic, limit=None):
        records = []
        for queue in self.queues(topic):
            wanted = 1_000_000 if limit is None else limit - len(records)
            if wanted > 0:
                found = self.ask("consume", group=group, topic=topic, queue=queue, limit=wanted)
                records += [_record(shown, queue) for shown in found]
        return records

    def dead_letter(self, records, group=None, flag=0):
        origin, group = unique("origin"), group or unique("worker")
        dlq = f"%DLQ%{group}"
        before = len(self.stored(dlq)) if dlq in self.topic_names() else 0
        self.create_topic(origin)
        self.create_group(group, origin)
        self.send(origin, records, flag=flag)
        self.ask("reject", group=group, topic=origin)
        self._await_route(dlq)
        wait_until(lambda: self.ask("end", topic=dlq) == before + len(records), "the dead letters")
        return dlq, origin

    def inventory(self):
        """Leaves out what heartbeats and the broker's own jobs add, at times of their own."""
        topics, groups, offsets = (
            {name: each for name, each in self.ask(table).items() if not _BACKGROUND.search(name)}
            for table in ("topics", "groups", "offsets")
        )
        ends = {
            (name, queue): self.ask("end", topic=name, queue=queue)
            for name, config in topics.items()
            if _OF_A_TEST.search(name)
            for queue in range(config["readQueueNums"])
        }
        return topics, ends, groups, offsets

    def close(self):
        self._java.kill()
        self._java.communicate()
        self._directory.cleanup()


DRIVER = RocketMqDriver
