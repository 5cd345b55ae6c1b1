"""Exporting messages to a file, and importing them into any broker's topic."""

import hashlib
import itertools
import shlex
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct, structs

from mqops.brokers.capabilities import GroupReader
from mqops.brokers.model import Advice, Count, Message, Topic
from mqops.engine.approval import Consent, authorize_reveal
from mqops.engine.audit import audited_read
from mqops.engine.cluster import ClusterHandle
from mqops.engine.invocation import Invocation
from mqops.engine.plan import Applied, Plan, Request, WriteTarget
from mqops.engine.results import ClusterResult, Coordinate, Fingerprint, JsonResult
from mqops.governance.plans import Effect
from mqops.operations.shared.archive import ArchiveReader
from mqops.operations.shared.backup import export
from mqops.operations.shared.delivery import Delivery, Inspection, producer_of, redirected
from mqops.operations.shared.extents import Extents
from mqops.operations.shared.positions import identity_of
from mqops.operations.shared.reading import EVERYTHING, Window, read
from mqops.operations.shared.remainder import Remaining, count_beyond, less, notes, remaining
from mqops.operations.shared.safe_copy import Forecast
from mqops.operations.topics.describe import unreadable
from mqops.support import files
from mqops.support.errors import ConflictError, MqopsError, NotFoundError
from mqops.support.formats import Format
from mqops.support.text import join_words, plural

JOURNAL = Format("mqgov-import", 1)


class MessageExportResult(ClusterResult, frozen=True):
    coordinate: Coordinate
    file: str
    count: int
    sha256: str | None
    dry_run: bool
    remaining: Remaining | None = None


class MessageImportResult(JsonResult, frozen=True):
    """`resumed_after` is how many an earlier, interrupted run had stored."""

    coordinate: Coordinate
    file: str
    count: int
    resumed_after: int
    fingerprint: Fingerprint


class _Journal(Struct, frozen=True):
    stored: int


def export_messages(
    invocation: Invocation,
    name: str,
    file: str,
    window: Window,
    limit: int,
    consent: Consent | None,
) -> MessageExportResult:
    """A `limit` of 0 means none. Without `consent` it only counts, and writes no file."""
    with audited_read(invocation, "message export", name) as audit:
        path = invocation.user_file(file)
        files.check_creatable(path)
        cluster = invocation.cluster
        topic = cluster.topic(name)
        spans, extents = window.spans(cluster, topic), Extents()
        messages = extents.noting(read(cluster, topic, spans, limit or EVERYTHING))
        if consent is None:
            audit.fields["dryRun"] = True
            count, digest = sum(1 for _ in messages), None
        else:
            authorize_reveal(invocation, topic, consent, audit)
            audit.begin()
            contents = export(invocation, topic, messages, path, None)
            count, digest = contents.count, contents.sha256
        audit.diff = f"export count={count} sha256={digest}"
        left = None
        if limit and count == limit:
            beyond = (
                less(topic.messages or Count.unknown(), count)
                if spans is None
                else count_beyond(cluster, topic, spans, extents.counts())
            )
            left = remaining(beyond, count, "--limit")
        warnings = unreadable(cluster, topic, invocation.options.exact)
        warnings += [*notes(left), *cluster.unknowns.warnings(topic.name), *cluster.take_warnings()]
        return MessageExportResult(
            cluster.coordinate(name),
            str(path),
            count,
            digest,
            consent is None,
            left,
            target=cluster.target,
            warnings=list(dict.fromkeys(warnings)),
        )


class ImportMessages(Request, frozen=True, tag="message import"):
    topic: str
    file: str
    restart: bool = False
    nats_subject: str | None = None

    def subject(self) -> tuple[str, str]:
        return "message import", self.topic

    def plan(self, invocation: Invocation) -> Plan:
        cluster, path = invocation.cluster, invocation.user_file(self.file)
        archive = ArchiveReader(path)
        producer = producer_of(cluster, self.nats_subject)
        try:
            topic = cluster.topic(self.topic)
        except NotFoundError as error:
            create = ["mqgov", "topic", "create", self.topic]
            create += ["--partitions", str(archive.header.partitions or 1)]
            error.suggestion = (
                f"An import creates no topic. To make one like its source: {shlex.join(create)}"
            )
            raise
        contents = archive.verify()
        place = f"{contents.sha256} {cluster.fingerprint} {topic.name} {topic.incarnation}"
        journal = invocation.paths.import_journals / hashlib.sha256(place.encode()).hexdigest()[:32]
        done = 0 if self.restart else _stored_before(journal)
        advice = Advice()
        if done == contents.count > 0:
            done = 0
            advice += Advice(warnings=("this file was imported here before, and is sent again",))
        left = contents.count - done
        inspection, forecast = (
            Inspection(cluster, topic, producer.check_message),
            Forecast(cluster, topic),
        )
        for message in itertools.islice(self._messages(archive, topic), done, None):
            inspection.add(message)
            forecast.add(message)
        advice = inspection.advice + forecast.for_copy() + advice
        summary = f"{topic.name} will get {plural(left, 'message')} from {path}"
        if done:
            summary += f", after the {done:,} that an interrupted import stored"
            advice += Advice(warnings=("the batch that was under way may now be stored twice",))
        if left:
            advice += _new_to_readers(cluster, topic)

        def apply() -> Applied:
            with (
                files.locked(journal, 0),
                archive.frozen(journal.parent) as copy,
                invocation.progress(f"Importing {path.name}", left) as advance,
            ):
                if copy.verify() != contents:
                    raise ConflictError(f"{path} has just changed", suggestion="Run it again.")

                def note(count: int) -> None:
                    files.write_bytes(
                        journal, JOURNAL.encode(_Journal(done + delivery.tally.count))
                    )
                    advance(count)

                delivery = Delivery(topic.name, left, note)
                with delivery.accounting("Run it again: it resumes where it stopped."):
                    rest = itertools.islice(self._messages(copy, topic), done, None)
                    delivery.send(producer, topic, rest)
            return Applied(
                f"Imported {plural(left, 'message')} into {topic.name}",
                "MessageImportResult",
                MessageImportResult(
                    cluster.coordinate(topic.name),
                    str(path),
                    left,
                    done,
                    delivery.tally.fingerprint,
                ),
                f"import count={left} sha256={contents.sha256}",
            )

        facts = identity_of(topic) | {
            "file sha256": contents.sha256,
            "partitions of its source": str(contents.header.partitions),
        }
        facts |= {"subject": self.nats_subject} if self.nats_subject else {}
        return Plan(
            structs.replace(self, file=str(path)),
            Effect(summary, facts=facts),
            [WriteTarget.on(cluster, "message import", [topic])],
            apply,
            advice,
        )

    def _messages(self, archive: ArchiveReader, topic: Topic) -> Iterator[Message]:
        alike = archive.header.partitions == topic.partition_count
        numbers = {partition.id for partition in topic.partitions or () if alike}
        for message in archive:
            named = topic.partitions_are_named and isinstance(message.partition, str)
            yield redirected(message, named or message.partition in numbers, self.nats_subject)


def _new_to_readers(cluster: ClusterHandle, topic: Topic) -> Advice:
    """Restoring a backup makes each group process again what it had read before the purge."""
    groups = cluster.optional(GroupReader)
    try:
        readers = sorted(groups.groups_of(topic)) if groups else []
    except MqopsError:  # sending needs neither the right to list groups, nor their brokers
        readers = [f"any group that reads {topic.name}"]
    warning = f"the messages are new to {join_words(readers)}, even those that were read before"
    return Advice(warnings=(warning,)) if readers else Advice()


def _stored_before(journal: Path) -> int:
    if not journal.exists():
        return 0
    return JOURNAL.decode(files.read_text(journal, private=True), _Journal, str(journal)).stored
