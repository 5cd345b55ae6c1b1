"""`mqgov message produce`, `mirror`, `export` and `import`."""

import os
from typing import Any

import click

from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.operations.messages.import_ import ImportMessages, export_messages
from mqops.operations.messages.mirror import MirrorMessages
from mqops.operations.messages.produce import MAX_BODY_BYTES, ProduceMessage
from mqops.operations.shared import flags
from mqops.operations.shared.reading import Window
from mqops.support.errors import UsageError
from mqops.support.text import plural, printable

_name = click.argument("name", metavar="TOPIC")


@verb(
    None,
    "message produce",
    "mqgov message produce orders --key k1 --body '{}' --yes",
    writes=True,
    may_be_empty=["--key", "--body"],
)
@_name
@click.option("--key", help="The key. Without it, the message has none.")
@click.option("--body", help="The body (empty).")
@click.option("--body-file", metavar="FILE", help="Take the body's bytes from a file; - is stdin.")
@click.option("--tombstone", is_flag=True, help="Send a null body.")
@flags.headers
@click.option(
    "--partition",
    metavar="ID",
    help="Its number, or on Queen its name; by default the key decides.",
)
@flags.subject
def produce(app: App, name: str, **given: Any) -> None:
    """Send one message."""
    key, text, file = given["key"], given["body"], given["body_file"]
    if (text is not None) + (file is not None) + given["tombstone"] > 1:
        raise UsageError(
            "a message has one body", suggestion="Give --body, --body-file or --tombstone."
        )
    body = None if given["tombstone"] else os.fsencode(text or "")
    if file == "-":
        file, body = None, app.console.stdin.buffer.read(MAX_BODY_BYTES + 1)
        if len(body) > MAX_BODY_BYTES:
            raise UsageError(f"the body is over {MAX_BODY_BYTES:,} bytes", suggestion="Send less.")
    key = None if key is None else os.fsencode(key)
    place = given["partition"], given["subject"]
    app.write(ProduceMessage(name, key, body, file, given["headers"], *place))


@verb(
    None,
    "message mirror",
    "mqgov message mirror orders --to-context staging --to-topic orders --limit 100 --dry-run",
    writes=True,
)
@_name
@click.option("--to-context", required=True, metavar="NAME", help="The context to copy to.")
@click.option("--to-topic", required=True, metavar="TOPIC", help="An existing topic there.")
@click.option("--limit", type=int, default=100, help="Copy at most this many (100).")
@flags.start
@flags.until
@flags.partitions
@flags.subject
def mirror(app: App, name: str, subject: str | None, **given: Any) -> None:
    """Copy messages to a topic of another context, and leave the source as it is."""
    app.write(MirrorMessages(name, nats_subject=subject, **given))


@verb(None, "message export", "mqgov message export orders --file orders.jsonl --yes")
@_name
@click.option("-f", "--file", required=True, metavar="FILE", help="A new file, for you alone.")
@flags.partitions
@flags.start
@flags.until
@click.option("--limit", type=click.IntRange(0), default=0, help="At most this many; 0 for all.")
def export(
    app: App, name: str, file: str, partitions: tuple[str, ...], start: str, until: str, limit: int
) -> None:
    """Save messages to a lossless JSON Lines file. Needs the reveal policy."""
    window, consent = Window(partitions, start, until), None if app.dry_run else app.consent
    result = export_messages(app.invocation, name, file, window, limit, consent)
    deed = "Would save" if result.dry_run else "Saved"
    line = printable(f"{deed} {plural(result.count, 'message')} of {name} to {result.file}")
    app.show("MessageExportResult", result, lambda: line)


@verb(
    None, "message import", "mqgov message import orders --file orders.jsonl --dry-run", writes=True
)
@_name
@click.option("-f", "--file", required=True, metavar="FILE", help="An export or a backup.")
@click.option("--restart", is_flag=True, help="Do not resume an interrupted import: send all.")
@flags.subject
def import_messages(app: App, name: str, file: str, restart: bool, subject: str | None) -> None:
    """Send the messages of an export or backup, after checking the whole file."""
    app.write(ImportMessages(name, file, restart, subject))
