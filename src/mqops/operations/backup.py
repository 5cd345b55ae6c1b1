"""`--backup`: the doomed messages are on disk, and read back, before anything is removed."""

import contextlib
import shlex
from collections.abc import Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from mqops.brokers.capabilities import LogReader, QueueBrowser
from mqops.brokers.model import Advice, Count, Message, Span, Topic
from mqops.operations.archive import ArchiveReader, Contents, Header, write_archive
from mqops.operations.consent import check_reveal_policy
from mqops.operations.messages import EVERYTHING
from mqops.operations.plan import Undo
from mqops.operations.positions import occupied
from mqops.operations.session import Session
from mqops.support import files, times
from mqops.support.errors import (
    ConflictError,
    InterruptError,
    NetworkError,
    PartialFailureError,
    UnreachableError,
)
from mqops.support.text import plural


def export(
    session: Session, topic: Topic, messages: Iterable[Message], path: Path, expected: int | None
) -> Contents:
    """Writes the file, then reads all of it back."""
    header = Header(topic.name, session.site.context.backend, topic.partition_count, times.now())
    with session.progress(f"Saving {topic.name}", expected) as advance:

        def counted() -> Iterator[Message]:
            for message in messages:
                advance(1)
                yield message

        write_archive(path, header, counted())
    return ArchiveReader(path).verify()


@dataclass(frozen=True)
class Backup:
    session: Session
    topic: Topic
    path: Path

    @classmethod
    def planned(cls, session: Session, topic: Topic, path: str | None) -> Self | None:
        if path is None:
            return None
        check_reveal_policy(session.site, "a backup")
        backup = cls(session, topic, session.user_file(path))
        files.check_creatable(backup.path)
        if topic.partitions is None and (browser := session.site.optional(QueueBrowser)):
            browser.check_browse(topic)
        return backup

    @staticmethod
    def undo(backup: "Backup | None") -> Undo:
        if backup is None:
            return Undo(note="add --backup FILE to keep the messages")
        restore = ["mqgov", "message", "import", backup.topic.name, "--file", backup.name]
        return Undo("approximate", f"the messages, at new offsets: {shlex.join(restore)}")

    @property
    def name(self) -> str:
        return str(self.path)

    @property
    def facts(self) -> dict[str, str]:
        return {"backup file": self.name}

    def advice(self, spans: Sequence[Span] | None) -> Advice:
        readable = {p.id: p.readable_end for p in self.topic.partitions or ()}
        if any(span.end > readable[span.partition] for span in spans or ()):
            return Advice(("an open transaction keeps some of these messages out of a backup",))
        caveat = self.topic.read_caveat
        return Advice(warnings=(f"the backup will not be exact: {caveat}",) if caveat else ())

    def of_topic(self, spans: Sequence[Span] | None, expected: Count) -> int:
        site = self.session.site
        if spans is not None:
            log = site.use(LogReader, "read messages for a backup")
            return self.of_messages(log.read(self.topic, occupied(spans)), expected)
        browser = site.use(QueueBrowser, "read messages for a backup")
        limit = EVERYTHING if expected.value is None else expected.value
        return self.of_messages(browser.browse(self.topic, limit), expected)

    def of_messages(self, messages: Generator[Message, None, None], expected: Count) -> int:
        """Returns how many were saved."""
        untouched = f"the backup of {self.topic.name} did not finish, so nothing was removed"
        try:
            with contextlib.closing(messages):
                saved = export(self.session, self.topic, messages, self.path, expected.value).count
        except KeyboardInterrupt:
            raise InterruptError(untouched) from None
        except NetworkError as error:
            raise UnreachableError(
                untouched, cause=str(error), suggestion=error.suggestion
            ) from error
        if expected.accuracy in ("exact", "lower-bound") and saved < (expected.value or 0):
            raise ConflictError(
                f"{self.name} holds {plural(saved, 'message')} of the {expected.value:,} "
                "that were planned, so nothing was removed",
                suggestion="Some can no longer be read. Preview it again.",
            )
        return saved

    def remove_saved_head(self) -> int:
        """Where a purge has no bound, takes from the queue just the messages that were saved."""
        archive = ArchiveReader(self.path)
        total = archive.verify().count
        saved = iter(archive)

        def is_next(message: Message) -> bool:
            expected = next(saved, None)
            return expected is not None and (expected.key, expected.body) == (
                message.key,
                message.body,
            )

        browser = self.session.site.use(QueueBrowser, "remove just the saved messages")
        removed = browser.remove_head(self.topic, is_next, total)
        if removed < total:
            raise PartialFailureError(
                f"the head of {self.topic.name} changed after its backup",
                succeeded=[f"removed {plural(removed, 'message')}, all saved in {self.name}"],
                failed=[f"{plural(total - removed, 'saved message')} not removed"],
                suggestion="Stop its consumers, and run it again with another file.",
            )
        return removed
