"""Connections to name servers and brokers, and which brokers there should be.

A name server forgets a broker the moment it dies, and its queues with it. So the brokers that the
context names, or has met before, must all be registered, or nothing is answered.
"""

import itertools
import ssl
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec import Struct

from mqops.brokers.backend import Connection
from mqops.brokers.framed import FramedSocket
from mqops.brokers.rocketmq import remoting, spec
from mqops.brokers.rocketmq.remoting import Login, Op, Reply, Request, Status
from mqops.support.addresses import Address, parse_address, resolve
from mqops.support.caching import cached_property
from mqops.support.errors import (
    AuthError,
    BackendError,
    MqopsError,
    NetworkError,
    NotFoundError,
    NotSupportedError,
    UnreachableError,
    UsageError,
)
from mqops.support.tls import TlsFiles, client_context

_MASTER = "0"
_IN_FLIGHT = 128
# Brokers hang up on a connection that has been idle for two minutes.
_IDLE_SECONDS = 60
_ERRORS: dict[int, type[MqopsError]] = {
    Status.DENIED: AuthError,
    Status.NO_TOPIC: NotFoundError,
    Status.NO_GROUP: NotFoundError,
    Status.UNKNOWN_REQUEST: NotSupportedError,
    # Stored by the master, yet not as safely as it was asked to.
    Status.FLUSH_TIMEOUT: NetworkError,
    Status.REPLICA_UNAVAILABLE: NetworkError,
    Status.REPLICA_TIMEOUT: NetworkError,
}
_ADVICE: dict[type[MqopsError], str] = {
    AuthError: "Check the access key, the secret key (ROCKETMQ_SECRET_KEY, or the context's "
    "password), and that user's ACL.",
    NotSupportedError: "mqgov needs RocketMQ 5, and for ACLs version 2.0 of them.",
}


class _Registration(Struct, rename="camel"):
    cluster: str
    broker_addrs: dict[str, str]


class _ClusterInfo(Struct, rename="camel"):
    broker_addr_table: dict[str, _Registration]


@dataclass(frozen=True)
class Broker:
    """The master of a broker group."""

    name: str
    cluster: str
    address: Address
    replicas: tuple[str, ...]


def _login(connection: Connection) -> Login | None:
    login = Login(connection.text("rocketmqAccessKey"), connection.text("password"))
    if login.secret_key and not login.access_key:
        raise UsageError(
            "there is a RocketMQ secret key, but no access key",
            suggestion="Give --access-key to `mqgov ctx set`, or set ROCKETMQ_ACCESS_KEY.",
        )
    if login.access_key and not login.secret_key:
        raise UsageError(
            "there is a RocketMQ access key, but no secret key",
            suggestion="Set ROCKETMQ_SECRET_KEY, or give --password to `mqgov ctx set`.",
        )
    return login if login.access_key else None


class Nodes:
    def __init__(self, connection: Connection) -> None:
        self.name_servers = spec.name_servers(connection)
        self.timeout = connection.timeout
        self._named = spec.named_brokers(connection)
        self._expected = set(connection.known_members)
        self._connection = connection
        self._login = _login(connection)
        self._opaques = itertools.count(1)
        self._open: dict[Address, tuple[FramedSocket, float]] = {}

    @cached_property
    def _tls(self) -> ssl.SSLContext | None:
        files = self._connection.tls_files("rocketmq")
        wanted = self._connection.switch("rocketmqTls") or files != TlsFiles()
        return client_context(files, self._connection.pins) if wanted else None

    def ask(
        self, address: Address, request: Request, doing: str, accept: Collection[int] = ()
    ) -> Reply:
        return self.ask_all(address, [request], doing, accept)[0]

    def ask_all(
        self,
        address: Address,
        requests: Sequence[Request],
        doing: str,
        accept: Collection[int] = (),
    ) -> list[Reply]:
        """The node may work on them in any order. A status outside `accept` is raised."""
        replies: list[Reply] = []
        for at in range(0, len(requests), _IN_FLIGHT):
            replies += self._exchange(address, requests[at : at + _IN_FLIGHT])
        for reply in replies:
            if reply.status != Status.OK and reply.status not in accept:
                error = _ERRORS.get(reply.status, BackendError)
                raise error(
                    f"RocketMQ at {address} refused to {doing} (code {reply.status})",
                    cause=reply.remark.partition("\n")[0][:500] or None,
                    suggestion=_ADVICE.get(error),
                )
        return replies

    def _exchange(self, address: Address, requests: Sequence[Request]) -> list[Reply]:
        peer = self._take(address)
        opaques = [next(self._opaques) for _ in requests]
        # A name server checks no signature, so it is not given one that it could replay.
        login = None if address in self.name_servers else self._login
        replies: dict[int, Reply] = {}
        try:
            peer.send(
                [remoting.encode(*pair, login) for pair in zip(requests, opaques, strict=True)]
            )
            deadline = peer.deadline()
            while len(replies) < len(opaques):
                reply = remoting.decode(peer.receive(deadline))
                if reply and opaques[0] <= reply.opaque <= opaques[-1]:
                    replies[reply.opaque] = reply
        except BaseException:
            peer.close()
            raise
        self._open[address] = peer, time.monotonic()
        return [replies[opaque] for opaque in opaques]

    def _take(self, address: Address) -> FramedSocket:
        if address in self._open:
            peer, last_used = self._open.pop(address)
            if time.monotonic() - last_used < _IDLE_SECONDS:
                return peer
            peer.close()
        return FramedSocket(address, self.timeout, self._tls)

    def ask_name_server(
        self, requests: Sequence[Request], doing: str, accept: Collection[int] = ()
    ) -> list[Reply]:
        """Only for reads: the next name server is asked if one fails."""
        for _ in self.name_servers[1:]:
            try:
                return self.ask_all(self.name_servers[0], requests, doing, accept)
            except (UnreachableError, NetworkError):
                self.name_servers.append(self.name_servers.pop(0))
        return self.ask_all(self.name_servers[0], requests, doing, accept)

    def brokers(self) -> list[Broker]:
        """Every master, as of now, in the order of their names."""
        (reply,) = self.ask_name_server([Request(Op.CLUSTER)], "list the brokers")
        registered = reply.parse(_ClusterInfo).broker_addr_table
        masters = [
            Broker(
                name,
                each.cluster,
                parse_address(each.broker_addrs[_MASTER], spec.BROKER_PORT),
                tuple(each.broker_addrs.values()),
            )
            for name, each in sorted(registered.items())
            if _MASTER in each.broker_addrs
        ]
        self._expected.update(registered)
        absent = sorted(self._expected - {master.name for master in masters})
        absent += [str(named) for named in self._named if not _at(named, masters)]
        if absent or not masters:
            raise UnreachableError(
                f"the name server {self.name_servers[0]} knows no live master for "
                f"{', '.join(absent) or 'any broker'}, so any answer would be incomplete",
                suggestion="Start that broker. If it is gone for good, take it out of "
                "--broker-addr, and run: mqgov ctx set NAME --forget-cluster",
            )
        return masters

    def homes_for_new_topics(self) -> list[Broker]:
        brokers = self.brokers()
        if self._named:
            return [b for b in brokers if any(_at(named, [b]) for named in self._named)]
        if len(clusters := {broker.cluster for broker in brokers}) > 1:
            raise UsageError(
                f"the name server holds several clusters: {', '.join(sorted(clusters))}",
                suggestion="Choose the brokers with --broker-addr in `mqgov ctx set`.",
            )
        return brokers

    def close(self) -> None:
        while self._open:
            self._open.popitem()[1][0].close()


def _at(address: Address, brokers: Collection[Broker]) -> bool:
    spellings = resolve(address)
    return any(spellings & resolve(broker.address) for broker in brokers)
