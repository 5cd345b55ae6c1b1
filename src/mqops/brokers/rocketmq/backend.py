"""The RocketMQ backend, put together from its parts."""

from functools import partial

from mqops.brokers import capabilities
from mqops.brokers.backend import Backend, Connection, NodeCheck
from mqops.brokers.model import Cluster
from mqops.brokers.rocketmq.acls import Acls
from mqops.brokers.rocketmq.backups import Backups
from mqops.brokers.rocketmq.connection import Nodes
from mqops.brokers.rocketmq.dead_letters import DeadLetters
from mqops.brokers.rocketmq.features import Features
from mqops.brokers.rocketmq.groups import Groups
from mqops.brokers.rocketmq.held_back import Waiting
from mqops.brokers.rocketmq.lag import Lag
from mqops.brokers.rocketmq.log import Log
from mqops.brokers.rocketmq.offsets import Offsets
from mqops.brokers.rocketmq.producer import Producer
from mqops.brokers.rocketmq.queues import Queues
from mqops.brokers.rocketmq.remoting import Op, Request
from mqops.brokers.rocketmq.retries import Retries
from mqops.brokers.rocketmq.topics import Topics
from mqops.support.errors import MqopsError, NotSupportedError, UnreachableError

_NO_REMOVAL = (
    "RocketMQ removes messages only by age, from a log that all of a broker's topics share"
)
_REASONS: dict[type, str] = {
    capabilities.Purger: f"{_NO_REMOVAL}; reset each group to latest instead",
    capabilities.DlqPurger: _NO_REMOVAL,
    capabilities.SchemaRegistry: "RocketMQ's brokers hold no schemas",
}


class RocketMqBackend(Backend):
    """One RocketMQ cluster, found through its name servers."""

    name = "rocketmq"

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        if connection.namespace:
            raise NotSupportedError(
                "mqgov does not add RocketMQ's namespace prefix to names",
                suggestion=f"Leave --namespace out, and write {connection.namespace}%NAME.",
            )
        self._nodes = Nodes(connection, self.warn)
        queues = Queues(self._nodes)
        offsets, producer, log = Offsets(queues), Producer(queues), Log(queues)
        topics, waiting = Topics(queues, offsets), Waiting(queues, offsets, log)
        retries = Retries(queues, offsets, log, waiting)
        lag = Lag(queues, offsets, log, retries)
        self.reasons = _REASONS
        self.parts = (
            *(topics, log, producer, Groups(queues, offsets, lag), Features(queues, offsets)),
            Backups(queues, waiting),
            DeadLetters(queues, topics, log, offsets, producer),
            Acls(self._nodes),
        )

    def identify(self) -> Cluster:
        brokers = self._nodes.reach()
        version = self._nodes.version(brokers[0])
        return Cluster(
            name=",".join(sorted({broker.cluster for broker in brokers})),
            version=".".join(map(str, version)) if version else None,
            nodes=tuple(str(broker.address) for broker in brokers),
            members=tuple(broker.name for broker in brokers),
        )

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
        for broker in brokers:
            checks.append(NodeCheck.of(broker.address, partial(self._nodes.log_in, broker)))
            if not broker.has_master:
                down = UnreachableError(f"the master of {broker.name} is down")
                checks.append(NodeCheck(broker.name, down))
        return checks

    def close(self) -> None:
        self._nodes.close()
