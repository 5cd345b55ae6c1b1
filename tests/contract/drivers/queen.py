"""Queen through the standard library's HTTP client."""

import json

from tests.backends.queen.outside import Outside
from tests.contract.driver import Driver, Record, unique


class QueenDriver(Driver):
    suite = "queen"
    max_partitions = 3
    awkward_names = ("a?b", "[a]", "a%20b#c", "a/depth", "größe")

    def __init__(self, server):
        super().__init__(server)
        self.broker = Outside(server)

    def partition_id(self, number):
        return f"p{number}" if number else "Default"

    def create_topic(self, name, partitions=1):
        self.broker.create(name)

    def topic_names(self):
        return self.broker.names()

    def send(self, topic, records):
        for number in sorted({record.partition for record in records}):
            bodies = [record.body for record in records if record.partition == number]
            self.broker.push(topic, bodies, self.partition_id(number))

    def send_awkwardly(self, topic, records, rng):
        while records:
            size = rng.randint(1, 6)
            self.send(topic, records[:size])
            records = records[size:]

    def stored(self, topic):
        return [_record(message) for message in self.broker.contents(topic)]

    def create_group(self, group, topic):
        self.broker.seek(group, topic)

    def consume(self, group, topic, limit=None):
        return [_record(message) for message in self.broker.consume(topic, group, limit)]

    def dead_letter(self, records):
        queue = self.broker.create(unique("orders"))
        self.broker.push(queue, [record.body for record in records])
        self.broker.kill(queue, unique("worker"), len(records))
        return queue, queue

    def inventory(self):
        return self.broker.sql(
            "SELECT q.name, p.name, p.log_start, p.last_offset, c.consumer_group, c.committed,"
            " c.worker_id, (SELECT count(*) FROM queen.log_dlq d WHERE d.partition_id = p.id),"
            " (SELECT count(*) FROM queen.consumer_groups_metadata m WHERE m.queue_id = q.id)"
            " FROM queen.queues q LEFT JOIN queen.log_partitions p ON p.queue_id = q.id"
            " LEFT JOIN queen.log_consumers c ON c.partition_id = p.id ORDER BY 1, 2, 5"
        ).splitlines()


def _record(message):
    body = json.dumps(message["data"], separators=(",", ":"), ensure_ascii=False).encode()
    name = message["partition"]
    return Record(body, partition=0 if name == "Default" else int(name[1:]))


DRIVER = QueenDriver
