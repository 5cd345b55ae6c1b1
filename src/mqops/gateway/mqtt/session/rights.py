"""Whether a user's NATS permissions allow an MQTT subscription."""

from mqops.gateway.common.keys import digest, escape_token
from mqops.gateway.common.private_subjects import touches_queues
from mqops.gateway.core.identity import Identity
from mqops.gateway.core.routing import BoundStream


def without_queues(parts: dict[BoundStream, list[str]]) -> dict[BoundStream, list[str]]:
    kept = {stream: [p for p in found if not touches_queues(p)] for stream, found in parts.items()}
    return {stream: found for stream, found in kept.items() if found}


def queue_name(group: str | None, topic_filter: str) -> str:
    """A shared subscription's queue group. NATS would merge equal names across filters."""
    return "" if group is None else f"{escape_token(group)}.{digest(topic_filter)[:16]}"


def may_subscribe(identity: Identity, patterns: list[str], queue: str) -> bool:
    rights = identity.permissions
    if not queue:
        return identity.may_receive(patterns[-1])
    if not rights.may_subscribe(patterns[-1], queue):
        return False
    # A group's consumer cannot pass over what this member may not see.
    parts = without_queues(identity.tenant.mqtt_routes.bound_parts(patterns))
    return all(rights.may_receive_all(part, queue) for each in parts.values() for part in each)
