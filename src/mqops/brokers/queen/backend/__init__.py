"""mqgov's Queen backend. A topic is a queue, and a queue is also the name of its own DLQ."""

from typing import Self

from mqops.brokers.backend import Backend, Connection, NodeCheck
from mqops.brokers.capabilities import (
    AclManager,
    PartitionGrower,
    Purger,
    SchemaRegistry,
    SchemaResolver,
)
from mqops.brokers.model import Cluster
from mqops.brokers.queen.backend.backups import Backups
from mqops.brokers.queen.backend.capacity import Capacity
from mqops.brokers.queen.backend.cursors import Cursors
from mqops.brokers.queen.backend.dlq import DeadLetters
from mqops.brokers.queen.backend.features import Features
from mqops.brokers.queen.backend.groups import Groups
from mqops.brokers.queen.backend.log import Log
from mqops.brokers.queen.backend.offsets import Offsets
from mqops.brokers.queen.backend.topics import Topics
from mqops.brokers.queen.client import Client, route
from mqops.brokers.queen.release import Health, Release
from mqops.brokers.queen.spec import server_url
from mqops.support.errors import UnreachableError, UsageError
from mqops.support.tls import TlsFiles

_REASONS: dict[type, str] = {
    PartitionGrower: "its partitions are names, and each appears with its first message",
    Purger: "the broker has no way to remove stored messages but retention or deleting the queue",
    AclManager: "rights are a role inside each token, which the broker does not keep",
    SchemaRegistry: "it has no schemas",
    SchemaResolver: "its payloads are plain JSON",
}


class QueenBackend(Backend):
    """The capabilities of one Queen broker."""

    name = "queen"
    reasons = _REASONS

    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client
        offsets = Offsets(client, self.warnings.append)
        log = Log(offsets)
        self.parts = (
            Topics(offsets),
            log,
            Features(client),
            Capacity(client),
            Backups(client, log),
            Groups(offsets, Cursors(offsets)),
            DeadLetters(client, self.warnings.append),
        )

    @classmethod
    def of(cls, connection: Connection) -> Self:
        url, tls = server_url(connection), connection.tls_files("queen")
        if tls != TlsFiles() and not url.lower().startswith("https://"):
            raise UsageError(
                "certificate files are set, but the Queen server's URL is not https",
                suggestion="Use an https:// URL, or leave the files out.",
            )
        token = connection.text("queenToken").strip()
        return cls(Client(url, token, timeout=connection.timeout, tls=tls, pins=connection.pins))

    def identify(self) -> Cluster:
        health = self._client.health().parse(Health)
        if not health.healthy:
            raise UnreachableError(
                f"the broker at {self._client.http.origin} is {health.status}",
                cause=health.database and f"its database is {health.database}",
                suggestion="Check the broker's log, and its PostgreSQL.",
            )
        self._client.release = Release.of(health)
        # /health is public, so it says nothing of the token.
        self._client.get(route("resources", "namespaces"))
        return Cluster(version=health.version, nodes=(str(self._client.http.address),))

    def check_nodes(self) -> list[NodeCheck]:
        return [NodeCheck.of(self._client.http.address, self.identify)]

    def close(self) -> None:
        self._client.close()
