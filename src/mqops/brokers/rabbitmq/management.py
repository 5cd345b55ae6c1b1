"""The management API, within one virtual host."""

import re
import time
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from mqops.brokers.backend import Connection
from mqops.brokers.rabbitmq.endpoints import Endpoints
from mqops.support.errors import AuthError, BackendError, NotFoundError, UnreachableError
from mqops.support.http import HttpClient, Query, Reply, basic_auth, segment

_Shape = TypeVar("_Shape")
_PAUSES = (0.05, 0.25, 1.0)
_PAGE_SIZE = 500  # the most that the API allows
# Without statistics a record has its policy and limits at once, not some seconds later.
_FRESH: Query = {"disable_stats": "true"}
# This adds counts, which are seconds old, and takes the policy's settings away.
_TOTALS: Query = {"enable_queue_totals": "true"}


class Queue(msgspec.Struct):
    name: str
    type: str = "classic"
    state: str | None = None
    durable: bool = False
    auto_delete: bool = False
    exclusive: bool | None = None
    arguments: dict[str, Any] = {}
    policy: str | None = None
    operator_policy: str | None = None
    # An empty one may come as a list.
    effective_policy_definition: dict[str, Any] | list[Any] | None = None
    delivery_limit: int | str | None = None
    messages: int | None = None
    node: str | None = None
    members: list[str] | None = None
    online: list[str] | None = None

    @property
    def from_policy(self) -> dict[str, Any]:
        return dict(self.effective_policy_definition or {})

    @property
    def delivers_without_limit(self) -> bool:
        """The broker spells it either way. A record that does not say is taken as limited."""
        return self.delivery_limit in ("unlimited", -1)

    def setting(self, name: str) -> Any:
        return prevailing(self.arguments.get(f"x-{name}"), self.from_policy.get(name))


def prevailing(*given: Any) -> Any:
    """Of the values of one setting: the lowest limit, or else the first that is set."""
    limits = [value for value in given if isinstance(value, int) and value >= 0]
    return min(limits) if limits else next((v for v in given if v is not None), None)


class _Page(msgspec.Struct):
    items: list[Queue]
    page_count: int


class Management:
    def __init__(self, connection: Connection, endpoints: Endpoints) -> None:
        self.vhost = endpoints.vhost
        self._user = endpoints.management_login.user
        self._http = HttpClient(
            endpoints.management_url,
            timeout=connection.timeout,
            headers=basic_auth(self._user, endpoints.management_login.password),
            tls=connection.tls_files("rabbitmq"),
            pins=connection.pins,
        )

    def get(self, shape: type[_Shape], *path: str, query: Query | None = None) -> _Shape:
        reply = self.send("GET", *path, query=query)
        try:
            return msgspec.convert(reply.json(), shape)
        except msgspec.ValidationError as error:
            raise BackendError(
                f"{reply.origin} sent a reply that cannot be read",
                cause=str(error),
                suggestion="Check that --management-url is RabbitMQ's management API.",
            ) from None

    def send(self, method: str, *path: str, query: Query | None = None, body: Any = None) -> Reply:
        url = "/api/" + "/".join(map(segment, path))
        reply = self._http.request(method, url, query=query, json=body)
        # A read gets HTTP 500 when a queue is deleted under it.
        for pause in _PAUSES if method == "GET" else ():
            if reply.status != 500:
                break
            time.sleep(pause)
            reply = self._http.request(method, url, query=query)
        if reply.ok:
            return reply
        if reply.status in (401, 403):
            raise AuthError(
                f"{reply.origin} refused the user {self._user} for /api/{path[0]}",
                cause=reply.excerpt(),
                suggestion="Check the password. The user needs the tag management, policymaker "
                "to change settings, and administrator for permissions.",
            )
        if reply.status == 404:
            raise NotFoundError(
                f"{reply.origin} has nothing at {url}",
                suggestion="Check the name, the vhost and --management-url.",
            )
        raise BackendError(
            f"{reply.origin} answered HTTP {reply.status} for /api/{path[0]}",
            cause=reply.excerpt(),
            suggestion="Check the request, and the broker's health.",
        )

    def queues(self, *, with_totals: bool = False) -> list[Queue]:
        return list(self._listed(_TOTALS if with_totals else {}))

    def total(self, name: str) -> int | None:
        found = self._find(name, _TOTALS)
        return found.messages if found else None

    def queue(self, name: str) -> Queue:
        found = self._find(name, {})
        if found is None:
            raise NotFoundError(
                f"the vhost {self.vhost} has no queue called {name!r}",
                suggestion="List them with: mqgov topic list",
            )
        if found.state in ("down", "crashed", "stopped", "minority"):
            raise UnreachableError(
                f"the queue {name} is not available: its state is {found.state}",
                suggestion="Bring its nodes back, then try again.",
            )
        return found

    def close(self) -> None:
        self._http.close()

    def _find(self, name: str, extra: Query) -> Queue | None:
        if not is_addressable(name):
            return None
        if name in (".", ".."):  # in a path, these reach a list
            narrowing = {**extra, "name": f"^{re.escape(name)}$", "use_regex": "true"}
            return next(self._listed(narrowing), None)
        try:
            return self.get(Queue, "queues", self.vhost, name, query={**_FRESH, **extra})
        except NotFoundError:
            return None

    def _listed(self, narrowing: Query) -> Iterator[Queue]:
        number, last = 1, 1
        while number <= last:
            query = {**_FRESH, **narrowing, "sort": "name", "page": number, "page_size": _PAGE_SIZE}
            page = self.get(_Page, "queues", self.vhost, query=query)
            yield from page.items
            number, last = number + 1, page.page_count


def is_addressable(name: str) -> bool:
    """In AMQP an empty name means the last queue declared, and line breaks are dropped."""
    return bool(re.fullmatch(r"[^\r\n\ud800-\udfff]+", name)) and len(name.encode()) <= 255
