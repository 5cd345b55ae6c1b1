"""RabbitMQ through py-amqp and plain HTTP, neither of which the backend uses."""

from contextlib import closing
from typing import ClassVar
from urllib.parse import quote

import amqp
import urllib3

from tests.brokers.processes import wait_until
from tests.contract.driver import Driver, Record, unique

KEY = "x-mqgov-message-key"
_ADDED_ON_DELIVERY = ("x-stream-offset", "x-delivery-count")


class RabbitDriver(Driver):
    """Has a vhost of its own. Its topics are streams, and its queues classic ones."""

    suite = "rabbitmq"
    keeps = frozenset({"keys", "headers", "binary bodies", "empty bodies"})
    awkward_names = ("a b+c", "a/b", "a?page=1#x", "a%2Fb", "a*", "[a]", "größe")
    harmless_setting = ("queue-leader-locator", "balanced")
    risky_setting = ("max-age", "1h")
    purges_topics = False
    EVERYTHING: ClassVar = dict.fromkeys(("configure", "write", "read"), ".*")

    def __init__(self, server):
        super().__init__(server)
        self.vhost = unique("vhost")
        self.principal = unique("svc")
        self._pool = urllib3.PoolManager(retries=False, timeout=60)
        self.http("PUT", "vhosts", self.vhost)
        self.http("PUT", "permissions", self.vhost, server.user, body=self.EVERYTHING)
        self.http("PUT", "users", self.principal, body={"password": server.password, "tags": ""})
        self.connection = self.connect()
        common = ["--principal", self.principal, "--vhost", self.vhost, "--permission", "allow"]
        common += ["--resource-type", "vhost", "--pattern", "regex", "--resource-name", "^orders$"]
        self.acl_flags = ([*common, "--operation", "read"], [*common, "--operation", "write"])

    @property
    def context_flags(self):
        return [*self.server.context_flags, "--vhost", self.vhost]

    @property
    def variables(self):
        return {"RABBITMQ_PASSWORD": self.server.password}

    def connect(self, user=None):
        server = self.server
        connection = amqp.Connection(
            f"127.0.0.1:{server.port}",
            user or server.user,
            server.password,
            virtual_host=self.vhost,
            confirm_publish=True,
        )
        connection.connect()
        return connection

    def channel(self):
        channel = self.connection.channel()
        channel.auto_decode = False
        return closing(channel)

    def http(self, method, *path, body=None, query=""):
        url = "/".join([self.server.management_url, "api", *(quote(p, safe="") for p in path)])
        login = urllib3.make_headers(basic_auth=f"{self.server.user}:{self.server.password}")
        reply = self._pool.request(method, url + query, json=body, headers=login)
        assert reply.status < 300, (reply.status, reply.data)
        return reply.json() if reply.data else None

    def record_of(self, name):
        return self.http("GET", "queues", self.vhost, name, query="?disable_stats=true")

    def set_policy(self, queue, definition):
        policy = {"pattern": f"^{queue}$", "definition": definition, "apply-to": "queues"}
        self.http("PUT", "policies", self.vhost, f"for-{queue}", body=policy)
        wait_until(lambda: self.record_of(queue).get("policy"), "the policy")

    def create_topic(self, name, partitions=1):
        self.create_queue(name, "stream")

    def create_queue(self, name, kind="classic", **arguments):
        arguments = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        with self.channel() as channel:
            channel.queue_declare(
                name, durable=True, auto_delete=False, arguments=arguments | {"x-queue-type": kind}
            )

    def topic_names(self):
        return [queue["name"] for queue in self._queues()]

    def ready(self, name):
        with self.channel() as channel:
            return channel.queue_declare(name, passive=True).message_count

    def send(self, topic, records):
        with self.channel() as channel:
            for record in records:
                pairs = [(KEY, record.key)] * (record.key is not None) + list(record.headers)
                headers = {name: value and value.decode() for name, value in pairs}
                headers |= {name: "" for name, value in pairs if value == b""}
                message = amqp.Message(record.body or b"", application_headers=headers)
                channel.basic_publish(message, routing_key=topic, mandatory=True)

    def stored(self, topic):
        if self.record_of(topic)["type"] == "stream":
            return [_record(message) for message in self.streamed(topic)]
        return [_record(message) for message in self.queued(topic)]

    def queued(self, name):
        with self.channel() as channel:
            return list(iter(lambda: channel.basic_get(name), None))

    def reject_all(self, name, dlq):
        expected = self.ready(dlq) + self.ready(name)
        with self.channel() as channel:
            for message in iter(lambda: channel.basic_get(name), None):
                channel.basic_reject(message.delivery_tag, requeue=False)
        wait_until(lambda: self.ready(dlq) == expected, "the dead letters")

    def dead_letter(self, records):
        dlq, origin = unique("dead"), unique("origin")
        self.create_queue(dlq)
        self.create_queue(origin, dead_letter_exchange="", dead_letter_routing_key=dlq)
        self.send(origin, records)
        self.reject_all(origin, dlq)
        return dlq, origin

    def inventory(self):
        """A stream's count is a statistic, so its messages are read instead."""
        sizes = {
            queue["name"]: len(self.streamed(queue["name"]))
            if queue["type"] == "stream"
            else self.ready(queue["name"])
            for queue in self._queues()
        }
        rules = [self.http("GET", "policies", self.vhost)]
        return sizes, rules + self.http("GET", "vhosts", self.vhost, "permissions")

    def close(self):
        self.connection.close()
        self.http("DELETE", "vhosts", self.vhost)
        self.http("DELETE", "users", self.principal)
        self._pool.clear()

    def _queues(self):
        return self.http("GET", "queues", self.vhost, query="?disable_stats=true")

    def streamed(self, name):
        """A stream does not say where it ends, so this reads until it falls silent."""
        found = []
        with self.channel() as channel:
            channel.basic_qos(0, 65535, False)
            # The stream answers the second consumer only after it has woken the first.
            for keep in (found.append, lambda _: None):
                channel.basic_consume(name, callback=keep, arguments={"x-stream-offset": "first"})
            size = None
            while size != len(found):
                size = len(found)
                for _ in range(3):
                    channel.basic_qos(0, 65535, False)
        return found


def _record(message):
    pairs = [
        (name, value.encode() if isinstance(value, str) else value)
        for name, value in (message.headers or {}).items()
        if name not in _ADDED_ON_DELIVERY and "death" not in name
    ]
    headers = tuple(pair for pair in pairs if pair[0] != KEY)
    return Record(bytes(message.body or b""), dict(pairs).get(KEY), headers)


DRIVER = RabbitDriver
