"""Topic names, short and full. No I/O."""

import re
from dataclasses import dataclass, replace
from typing import Self

from mqops.brokers.backend import ConnectionSettings
from mqops.support.errors import NotSupportedError, UsageError
from mqops.support.http import segment

_PARTITION = re.compile(r"(.+)-partition-(0|[1-9][0-9]{0,8})", re.DOTALL)


@dataclass(frozen=True)
class Namespace:
    tenant: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Self:
        parts = text.split("/")
        if len(parts) != 2 or not all(parts):
            raise UsageError(
                f"{text!r} is not a Pulsar namespace",
                suggestion="Write it as TENANT/NAMESPACE, such as public/default.",
            )
        return cls(*parts)

    @classmethod
    def of(cls, connection: ConnectionSettings) -> Self:
        chosen, configured = connection.namespace, connection.text("pulsarNamespace")
        if "/" in chosen:
            return cls.parse(chosen)
        if chosen and configured and chosen != configured:
            raise UsageError(
                f"the namespace is given as both {chosen!r} and {configured!r}",
                suggestion="To override --pulsar-namespace, write --namespace TENANT/NAMESPACE.",
            )
        tenant = connection.text("pulsarTenant", "public")
        return cls.parse(f"{tenant}/{chosen or configured or 'default'}")

    def __str__(self) -> str:
        return f"{self.tenant}/{self.name}"

    @property
    def path(self) -> str:
        return f"{segment(self.tenant)}/{segment(self.name)}"

    def topic(self, text: str) -> "TopicName":
        """Parses `name`, `tenant/namespace/name` or `persistent://tenant/namespace/name`."""
        if text.startswith("non-persistent://"):
            raise NotSupportedError(
                f"{text} is not persistent, so it has no messages or positions to govern",
                suggestion="Use pulsar-admin for it.",
            )
        parts = text.removeprefix("persistent://").split("/")
        if text and "/" not in text:
            return TopicName(self, text)
        if len(parts) == 3 and all(parts):
            return TopicName(Namespace(parts[0], parts[1]), parts[2])
        raise UsageError(
            f"{text!r} is not a Pulsar topic name",
            suggestion="Write it as NAME, TENANT/NAMESPACE/NAME or persistent://TENANT/NAMESPACE/NAME.",
        )

    def shorten(self, name: "TopicName") -> str:
        return name.local if name.namespace == self else str(name)


@dataclass(frozen=True)
class TopicName:
    """The full name of a persistent topic, or of one of its partitions."""

    namespace: Namespace
    local: str

    def __str__(self) -> str:
        return f"persistent://{self.namespace}/{self.local}"

    @property
    def path(self) -> str:
        return f"persistent/{self.namespace.path}/{segment(self.local)}"

    def subscription_path(self, subscription: str) -> str:
        # Pulsar decodes this part twice, so "a+b" encoded once would name "a b".
        return f"{self.path}/subscription/{segment(segment(subscription))}"

    @property
    def partition_index(self) -> int | None:
        match = _PARTITION.fullmatch(self.local)
        return int(match[2]) if match else None

    @property
    def base(self) -> "TopicName":
        match = _PARTITION.fullmatch(self.local)
        return replace(self, local=match[1]) if match else self

    def partition(self, index: int) -> "TopicName":
        return replace(self, local=f"{self.local}-partition-{index}")

    @property
    def internal(self) -> bool:
        return (
            self.namespace.tenant == "pulsar"
            or self.namespace.name == "system"
            or self.local.startswith("__")
            or "__change_events" in self.local
            or "__transaction" in self.local
        )
