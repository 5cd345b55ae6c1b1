"""`mqgov message`: the verbs that read. Those that copy and write are in `message_writes`."""

import contextlib
import os
import re
from typing import Any

import click

from mqops.cli.common.flag_rules import not_with
from mqops.cli.common.parsing import Group, Lazy
from mqops.cli.common.values import DURATION
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.operations.messages import search as searching
from mqops.operations.shared import flags, reading
from mqops.operations.shared.message_text import message_line, messages_text
from mqops.operations.shared.reading import MessageTailResult, TailBounds, Window
from mqops.support.errors import UsageError
from mqops.support.text import plural, printable

_WRITES = "mqops.cli.mqgov.message_writes"
message = Group(
    "message",
    help="Peek, tail, search, produce, mirror, export and import messages.",
    lazy={
        "produce": Lazy(f"{_WRITES}:produce", "Send one message."),
        "mirror": Lazy(f"{_WRITES}:mirror", "Copy messages to a topic of another context."),
        "export": Lazy(f"{_WRITES}:export", "Save messages to a file."),
        "import": Lazy(f"{_WRITES}:import_messages", "Send the messages of an export or backup."),
    },
)
_name = click.argument("name", metavar="TOPIC")
_whole_run = click.option(
    "--timeout", type=DURATION, default="30s", help="Limit of the whole run (30s); 0 for none."
)


@verb(
    message,
    "message peek",
    "mqgov message peek orders --count 5\nmqgov message peek orders --last 3",
)
@_name
@flags.partitions
@flags.offset
@flags.start
@flags.count
@click.option("--last", type=int, metavar="N", help="The newest N instead of the first.")
@flags.reveal
@not_with("--from", "--offset")
@not_with("--count", "--last")
def peek(
    app: App,
    name: str,
    partitions: tuple[str, ...],
    offset: str | None,
    start: str,
    count: int,
    last: int | None,
    reveal: bool,
) -> None:
    """Show fingerprints of messages, and consume none."""
    result = reading.peek(
        app.invocation,
        name,
        Window(partitions, start if offset is None else f"offset:{offset}"),
        max(count, 1) if last is None else last,
        newest=last is not None,
        reveal=app.consent if reveal else None,
    )
    app.show("MessagePeekResult", result, lambda: messages_text(app, result.messages))


@verb(message, "message tail", "mqgov message tail orders --max-messages 10")
@_name
@flags.partitions
@flags.start
@click.option("--follow", is_flag=True, help="Wait for new messages, within the two limits.")
@click.option(
    "--max-messages", type=click.IntRange(0), default=100, help="At most (100); 0 for any."
)
@_whole_run
@flags.reveal
def tail(
    app: App,
    name: str,
    partitions: tuple[str, ...],
    start: str,
    follow: bool,
    max_messages: int,
    timeout: float,
    reveal: bool,
) -> None:
    """Stream fingerprints of messages, and consume none."""
    app.bound_requests(timeout)
    bounds, consent = TailBounds(follow, max_messages, timeout), app.consent if reveal else None
    stream = reading.tail(app.invocation, name, Window(partitions, start), bounds, consent)
    with contextlib.closing(stream):
        for number, item in enumerate(stream):
            if number == 0 and app.format != "json":
                app.show_target(app.invocation.cluster.target)
            if isinstance(item, MessageTailResult):
                closing = f"tail complete count={item.count} totalSize={item.total_size}"
                app.show_line("MessageTailResult", item, closing)
            else:
                app.show_line("MessageFingerprint", item, message_line(item))


@verb(
    message,
    "message search",
    "mqgov message search orders --key order-12718 --from ago:2h",
    tier="R0 (no approval); R1 (--yes) with --reveal, --contains or --regex",
)
@_name
@click.option("--key", help="The whole key.")
@flags.headers
@click.option("--body-sha256", metavar="HEX", help="The body's fingerprint.")
@click.option("--contains", metavar="TEXT", help="Text in the body. Counts as a reveal.")
@click.option("--regex", metavar="PATTERN", help="A pattern in the body. Counts as a reveal.")
@flags.partitions
@flags.start
@flags.until
@click.option("--limit", type=int, default=100, help="Stop at this many matches (100).")
@click.option(
    "--max-scan",
    type=click.IntRange(0),
    default=searching.SearchBounds.scan,
    help="Stop after reading this many (10,000,000); 0 for any.",
)
@_whole_run
@flags.reveal
def search(app: App, name: str, **given: Any) -> None:
    """Find messages that meet all the given criteria."""
    digest = given["body_sha256"]
    if digest is not None and not re.fullmatch("[0-9a-fA-F]{64}", digest):
        raise UsageError("--body-sha256 is not 64 hex digits", suggestion="Copy it from a peek.")
    key, contains = (
        None if given[n] is None else os.fsencode(given[n]) for n in ("key", "contains")
    )
    app.bound_requests(given["timeout"])
    result = searching.search(
        app.invocation,
        name,
        searching.Criteria(
            key, given["headers"], digest and digest.lower(), contains, given["regex"]
        ),
        Window(given["partitions"], given["start"], given["until"]),
        searching.SearchBounds(given["limit"], given["max_scan"], given["timeout"]),
        app.consent,
        reveal=given["reveal"],
    )
    extent = f"Found {result.count:,} in {plural(result.scanned, 'message')}; "
    extent += (
        "reached the end."
        if result.reached_end
        else f"stopped by --{result.stopped_by}, before the end."
    )
    for step in result.resume[:10]:
        extent += printable(f" Go on with --partition {step.partition} --from {step.position}.")
    if app.format == "table":
        app.show("", result, lambda: f"{messages_text(app, result.messages)}\n\n{extent}")
        return
    app.show("MessageSearchResult", result, lambda: messages_text(app, result.messages))
    if app.format == "plain":
        app.console.note(extent)
