"""The commands `docs` and `completion`."""

import webbrowser

import click

from mqops.cli.common.completion import SHELLS, completion_text
from mqops.cli.queenctl import PROGRAM, flags
from mqops.cli.queenctl.app import QueenctlApp
from mqops.queenctl import doc_links
from mqops.support.errors import UsageError


def open_in_browser(app: QueenctlApp, url: str) -> None:
    if not webbrowser.open(url):
        app.warn(f"no browser could be started; open {url} yourself")


@flags.command()
@click.option("--topic", help="A short name such as quickstart, or a path on the site.")
@click.option("--llms", is_flag=True, help="The pages that are written for AI agents.")
@click.option("--open", "browse", is_flag=True, help="Open it in a browser.")
def docs(app: QueenctlApp, topic: str | None, llms: bool, browse: bool) -> None:
    """Print links to the documentation of Queen MQ itself."""
    if topic and llms:
        raise UsageError("--topic and --llms cannot be combined")
    pages = doc_links.FOR_AGENTS if llms else doc_links.front_page()
    page = next(iter(pages.values())) if llms else doc_links.topic_url(topic or "")
    if browse:
        open_in_browser(app, page)
    elif topic:
        app.line(page)
    else:
        for title, url in pages.items():
            app.line(url if llms and app.flags["quiet"] else f"{title:<23}{url}")


@flags.command()
@click.argument("shell", type=click.Choice(SHELLS))
def completion(app: QueenctlApp, shell: str) -> None:
    """Print a shell's completion script.

    \b
    Example:
      source <(queenctl completion bash)
    """
    app.console.out(completion_text(PROGRAM, shell))
