"""The RabbitMQ backend, put together from its parts."""

from contextlib import suppress

import msgspec

from mqops.brokers import capabilities
from mqops.brokers.backend import Backend, Connection, NodeCheck
from mqops.brokers.model import Cluster
from mqops.brokers.rabbitmq.acls import Permissions
from mqops.brokers.rabbitmq.backups import Backups
from mqops.brokers.rabbitmq.browser import Browser
from mqops.brokers.rabbitmq.byte_usage import Volumes
from mqops.brokers.rabbitmq.capacity import Capacity
from mqops.brokers.rabbitmq.connection import Amqp
from mqops.brokers.rabbitmq.counting import Depths
from mqops.brokers.rabbitmq.dead_letters import DeadLetters
from mqops.brokers.rabbitmq.endpoints import endpoints
from mqops.brokers.rabbitmq.features import Features
from mqops.brokers.rabbitmq.management import Management
from mqops.brokers.rabbitmq.producer import Publisher
from mqops.brokers.rabbitmq.streams import Streams
from mqops.brokers.rabbitmq.topic_config import QueueSettings
from mqops.brokers.rabbitmq.topics import Queues
from mqops.support.errors import AuthError, ConflictError, NotFoundError, UnreachableError

_NO_GROUPS = "a queue's consumers share its messages, and have no group or position"


class _Parameter(msgspec.Struct):
    value: str


class RabbitBackend(Backend):
    """One virtual host of a RabbitMQ cluster."""

    name = "rabbitmq"

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._endpoints = found = endpoints(connection)
        self._management = management = Management(connection, found)
        self._amqp = amqp = Amqp(connection, found)
        self.namespace = found.vhost
        streams = Streams(amqp, self.warn)
        depths = Depths(management, amqp, self.warn)
        volumes = Volumes(management, streams)
        configurer = QueueSettings(management, depths, self.warnings)
        queues = Queues(management, amqp, depths, streams, configurer, self.warn)
        browser = Browser(management, amqp, depths, self.warn)
        publisher = Publisher(amqp, volumes, found.amqp_login.user)
        capacity = Capacity(management, depths, streams, volumes)
        self.parts = (
            queues,
            streams,
            browser,
            publisher,
            capacity,
            configurer,
            Features(management),
            Backups(management, depths, capacity, publisher),
            DeadLetters(management, queues, depths, streams, browser, capacity, publisher),
            Permissions(management),
        )
        self.reasons = {
            capabilities.GroupReader: _NO_GROUPS,
            capabilities.GroupResetter: _NO_GROUPS,
            capabilities.GroupManager: _NO_GROUPS,
            capabilities.PartitionGrower: "a queue has exactly one partition",
            capabilities.SchemaRegistry: "RabbitMQ has no schema registry",
        }

    def identify(self) -> Cluster:
        overview = self._management.overview()
        # Plans are made from one endpoint and carried out on the other.
        if (name := self._amqp_cluster()) not in ("", overview.cluster_name):
            raise ConflictError(
                f"the AMQP URL reaches the cluster {name}, but the management URL "
                f"reaches {overview.cluster_name}",
                suggestion="Point --amqp-url and --management-url at the same cluster.",
            )
        identity = None
        with suppress(AuthError, NotFoundError):  # only an administrator may ask
            path = "global-parameters", "internal_cluster_id"
            identity = self._management.get(_Parameter, *path).value
        nodes = str(self._endpoints.amqp), str(self._endpoints.management)
        return Cluster(identity, overview.cluster_name, overview.rabbitmq_version, nodes)

    def check_nodes(self) -> list[NodeCheck]:
        checks = [
            NodeCheck.of(self._endpoints.amqp, self._amqp_cluster),
            NodeCheck.of(self._endpoints.management, self._management.overview),
        ]
        if checks[1].error is None:
            with suppress(AuthError):  # needs the monitoring tag
                checks += [_down(n.name) for n in self._management.nodes() if not n.running]
        return checks

    def close(self) -> None:
        self._amqp.close()
        self._management.close()

    def _amqp_cluster(self) -> str:
        with self._amqp.channel() as channel:
            return channel.cluster_name


def _down(node: str) -> NodeCheck:
    suggestion = "Start it, or remove it from the cluster."
    return NodeCheck(node, UnreachableError(f"the node {node} is down", suggestion=suggestion))
