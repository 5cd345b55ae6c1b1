"""Changes a queue's settings through a policy of its own, since its arguments are final.

Only one policy applies to a queue. Ours therefore repeats the one that would apply without it,
and is removed again once it adds nothing.
"""

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from mqops.brokers.model import Advice, ConfigEntry, ConfigPreview, Count, Topic
from mqops.brokers.rabbitmq import settings
from mqops.brokers.rabbitmq.management import Management, Queue, prevailing
from mqops.brokers.rabbitmq.queues import Queues
from mqops.brokers.steps import wait_for
from mqops.support.errors import AuthError, NotFoundError

_LIMITS = ("delivery-limit", "expires", "max-length", "max-length-bytes", "message-ttl")
_APPLIES_TO = {"classic": "classic_queues", "quorum": "quorum_queues", "stream": "streams"}


class _Policy(msgspec.Struct, rename="kebab"):
    name: str = ""
    pattern: str = ""
    apply_to: str = "all"
    priority: int = 0
    definition: dict[str, Any] = {}

    def covers(self, queue: Queue) -> bool:
        if self.apply_to not in ("all", "queues", _APPLIES_TO.get(queue.type)):
            return False
        try:
            return re.search(self.pattern, queue.name) is not None
        except re.error:
            return self.name == queue.policy


class QueueSettings:
    def __init__(self, management: Management, queues: Queues, timeout: float) -> None:
        self._management = management
        self._queues = queues
        self._timeout = timeout

    def topic_config(self, topic: Topic) -> list[ConfigEntry]:
        queue = self._management.queue(topic.name)
        try:
            ours = self._policies(queue)[1]
        except AuthError:  # a user without the policymaker tag may still look
            ours = {}
        values = {
            name: queue.setting(name)
            for name, setting in settings.CHANGEABLE.items()
            if queue.type in setting.types
        }
        return [
            ConfigEntry(name, None if value is None else str(value), name in ours)
            for name, value in values.items()
        ]

    def preview_config(
        self, topic: Topic, changes: Mapping[str, str | None], exact: bool
    ) -> ConfigPreview:
        queue = self._management.queue(topic.name)
        shared, wanted = self._wanted(queue, changes)
        blockers = [
            f"{name} is an argument of {queue.name}, fixed when the queue was declared."
            for name in changes
            if f"x-{name}" in queue.arguments
        ]
        imposed = self._imposed(queue)
        warnings = []
        if imposed is None:
            warnings.append(f"The operator policy {queue.operator_policy} may override this.")
            imposed = self._seen_imposed(queue)
        effective = wanted | {n: prevailing(value, wanted.get(n)) for n, value in imposed.items()}
        blockers += [
            f"The operator policy {queue.operator_policy} holds {name} at {effective[name]}."
            for name, text in changes.items()
            if text is not None and effective[name] != wanted[name]
        ]
        exchange = changes.get("dead-letter-exchange") and wanted["dead-letter-exchange"]
        if exchange and not self._has_exchange(exchange):
            warnings.append(f"There is no exchange {exchange} yet, so dead letters are dropped.")
        if shared.name and wanted != shared.definition:
            warnings.append(
                f"{queue.name} gets a policy of its own, a copy of {shared.name} with these "
                f"changes. Later edits of {shared.name} will not reach it."
            )
        after = msgspec.structs.replace(queue, effective_policy_definition=effective)
        return ConfigPreview(Advice(tuple(blockers), tuple(warnings)), self._at_risk(queue, after))

    def alter_config(self, topic: Topic, changes: Mapping[str, str | None]) -> None:
        queue = self._management.queue(topic.name)
        shared, wanted = self._wanted(queue, changes)
        own = settings.own_policy(queue.name)
        path = "policies", self._management.vhost, own
        if wanted != shared.definition:
            pattern = f"^{re.escape(queue.name)}$"
            policy = _Policy(own, pattern, "queues", shared.priority + 1, wanted)
            self._management.send("PUT", *path, body=policy)
        elif queue.policy == own:
            self._management.send("DELETE", *path)
        asked = {name: wanted[name] for name, text in changes.items() if text is not None}
        self._await_policy(queue.name, own if wanted != shared.definition else shared.name, asked)

    def _policies(self, queue: Queue) -> tuple[_Policy, dict[str, Any]]:
        """The policy that would apply without ours, and what ours changes in it."""
        policies = self._management.get(list[_Policy], "policies", self._management.vhost)
        own = settings.own_policy(queue.name)
        rivals = [policy for policy in policies if policy.name != own and policy.covers(queue)]
        shared = max(rivals, key=lambda p: (p.name == queue.policy, p.priority), default=_Policy())
        ours = next((p.definition for p in policies if p.name == own == queue.policy), {})
        return shared, {k: value for k, value in ours.items() if shared.definition.get(k) != value}

    def _wanted(
        self, queue: Queue, changes: Mapping[str, str | None]
    ) -> tuple[_Policy, dict[str, Any]]:
        parsed = settings.parse_changes(changes, queue.type)
        shared, ours = self._policies(queue)
        kept = {name: value for name, value in (ours | parsed).items() if value is not None}
        return shared, shared.definition | kept

    def _imposed(self, queue: Queue) -> dict[str, Any] | None:
        """What an operator policy lays over any policy of ours. None if this user may not know."""
        if not queue.operator_policy:
            return {}
        path = "operator-policies", self._management.vhost, queue.operator_policy
        try:
            return self._management.get(_Policy, *path).definition
        except (AuthError, NotFoundError):
            return None

    def _seen_imposed(self, queue: Queue) -> dict[str, Any]:
        """The part of an operator policy that shows, because it prevails at present."""
        shared, ours = self._policies(queue)
        given = shared.definition | ours
        return {name: now for name, now in queue.from_policy.items() if given.get(name) != now}

    def _has_exchange(self, name: str) -> bool:
        try:
            self._management.send("GET", "exchanges", self._management.vhost, name)
        except NotFoundError:
            return False
        return True

    def _await_policy(self, name: str, policy: str, values: dict[str, Any]) -> None:
        def applies() -> bool:
            queue = self._management.queue(name)
            return (queue.policy or "") == policy and values.items() <= queue.from_policy.items()

        what = f"{name} with those settings, under the policy {policy or '(none)'}"
        wait_for(applies, what, self._timeout)

    def _at_risk(self, before: Queue, after: Queue) -> Count | None:
        changed = {n for n in settings.CHANGEABLE if before.setting(n) != after.setting(n)}
        risky = {name for name in changed if _can_delete(name, before, after)}
        if not risky:
            return None
        held = self._queues.held_in(before)
        if held.value is None or held.accuracy != "exact":
            return Count(held.value, "unknown")
        if risky == {"max-length"}:
            return Count(max(held.value - after.setting("max-length"), 0))
        return Count(held.value, "upper-bound" if held.value else "exact")


def _keeps_its_excess(queue: Queue) -> bool:
    """A classic queue can drop down to a new limit even as it is told to refuse new messages."""
    return queue.type == "quorum" and queue.setting("overflow") == "reject-publish"


def _can_delete(name: str, before: Queue, after: Queue) -> bool:
    old, new = before.setting(name), after.setting(name)
    if name == "delivery-limit":
        # A quorum queue that names no limit has one of 20.
        old, new = (20 if limit is None else limit for limit in (old, new))
    if name.startswith("max-length") and _keeps_its_excess(after):
        return False
    if name in _LIMITS:
        return new is not None and new >= 0 and (old is None or old < 0 or new < old)
    if name == "max-age":
        return new is not None and (old is None or settings.seconds(new) < settings.seconds(old))
    if name == "overflow":
        return bool(new != "reject-publish" and old not in (None, "drop-head"))
    # Dead letters are dropped once they are sent nowhere, or to where no queue is bound.
    return name.startswith("dead-letter-") and old is not None
