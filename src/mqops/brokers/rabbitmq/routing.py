"""Follows dead-letter exchanges through their bindings, to the queues where letters end up."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from mqops.brokers.rabbitmq.management import ManagementApi
from mqops.brokers.rabbitmq.queue_info import QueueInfo


class _Exchange(msgspec.Struct):
    name: str
    type: str
    arguments: dict[str, object] = {}


class _Binding(msgspec.Struct):
    source: str
    destination: str
    destination_type: str
    routing_key: str
    arguments: dict[str, object] | list[object] = {}


def sources_by_dlq(
    management: ManagementApi, queues: Sequence[QueueInfo] = ()
) -> dict[str, list[str]]:
    """Each queue that can receive dead letters, and the queues that they can come from."""
    queues = queues or management.queues()
    feeding = [queue for queue in queues if queue.setting("dead-letter-exchange") is not None]
    found: dict[str, list[str]] = defaultdict(list)
    if feeding:
        routes = _ExchangeGraph(management)
        for queue in feeding:
            for dlq in routes.dead_letter_queues(queue):
                found[dlq].append(queue.name)
    return dict(found)


def next_queues(management: ManagementApi, queue: QueueInfo) -> set[str]:
    """The other queues that a message sent to this one is sure to reach as a dead letter."""
    exchange, key = map(queue.setting, ("dead-letter-exchange", "dead-letter-routing-key"))
    if exchange is None:
        return set()
    key = queue.name if key is None else key
    reached = _ExchangeGraph(management, surely=True).follow(exchange, key, set())
    return set(reached) - {queue.name}


def bindings_of(management: ManagementApi, queue: QueueInfo) -> list[str]:
    """The queue's bindings in words, without the default one that every queue has."""
    path: tuple[str, ...] = "queues", management.vhost, queue.name, "bindings"
    if queue.name in (".", ".."):  # no path can hold these
        path = "bindings", management.vhost
    return sorted(
        f"{each.source} with the key {each.routing_key!r}"
        + (f" and the arguments {json.dumps(each.arguments)}" if each.arguments else "")
        for each in management.get(list[_Binding], *path)
        if each.source and (each.destination_type, each.destination) == ("queue", queue.name)
    )


class _ExchangeGraph:
    def __init__(self, management: ManagementApi, surely: bool = False) -> None:
        self._surely = surely
        query = {"disable_stats": "true"}
        exchanges = management.get(list[_Exchange], "exchanges", management.vhost, query=query)
        self._exchanges = {exchange.name: exchange for exchange in exchanges}
        self._leaving: dict[str, list[_Binding]] = defaultdict(list)
        self._feeding: dict[str, list[_Binding]] = defaultdict(list)
        for binding in management.get(list[_Binding], "bindings", management.vhost):
            self._leaving[binding.source].append(binding)
            if binding.destination_type == "queue":
                self._feeding[binding.destination].append(binding)

    def dead_letter_queues(self, queue: QueueInfo) -> set[str]:
        exchange = str(queue.setting("dead-letter-exchange"))
        reached = {name for key in self._keys(queue) for name in self.follow(exchange, key, set())}
        return reached - {queue.name}

    def _keys(self, queue: QueueInfo) -> set[str | None]:
        """The routing keys that its dead letters can have. None stands for any."""
        if (key := queue.setting("dead-letter-routing-key")) is not None:
            return {str(key)}
        return {
            binding.routing_key if self._type(binding.source) == "direct" else None
            for binding in self._feeding[queue.name]
        }

    def _type(self, name: str) -> str | None:
        return self._exchanges[name].type if name in self._exchanges else None

    def follow(self, name: str, key: str | None, seen: set[str]) -> Iterator[str]:
        """The queues that a message can reach; with `surely`, by its key alone."""
        if name in seen or name not in self._exchanges or (name == "" and key is None):
            return
        kind = self._type(name)
        if self._surely and kind not in ("direct", "topic", "fanout"):
            return
        seen.add(name)
        taken = [each for each in self._leaving[name] if _binding_matches(kind, each, key)]
        for binding in taken:
            if binding.destination_type == "queue":
                yield binding.destination
            else:
                yield from self.follow(binding.destination, key, seen)
        alternate = self._exchanges[name].arguments.get("alternate-exchange")
        if alternate and (key is None or not taken):
            yield from self.follow(str(alternate), key, seen)


def _binding_matches(kind: str | None, binding: _Binding, key: str | None) -> bool:
    if key is None or kind not in ("direct", "topic"):
        return True
    if kind == "direct":
        return binding.routing_key == key
    words = key.split(".")
    # How many of the key's words the pattern so far can have used up.
    used = {0}
    for token in binding.routing_key.split("."):
        if token == "#":
            used = set(range(min(used, default=len(words) + 1), len(words) + 1))
        else:
            used = {n + 1 for n in used if n < len(words) and token in ("*", words[n])}
    return len(words) in used
