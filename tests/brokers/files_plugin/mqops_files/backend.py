"""The `files` backend. A line is the time in seconds, a space, and the body in hex."""

import re
import time
from datetime import UTC, datetime
from pathlib import Path

from mqops.brokers import capabilities as can
from mqops.brokers import model
from mqops.brokers.backend import Backend, NodeCheck
from mqops.brokers.features import HARMLESS, FeaturesInUse, FeatureTable
from mqops.support import errors

VERSION = "1.0"
_LACKS = (
    *(can.PartitionGrower, can.TopicConfigurer, can.Purger, can.AclManager, can.SchemaRegistry),
    *(can.GroupReader, can.GroupManager, can.GroupResetter),
    *(can.DlqLister, can.DlqReader, can.Redriver, can.DlqPurger),
)


class FilesBackend(Backend):
    name = "files"

    def __init__(self, connection):
        super().__init__()
        if not connection.text("filesDirectory"):
            raise errors.UsageError("no directory is set", suggestion="Give --directory.")
        self._directory = Path(connection.text("filesDirectory")).absolute()
        self.parts = [TopicFiles(self._directory)]
        self.reasons = dict.fromkeys(_LACKS, "a file only holds messages")

    def identify(self):
        if not self._directory.is_dir():
            raise errors.UnreachableError(f"{self._directory} is not a directory")
        return model.ClusterIdentity(str(self._directory.resolve()), version=VERSION)

    def check_nodes(self):
        return [NodeCheck.of(self._directory, self.identify)]

    def close(self):
        pass


class TopicFiles:
    """Creates, deletes, reads and appends to topics."""

    features = FeatureTable("Files", (VERSION, VERSION), {"type=file": HARMLESS}, {})

    def __init__(self, directory):
        self._directory = directory

    def topic_features(self, topic):
        return FeaturesInUse(("type=file",))

    def group_features(self, group, topic):
        return FeaturesInUse()

    def list_topics(self):
        return [model.Topic(path.name, 1) for path in self._directory.iterdir()]

    def describe_topic(self, name):
        return model.Topic(name, 1, partitions=(model.Partition(0, 0, len(self._messages(name))),))

    def canonical_name(self, name):
        return name

    def is_internal(self, name):
        return False

    def check_create(self, spec):
        if (spec.partitions or 1) > 1 or spec.replicas or spec.settings or spec.subjects:
            raise errors.UsageError("a file has one partition, and no settings")
        return model.Preflight()

    def create_topic(self, spec):
        try:
            self._path(spec.name).touch(exist_ok=False)
        except FileExistsError:
            raise errors.AlreadyExistsError(f"the topic {spec.name} exists already") from None

    def check_delete(self, topic):
        return model.Preflight()

    def delete_topic(self, topic):
        self._path(topic.name).unlink()

    def offsets_at(self, topic, moment):
        return {0: sum(each.timestamp < moment for each in self._messages(topic.name))}

    def count(self, topic, spans, exact):
        return [model.Count(span.end - span.start) for span in spans]

    def read(self, topic, spans):
        for span in spans:
            yield from self._messages(topic.name)[span.start : span.end]

    def check_message(self, topic, message):
        whole = message.key is None and not message.headers and message.body is not None
        return model.Preflight(blockers=() if whole else ("A file stores only a body.",))

    def produce(self, topic, messages):
        first = len(self._messages(topic.name))
        with self._path(topic.name).open("a") as file:
            file.writelines(f"{time.time()} {each.body.hex()}\n" for each in messages)
        return [model.ProduceReceipt(0, first + number) for number in range(len(messages))]

    def capacity_for(self, topic, copies):
        return model.TargetCapacity()

    def stored_total(self, topic, spans):
        return None

    check_restore = check_message

    def _path(self, name):
        if not re.fullmatch(r"\w[\w.-]*", name):
            raise errors.UsageError(f"{name!r} cannot be the name of a file")
        return self._directory / name

    def _messages(self, name):
        try:
            lines = [line.split(" ") for line in self._path(name).read_text().splitlines()]
        except FileNotFoundError:
            raise errors.NotFoundError(f"there is no topic {name}") from None
        return [
            model.Message(
                body=bytes.fromhex(body),
                partition=0,
                offset=offset,
                timestamp=datetime.fromtimestamp(float(seconds), UTC),
            )
            for offset, (seconds, body) in enumerate(lines)
        ]
