"""RabbitMQ through py-amqp and plain HTTP, neither of which the backend uses."""

import json
import re
from contextlib import closing
from pathlib import Path
from typing import ClassVar
from urllib.parse import quote

import amqp
import urllib3

from tests.contract.driver import Drawn, Driver, Record, unique
from tests.servers.processes import wait_until
from tests.servers.rabbitmq import evaluate

KEY = "x-mqgov-message-key"
_ADDED_ON_DELIVERY = ("x-stream-offset", "x-delivery-count")
_MOST_LETTERS = 12


class RabbitDriver(Driver):
    """Has a vhost of its own. Its topics are streams, and its queues classic ones."""

    suite = "rabbitmq"
    keeps = frozenset({"keys", "headers", "binary bodies", "empty bodies"})
    awkward_names = ("a b+c", "a/b", "a?page=1#x", "a%2Fb", "a*", "[a]", "größe")
    harmless_setting = ("queue-leader-locator", "balanced")
    risky_setting = ("max-age", "1h")
    create_flags = ("--topic-config", "type=stream")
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
        self.release = tuple(map(int, server.version.split(".")))
        # By queue: the records that no reader can get, and the channel that holds them.
        self._hidden, self._holders = {}, {}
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

    def set_policy(self, queue, definition, kind="policies", name=None, **fields):
        """The broker has applied it by the time that it answers."""
        policy = {"pattern": f"^{queue}$", "definition": definition, "apply-to": "queues"}
        policy |= {key.replace("_", "-"): value for key, value in fields.items()}
        self.http("PUT", kind, self.vhost, name or f"for-{queue}", body=policy)

    def in_force(self, queue):
        """What the queue has from its policies, which the API of an older broker tells late."""
        resource = f'rabbit_misc:r(<<"{self.vhost}">>, queue, <<"{queue}">>)'
        return self._evaluated(
            f"{{ok, Q}} = rabbit_amqqueue:lookup({resource}), "
            "case rabbit_policy:effective_definition(Q) of "
            "undefined -> #{}; D -> rabbit_data_coercion:to_map(D) end"
        )

    def _evaluated(self, expression):
        text = f"rabbit_json:encode(begin {expression} end)"
        answer = evaluate(
            self.server, f"binary_to_list(binary:encode_hex(iolist_to_binary({text})))"
        )
        found = re.fullmatch(r'\{ok, "([0-9A-F]+)"\}\s*', answer)
        assert found, answer
        return json.loads(bytes.fromhex(found[1]))

    def feature_names(self):
        names = self._evaluated(
            "[N || C <- [policy_validator, operator_policy_validator], "
            "{N, _} <- rabbit_registry:lookup_all(C)] ++ "
            "[A || M <- [rabbit_classic_queue, rabbit_quorum_queue, rabbit_stream_queue], "
            "A <- maps:get(queue_arguments, M:capabilities())]"
        )
        return set(names), set()

    def create_topic(self, name, partitions=1):
        self.create_queue(name, "stream")

    def create_queue(self, name, kind="classic", **arguments):
        arguments = {f"x-{key.replace('_', '-')}": value for key, value in arguments.items()}
        with self.channel() as channel:
            channel.queue_declare(
                name, durable=True, auto_delete=False, arguments=arguments | {"x-queue-type": kind}
            )

    def create_readable(self, name, kind="classic", **arguments):
        """As `create_queue`, but a quorum queue gets no delivery limit."""
        if kind == "quorum" and self.release >= (4,):
            arguments["delivery_limit"] = -1
        self.create_queue(name, kind, **arguments)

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
            before = channel.queue_declare(name, passive=True)
            messages = list(iter(lambda: channel.basic_get(name), None))

        def are_back():
            with self.channel() as channel:
                now = channel.queue_declare(name, passive=True)
            return now.consumer_count <= before.consumer_count

        wait_until(are_back, "a quorum queue to take its messages back")
        return messages

    def reject_all(self, name, dlq):
        expected = self.ready(dlq) + self.ready(name)
        with self.channel() as channel:
            for message in iter(lambda: channel.basic_get(name), None):
                channel.basic_reject(message.delivery_tag, requeue=False)
        wait_until(lambda: self.ready(dlq) == expected, "the dead letters")

    def dead_letter(self, records, kind="classic"):
        dlq, origin = unique("dead"), unique("origin")
        self.create_readable(dlq, kind)
        self.create_queue(origin, dead_letter_exchange="", dead_letter_routing_key=dlq)
        self.send(origin, records)
        self.reject_all(origin, dlq)
        return dlq, origin

    def _declare_drawn(self, name, rng, kind, settings):
        """Gives each setting to the queue, to a policy or to an operator policy."""
        layers = {"arguments": {}, "policies": {}, "operator-policies": {}}
        for key, value in settings.items():
            # A stream takes the size of its segments from a policy only as it is declared.
            places = ["arguments"] + ["policies"] * ("segment" not in key)
            places += ["operator-policies"] * (key.startswith("max-length") or key == "message-ttl")
            layers[rng.choice(places)][key] = value
        if kind != "stream" and "max-length" in settings and rng.random() < 0.3:
            layers[rng.choice(list(layers))].setdefault("max-length", 1000)  # the lower one binds
        self.create_queue(name, kind, **layers["arguments"])
        for place in ("policies", "operator-policies"):
            if layers[place]:
                self.set_policy(name, layers[place], place)
        return {"type": kind, **layers}

    def draw_topic(self, name, rng, verb):
        kind = rng.choice(
            ["classic", "classic", "quorum", "quorum", "stream"][: 4 + (verb != "purge")]
        )
        choices = {
            "classic": {
                "max-length": rng.randint(1, 40),
                "message-ttl": 900_000,
                "expires": 900_000,
            },
            "quorum": {"max-length": rng.randint(1, 40), "message-ttl": 900_000},
            "stream": {"max-age": "1h", "max-length-bytes": 10**9},
        }[kind]
        settings = {key: value for key, value in choices.items() if rng.random() < 0.3}
        is_limited = kind == "quorum" and rng.random() < 0.25
        if is_limited or (kind == "quorum" and self.release >= (4,)):
            settings["delivery-limit"] = 50 if is_limited else -1
        hiding = rng.choice([None, None, None, "get", "consume"]) if kind != "stream" else None
        if kind == "quorum" and rng.random() < 0.1:
            hiding = "dead letters"
            settings.pop("max-length", None)
            settings |= {"dead-letter-strategy": "at-least-once", "overflow": "reject-publish"}
            settings["dead-letter-exchange"] = "nowhere"
        drawn = self._declare_drawn(name, rng, kind, settings) | {"hiding": hiding}
        return Drawn(drawn, may_refuse=is_limited or bool(hiding and verb == "delete"))

    def draw_traffic(self, topic, drawn, records, rng):
        self.send(topic, records)
        hiding = drawn.settings["hiding"]
        if not hiding:
            return
        before, taken = self.ready(topic), []
        count = rng.randint(1, before)
        self._holders[topic] = channel = self.connection.channel()
        channel.auto_decode = False
        if hiding == "consume":
            channel.basic_qos(0, count, False)
            channel.basic_consume(topic, callback=taken.append, on_cancel=lambda _: None)
            wait_until(lambda: self.ready(topic) == before - count == before - len(taken), "them")
        else:
            taken = [channel.basic_get(topic) for _ in range(count)]
        if hiding == "dead letters":
            for message in taken:
                channel.basic_reject(message.delivery_tag, requeue=False)
            wait_until(
                lambda: not channel.queue_declare(topic, passive=True).consumer_count, "the rejects"
            )
        self._hidden[topic] = [_record(message) for message in taken]

    def draw_target(self, name, rng, broker):
        kind = rng.choice(["classic", "classic", "quorum", "quorum", "stream"])
        filled, room = rng.randint(0, 5), rng.choice([rng.randint(1, _MOST_LETTERS), 100])
        bound = rng.choice([None, "max-length", "max-length", "max-length-bytes", "message-ttl"])
        settings = {}
        if bound == "max-length-bytes":
            # The bytes in a queue are known only after some seconds.
            filled *= kind == "stream" or rng.random() < 0.2
            settings[bound] = (filled + room) * (2000 if kind == "stream" else 12)
            settings |= {"stream-max-segment-size-bytes": 1000} if kind == "stream" else {}
        elif kind != "stream" and bound == "message-ttl":
            settings[bound], filled = (900_000 if room == 100 else room - 1), 0
        elif kind != "stream" and bound:
            settings[bound] = filled + room
        if kind != "stream":
            overflow = rng.choice([None, "drop-head", "reject-publish", "reject-publish-dlx"])
            exchange = rng.choice([None, None, "nowhere", "amq.direct"])
            given = {"overflow": overflow, "dead-letter-exchange": exchange}
            settings |= {key: value for key, value in given.items() if value}
        drawn = self._declare_drawn(name, rng, kind, settings)
        broker.send(name, filled)
        return Drawn(drawn, may_refuse=bound in settings and room < 100)

    def draw_dead_letters(self, records, rng):
        return self.dead_letter(records, rng.choice(["classic", "quorum"]))

    def held(self, topic):
        return self.stored(topic) + self._hidden.get(topic, [])

    def purgeable(self, topic):
        return self.stored(topic)

    def discard(self, topic):
        self.http("DELETE", "queues", self.vhost, topic)
        self._hidden.pop(topic, None)
        if holder := self._holders.pop(topic, None):
            holder.close()
        for kind in ("policies", "operator-policies"):
            if any(each["name"] == f"for-{topic}" for each in self.http("GET", kind, self.vhost)):
                self.http("DELETE", kind, self.vhost, f"for-{topic}")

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

    def segment_bytes(self, name):
        """What a stream's `max-length-bytes` counts, from the first node's disk."""
        files = list(Path(self.server.home).glob(f"node0/data/*/stream/*_{name}_*/*.segment"))
        assert files
        return sum(file.stat().st_size for file in files)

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
