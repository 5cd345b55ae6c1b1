"""Reads the policies that are in force on a topic. Only an administrator of its tenant may.

A topic's own policy wins over its global one, that over the namespace's, and that over the
broker's setting. Pulsar's `applied` leaves out one of the first two, so each is asked for.
"""

import time
from enum import Enum
from typing import Any, Final, TypeVar, cast

from msgspec import Struct, field

from mqops.brokers.pulsar.admin import AdminApi, parse_optional
from mqops.brokers.pulsar.names import TopicName
from mqops.brokers.pulsar.partitions import PartitionStats

_T = TypeVar("_T")
_CACHE_SECONDS = 10
# The role lacks the right, or the brokers have topic-level policies switched off.
_NOT_SHOWN = (401, 403, 405)
INHERITED = {"applied": "true", "isGlobal": "true"}


class Hidden(Enum):
    """The type of `HIDDEN`, which stands for a policy that this role may not see."""

    HIDDEN = "hidden"


HIDDEN: Final = Hidden.HIDDEN


class Retention(Struct):
    """How long and how much is kept of what every subscription has acknowledged."""

    minutes: int = field(name="retentionTimeInMinutes")
    megabytes: int = field(name="retentionSizeInMB")

    def __str__(self) -> str:
        return f"{self.minutes}:{self.megabytes}"


class DispatchRate(Struct):
    """What is delivered in each period. A number below 1 sets no limit."""

    messages: int = field(name="dispatchThrottlingRateInMsg")
    size: int = field(name="dispatchThrottlingRateInByte")
    period: int = field(name="ratePeriodInSecond")


class Quota(Struct, rename="camel"):
    """A backlog quota, and what the broker does once it is reached."""

    limit_size: int
    limit_time: int
    policy: str | None = None

    @property
    def evicts(self) -> bool:
        return self.policy not in ("producer_request_hold", "producer_exception")


class DelayedDelivery(Struct):
    """Whether a topic heeds delivery times, and its longest delay in milliseconds."""

    active: bool
    # Absent on the versions that cannot limit a delay.
    longest: int = field(name="maxDeliveryDelayInMillis", default=0)


class _EntryFilters(Struct, rename="camel"):
    entry_filter_names: str | None = None


class PolicyReader:
    """Reads policies, and caches each for a few seconds so that a command asks once."""

    def __init__(self, admin: AdminApi) -> None:
        self._admin = admin
        self._answers: dict[object, tuple[object, float]] = {}

    def forget(self) -> None:
        self._answers.clear()

    def of_namespace(self, name: TopicName) -> dict[str, Any] | Hidden:
        return self._get(f"namespaces/{name.namespace.path}", dict[str, Any]) or HIDDEN

    def retention(self, name: TopicName) -> Retention | Hidden:
        return self._in_force(name, "retention", Retention) or HIDDEN

    def keeps_acknowledged(self, name: TopicName) -> bool | None:
        """Whether the topic has retention; None if this role may not know."""
        retention = self.retention(name)
        return None if retention is HIDDEN else retention != Retention(0, 0)

    def ttl_seconds(self, name: TopicName) -> int | Hidden:
        return self._in_force(name, "messageTTL", int) or 0

    def max_message_bytes(self, name: TopicName) -> int | Hidden:
        return self._in_force(name, "maxMessageSize", int) or 0

    def delayed_delivery(self, name: TopicName) -> DelayedDelivery | Hidden:
        return self._in_force(name, "delayedDelivery", DelayedDelivery) or HIDDEN

    def enforces_schema(self, name: TopicName) -> bool | Hidden:
        path = f"{name.base.path}/schemaValidationEnforced"
        return self._get(path, bool, applied="true") or False

    def has_entry_filters(self, name: TopicName) -> bool | Hidden:
        filters = self._in_force(name, "entryFilters", _EntryFilters)
        return HIDDEN if filters is HIDDEN else bool(filters and filters.entry_filter_names)

    def dispatch_rates(self, name: TopicName) -> list[DispatchRate] | Hidden:
        """The dispatch rates that would hold a reader back."""
        rates = []
        for key in ("dispatchRate", "subscriptionDispatchRate"):
            rate = self._in_force(name, key, DispatchRate)
            if rate is HIDDEN:
                return HIDDEN
            if rate and max(rate.messages, rate.size) > 0:
                rates.append(rate)
        return rates

    def quotas_of(self, state: PartitionStats) -> tuple[Quota | None, Quota | None]:
        """The backlog quotas by size and by age; None for one that cannot be seen.

        Newer brokers show any role the limits, though not what is done at them.
        """
        size, age = state.stats.backlog_quota_limit_size, state.stats.backlog_quota_limit_time
        shown = None if size is None or age is None else Quota(size, age)
        if shown and shown.limit_size < 0 and shown.limit_time <= 0:
            return shown, shown
        # Pulsar answers with the first level that has any quota, unmerged.
        path, shape = f"{state.name.base.path}/backlogQuotaMap", dict[str, Quota]
        own = self._get(path, shape)
        if own is HIDDEN or (inherited := self._get(path, shape, **INHERITED)) is HIDDEN:
            return shown, shown
        quotas = (inherited or {}) | (own or {})
        return quotas.get("destination_storage", shown), quotas.get("message_age", shown)

    def _in_force(self, name: TopicName, key: str, shape: type[_T]) -> _T | Hidden | None:
        path = f"{name.base.path}/{key}"
        own = self._get(path, shape)
        return self._get(path, shape, **INHERITED) if own is None else own

    def _get(self, path: str, shape: type[_T], **query: str) -> _T | Hidden | None:
        key = path, *query
        if key not in self._answers or time.monotonic() >= self._answers[key][1]:
            reply = self._admin.request("GET", path, query=query)
            hidden = reply.status in _NOT_SHOWN
            answer = HIDDEN if hidden else parse_optional(reply, shape, f"read {path}")
            self._answers[key] = answer, time.monotonic() + _CACHE_SECONDS
        return cast("_T | Hidden | None", self._answers[key][0])
