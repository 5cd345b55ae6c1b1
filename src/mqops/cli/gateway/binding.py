"""The `mq-gateway binding` command."""

import itertools
import re

import click
import yaml

from mqops.cli.common.console import Console
from mqops.cli.gateway import print_diagnostic
from mqops.gateway.common.topics import filter_to_subjects, valid_filter
from mqops.gateway.config.accounts import name_problem, subject_problem
from mqops.support.errors import ValidationError
from mqops.support.subjects import covers, intersects


@click.command()
@click.option(
    "--mqtt",
    "filters",
    metavar="FILTER",
    multiple=True,
    required=True,
    help="An MQTT topic filter; repeat the flag for more.",
)
@click.option("--stream", metavar="NAME", required=True, help="The stream that stores the topics.")
@click.option("--domain", metavar="DOMAIN", help="Its JetStream domain, if not the connection's.")
@click.pass_obj
def binding(console: Console, filters: tuple[str, ...], stream: str, domain: str | None) -> None:
    """Print a bindings entry that stores exactly the topics that MQTT filters match.

    As in MQTT, a # filter includes its parent level.

    \b
    Example:
      mq-gateway binding --mqtt 'orders/#' --stream ORDERS
    """
    names = {"stream": stream} | ({"domain": domain} if domain else {})
    for flag, name in names.items():
        if problem := name_problem(name):
            raise ValidationError(f"--{flag}: {problem}")
    entry = yaml.safe_dump(
        {"subjects": _subjects(filters), **names},
        default_flow_style=True,
        sort_keys=False,
        allow_unicode=True,
        width=2**31 - 1,
    )
    for each in filters:
        if re.search(r"[./][*>]($|[./])", each):
            hint = "MQTT's wildcards are + and #, between slashes"
            warning = f"the * or > in {each!r} is taken as plain text: {hint}"
            print_diagnostic(console, "warning", warning)
    console.out(f"- {entry.strip()}")


def _subjects(filters: tuple[str, ...]) -> list[str]:
    sources = {subject: each for each in filters for subject in _subjects_of(each)}
    needed = [
        subject
        for subject in sources
        if not any(other != subject and covers(other, subject) for other in sources)
    ]
    for first, second in itertools.combinations(needed, 2):
        if intersects(first, second):
            raise ValidationError(
                f"{sources[first]!r} and {sources[second]!r} overlap in part, "
                "which a stream's subjects may not",
                suggestion="Replace them with one filter that covers both.",
            )
    return needed


def _subjects_of(topic_filter: str) -> list[str]:
    first_level = topic_filter.partition("/")[0]
    if first_level == "$share":
        problem = f"{topic_filter!r} is a shared subscription, not a set of topics"
        raise ValidationError(problem, suggestion="Give the filter that follows $share/GROUP/.")
    if not valid_filter(topic_filter):
        fix = "A + or # fills a whole level, and # comes last."
        raise ValidationError(f"{topic_filter!r} is not an MQTT topic filter", suggestion=fix)
    if first_level in ("+", "#"):
        problem = f"{topic_filter!r} starts with a wildcard, so it would capture NATS's own traffic"
        raise ValidationError(problem, suggestion="Name the first level, with one --mqtt for each.")
    subjects = filter_to_subjects(topic_filter)
    for subject in subjects:
        if cause := subject_problem(subject):
            raise ValidationError(f"{topic_filter!r} cannot be bound: {cause}")
    return subjects
