"""Turns a context's credentials into the fields of a CONNECT line."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from mqops.brokers.backend import ConnectionSettings
from mqops.support.errors import CredentialStoreError
from mqops.support.files import read_text
from mqops.support.nats_keys import JWT, SEED, sign
from mqops.support.redaction import register_secret


def login_fields(connection: ConnectionSettings, url: str, nonce: str) -> dict[str, str]:
    """The login's fields. Settings win over the URL's own; a secret with no user is a token."""
    parts = urlsplit(url if "://" in url else f"nats://{url}")
    url_user, url_password = unquote(parts.username or ""), unquote(parts.password or "")
    user = connection.text("username", url_user if url_password else "")
    secret = register_secret(connection.text("password", url_password or url_user))
    fields = {"user": user, "pass": secret} if user else {"auth_token": secret}
    if token := connection.text("natsToken"):
        fields["auth_token"] = register_secret(token)
    if path := connection.text("natsCredsFile"):
        text = read_text(Path(path).expanduser())
        fields["jwt"] = _find(JWT, text, path, "user JWT")
        _, fields["sig"] = _sign(text, path, nonce)
    elif path := connection.text("natsNkeyFile"):
        fields["nkey"], fields["sig"] = _sign(read_text(Path(path).expanduser()), path, nonce)
    return fields


def _find(pattern: re.Pattern[str], text: str, path: str, what: str) -> str:
    found = pattern.search(text)
    if not found:
        raise CredentialStoreError(
            f"{path} holds no {what}",
            suggestion="--creds takes a .creds file, and --nkey a file with a seed that starts SU.",
        )
    return register_secret(found.group())


def _sign(text: str, path: str, nonce: str) -> tuple[str, str]:
    return sign(_find(SEED, text, path, "user seed"), nonce)
