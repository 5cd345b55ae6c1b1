"""`mqgov topic`."""

import click

from mqops.brokers.model import Count
from mqops.cli.common.flag_rules import check_distinct
from mqops.cli.common.parsing import Group
from mqops.cli.common.values import COMMA_LIST
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.engine.results import figure
from mqops.operations.shared import flags
from mqops.operations.topics import describe as topics
from mqops.operations.topics.config import ConfigureTopic, CreateTopic, DeleteTopic, GrowTopic

topic = Group("topic", help="List, describe, create, configure, purge and delete topics.")
config = Group("config", help="Read and change a topic's settings.")
_name = click.argument("name", metavar="TOPIC")


@verb(topic, "topic list", "mqgov topic list --pattern 'orders*'")
@flags.pattern
def list_topics(app: App, pattern: str) -> None:
    """List topics, by name."""
    result = topics.list_topics(app.invocation, pattern)
    rows = ((t.coordinate.topic, t.partitions, t.protected, t.internal) for t in result.items)
    headers = "TOPIC", "PARTITIONS", "PROTECTED", "INTERNAL"
    app.show("TopicList", result, lambda: app.rows(headers, rows))


@verb(topic, "topic describe", "mqgov topic describe orders")
@_name
def describe(app: App, name: str) -> None:
    """Show a topic's retained ranges, replicas and readers."""
    result = topics.describe_topic(app.invocation, name)
    app.show("TopicDescription", result, lambda: _description(app, result))


def _description(app: App, result: topics.TopicDescription) -> str:
    facts: list[tuple[str, object]] = [
        ("Topic", result.coordinate.topic),
        ("Partitions", result.partitions),
        ("Messages", figure(Count(result.messages, result.accuracy or "unknown"))),
        ("Protected", result.protected),
        ("Internal", result.internal),
        *([("Read by", ", ".join(result.groups))] if result.groups is not None else []),
        *sorted(result.config.items()),
    ]
    rows = [
        (
            part.partition,
            part.start_position or part.start,
            part.end_position or part.end,
            figure(Count(part.messages, part.accuracy)),
            part.leader,
            ",".join(part.replicas),
            ",".join(part.in_sync),
        )
        for part in result.ranges or ()
    ]
    headers = "PARTITION", "START", "END", "MESSAGES", "LEADER", "REPLICAS", "IN SYNC"
    return app.fields(facts) + (f"\n\n{app.rows(headers, rows)}" if rows else "")


@verb(topic, "topic create", "mqgov topic create refunds --partitions 3 --yes", writes=True)
@_name
@click.option(
    "--partitions",
    type=click.IntRange(-1),
    default=1,
    help="How many (1); 0 lets the broker choose.",
)
@click.option("--replicas", type=click.IntRange(1), help="Copies of each partition.")
@click.option(
    "--topic-config", type=flags.NAME_VALUE, multiple=True, help="A setting; may be repeated."
)
@click.option("--subjects", type=COMMA_LIST, help="A NATS stream's subjects (its name).")
def create(
    app: App,
    name: str,
    partitions: int,
    replicas: int | None,
    topic_config: list[tuple[str, str]],
    subjects: list[str] | None,
) -> None:
    """Create a topic that does not exist yet."""
    check_distinct([key for key, _ in topic_config], "the setting")
    count = partitions if partitions > 0 else None
    app.write(CreateTopic(name, count, replicas, dict(topic_config), tuple(subjects or ())))


@verb(topic, "topic alter", "mqgov topic alter orders --partitions 6 --dry-run", writes=True)
@_name
@click.option("--partitions", type=click.IntRange(0), default=0, help="The new total.")
def alter(app: App, name: str, partitions: int) -> None:
    """Add partitions to a topic."""
    app.write(GrowTopic(name, partitions))


@verb(topic, "topic purge", "mqgov topic purge orders --before ago:1h --dry-run", writes=True)
@_name
@click.option(
    "--dlq",
    is_flag=True,
    help="Refuse unless it is a DLQ; on Kafka, any topic is.",
)
@flags.partitions
@click.option(
    "--before", default="latest", metavar="POSITION", help=f"Keep from here: {flags.POSITIONS}."
)
@flags.backup
def purge(
    app: App, name: str, dlq: bool, partitions: tuple[str, ...], before: str, backup: str | None
) -> None:
    """Remove a topic's messages, and say who has not read them."""
    from mqops.operations.topics.purge import PurgeTopic

    app.write(PurgeTopic(name, dlq, partitions, before, backup))


@verb(topic, "topic delete", "mqgov topic delete orders --dry-run", writes=True)
@_name
@flags.backup
def delete(app: App, name: str, backup: str | None) -> None:
    """Delete a topic with all its messages."""
    app.write(DeleteTopic(name, backup))


topic.add_command(config)


@verb(config, "topic config get", "mqgov topic config get orders")
@_name
@click.argument("pattern", metavar="[GLOB]", default="")
def get_config(app: App, name: str, pattern: str) -> None:
    """Show a topic's settings, or those that match."""
    result = topics.topic_config(app.invocation, name, pattern)
    rows = (
        (s.name, s.value, s.source or ("topic" if s.overridden else "default"))
        for s in result.settings
    )
    app.show("TopicConfig", result, lambda: app.rows(("SETTING", "VALUE", "SET BY"), rows))


@verb(
    config,
    "topic config set",
    "mqgov topic config set orders retention.ms=3600000 --dry-run",
    writes=True,
)
@_name
@click.argument("changes", type=flags.NAME_VALUE, metavar="NAME=VALUE...", nargs=-1, required=True)
def set_config(app: App, name: str, changes: list[tuple[str, str]]) -> None:
    """Change the named settings, and leave the others."""
    check_distinct([key for key, _ in changes], "the setting")
    app.write(ConfigureTopic(name, dict(changes)))


@verb(
    config,
    "topic config unset",
    "mqgov topic config unset orders retention.ms --dry-run",
    writes=True,
)
@_name
@click.argument("settings", metavar="NAME...", nargs=-1, required=True)
def unset_config(app: App, name: str, settings: list[str]) -> None:
    """Put the named settings back to the broker's defaults."""
    app.write(ConfigureTopic(name, dict.fromkeys(settings)))
