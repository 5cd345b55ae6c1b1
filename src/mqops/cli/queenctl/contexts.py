"""The commands `config`, `login` and `logout`."""

import click

from mqops.brokers.queen import proxy
from mqops.cli.common.flag_rules import FlagRule, TypedFlags, never, same_as
from mqops.cli.queenctl import context_names, flags
from mqops.cli.queenctl.app import NOTHING_TO_DO, QueenctlApp, no_plan_error
from mqops.cli.queenctl.formats import key_columns
from mqops.cli.queenctl.utility import open_in_browser
from mqops.cli.queenctl.writing import write
from mqops.contexts.queenctl import QueenContext
from mqops.queenctl import contexts, server_choice
from mqops.support.errors import UsageError
from mqops.support.redaction import redact_url

_LONGEST_SECRET = 64 * 1024
_CONTEXTS = (
    *key_columns("current name server auth"),
    *key_columns("insecure protected", wide=True),
)

_name = flags.combine(
    click.argument("name", type=flags.NAME, shell_complete=context_names),
    same_as("name", "--context"),
)
_no_server = never("--server", "--token", because="it changes the config file alone")
_file_only = never("--context", "--server", "--token", because="it shows the config file")

config = flags.noun(
    "config",
    "Manage contexts: named servers, each with its token.",
    {
        "current": "current-context",
        "list": "get-contexts",
        "ls": "get-contexts",
        "rm": "delete-context",
    },
)


@config.command()
@_file_only
def view(app: QueenctlApp) -> None:
    """Show the config file, without the tokens in it."""
    app.show(contexts.view(app.config))


@config.command("current-context")
@_file_only
def current_context(app: QueenctlApp) -> int:
    """Print the current context's name. Exits 4 if there is none."""
    if not app.config.current:
        return NOTHING_TO_DO
    app.line(app.config.current)
    return 0


@config.command("get-contexts")
@_file_only
def get_contexts(app: QueenctlApp) -> None:
    """List contexts."""
    app.show(contexts.listing(app.config), _CONTEXTS)


@config.command("set-context", plannable=True)
@_name
@click.option("--token-ref", help="env, keychain://ID, file:///PATH or literal:TOKEN.")
@click.option("--no-keychain", is_flag=True, help="Keep --token in the file, as plain text.")
@click.option("--protected", is_flag=True, default=None, help="Guard its server with approvals.")
def set_context(
    app: QueenctlApp, name: str, token_ref: str | None, no_keychain: bool, protected: bool | None
) -> None:
    """Add a context, or change what you type: also --server, --token and --insecure.

    \b
    Example:
      queenctl config set-context prod --server https://queen.example.com --token-ref env
    """
    server, token, insecure = (app.flags[flag] for flag in ("server", "token", "insecure"))
    if token and token_ref:
        raise UsageError("--token and --token-ref cannot be combined")
    if server:
        contexts.check_server(server)
    request = contexts.SetQueenContext(name, server, insecure, protected, not no_keychain)
    if not _is_governed(app, request):
        app.say(request.apply(app.config, token, token_ref))
        return
    for key, secret in zip(contexts.TOKEN_KEYS, (token, token_ref), strict=True):
        if secret is not None and app.flags["plan_out"]:
            raise UsageError(f"a plan cannot hold --{key}", suggestion="Set it in another command.")
        if secret is not None:
            app.invocation.new_secrets[name, key] = secret
    write(app, request)


@config.command("use-context")
@_name
@_no_server
def use_context(app: QueenctlApp, name: str) -> None:
    """Make a context the current one."""
    contexts.use_context(app.config.path, name)
    app.say(f'switched to context "{name}"')


@config.command("delete-context", plannable=True)
@_name
@_no_server
def delete_context(app: QueenctlApp, name: str) -> None:
    """Delete a context and its keychain entry."""
    request = contexts.DeleteQueenContext(name)
    if _is_governed(app, request):
        write(app, request)
    else:
        app.say(request.apply(app.config, app.warn))


def _method(named: str | None, user: str | None, token: str | None) -> str:
    return named or ("password" if user and not token else "token")


def _other_method(typed: TypedFlags, flag: str) -> str | None:
    method = _method(*map(typed.value, ("--method", "--user", "--token")))
    is_used = method == ("token" if flag == "--token" else "password")
    return None if is_used else f"the method is {method}"


@flags.command()
@click.option(
    "--method",
    type=click.Choice(["token", "password", "google", "github"], case_sensitive=False),
    help="All but token need Queen's proxy.  [default: token; with --user alone, password]",
)
@click.option("-u", "--user", help="E-mail address, for the password method.")
@click.option("--password", help="Asked for, or read from stdin, if left out.")
@click.option("--no-browser", is_flag=True, help="Print the sign-in address instead of opening it.")
@FlagRule(("--user", "--password", "--token"), _other_method)
def login(
    app: QueenctlApp, method: str | None, user: str | None, password: str | None, no_browser: bool
) -> None:
    """Store a token for a context, in the OS keychain if there is one.

    \b
    Example:
      queenctl login --context prod < token.txt
    """
    context, token = _context(app), app.flags["token"]
    method = _method(method, user, token)
    if not server_choice.is_same_server(app.target.server, context.server):
        raise UsageError(
            f"{redact_url(app.target.server)} is not the server of the context "
            f"{context.name!r}, which would get its token",
            suggestion="Give it a context first: queenctl config set-context NAME --server URL",
        )
    if method == "password":
        if not user:
            raise UsageError("the password method needs --user")
        client = app.connect(anonymous=True)
        token = proxy.password_login(client, user, password or _secret(app, "Password"))
    elif method != "token":
        path = proxy.provider_login_path(app.connect(anonymous=True), method)
        url = app.target.server.rstrip("/") + path
        app.console.note(f"Sign in at {redact_url(url)}, then paste the token that it shows.")
        if not no_browser:
            open_in_browser(app, url)
        token = None
    token = (token or _secret(app, "Token")).strip()
    kept = contexts.save_token(app.config.path, context.name, token, app.warn)
    app.say(f"logged in to {context.name} ({redact_url(context.server)}); token in {kept}")


@flags.command()
@_no_server
def logout(app: QueenctlApp) -> None:
    """Forget a context's token."""
    name = _context(app).name
    contexts.logout(app.config.path, name, app.warn)
    app.say(f"logged out from {name}")


def use_server_of(app: QueenctlApp, name: str) -> None:
    """Makes this context's server the run's target, so that its guards apply."""
    context = app.config.named(name)
    app.target = server_choice.ServerChoice(context.server, False, context, app.config, "")


def _is_governed(app: QueenctlApp, request: contexts.ContextChange) -> bool:
    """Whether a change takes the guard off a server. If so, this run is aimed at that server."""
    if request.unguards(app.config):
        use_server_of(app, request.name)
        return True
    if app.flags["plan_out"]:
        raise no_plan_error("this change needs no approval, so it has no plan to save")
    return False


def _context(app: QueenctlApp) -> QueenContext:
    context = server_choice.chosen_context(app.config, app.flags["context"])
    if context is None:
        raise UsageError(
            "there is no current context",
            suggestion="Add one with: queenctl config set-context NAME --server URL",
        )
    return context


def _secret(app: QueenctlApp, label: str) -> str:
    if app.console.interactive:
        return app.console.ask_secret(label)
    return app.console.stdin.readline(_LONGEST_SECRET).lstrip("\ufeff").rstrip("\r\n")
