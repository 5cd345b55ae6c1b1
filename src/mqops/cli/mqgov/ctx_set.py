"""`mqgov ctx set`, whose connection flags are those that the backends declare."""

import copy
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from mqops.brokers.backend import Setting, SettingValue, plugin_error
from mqops.brokers.registry import BACKENDS, backend_names, backend_spec
from mqops.cli.common.parsing import was_typed
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.context_names import context_names
from mqops.cli.mqgov.flags import GLOBAL_FLAGS
from mqops.cli.mqgov.verbs import verb
from mqops.contexts.document import KEYS_OF_EVERY_CONTEXT
from mqops.contexts.settings import COMMON, connection_settings, settings_of, typed
from mqops.support import files
from mqops.support.errors import NotSupportedError, UsageError

_MAX_SECRET_BYTES = 64 * 1024
_METAVARS = {"list": "A,B", "number": "N", "url": "URL", "file": "FILE", "command": "COMMAND"}

# These two are global flags.
_LABELS = (Setting("cluster", "--cluster", ""), Setting("namespace", "--namespace", ""))
_POLICY = (
    Setting("env", "--env", "A label for the audit log and telemetry, such as prod."),
    Setting("protected", "--protected", "Raise every write by one tier.", "switch"),
    Setting(
        "protectedTopics",
        "--protected-topics",
        "Raise writes to these names or globs by one tier.",
        "list",
    ),
    Setting("ticketPattern", "--ticket-pattern", "Regular expression that tickets must match."),
    Setting("ticketValidator", "--ticket-validator", "Program that judges tickets.", "file"),
    Setting("revealPolicy", "--reveal-policy", "on or off: whether content may be shown."),
    Setting("approvers", "--approvers", "OpenSSH allowed_signers file to copy in.", "file"),
    Setting("requireApproval", "--require-approval", "R2 or R3: the tier that needs a signature."),
)


def _parameter(flag: str) -> str:
    return flag.removeprefix("--").replace("-", "_")


def _options(setting: Setting, text: str) -> list[click.Option]:
    if setting.kind == "switch":
        return [click.Option([setting.flag], is_flag=True, help=text)]
    options = [click.Option([setting.flag], metavar=_METAVARS.get(setting.kind, "TEXT"), help=text)]
    if setting.kind == "secret":
        unseen = "The same from stdin or a hidden prompt, so that no history holds it."
        options.append(click.Option([f"{setting.flag}-stdin"], is_flag=True, help=unseen))
    return options


def _all_options(backends: Iterable[str]) -> list[click.Option]:
    users: dict[str, dict[str, Setting]] = defaultdict(dict)
    for backend in backends:
        for setting in connection_settings(backend):
            users[setting.flag][backend] = setting
    described = [(setting, setting.help) for setting in _POLICY]
    for by_backend in users.values():
        meanings: dict[str, list[str]] = defaultdict(list)
        for backend, setting in by_backend.items():
            meanings[setting.help].append(backend)
        text = " ".join(f"[{', '.join(names)}] {meaning}" for meaning, names in meanings.items())
        described.append((setting, text))
    described += [(setting, setting.help) for setting in COMMON]
    return [option for setting, text in described for option in _options(setting, text)]


@verb(
    None,
    "ctx set",
    "mqgov ctx set dev --backend kafka --brokers 127.0.0.1:9092\n"
    "mqgov ctx set dev --protected --protected-topics payments --dry-run",
    writes=True,
    may_be_empty=None,
)
@click.argument("name", shell_complete=context_names)
@click.option("--keep", is_flag=True, help="Keep the connection settings that are not typed.")
@click.option("--forget-cluster", is_flag=True, help="Accept a new cluster at the same address.")
def set_(app: App, name: str, keep: bool, forget_cluster: bool, **given: Any) -> None:
    """Create a context, or change one. A new one needs --backend.

    Connection flags replace the earlier connection as a whole, unless you add --keep. Policy and
    stored secrets change only where you type their flag. An empty value or --flag=false removes.
    """
    from msgspec import structs

    from mqops.operations.contexts.set import backend_for, set_context

    backend = backend_for(app.invocation, name, app.flags["backend"])
    _refuse_clash(backend)
    given = {parameter: value for parameter, value in given.items() if was_typed(parameter)}
    given |= {key: app.flags[key] for key in ("cluster", "namespace") if app.flags[key] is not None}
    values = {}
    unseen = []
    for setting in (*_LABELS, *_POLICY, *settings_of(backend)):
        parameter = _parameter(setting.flag)
        if parameter in given:
            values[setting.key] = _value(app, setting, given.pop(parameter))
        if given.pop(f"{parameter}_stdin", False):
            unseen.append(setting)
    if given:
        flags = ", ".join(setting.flag for setting in connection_settings(backend))
        raise UsageError(
            f"a {backend} context takes no --{next(iter(given)).replace('_', '-')}",
            suggestion=f"Its connection flags are: {flags}.",
        )
    if any(each.key in values for each in unseen) or (len(unseen) > 1 and not app.interactive):
        raise UsageError(
            "stdin gives one secret, in place of its flag",
            suggestion="Store the other one with a second 'mqgov ctx set'.",
        )
    values |= {setting.key: _secret_from_stdin(app, setting) for setting in unseen}
    request = set_context(app.invocation, name, backend, values)
    app.write(structs.replace(request, keep=keep, forget_cluster=forget_cluster))


def _with_plugin_flags(words: list[str]) -> click.Command:
    """The command for this line. Plug-ins are looked for only for help, or for an unknown flag."""
    known = {flag for param in (*set_.params, *GLOBAL_FLAGS) for flag in param.opts}
    if {word.partition("=")[0] for word in words if word[:2] in ("--", "-h")} <= known:
        return set_
    usable = []
    for backend in backend_names():
        try:
            _refuse_clash(backend)
            usable.append(backend)
        except NotSupportedError:
            if backend in words or f"--backend={backend}" in words:
                raise
    command = copy.copy(set_)
    command.params = [_OWN_PARAMS[0], *_all_options(usable), *_OWN_PARAMS[1:]]
    return command


def _refuse_clash(backend: str) -> None:
    """Refuses a plug-in that takes a flag or key of mqgov's, or gives a flag another kind."""
    if backend in BACKENDS:
        return
    spec, names = backend_spec(backend), backend_names()
    taken = {flag for param in (*_OWN_PARAMS, *GLOBAL_FLAGS) for flag in param.opts} | {"--help"}
    taken |= {name for each in (*_POLICY, *COMMON) for name in (each.flag, each.key)}
    taken |= set(KEYS_OF_EVERY_CONTEXT)
    earlier = [each for name in names[: names.index(backend)] for each in connection_settings(name)]
    for setting in spec.settings:
        kinds = {setting.kind, *(each.kind for each in earlier if each.flag == setting.flag)}
        if taken & {setting.flag, setting.key} or (len(kinds) > 1 and kinds & {"switch", "secret"}):
            problem = f"{setting.flag} or its key {setting.key} has another meaning in mqgov"
            raise plugin_error(backend, spec.package, problem)


_OWN_PARAMS = list(set_.params)
set_.params[1:1] = _all_options(BACKENDS)
vars(set_)["extended_for"] = _with_plugin_flags


def _value(app: App, setting: Setting, given: str | bool) -> SettingValue:
    if not given or isinstance(given, bool):
        return given
    try:
        os.fsencode(given).decode()
        if setting.key == "approvers":
            return _approvers(app.invocation.user_file(given))
        if setting.key == "ticketValidator":
            return _program(given)
        if setting.key == "revealPolicy":
            return typed("switch", given)
        if setting.kind == "file":
            return str(Path(given).expanduser().absolute())
        return given if setting.key == "ticketPattern" else typed(setting.kind, given)
    except ValueError as error:
        problem = "is not UTF-8 text" if isinstance(error, UnicodeError) else error
        raise UsageError(f"{setting.flag} {problem}", suggestion=setting.help) from None


def _program(name: str) -> str:
    """Its whole path, so that a caller's PATH or directory cannot put another in its place."""
    found = shutil.which(Path(name).expanduser() if name.startswith("~") else name)
    if found is None:
        raise ValueError("must name an executable file, without arguments")
    return str(Path(found).absolute())


def _approvers(path: Path) -> str:
    from mqops.contexts.approvers import checked_approvers

    return checked_approvers(files.read_text(path), str(path))


def _secret_from_stdin(app: App, setting: Setting) -> str:
    flag = f"{setting.flag}-stdin"
    if app.interactive:
        secret = app.console.ask_secret(setting.flag.lstrip("-").replace("-", " ").capitalize())
    elif app.console.interactive:
        raise UsageError(f"{flag} would have to ask", suggestion="Pipe the secret in.")
    else:
        stream = getattr(app.console.stdin, "buffer", None)
        data = stream.read(_MAX_SECRET_BYTES + 1) if stream else b""
        secret = (
            files.decode_text(data, "stdin").rstrip("\n") if len(data) <= _MAX_SECRET_BYTES else ""
        )
    if not secret or "\n" in secret:
        raise UsageError(
            f"{flag} takes one line, of 1 to {_MAX_SECRET_BYTES:,} bytes",
            suggestion="Check the program that feeds it.",
        )
    return secret
