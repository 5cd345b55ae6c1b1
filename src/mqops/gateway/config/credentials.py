"""Reads NATS credentials from wherever a config file says they are.

Commands run without a shell, once per reference. Neither their output nor a secret ever reaches
a message.
"""

import json
import os
import re
import subprocess
from pathlib import Path

from mqops.gateway.config.model import Credentials
from mqops.gateway.config.settings import ConfigNode
from mqops.support.nats_keys import JWT, SEED

CREDENTIAL_KEYS = ("user", "password", "token", "creds", "nkey")
COMMAND_TIMEOUT = 60

_NSC_USER = re.compile(r"nsc://[^/?]+/[^/?]+/[^/?]+")


def has_credentials(block: ConfigNode) -> bool:
    return any(block[key] for key in CREDENTIAL_KEYS)


class CredentialReader:
    """Reads blocks of credentials. Without `read_secrets` it checks their keys and no more."""

    def __init__(self, *, read_secrets: bool) -> None:
        self.read_secrets = read_secrets
        self._outputs: dict[tuple[str, ...], str] = {}

    def read(self, block: ConfigNode) -> Credentials:
        given = [key for key in ("user", "token", "creds", "nkey") if block[key].text()]
        if len(given) > 1:
            fix = "Keep one of: user with password, token, creds, nkey."
            raise block[given[1]].error(f"cannot be combined with {given[0]}", fix)
        if block["password"].text() and given != ["user"]:
            raise block["password"].error("needs a user", "Add `user:` beside it.")
        if not self.read_secrets:
            return Credentials()
        if setting := block["creds"] or block["nkey"]:
            content = self._file_like(setting)
            jwt = _find(JWT, content, setting, "user JWT") if block["creds"] else ""
            return Credentials(jwt=jwt, seed=_find(SEED, content, setting, "user seed"))
        user, password, token = (self._secret(block[key]) for key in ("user", "password", "token"))
        return Credentials(user, password, token)

    def _file_like(self, setting: ConfigNode) -> str:
        """The content that `creds` or `nkey` refers to. A plain value is a path."""
        reference = setting.text()
        if SEED.search(reference) or JWT.search(reference):
            fix = "Give the path of a file that holds it, or env://VARIABLE."
            raise setting.error("holds the secret itself", fix)
        if reference.startswith("nsc://"):
            return setting.read_file(self._nsc_creds_path(setting))
        if reference.startswith(("file://", "env://", "op://")):
            return self._secret(setting)
        return setting.read_file(setting.locate(reference))

    def _secret(self, setting: ConfigNode) -> str:
        reference = setting.text()
        scheme, _, rest = reference.partition("://")
        if not reference.startswith(("file://", "env://", "op://", "nsc://")):
            return reference
        if scheme == "nsc":
            raise setting.error("nsc:// gives a creds file", "Use it under the key `creds`.")
        if scheme == "env":
            secret = os.environ.get(rest, "")
        elif scheme == "file":
            secret = setting.read_file(setting.locate(rest))
        else:
            secret = self._run(setting, "op", "read", reference)
        if not secret.strip():
            raise setting.error(f"{reference} is empty or not set", "Put the secret there.")
        return secret.rstrip("\r\n")

    def _nsc_creds_path(self, setting: ConfigNode) -> Path:
        if not _NSC_USER.fullmatch(setting.text()):
            raise setting.error("does not name a user", "Write nsc://OPERATOR/ACCOUNT/USER.")
        # `nsc generate creds` takes no operator, so it would use whichever one is selected.
        profile = self._run(setting, "nsc", "generate", "profile", setting.text())
        try:
            return Path(json.loads(profile)["user_creds"])
        except (ValueError, KeyError, TypeError):
            fix = "Run `nsc generate creds` for that user, so that nsc holds its creds file."
            raise setting.error("nsc named no creds file", fix) from None

    def _run(self, setting: ConfigNode, *command: str) -> str:
        if command not in self._outputs:
            self._outputs[command] = _output_of(setting, command)
        return self._outputs[command]


def _output_of(setting: ConfigNode, command: tuple[str, ...]) -> str:
    fix = f"Run `{' '.join(command)}` as the gateway's user to see why."
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, timeout=COMMAND_TIMEOUT
        )
    except FileNotFoundError:
        raise setting.error(f"{command[0]} is not on PATH", f"Install {command[0]}.") from None
    except subprocess.TimeoutExpired:
        raise setting.error(f"{command[0]} took over {COMMAND_TIMEOUT}s", fix) from None
    except (OSError, ValueError) as error:
        raise setting.error(f"cannot run {command[0]}: {error}", fix) from None
    if done.returncode:
        raise setting.error(f"{command[0]} exited with status {done.returncode}", fix)
    return done.stdout.decode(errors="replace")


def _find(pattern: re.Pattern[str], text: str, setting: ConfigNode, what: str) -> str:
    match = pattern.search(text)
    if match is None:
        fix = "Point it at what nsc or nk wrote for a NATS user."
        raise setting.error(f"{setting.text()} holds no {what}", fix)
    return match[0]
