"""`message export`: saves messages to a file."""

from typing import Annotated

from mqops.brokers.capabilities import LogReader
from mqops.brokers.model import Count
from mqops.engine.approval import authorize_reveal
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.results import ClusterResult, Coordinate
from mqops.engine.verbs import R1, Flag, Terminal, Verb
from mqops.governance.policy import Approvals
from mqops.operations.shared import flags, remainder
from mqops.operations.shared.backup import save_messages
from mqops.operations.shared.counting import unreadable_warnings
from mqops.operations.shared.extents import Extents
from mqops.operations.shared.reading import EVERYTHING, Window, read
from mqops.support import files
from mqops.support.text import plural, printable

MESSAGE_EXPORT = Verb(
    "message export", R1, needs=LogReader, example="orders --file orders.jsonl --yes"
)


class MessageExportResult(ClusterResult, frozen=True):
    coordinate: Coordinate
    file: str
    count: int
    sha256: str | None
    dry_run: bool
    remaining: remainder.Remaining | None = None


def export_messages(
    invocation: Invocation,
    name: str,
    file: str,
    window: Window,
    limit: int,
    approvals: Approvals | None,
) -> MessageExportResult:
    """Saves a window to a new file; a `limit` of 0 is none. Without `approvals` it only counts."""
    with audited_read(invocation, MESSAGE_EXPORT, name) as audit:
        path = invocation.user_file(file)
        files.check_creatable(path)
        cluster = invocation.cluster
        topic = cluster.topic(name)
        spans, extents = window.spans(cluster, topic), Extents()
        messages = extents.noting(read(cluster, topic, spans, limit or EVERYTHING))
        if approvals is None:
            audit.fields.dry_run = True
            count, digest = sum(1 for _ in messages), None
        else:
            authorize_reveal(invocation, topic, approvals, audit)
            audit.begin()
            contents = save_messages(invocation, topic, messages, path, None)
            count, digest = contents.count, contents.sha256
        audit.diff = f"export count={count} sha256={digest}"
        left = None
        if limit and count == limit:
            if spans is None:
                beyond = remainder.count_minus(topic.messages or Count.unknown(), count)
            else:
                beyond = remainder.count_beyond(cluster, topic, spans, extents.counts())
            left = remainder.remaining(beyond, count, "--limit")
        warnings = unreadable_warnings(cluster, topic, invocation.options.exact)
        warnings += remainder.remaining_notes(left)
        warnings += cluster.unknown_features.warnings(topic.name) + cluster.take_warnings()
        return MessageExportResult(
            cluster.coordinate(name),
            str(path),
            count,
            digest,
            approvals is None,
            left,
            target=cluster.target,
            warnings=list(dict.fromkeys(warnings)),
        )


@MESSAGE_EXPORT.command()
def _command(
    terminal: Terminal,
    name: flags.TopicName,
    file: Annotated[str, Flag("-f --file", "A new file, for you alone.", metavar="FILE")],
    partitions: flags.Partitions = (),
    start: flags.Start = "earliest",
    until: flags.Until = "latest",
    limit: flags.Limit = 0,
) -> None:
    """Save messages to a lossless JSON Lines file. Needs the reveal policy."""
    window = Window(partitions, start, until)
    approvals = None if terminal.dry_run else terminal.consent.approvals
    result = export_messages(terminal.invocation, name, file, window, limit, approvals)
    deed = "Would save" if result.dry_run else "Saved"
    line = printable(f"{deed} {plural(result.count, 'message')} of {name} to {result.file}")
    terminal.show("MessageExportResult", result, lambda: line)
