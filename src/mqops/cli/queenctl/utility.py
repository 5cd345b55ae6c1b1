"""The commands `docs` and `completion`."""

import webbrowser

import click

from mqops.cli.common.completion import SHELLS, completion_text
from mqops.cli.queenctl import PROGRAM
from mqops.cli.queenctl.session import Session
from mqops.queenctl import links
from mqops.support.errors import UsageError


def open_in_browser(session: Session, url: str) -> None:
    if not webbrowser.open(url):
        session.warn(f"no browser could be started; open {url} yourself")


@click.command()
@click.option("--topic", help="A short name such as quickstart, or a path on the site.")
@click.option("--llms", is_flag=True, help="The pages that are written for AI agents.")
@click.option("--open", "browse", is_flag=True, help="Open it in a browser.")
@click.pass_obj
def docs(session: Session, topic: str | None, llms: bool, browse: bool) -> None:
    """Print links to the documentation of Queen MQ itself."""
    if topic and llms:
        raise UsageError("--topic and --llms cannot be combined")
    pages = links.FOR_AGENTS if llms else links.front_page()
    page = next(iter(pages.values())) if llms else links.topic_url(topic or "")
    if browse:
        open_in_browser(session, page)
    elif topic:
        session.line(page)
    else:
        for title, url in pages.items():
            session.line(url if llms and session.flags["quiet"] else f"{title:<23}{url}")


@click.command()
@click.argument("shell", type=click.Choice(SHELLS))
@click.pass_obj
def completion(session: Session, shell: str) -> None:
    """Print a shell's completion script.

    \b
    Example:
      source <(queenctl completion bash)
    """
    session.console.out(completion_text(PROGRAM, shell))
