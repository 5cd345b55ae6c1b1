"""The Pulsar backend, put together from its parts."""

import functools
import ssl

from mqops.brokers.backend import Backend, Connection, NodeCheck
from mqops.brokers.model import Cluster
from mqops.brokers.pulsar.acls import Acls
from mqops.brokers.pulsar.admin import Admin, parsed
from mqops.brokers.pulsar.capacity import Rooms
from mqops.brokers.pulsar.catalog import Catalog
from mqops.brokers.pulsar.connection import Links
from mqops.brokers.pulsar.counting import Counter
from mqops.brokers.pulsar.cursors import Cursors
from mqops.brokers.pulsar.dead_letters import DeadLetters
from mqops.brokers.pulsar.endpoints import Endpoints
from mqops.brokers.pulsar.features import Features
from mqops.brokers.pulsar.groups import Groups
from mqops.brokers.pulsar.log import Log
from mqops.brokers.pulsar.message_checks import Admission
from mqops.brokers.pulsar.names import Namespace
from mqops.brokers.pulsar.policies import Policies
from mqops.brokers.pulsar.positions import Notation
from mqops.brokers.pulsar.producer import Producer
from mqops.brokers.pulsar.purge import Purger
from mqops.brokers.pulsar.reader import Reader
from mqops.brokers.pulsar.schemas import Schemas
from mqops.brokers.pulsar.topic_config import Configurer
from mqops.brokers.pulsar.topics import Topics
from mqops.support.addresses import Address, parse_address
from mqops.support.redaction import remember
from mqops.support.tls import client_context


class PulsarBackend(Backend):
    """One Pulsar cluster, with a default namespace for short topic names."""

    name = "pulsar"

    def __init__(self, connection: Connection) -> None:
        super().__init__()
        self._endpoints = endpoints = Endpoints.of(connection)
        namespace = Namespace.of(connection)
        self.namespace = str(namespace)
        # Pulsar's own tools take the token with this prefix.
        token = remember(connection.text("password").strip().removeprefix("token:"))
        timeout = connection.timeout

        @functools.cache
        def tls(port: int | None = None) -> ssl.SSLContext:
            return client_context(connection.tls_files("pulsar"), connection.pins, port=port)

        self._admin = Admin(endpoints.admin, token, timeout, tls)
        self._links = Links(endpoints.service, token, timeout, tls)
        catalog = Catalog(self._admin, namespace)
        policies, schemas, reader = Policies(self._admin), Schemas(catalog), Reader(self._links)
        counter = Counter(self._admin, reader, policies, self.warn)
        log = Log(catalog, reader, counter, schemas, self.warn)
        cursors = Cursors(catalog, self._links)
        config = Configurer(catalog, log, counter, policies)
        topics = Topics(catalog, log, config)
        admission = Admission(catalog, self._links, policies, schemas)
        producer = Producer(catalog, self._links, admission)
        purger = Purger(catalog, log, cursors, counter, policies, self.warn)
        self.reasons = {}
        self.parts = (
            *(topics, config, log, Notation(), producer, admission, purger, schemas),
            Features(catalog, policies),
            Rooms(catalog, policies),
            Groups(catalog, log, cursors, counter, policies),
            DeadLetters(
                catalog, topics, log, cursors, producer, purger, counter, admission, self.warn
            ),
            Acls(catalog),
        )

    def identify(self) -> Cluster:
        clusters = self._admin.get("clusters", list[str], "list its clusters")
        version = self._admin.request("GET", "brokers/version")
        return Cluster(
            name=clusters[0] if len(clusters) == 1 else None,
            version=version.excerpt().strip('"') if version.ok else None,
            nodes=tuple(map(str, self._advertised())),
        )

    def _advertised(self) -> list[Address]:
        """The brokers' admin addresses, which only a superuser may list."""
        reply = self._admin.request("GET", "brokers")
        if not reply.ok:
            return []
        return [parse_address(text, 8080) for text in parsed(reply, list[str], "list its brokers")]

    def check_nodes(self) -> list[NodeCheck]:
        endpoints = self._endpoints
        probes = (endpoints.service, self._links.check), (endpoints.admin, self._admin.check)
        return [
            NodeCheck.of(address, functools.partial(probe, address))
            for service, probe in probes
            for address in service.addresses
        ]

    def bare_name(self, topic: str) -> str:
        return Namespace.parse(self.namespace).topic(topic).base.local

    def close(self) -> None:
        self._links.close()
        self._admin.close()
