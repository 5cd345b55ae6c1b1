"""Creating, growing, configuring and deleting topics."""

import contextlib

from mqops.brokers import capabilities as can
from mqops.brokers.model import Advice, ConfigEntry, Topic, TopicSpec
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.names import check_name
from mqops.engine.plan import Applied, Plan, Request, Undo, WriteTarget
from mqops.engine.results import Coordinate, JsonResult, amount, figure
from mqops.governance.plans import Effect
from mqops.operations.shared.backup import Backup
from mqops.operations.shared.positions import identity_of, label
from mqops.operations.shared.restore_commands import spec_of
from mqops.operations.topics.describe import held_back, message_count, partition_counts, summarize
from mqops.support.errors import AlreadyExistsError, ConflictError, NotFoundError, UsageError
from mqops.support.text import join_words, plural


class DeleteResult(JsonResult, frozen=True):
    status: str
    topic: str | None = None
    group: str | None = None
    backup: str | None = None


class SettingChange(JsonResult, frozen=True):
    """A null `after` is the broker's default."""

    name: str
    before: str | None
    after: str | None


class TopicConfigChange(JsonResult, frozen=True):
    coordinate: Coordinate
    settings: list[SettingChange]
    at_risk: int | None = None
    accuracy: str | None = None


class CreateTopic(Request, frozen=True, tag="topic create"):
    topic: str
    partitions: int | None = None
    replicas: int | None = None
    settings: dict[str, str] = {}
    subjects: tuple[str, ...] = ()

    def subject(self) -> tuple[str, str]:
        return "topic create", self.topic

    def plan(self, invocation: Invocation) -> Plan:
        cluster = invocation.cluster
        check_name(self.topic, "topic")
        creator = cluster.use(can.TopicCreator, "create topics")
        spec = TopicSpec(self.topic, self.partitions, self.replicas, self.settings, self.subjects)
        with contextlib.suppress(NotFoundError):
            cluster.topic(self.topic)
            raise AlreadyExistsError(
                f"the topic {self.topic} already exists",
                suggestion="Choose another name, or change this one with 'topic config set'.",
            )
        shape = [
            *([plural(self.partitions, "partition")] if self.partitions else []),
            *([plural(self.replicas, "replica")] if self.replicas else []),
            *([f"the subjects {', '.join(self.subjects)}"] if self.subjects else []),
        ]
        summary = f"{self.topic} will be created" + (f" with {join_words(shape)}" if shape else "")

        def apply() -> Applied:
            creator.create_topic(spec)
            created = summarize(cluster, cluster.topic(self.topic))
            return Applied(f"Created {self.topic}", "TopicDescription", created)

        return Plan(
            self,
            Effect(summary, ("SETTING", "VALUE"), tuple(sorted(self.settings.items()))),
            [WriteTarget.on(cluster, "topic create", [self.topic])],
            apply,
            creator.check_create(spec),
            Undo(note="but the topic can be deleted"),
        )


class GrowTopic(Request, frozen=True, tag="topic alter"):
    """`partitions` is the new total; 0 changes nothing."""

    topic: str
    partitions: int

    def subject(self) -> tuple[str, str]:
        return "topic alter", self.topic

    def plan(self, invocation: Invocation) -> Plan:
        cluster = invocation.cluster
        grower = cluster.use(can.PartitionGrower, "change a topic's partitions")
        topic = cluster.topic(self.topic)
        present = topic.partition_count or 0
        total = self.partitions or present
        summary = f"{topic.name} will go from {plural(present, 'partition')} to {total:,}"
        if total < present:
            advice = Advice(("partitions can be added, but never removed",))
        elif total == present:
            summary, advice = f"{topic.name} will keep its {plural(present, 'partition')}", Advice()
        else:
            moved = "a key may now map to another partition, so order per key can break once"
            advice = grower.check_grow(topic, total) + Advice(warnings=(moved,))

        def apply() -> Applied:
            if total > present:
                grower.grow_partitions(topic, total)
            sentence = f"{topic.name} has {plural(total, 'partition')}"
            return Applied(
                sentence, "TopicDescription", summarize(cluster, cluster.topic(self.topic))
            )

        effect = Effect(summary, facts=identity_of(topic))
        return Plan(self, effect, [WriteTarget.on(cluster, "topic alter", [topic])], apply, advice)


class ConfigureTopic(Request, frozen=True, tag="topic config"):
    """In `changes`, None unsets a setting."""

    topic: str
    changes: dict[str, str | None]

    def subject(self) -> tuple[str, str]:
        only_unsets = all(value is None for value in self.changes.values())
        return f"topic config {'unset' if only_unsets else 'set'}", self.topic

    def plan(self, invocation: Invocation) -> Plan:
        if not self.changes:
            raise UsageError("no setting is named", suggestion="Name one, as in NAME=VALUE.")
        cluster = invocation.cluster
        configurer = cluster.use(can.TopicConfigurer, "configure topics")
        topic = cluster.topic(self.topic)
        known = {entry.name: entry for entry in configurer.topic_config(topic)}
        preview = configurer.preview_config(topic, self.changes, invocation.options.exact)
        wanted = self.changes | preview.also_changes
        before = {name: known.get(name, ConfigEntry(name, None, False)) for name in wanted}
        at_risk = preview.at_risk
        summary = f"{plural(len(before), 'setting')} of {topic.name} will change"
        prior = {n: before[n].value if before[n].overridden else None for n in self.changes}
        is_same = prior == self.changes and not preview.also_changes
        if is_same:
            summary = f"{topic.name} is already set that way, so nothing will change"
        elif at_risk is not None:
            summary += f", which can delete data and puts {amount(at_risk)} at risk"
        rows = tuple(
            (name, _setting_text(before[name]), "(default)" if value is None else value)
            for name, value in sorted(wanted.items())
        )

        def result(after: dict[str, str | None]) -> TopicConfigChange:
            settings = [SettingChange(n, before[n].value, after.get(n)) for n in sorted(before)]
            risk = (at_risk.value, at_risk.accuracy) if at_risk else (None, None)
            return TopicConfigChange(cluster.coordinate(topic.name), settings, *risk)

        def apply() -> Applied:
            configurer.alter_config(topic, self.changes)
            after = {e.name: e.value for e in configurer.topic_config(cluster.topic(self.topic))}
            pairs = ", ".join(f"{name}={after.get(name) or '(default)'}" for name in sorted(before))
            when = "already had" if is_same else "now has"
            return Applied(f"{topic.name} {when} {pairs}", "TopicConfigChange", result(after))

        back = None if prior == self.changes else ConfigureTopic(self.topic, prior)
        undo = Undo("exact", "", back)
        if preview.also_changes:
            stay = f"what changes in {join_words(sorted(preview.also_changes))} stays"
            undo = Undo("approximate" if back else "impossible", stay, back)
        elif at_risk is not None:
            undo = Undo("approximate", "the settings come back, deleted messages do not", back)
        return Plan(
            self,
            Effect(summary, ("SETTING", "BEFORE", "AFTER"), rows, identity_of(topic)),
            [WriteTarget.on(cluster, self.subject()[0], [topic], aggravated=at_risk is not None)],
            apply,
            preview.advice,
            undo,
            lambda: ("TopicConfigChange", result(wanted)),
        )


def _setting_text(entry: ConfigEntry) -> str:
    if entry.overridden:
        return entry.value or ""
    return "(default)" if entry.value is None else f"{entry.value} ({entry.source or 'default'})"


class DeleteTopic(Request, frozen=True, tag="topic delete"):
    topic: str
    backup: str | None = None

    def subject(self) -> tuple[str, str]:
        return "topic delete", self.topic

    def plan(self, invocation: Invocation) -> Plan:
        cluster = invocation.cluster
        deleter = cluster.use(can.TopicDeleter, "delete topics")
        topic = cluster.topic(self.topic)
        advice = deleter.check_delete(topic)
        if topic.messages and topic.messages.accuracy == "unknown":
            topic = cluster.topic(self.topic)  # the check may have waited for newer statistics
        counts = partition_counts(cluster, topic, invocation.options.exact)
        total = message_count(topic, counts)
        groups = cluster.optional(can.GroupReader)
        readers = sorted(groups.groups_of(topic)) if groups else []
        summary = f"{topic.name} will be deleted with {amount(total)}"
        summary += "".join(f", and {more}" for more in held_back(cluster, topic, exact=True))
        if readers:
            summary += f"; it is read by {join_words(readers)}"
        rows = tuple(
            (str(p.id), label(cluster, p.start), label(cluster, p.end), figure(count))
            for p, count in zip(topic.partitions or (), counts, strict=True)
        )
        backup = Backup.planned(invocation, topic, self.backup)
        spans = None if topic.partitions is None else topic.spans()
        advice += backup.advice(spans, total) if backup else Advice()

        def apply() -> Applied:
            sentence = f"Deleted {topic.name}"
            if backup:
                saved = backup.of_topic(spans, total)
                sentence += f"; {backup.name} holds {plural(saved, 'message')}"
                _check_no_arrivals(cluster, topic, backup)
            deleter.delete_topic(topic)
            result = DeleteResult("success", topic.name, backup=backup.name if backup else None)
            return Applied(sentence, "DeleteResult", result)

        facts = identity_of(topic) | (backup.facts if backup else {})
        return Plan(
            DeleteTopic(self.topic, backup.name if backup else None),
            Effect(summary, ("PARTITION", "FROM", "TO", "MESSAGES"), rows, facts),
            [WriteTarget.on(cluster, "topic delete", [topic])],
            apply,
            advice,
            Backup.undo(backup, spec_of(cluster, topic) if backup else None),
            audit={"reveal": backup is not None},
        )


def _check_no_arrivals(cluster: ClusterHandle, planned: Topic, backup: Backup) -> None:
    """A deletion has no bound, so it must not take what the backup lacks."""

    def extent(topic: Topic) -> object:
        return topic.messages if topic.partitions is None else [p.end for p in topic.partitions]

    if extent(cluster.topic(planned.name)) != extent(planned):
        raise ConflictError(
            f"{planned.name} changed during its backup, so it was not deleted",
            suggestion=f"Stop its clients and run it again. {backup.name} holds what it had.",
        )
