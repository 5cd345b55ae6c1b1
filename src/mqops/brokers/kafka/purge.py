"""Removes messages by moving the start of their partition, which never touches later ones."""

from collections.abc import Mapping, Sequence

from mqops.brokers.kafka.client import KafkaClient
from mqops.brokers.kafka.error_codes import ErrorCode
from mqops.brokers.kafka.fetching import partition_of
from mqops.brokers.kafka.log import KafkaLog
from mqops.brokers.kafka.topic_limits import cleanup_policies
from mqops.brokers.kafka.wire import logs
from mqops.brokers.kafka.write_outcome import WriteOutcome
from mqops.brokers.model import Count, Preflight, PurgeCounts, PurgePreview, PurgeRange, Span, Topic


class KafkaPurger:
    def __init__(self, client: KafkaClient, log: KafkaLog) -> None:
        self._client = client
        self._log = log

    def check_trim(self, topic: Topic) -> Preflight:
        preflight = self._client.check_right(topic.name, "delete")
        if not self._client.any_connection().supports(logs.DeleteRecords.api):
            return preflight + Preflight(("This broker has no request that removes records.",))
        if self._client.topic(topic.name).internal:
            return preflight + Preflight((f"Kafka removes no records from its own {topic.name}.",))
        policy = self._client.visible_settings(topic.name).get("cleanup.policy", "")
        if cleanup_policies(policy) == {"compact"}:
            blocker = (
                f"Kafka removes no records from {topic.name} while its cleanup.policy is only "
                "compact. Set it to compact,delete first."
            )
            return preflight + Preflight((blocker,))
        return preflight

    def preview_purge(
        self, topic: Topic, spans: Sequence[Span] | None, exact: bool
    ) -> PurgePreview:
        spans = topic.spans() if spans is None else spans
        counts = self._log.count(topic, spans, exact)
        cuts = [
            PurgeRange(span.partition, span.start, span.end, count)
            for span, count in zip(spans, counts, strict=True)
        ]
        preflight = self.check_trim(topic)
        if any(span.end > partition_of(topic, span.partition).readable_end for span in spans):
            warning = f"A transaction is open on {topic.name}; its messages so far go too."
            preflight += Preflight(warnings=(warning,))
        return PurgePreview(tuple(cuts), preflight)

    def purge(self, topic: Topic, cuts: Sequence[PurgeRange]) -> PurgeCounts:
        ends, removed = {}, []
        for cut in cuts:
            partition = partition_of(topic, cut.partition)
            if cut.end is None or cut.end <= partition.start:
                continue
            ends[int(partition.id)] = cut.end
            # Retention may have taken a part of it since it was counted.
            stale = partition.start != cut.start and cut.count.value
            removed.append(Count(cut.count.value, "upper-bound") if stale else cut.count)
        outcome = WriteOutcome(f"remove messages from {topic.name}")
        self.trim(topic.name, ends, outcome)
        outcome.raise_if_failed()
        return PurgeCounts(Count.total(removed))

    def trim(self, topic: str, ends: Mapping[int, int], outcome: WriteOutcome) -> None:
        pieces = {each: f"partition {each}: removal before offset {ends[each]}" for each in ends}
        routes = {}
        with outcome.attempting(*pieces.values()):
            routes = self._client.leaders(topic, ends)
        for address, led in routes.items():
            wanted = {partition: ends[partition] for partition in led}
            request = logs.DeleteRecords({topic: wanted}, self._client.timeout_millis)
            with outcome.attempting(*(pieces[partition] for partition in led)):
                results = self._client.connection_to(address).ask(request).results.get(topic, {})
                for partition in led:
                    result = results.get(partition)
                    code = result.error if result else ErrorCode.UNKNOWN_SERVER_ERROR
                    if result and not code and result.start < ends[partition]:
                        code = ErrorCode.UNKNOWN_SERVER_ERROR
                    outcome.note(pieces[partition], code)
