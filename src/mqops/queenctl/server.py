"""Presents queenctl's server to the engine, so that its writes take the one write path."""

from collections.abc import Callable, Sequence

from mqops.brokers.backend import Backend
from mqops.brokers.model import ClusterIdentity
from mqops.brokers.queen.backend import QueenBackend
from mqops.brokers.queen.client import QueenClient
from mqops.brokers.queen.spec import server_address
from mqops.contexts import clusters
from mqops.contexts.model import DIRECT, Context
from mqops.contexts.queenctl import QueenContext
from mqops.engine.cluster import ClusterHandle
from mqops.engine.environment import Options
from mqops.engine.invocation import Invocation
from mqops.governance.plans import QUEENCTL_SERVER
from mqops.governance.policy import SIGNED_PLAN, demands_signature
from mqops.governance.risk import R3
from mqops.queenctl.server_choice import ServerChoice
from mqops.support.caching import cached_property
from mqops.support.errors import AuthorizationError, UsageError
from mqops.support.redaction import redact_url


class QueenServer(ClusterHandle):
    """A cluster on queenctl's own connection. Approvals are enforced only if it is guarded."""

    place = QUEENCTL_SERVER
    # Empty: Queen has no cluster id, so there is nothing to ask it.
    identity = ClusterIdentity()

    def __init__(
        self, invocation: Invocation, choice: ServerChoice, connect: Callable[[], QueenClient]
    ) -> None:
        own = choice.context and choice.context.server == choice.server
        name = choice.context.name if choice.context and own else DIRECT
        self.choice = choice
        self._connect = connect
        self._own_context = QueenContext(name, choice.server).as_mqgov_context(None)
        super().__init__(invocation, self._own_context)
        self.context = next(iter(self.guards), self._own_context)

    @property
    def client(self) -> QueenClient:
        return self._connect()

    @property
    def backend(self) -> Backend:
        self._backend = self._backend or QueenBackend(self.client)
        return self._backend

    @cached_property
    def guards(self) -> list[Context]:
        store, protected = self._environment.store, self.choice.config.guards()
        return clusters.guards_of(store, self._own_context, None, protected)

    @property
    def enforced(self) -> bool:
        return bool(self.guards)

    @property
    def fingerprint(self) -> str:
        return f"queen {server_address(self.choice.server)}"

    def check_leaseless_ack(self) -> None:
        """Refuses an ack without a lease where R3 is signed: it can skip undelivered messages."""
        if demands_signature(self.guards, R3):
            raise AuthorizationError(
                "an ack without its lease can skip unread messages, which on this server needs a "
                "signed plan",
                suggestion="Give the leaseId that the message was popped with, or move the group "
                "with 'queenctl cg seek'.",
                details={"required": [SIGNED_PLAN]},
            )


class QueenctlInvocation(Invocation):
    """One run of queenctl. `choosing_flags` are the typed flags that chose its server."""

    tool = "queenctl"

    def __init__(
        self,
        options: Options,
        notify: Callable[[str], None],
        choice: ServerChoice,
        connect: Callable[[], QueenClient],
        choosing_flags: Sequence[str],
    ) -> None:
        super().__init__(options, notify)
        self._server = QueenServer(self, choice, connect)
        self._choosing_flags = choosing_flags

    @property
    def cluster(self) -> QueenServer:
        return self._server

    @property
    def chosen_context(self) -> Context:
        return self._server.context

    @property
    def audit_origin(self) -> tuple[str, str]:
        return self.tool, redact_url(self._server.choice.server)

    def command_line(self, *words: str) -> str:
        return super().command_line(*self._choosing_flags, *words)


def server_of(invocation: Invocation) -> QueenServer:
    if not isinstance(invocation, QueenctlInvocation):
        raise UsageError("only queenctl can make this write")
    return invocation.cluster
