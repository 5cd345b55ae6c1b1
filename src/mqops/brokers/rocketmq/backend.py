"""Puts RocketMQ's parts together."""

from functools import partial

from mqops.brokers import capabilities
from mqops.brokers.backend import Backend, Connection, NodeCheck
from mqops.brokers.model import Cluster
from mqops.brokers.rocketmq.acls import Acls
from mqops.brokers.rocketmq.dead_letters import DeadLetters
from mqops.brokers.rocketmq.groups import Groups
from mqops.brokers.rocketmq.log import Log
from mqops.brokers.rocketmq.nodes import Broker, Nodes
from mqops.brokers.rocketmq.offsets import Offsets
from mqops.brokers.rocketmq.producer import Producer
from mqops.brokers.rocketmq.queues import Queues
from mqops.brokers.rocketmq.remoting import Op, Request, Status
from mqops.brokers.rocketmq.topics import Topics
from mqops.support.errors import AuthError, MqopsError, NotSupportedError

_NO_REMOVAL = (
    "RocketMQ removes messages only by age, from a log that all of a broker's topics share"
)
_REASONS: dict[type, str] = {
    capabilities.Purger: f"{_NO_REMOVAL}; reset each group to latest instead",
    capabilities.DlqPurger: _NO_REMOVAL,
    capabilities.SchemaRegistry: "RocketMQ's brokers hold no schemas",
}


class RocketMqBackend(Backend):
    name = "rocketmq"

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        if connection.namespace:
            raise NotSupportedError(
                "mqgov does not add RocketMQ's namespace prefix to names",
                suggestion=f"Leave --namespace out, and write {connection.namespace}%NAME.",
            )
        self._nodes = Nodes(connection)
        queues = Queues(self._nodes)
        topics, offsets, producer = Topics(queues), Offsets(queues), Producer(queues)
        log = Log(queues, self._warn)
        self.reasons = _REASONS
        self.parts = (
            *(topics, log, producer, Groups(queues, offsets, log, self._warn)),
            DeadLetters(queues, topics, log, offsets, producer),
            Acls(self._nodes, self._warn),
        )

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)

    def identify(self) -> Cluster:
        brokers = self._nodes.brokers()
        self._log_in(brokers[0])
        return Cluster(
            name=",".join(sorted({broker.cluster for broker in brokers})),
            nodes=tuple(str(broker.address) for broker in brokers),
            members=tuple(broker.name for broker in brokers),
        )

    def _log_in(self, broker: Broker) -> None:
        """There is no login, so this asks something, and minds only a refused signature."""
        request = Request(Op.GET_TOPIC, {"topic": broker.name})
        try:
            self._nodes.ask(broker.address, request, "log in", [Status.NO_TOPIC])
        except AuthError as error:
            if "no permission" not in (error.cause or ""):
                raise

    def check_nodes(self) -> list[NodeCheck]:
        request = Request(Op.CLUSTER)
        checks = [
            NodeCheck.of(address, partial(self._nodes.ask, address, request, "list the brokers"))
            for address in list(self._nodes.name_servers)
        ]
        if all(check.error for check in checks):
            return checks
        try:
            brokers = self._nodes.brokers()
        except MqopsError as error:
            return [*checks, NodeCheck("the brokers", error)]
        return checks + [NodeCheck.of(b.address, partial(self._log_in, b)) for b in brokers]

    def close(self) -> None:
        self._nodes.close()
