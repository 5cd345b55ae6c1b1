"""The streams, buckets and permissions that a config needs, in no tool's format.

A NATS set up with exactly these passes `check --strict` and serves every feature.
"""

from collections.abc import Iterable
from dataclasses import dataclass

from mqops.gateway.common.private_subjects import INBOXES, touches_queues
from mqops.gateway.config.accounts import by_stream, holds_amqp_queues
from mqops.gateway.config.model import Account, Binding, GatewayConfig
from mqops.gateway.core.permissions import ACKS_TOKEN, READ_GRANT, USER_INFO

# Each is refused where a number belongs, so nothing is created before an operator has chosen.
REPLICAS = "<replicas>"
MAX_BYTES = "<max_bytes>"
# The spaces make nats-server refuse it as a subject.
LIVE_SUBJECTS = "<your unbound subjects>"

RETAINED_HISTORY = 5
GATEWAY_SUBJECTS = "$MQGW.>"

_STREAM_API = (
    "STREAM.INFO.{}",
    "STREAM.MSG.GET.{}",
    "CONSUMER.CREATE.{}.*",
    "CONSUMER.INFO.{}.*",
    "CONSUMER.DELETE.{}.*",
    "CONSUMER.MSG.NEXT.{}.*",
)
_HIDDEN_FROM_CLIENTS = ("$JS.>", "$KV.>", GATEWAY_SUBJECTS)


@dataclass(frozen=True)
class StreamNeed:
    name: str
    domain: str
    subjects: tuple[str, ...]
    holds_queues: bool
    max_consumers: int

    @property
    def retention(self) -> str:
        return "interest" if self.holds_queues else "limits"

    @property
    def discard(self) -> str:
        """A full queue refuses the publisher; a full log of topics forgets its oldest message."""
        return "new" if self.holds_queues else "old"

    def config(
        self, replicas: int | str = REPLICAS, max_bytes: int | str = MAX_BYTES
    ) -> dict[str, object]:
        """The body of JetStream's STREAM.CREATE."""
        return {
            "name": self.name,
            "subjects": list(self.subjects),
            "retention": self.retention,
            "storage": "file",
            "discard": self.discard,
            "num_replicas": replicas,
            "max_bytes": max_bytes,
            "max_msgs": -1,
            "max_msgs_per_subject": -1,
            "max_consumers": self.max_consumers,
            "deny_delete": True,
            "deny_purge": True,
            "allow_batched": True,
        }


@dataclass(frozen=True)
class BucketNeed:
    name: str
    domain: str
    history: int

    def stream_config(self, replicas: int, max_bytes: int) -> dict[str, object]:
        """The body of STREAM.CREATE for the stream behind the bucket."""
        return {
            "name": f"KV_{self.name}",
            "subjects": [f"$KV.{self.name}.>"],
            "storage": "file",
            "discard": "new",
            "num_replicas": replicas,
            "max_bytes": max_bytes,
            "max_msgs_per_subject": self.history,
            "allow_rollup_hdrs": True,
            "allow_direct": True,
            "deny_delete": True,
        }


@dataclass(frozen=True)
class Rights:
    """The subjects that one role must be allowed, and denied."""

    publish: tuple[str, ...]
    subscribe: tuple[str, ...]
    deny_publish: tuple[str, ...] = ()
    deny_subscribe: tuple[str, ...] = ()

    def permissions(self) -> dict[str, dict[str, list[str]]]:
        """The shape that nats-server.conf and user JWTs share."""
        lists = {
            "publish": {"allow": self.publish, "deny": self.deny_publish},
            "subscribe": {"allow": self.subscribe, "deny": self.deny_subscribe},
        }
        return {
            direction: {verdict: list(each) for verdict, each in rules.items() if each}
            for direction, rules in lists.items()
        }


@dataclass(frozen=True)
class AccountNeeds:
    """All that one account needs. `users` is keyed by role: gateway, mqtt_client, amqp_client."""

    account: str
    streams: tuple[StreamNeed, ...]
    buckets: tuple[BucketNeed, ...]
    users: dict[str, Rights]


def needs_of(config: GatewayConfig) -> list[AccountNeeds]:
    return [account_needs(config, account) for account in config.accounts]


def account_needs(config: GatewayConfig, account: Account) -> AccountNeeds:
    max_consumers = max(10 * config.limits.max_connections, 10_000)
    streams = tuple(
        StreamNeed(name, domain, _subjects(each), any(map(holds_amqp_queues, each)), max_consumers)
        for (name, domain), each in by_stream(account.bindings).items()
    )
    buckets = [BucketNeed(account.sessions.name, account.sessions.domain, history=1)]
    if config.mqtt:
        buckets.append(BucketNeed(account.retained.name, account.retained.domain, RETAINED_HISTORY))
    users = {"gateway": _gateway_rights(account, streams, buckets, wills=bool(config.mqtt))}
    if config.mqtt:
        users["mqtt_client"] = _client_rights(account.mqtt_bindings, reads_queues=False)
    if config.amqp:
        users["amqp_client"] = _client_rights(account.amqp_bindings, reads_queues=True)
    return AccountNeeds(account.name, streams, tuple(buckets), users)


def _subjects(bindings: Iterable[Binding]) -> tuple[str, ...]:
    return tuple(subject for binding in bindings for subject in binding.subjects)


def _api_prefixes(domain: str) -> list[str]:
    # A server strips its own domain from a subject before it checks permissions.
    return ["$JS.API", f"$JS.{domain}.API"] if domain else ["$JS.API"]


def _gateway_rights(
    account: Account, streams: Iterable[StreamNeed], buckets: Iterable[BucketNeed], *, wills: bool
) -> Rights:
    publish = [USER_INFO, GATEWAY_SUBJECTS, "$JS.ACK.>"]
    for stream in streams:
        for prefix in _api_prefixes(stream.domain):
            # `check` asks for the account's limits, and for other streams on the same subjects.
            publish += [f"{prefix}.INFO", f"{prefix}.STREAM.NAMES"]
            publish += [f"{prefix}.{call.format(stream.name)}" for call in _STREAM_API]
            if stream.holds_queues:  # to move a queue's consumer after a restore
                publish.append(f"{prefix}.CONSUMER.LEADER.STEPDOWN.{stream.name}.*")
    for bucket in buckets:
        for prefix in _api_prefixes(bucket.domain):
            calls = (*_STREAM_API, "STREAM.PURGE.{}")
            publish += [f"{prefix}.{call.format(f'KV_{bucket.name}')}" for call in calls]
        publish.append(f"$KV.{bucket.name}.>")
        if bucket.domain:
            publish.append(f"$JS.{bucket.domain}.API.$KV.{bucket.name}.>")
    if not account.name:
        publish.append("_INBOX.>")  # to answer a request for lame duck mode
    # The gateway itself publishes MQTT wills and AMQP dead letters.
    publish += _subjects((*account.mqtt_bindings, *account.amqp_bindings))
    if wills:
        publish.append(LIVE_SUBJECTS)
    # It hears clients' replies for them, since no client may subscribe to an inbox.
    return Rights(tuple(dict.fromkeys(publish)), (GATEWAY_SUBJECTS, INBOXES))


def _client_rights(bindings: Iterable[Binding], *, reads_queues: bool) -> Rights:
    """Rights that many users can share: on NATS's own port they hear no reply and no queue."""
    bound = _subjects(bindings)
    subscribe = [subject for subject in bound if not touches_queues(subject)]
    if reads_queues:
        subscribe += [READ_GRANT + subject for subject in bound if touches_queues(subject)]
    return Rights(
        publish=(USER_INFO, *bound, INBOXES, LIVE_SUBJECTS),
        subscribe=(*subscribe, f"*.{ACKS_TOKEN}.>", LIVE_SUBJECTS),
        deny_publish=_HIDDEN_FROM_CLIENTS,
        deny_subscribe=(*_HIDDEN_FROM_CLIENTS, INBOXES),
    )
