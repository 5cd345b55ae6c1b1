"""`mqgov version`."""

from mqops import __version__
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.output import TOOL, envelope
from mqops.engine.verbs import local_verb
from mqops.support.build_info import commit_and_build_time

VERSION = local_verb("version", example="-o json")


@VERSION.command()
def version(app: App) -> None:
    """Print the version."""
    commit, built = commit_and_build_time()
    texts = {
        "json": envelope("VersionInfo", {"version": __version__, "commit": commit, "built": built}),
        "table": f"{TOOL} {__version__} (commit: {commit}, built: {built})",
        "plain": __version__,
    }
    app.console.out(texts[app.format])
