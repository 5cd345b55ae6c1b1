"""Listing, creating, configuring and deleting queues."""

from collections.abc import Mapping

from mqops.brokers import model
from mqops.brokers.model import Count, Preflight, Topic
from mqops.brokers.queen import groups, queues
from mqops.brokers.queen.backend.offsets import QueenOffsets
from mqops.brokers.queen.backlog import older_than
from mqops.brokers.queen.options import (
    DEFAULTS,
    OTHER_DEFAULTS,
    Options,
    checked_option,
    shorter_expiry,
    spelled,
    starts_dropping,
)
from mqops.brokers.steps import reading_back
from mqops.support.errors import AlreadyExistsError, ConflictError, NotSupportedError, UsageError
from mqops.support.text import join_words, plural

_LABELS = ("namespace", "task")


class QueenTopics:
    """Queues, as topics."""

    def __init__(self, offsets: QueenOffsets) -> None:
        self._offsets = offsets
        self._client = offsets.client

    def list_topics(self) -> list[Topic]:
        return [
            Topic(
                one.name,
                one.partitions,
                messages=Count(one.messages.total) if one.messages else None,
            )
            for one in queues.every(self._client)
        ]

    def describe_topic(self, name: str) -> Topic:
        snapshot = self._offsets.snapshot(name)
        queue = snapshot.queue
        facts = {
            "namespace": queue.namespace,
            "task": queue.task,
            "deadLetters": queue.totals.dead_letter,
        }
        return snapshot.topic({key: str(value) for key, value in facts.items() if value})

    def canonical_name(self, name: str) -> str:
        return name

    def is_internal(self, name: str) -> bool:
        return False

    def check_create(self, spec: model.TopicSpec) -> Preflight:
        if spec.partitions not in (None, 1) or spec.replicas is not None or spec.subjects:
            raise UsageError(
                "a Queen queue is created without a number of partitions, replicas or subjects",
                suggestion="Leave those flags out. A partition appears with its first message.",
            )
        if any(char < " " for char in spec.name):
            raise UsageError("a queue's name cannot hold a control character")
        _options({key: text for key, text in spec.settings.items() if key not in _LABELS})
        return Preflight()

    def create_topic(self, spec: model.TopicSpec) -> None:
        # Configuring is an upsert, and would reset the options of a queue that exists.
        if queues.find(self._client, spec.name):
            raise AlreadyExistsError(f"queue {spec.name!r} already exists")
        options = _options({key: text for key, text in spec.settings.items() if key not in _LABELS})
        namespace, task = map(spec.settings.get, _LABELS)
        queues.configure(
            self._client, spec.name, options, namespace=namespace, task=task, replace=False
        )
        with reading_back("the new queue"):
            queues.describe(self._client, spec.name)

    def check_delete(self, topic: Topic) -> Preflight:
        readers = groups.readers_of(self._client, topic.name)
        losses = [f"the cursors of {join_words(readers)}"] if readers else []
        if letters := topic.config.get("deadLetters"):
            losses.append(plural(int(letters), "dead letter"))
        return Preflight(warnings=tuple(f"this also deletes {loss}" for loss in losses))

    def delete_topic(self, topic: Topic) -> None:
        if topic.incarnation not in (None, queues.describe(self._client, topic.name).id):
            raise ConflictError(f"queue {topic.name!r} was deleted and created again meanwhile")
        queues.delete(self._client, topic.name)
        with reading_back(f"that {topic.name} is gone"):
            if queues.find(self._client, topic.name):
                self._offsets.warn(f"a client has already created {topic.name} again, by using it")

    def topic_config(self, topic: Topic) -> list[model.ConfigEntry]:
        settings = self._settings(topic)
        if settings.hidden:
            self._offsets.warn(f"this broker does not show {join_words(settings.hidden)}")
        defaults = {**DEFAULTS, **OTHER_DEFAULTS}
        return [
            model.ConfigEntry(
                name, spelled(value), value != defaults[name] if name in defaults else bool(value)
            )
            for name, value in sorted({**settings.options, **settings.others}.items())
        ]

    def preview_config(
        self, topic: Topic, changes: Mapping[str, str | None], exact: bool
    ) -> model.ConfigPreview:
        options = _options(changes)
        if not self._client.release.merges_options:
            raise NotSupportedError(
                f"Queen {self._client.release.label} cannot change some options and keep the rest",
                cause="it replaces them all, and does not show ten of them",
                suggestion="Use 'queenctl apply' with the whole configuration, or Queen 1.6.",
            )
        before = self._settings(topic).options
        expiry = shorter_expiry(before, before | options)
        if expiry is None:
            drops = starts_dropping(before, before | options)
            return model.ConfigPreview(at_risk=Count(0) if drops else None)
        old = older_than(self._client, queues.describe(self._client, topic.name), expiry)
        return model.ConfigPreview(at_risk=Count(old, "upper-bound"))

    def alter_config(self, topic: Topic, changes: Mapping[str, str | None]) -> None:
        self.preview_config(topic, changes, exact=False)
        queues.configure(
            self._client, topic.name, _options(changes), namespace=None, task=None, replace=False
        )

    def _settings(self, topic: Topic) -> queues.QueenSettings:
        return queues.settings(self._client, queues.describe(self._client, topic.name))


def _options(texts: Mapping[str, str | None]) -> Options:
    def value(text: str | None) -> object:
        word = (text or "").strip().lower()
        if word.isascii() and word.isdigit() and len(word) < 20:
            return int(word)
        return {"true": True, "false": False}.get(word, text)

    if unknown := sorted(texts.keys() - DEFAULTS.keys()):
        raise UsageError(
            f"{unknown[0]!r} is not an option of a Queen queue",
            suggestion=f"There are: {', '.join(DEFAULTS)}.",
        )
    return {name: checked_option(name, value(text)) for name, text in texts.items()}
