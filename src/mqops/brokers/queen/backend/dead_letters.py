"""A queue's dead letters. They go by the queue's own name, and have no offsets."""

from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from functools import partial
from itertools import groupby

from msgspec.structs import replace

from mqops.brokers import model
from mqops.brokers.capabilities import RedriveJob
from mqops.brokers.model import Count, PartitionId, Preflight, Topic
from mqops.brokers.queen import dead_letters, maintenance, queues
from mqops.brokers.queen.backend.offsets import QueenPart
from mqops.brokers.queen.client import for_each
from mqops.brokers.queen.dead_letter_moves import DeadLetterMove
from mqops.brokers.queen.dead_letters import DeadLetterRow
from mqops.brokers.queen.exact_reads import LONG_NUMBERS
from mqops.brokers.steps import in_batches, reading_back
from mqops.support.errors import BackendError, PartialFailureError, UsageError
from mqops.support.partial_writes import counted
from mqops.support.times import format_instant, parse_instant

ERROR_HEADER = "x-queen-error"
_BATCH_BYTES = 16 * 1024 * 1024


class QueenDeadLetters(QueenPart):
    selective = True

    def list_dlqs(self) -> list[model.DlqListing]:
        """Lists the queues that hold dead letters."""
        names = [one.name for one in queues.list_all(self._client)]
        return [
            model.DlqListing(queue.name, "queue-dlq", Count(queue.totals.dead_letter), queue.name)
            for queue in for_each(lambda name: queues.find(self._client, name), names)
            if queue and queue.totals.dead_letter
        ]

    def resolve_dlq(self, name: str, source: str | None, group: str | None) -> model.Dlq:
        if source not in (None, "", name):
            raise UsageError(
                f"the dead letters of {source!r} go by that same name, not by {name!r}",
                suggestion="Name the queue itself as the DLQ.",
            )
        queue = queues.describe(self._client, name)
        letters = queue.totals.dead_letter
        count = Count.unknown() if letters is None else Count(letters)
        topic = Topic(name, None, messages=count, incarnation=queue.id)
        return model.Dlq(topic, group or None, inside_its_topic=True)

    def count_dead_letters(self, dlq: model.Dlq, exact: bool) -> dict[PartitionId, Count]:
        return {name: Count(len(rows)) for name, rows in _by_partition(self._rows(dlq)[0]).items()}

    def dead_letters(self, dlq: model.Dlq, limit: int) -> Generator[model.DeadLetter, None, None]:
        rows, everything = self._rows(dlq)
        tied = {row.id for row in dead_letters.select_removable(rows, everything).shared}
        yield from (replace(_letter(row), movable=row.id not in tied) for row in rows[:limit])

    def check_redrive(self, dlq: model.Dlq, targets: Sequence[Topic]) -> Preflight:
        removal = dead_letters.select_removable(*self._rows(dlq))
        warnings = ["every group of the target gets the copies, not only the one that failed"]
        warnings += removal.warnings
        if any(len(rows) > 1 for rows in removal.removable.values()):
            warnings.append("a message that several groups gave up on is copied once")
        if any(row.may_be_rounded for row in removal.rows):
            warnings.append(LONG_NUMBERS)
        try:
            maintenance.refuse_while_spooling(self._client)
        except BackendError as error:
            return Preflight((error.message,), tuple(warnings))
        return Preflight(warnings=tuple(warnings))

    def copy_of(self, target: Topic, letter: model.DeadLetter) -> model.Message:
        return model.Message(body=letter.message.body, partition=letter.message.partition)

    def redrive(self, dlq: model.Dlq, job: RedriveJob) -> Generator[model.DeadLetter, None, None]:
        rows, everything = self._rows(dlq)
        tied = {row.id for row in dead_letters.select_removable(rows, everything).shared}
        targets: dict[str, Topic] = {}
        for row in (row for row in rows if row.id not in tied):
            if len(targets) < job.limit and (target := job.target_of(_letter(row))):
                targets[row.id] = target
        removal = dead_letters.select_removable(
            (row for row in rows if row.id in targets), everything
        )
        for warning in removal.warnings:
            self._warn(warning)
        addresses = removal.removable.values()
        for target, run in groupby(addresses, lambda together: targets[together[0].id]):
            for batch in in_batches(
                run, job.batch, lambda each: _letter(each[0]).message, _BATCH_BYTES
            ):
                replay = DeadLetterMove(self._client, target.name, batch)
                for together in replay.run(partial(job.copy_safely, target)):
                    yield from map(_letter, together)

    def remove_letters(
        self, dlq: model.Dlq, is_chosen: Callable[[model.DeadLetter], bool]
    ) -> Generator[model.DeadLetter, None, None]:
        rows, everything = self._rows(dlq)
        chosen = [row for row in rows if is_chosen(_letter(row))]
        removal = dead_letters.select_removable(chosen, everything)
        for warning in removal.warnings:
            self._warn(warning)
        for address, together in removal.removable.items():
            dead_letters.delete(self._client, address)
            yield from map(_letter, together)

    def preview_dlq_purge(self, dlq: model.Dlq, exact: bool) -> model.PurgePreview:
        removal = dead_letters.select_removable(*self._rows(dlq))
        cuts = []
        for name, rows in _by_partition(removal.rows).items():
            newest = format_instant(max(row.failed_at for row in rows))
            cuts.append(model.PurgeRange(name, None, None, Count(len(rows)), newest))
        return model.PurgePreview(tuple(cuts), Preflight(warnings=removal.warnings))

    def purge_dlq(self, dlq: model.Dlq, cuts: Sequence[model.PurgeRange]) -> model.PurgeCounts:
        """Deletes each partition's letters up to the time that its cut holds as `state`."""
        newest = {cut.partition: parse_instant(cut.state) for cut in cuts if cut.state}
        rows, everything = self._rows(dlq)
        planned = [r for r in rows if r.partition in newest and r.failed_at <= newest[r.partition]]
        removal = dead_letters.select_removable(planned, everything)
        removed = dead_letters.delete_all(self._client, removal)
        with reading_back("what is left"):
            left = {row.id for row in self._rows(dlq)[1]} & {row.id for row in removal.rows}
        if left:
            failed = counted(len(left), "dead letter", "still listed")
            raise PartialFailureError("the broker kept some dead letters", failed=failed)
        return model.PurgeCounts(Count(removed))

    def _rows(self, dlq: model.Dlq) -> tuple[list[DeadLetterRow], list[DeadLetterRow]]:
        """The group's rows and everybody's, oldest first."""
        everything = [row for row, _ in dead_letters.listed(self._client, dlq.topic.name)][::-1]
        return [row for row in everything if dlq.group in (None, row.consumer_group)], everything


def _by_partition(rows: list[DeadLetterRow]) -> dict[str, list[DeadLetterRow]]:
    grouped = defaultdict(list)
    for row in rows:
        grouped[row.partition].append(row)
    return dict(sorted(grouped.items()))


def _letter(row: DeadLetterRow) -> model.DeadLetter:
    """A row as a dead letter. Its error text may quote the payload, so it becomes a header."""
    error = ((ERROR_HEADER, row.error_message.encode()),) if row.error_message else ()
    message = model.Message(
        body=bytes(row.data), headers=error, partition=row.partition, timestamp=row.failed_at
    )
    return model.DeadLetter(message, row.queue, f"failed in {row.consumer_group or 'a group'}")
