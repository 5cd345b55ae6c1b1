"""`mqgov dlq`."""

import os
from typing import Any

import click

from mqops.brokers.model import Count
from mqops.cli.common.parsing import Group
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.engine.results import amount, figure
from mqops.operations.dlq import peek as dead_letters
from mqops.operations.dlq.redrive import RedriveDlq
from mqops.operations.shared import flags
from mqops.operations.shared.message_text import messages_text
from mqops.operations.shared.message_views import sha256
from mqops.operations.shared.reading import Window
from mqops.operations.topics.purge import PurgeDlq
from mqops.support.errors import UsageError

dlq = Group("dlq", help="List, peek, redrive and purge dead-letter queues.")
_name = click.argument("name", metavar="DLQ")
_topic = click.option("--topic", help="The topic that the letters came from.")
_group = click.option("--group", help="The group or subscription that gave up on them.")
_key = click.option("--key", help="Only letters with this key.")
_reason = click.option(
    "--dead-reason", metavar="REASON", help="Only those with this reason in 'dlq peek'."
)


def _key_sha256(key: str | None) -> str | None:
    return None if key is None else sha256(os.fsencode(key))


@verb(dlq, "dlq list", "mqgov dlq list")
@_topic
@_group
@flags.pattern
def list_dlqs(app: App, topic: str | None, group: str | None, pattern: str) -> None:
    """List the dead-letter queues that the broker can identify."""
    result = dead_letters.list_dlqs(app.invocation, topic or "", group or "", pattern)
    rows = (
        (
            q.coordinate.topic,
            q.source_topic,
            q.consumer_group,
            q.native_model,
            figure(Count(q.messages, q.accuracy)),
        )
        for q in result.items
    )
    headers = "DLQ", "SOURCE", "GROUP", "NATIVE MODEL", "MESSAGES"
    app.show("DLQList", result, lambda: app.rows(headers, rows))


@verb(dlq, "dlq peek", "mqgov dlq peek dead-letters --count 5")
@_name
@_topic
@_group
@flags.partitions
@flags.offset
@flags.count
@click.option(
    "--summarize",
    type=click.IntRange(0, dead_letters.MAX_SCAN),
    default=dead_letters.DEFAULT_SUMMARY_SIZE,
    help="Sum up this many by reason and origin (1,000).",
)
@flags.reveal
def peek(app: App, name: str, **given: Any) -> None:
    """Show dead letters, and sum them up by reason and origin."""
    start = "earliest" if given["offset"] is None else f"offset:{given['offset']}"
    result = dead_letters.peek_dlq(
        app.invocation,
        name,
        source=given["topic"],
        group=given["group"],
        window=Window(given["partitions"], start),
        count=max(given["count"], 1),
        summarize=given["summarize"],
        reveal=app.consent if given["reveal"] else None,
    )

    def text() -> str:
        letters = messages_text(app, result.messages, dead=True)
        if app.format == "plain" or not result.causes:
            return letters
        lead = f"It holds {amount(Count(result.total, result.accuracy), 'dead letter')}."
        lead += f" The first {result.summarized:,}:" * (result.summarized != result.total)
        causes = ((cause.reason, cause.origin, f"{cause.count:,}") for cause in result.causes)
        return f"{lead}\n\n{app.rows(('REASON', 'ORIGIN', 'MESSAGES'), causes)}\n\n{letters}"

    app.show("DLQPeekResult", result, text)


@verb(dlq, "dlq redrive", "mqgov dlq redrive dead-letters --to-origin --dry-run", writes=True)
@_name
@click.option("--target", metavar="TOPIC", help="The live topic to move them to.")
@click.option("--to-origin", is_flag=True, help="Move each to the topic that it came from.")
@_topic
@_group
@click.option("--count", type=click.IntRange(1), default=100, help="Move at most this many (100).")
@_key
@_reason
@click.option("--rate", type=click.FloatRange(0.01, 1e9), help="At most this many a second.")
def redrive(app: App, name: str, **given: Any) -> None:
    """Move dead letters to a live topic. A crash may repeat some, and loses none."""
    if bool(given["target"]) == given["to_origin"]:
        raise UsageError("say where the letters go", suggestion="Give --target or --to-origin.")
    narrowing = (
        given["topic"],
        given["group"],
        given["count"],
        _key_sha256(given["key"]),
        given["dead_reason"],
    )
    app.write(RedriveDlq(name, given["target"] or None, *narrowing, given["rate"]))


@verb(dlq, "dlq purge", "mqgov dlq purge dead-letters --dry-run", writes=True)
@_name
@_topic
@_group
@_key
@_reason
@flags.backup
def purge(app: App, name: str, **given: str | None) -> None:
    """Remove dead letters: all, or those that match."""
    wanted = {"reason": given["dead_reason"], "key_sha256": _key_sha256(given["key"])}
    app.write(PurgeDlq(name, given["topic"], given["group"], given["backup"], None, **wanted))
