"""Changes a stream's settings, and says beforehand how many messages that puts at risk."""

from collections.abc import Iterator, Mapping
from datetime import timedelta

from mqops.brokers.model import ConfigEntry, ConfigPreview, Count, Preflight, Topic
from mqops.brokers.nats import settings
from mqops.brokers.nats.api import JetStreamApi
from mqops.brokers.nats.api_types import Config, StreamInfo
from mqops.brokers.nats.log import NatsLog
from mqops.brokers.nats.settings import value_of
from mqops.support.times import now

_ONE_WAY = {"deny_delete", "deny_purge", "allow_msg_ttl", "allow_msg_schedules"}


class StreamSettings:
    def __init__(self, api: JetStreamApi, log: NatsLog) -> None:
        self._api = api
        self._log = log

    def topic_config(self, topic: Topic) -> list[ConfigEntry]:
        return settings.entries(self._api.stream(topic.name).config)

    def preview_config(
        self, topic: Topic, changes: Mapping[str, str | None], exact: bool
    ) -> ConfigPreview:
        stream = self._api.stream(topic.name)
        wanted = stream.config | settings.parse_changes(changes)
        preflight = _check_change(stream.config, wanted) + settings.check_stream(self._api, wanted)
        changes_most = wanted.get("max_consumers") != stream.config.get("max_consumers")
        if changes_most and not self._api.is_at_least(2, 12, 5):
            preflight += Preflight(("Before NATS 2.12.5, max_consumers cannot be changed.",))
        risks = list(self._risks(topic, stream, wanted, exact))
        if not risks:
            return ConfigPreview(preflight)
        real = [risk for risk in risks if risk.value] or [Count(0)]
        if len(real) == 1:
            return ConfigPreview(preflight, real[0])
        # Two limits may claim the same messages.
        at_most = min(sum(risk.value or 0 for risk in real), stream.state.messages)
        return ConfigPreview(preflight, Count(at_most, "upper-bound"))

    def alter_config(self, topic: Topic, changes: Mapping[str, str | None]) -> None:
        wanted = self._api.stream(topic.name).config | settings.parse_changes(changes)
        self._api.call(f"change {topic.name}", f"STREAM.UPDATE.{topic.name}", wanted)

    def _risks(
        self, topic: Topic, stream: StreamInfo, wanted: Config, exact: bool
    ) -> Iterator[Count]:
        """One count for each change that can delete data, now or later."""
        state = stream.state

        def tightened(name: str) -> int:
            before, after = value_of(stream.config, name), value_of(wanted, name)
            return after if after > 0 and (before <= 0 or after < before) else 0

        def becomes(name: str, value: object) -> bool:
            return bool(value_of(stream.config, name) != value == value_of(wanted, name))

        if age := tightened("max_age"):
            kept_from = self._log.offsets_at(topic, now() - timedelta(microseconds=age // 1000))
            old = self._log.matching(stream, state.start, kept_from[0], (), exact)
            # A message with an age limit of its own may outlive the stream's.
            outliving = old.value and stream.config.get("allow_msg_ttl")
            yield Count(old.value, "upper-bound") if outliving else old
        if most := tightened("max_msgs"):
            yield Count(max(state.messages - most, 0))
        if most := tightened("max_msgs_per_subject"):
            yield Count(sum(max(n - most, 0) for n in self._api.subject_counts(topic.name, ">")))
        if most := tightened("max_bytes"):
            yield Count(state.messages, "upper-bound") if state.size > most else Count(0)
        if becomes("retention", "interest"):
            yield Count(state.messages, "upper-bound")
        by_header = ("allow_rollup_hdrs", "allow_msg_ttl", "allow_msg_schedules")
        if becomes("discard", "old") or any(becomes(name, True) for name in by_header):
            yield Count(0)


def _check_change(before: Config, after: Config) -> Preflight:
    changed = {name for name in after if after[name] != before.get(name)}
    changed = {name for name in changed if name in before or after[name]}
    blockers, warnings = [], []
    if before.get("sealed") and changed:
        blockers.append("The stream is sealed, so its settings are final.")
    if "storage" in changed:
        blockers.append("JetStream cannot change the storage of an existing stream.")
    if "retention" in changed and "workqueue" in (before["retention"], after["retention"]):
        blockers.append("JetStream cannot change retention to or from workqueue.")
    for lock in sorted(changed & _ONE_WAY):
        if after[lock]:
            warnings.append(f"{lock} can never be turned off again.")
        else:
            blockers.append(f"JetStream never turns {lock} off.")
    if dropped := set(value_of(before, "subjects")) - set(value_of(after, "subjects")):
        warnings.append(f"The stream stops listening on {', '.join(sorted(dropped))}.")
    if "subjects" in changed and not after["subjects"]:
        blockers.append("A stream cannot do without subjects: set them instead.")
    return Preflight(tuple(blockers), tuple(warnings))
