"""The commands `config`, `login` and `logout`."""

import click

from mqops.brokers.queen import proxy
from mqops.cli.common.flag_rules import Rule, Typed, never, same_as
from mqops.cli.queenctl import context_names, flags
from mqops.cli.queenctl.flags import NAME
from mqops.cli.queenctl.formats import Column
from mqops.cli.queenctl.session import NOTHING_TO_DO, Session
from mqops.cli.queenctl.utility import open_in_browser
from mqops.cli.queenctl.writing import write
from mqops.contexts.queenctl import QueenContext
from mqops.queenctl import contexts, target
from mqops.support.errors import UsageError
from mqops.support.redaction import redact_url

_LONGEST_SECRET = 64 * 1024
_CONTEXTS = (
    *(Column(key.upper(), key) for key in ("current", "name", "server", "auth")),
    Column("INSECURE", "insecure", wide=True),
    Column("PROTECTED", "protected", wide=True),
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
@click.pass_obj
@_file_only
def view(session: Session) -> None:
    """Show the config file, without the tokens in it."""
    session.show(contexts.view(session.config))


@config.command("current-context")
@click.pass_obj
@_file_only
def current_context(session: Session) -> int:
    """Print the current context's name. Exits 4 if there is none."""
    if not session.config.current:
        return NOTHING_TO_DO
    session.line(session.config.current)
    return 0


@config.command("get-contexts")
@click.pass_obj
@_file_only
def get_contexts(session: Session) -> None:
    """List contexts."""
    session.show(contexts.listing(session.config), _CONTEXTS)


@config.command("set-context")
@click.argument("name", type=NAME, shell_complete=context_names)
@click.option("--token-ref", help="env, keychain://ID, file:///PATH or literal:TOKEN.")
@click.option("--no-keychain", is_flag=True, help="Keep --token in the file, as plain text.")
@click.option("--protected", is_flag=True, default=None, help="Guard its server with approvals.")
@click.pass_obj
@same_as("name", "--context")
@flags.plannable
def set_context(
    session: Session, name: str, token_ref: str | None, no_keychain: bool, protected: bool | None
) -> None:
    """Add a context, or change what you type: also --server, --token and --insecure.

    \b
    Example:
      queenctl config set-context prod --server https://queen.example.com --token-ref env
    """
    server, token, insecure = (session.flags[flag] for flag in ("server", "token", "insecure"))
    if token and token_ref:
        raise UsageError("--token and --token-ref cannot be combined")
    if server:
        contexts.check_server(server)
    request = contexts.SetContext(name, server, insecure, protected, not no_keychain)
    if not _is_governed(session, request):
        session.say(request.apply(session.config, token, token_ref))
        return
    for key, secret in zip(contexts.TOKEN_KEYS, (token, token_ref), strict=True):
        if secret is not None and session.flags["plan_out"]:
            raise UsageError(f"a plan cannot hold --{key}", suggestion="Set it in another command.")
        if secret is not None:
            session.invocation.new_secrets[name, key] = secret
    write(session, request)


@config.command("use-context")
@click.argument("name", type=NAME, shell_complete=context_names)
@click.pass_obj
@same_as("name", "--context")
@_no_server
def use_context(session: Session, name: str) -> None:
    """Make a context the current one."""
    contexts.use_context(session.config.path, name)
    session.say(f'switched to context "{name}"')


@config.command("delete-context")
@click.argument("name", type=NAME, shell_complete=context_names)
@click.pass_obj
@same_as("name", "--context")
@_no_server
@flags.plannable
def delete_context(session: Session, name: str) -> None:
    """Delete a context and its keychain entry."""
    request = contexts.DeleteContext(name)
    if _is_governed(session, request):
        write(session, request)
    else:
        session.say(request.apply(session.config, session.warn))


def _method(named: str | None, user: str | None, token: str | None) -> str:
    return named or ("password" if user and not token else "token")


def _other_method(typed: Typed, flag: str) -> str | None:
    method = _method(*map(typed.value, ("--method", "--user", "--token")))
    is_used = method == ("token" if flag == "--token" else "password")
    return None if is_used else f"the method is {method}"


@click.command()
@click.option(
    "--method",
    type=click.Choice(["token", "password", "google", "github"], case_sensitive=False),
    help="All but token need Queen's proxy.  [default: token; with --user alone, password]",
)
@click.option("-u", "--user", help="E-mail address, for the password method.")
@click.option("--password", help="Asked for, or read from stdin, if left out.")
@click.option("--no-browser", is_flag=True, help="Print the sign-in address instead of opening it.")
@click.pass_obj
@Rule(("--user", "--password", "--token"), _other_method)
def login(
    session: Session, method: str | None, user: str | None, password: str | None, no_browser: bool
) -> None:
    """Store a token for a context, in the OS keychain if there is one.

    \b
    Example:
      queenctl login --context prod < token.txt
    """
    context, token = _context(session), session.flags["token"]
    method = _method(method, user, token)
    if not target.is_same_server(session.target.server, context.server):
        raise UsageError(
            f"{redact_url(session.target.server)} is not the server of the context "
            f"{context.name!r}, which would get its token",
            suggestion="Give it a context first: queenctl config set-context NAME --server URL",
        )
    if method == "password":
        if not user:
            raise UsageError("the password method needs --user")
        client = session.connect(anonymous=True)
        token = proxy.password_login(client, user, password or _secret(session, "Password"))
    elif method != "token":
        path = proxy.provider_login_path(session.connect(anonymous=True), method)
        url = session.target.server.rstrip("/") + path
        session.console.note(f"Sign in at {redact_url(url)}, then paste the token that it shows.")
        if not no_browser:
            open_in_browser(session, url)
        token = None
    token = (token or _secret(session, "Token")).strip()
    kept = contexts.save_token(session.config.path, context.name, token, session.warn)
    session.say(f"logged in to {context.name} ({redact_url(context.server)}); token in {kept}")


@click.command()
@click.pass_obj
@_no_server
def logout(session: Session) -> None:
    """Forget a context's token."""
    name = _context(session).name
    contexts.logout(session.config.path, name, session.warn)
    session.say(f"logged out from {name}")


def aim_at_context(session: Session, name: str) -> None:
    """Makes the session's writes answer to the guards of this context's server."""
    context = session.config.named(name)
    session.target = target.Target(context.server, False, context, session.config, "")


def _is_governed(session: Session, request: contexts.SetContext | contexts.DeleteContext) -> bool:
    """Whether a change takes the guard off a server. If so, the session is aimed at that server."""
    if request.unguards(session.config):
        aim_at_context(session, request.name)
        return True
    if session.flags["plan_out"]:
        raise UsageError(
            "this change needs no approval, so it has no plan to save",
            suggestion="Leave out --plan-out.",
        )
    return False


def _context(session: Session) -> QueenContext:
    context = target.chosen_context(session.config, session.flags["context"])
    if context is None:
        raise UsageError(
            "there is no current context",
            suggestion="Add one with: queenctl config set-context NAME --server URL",
        )
    return context


def _secret(session: Session, label: str) -> str:
    if session.console.interactive:
        return session.console.ask_secret(label)
    return session.console.stdin.readline(_LONGEST_SECRET).lstrip("\ufeff").rstrip("\r\n")
