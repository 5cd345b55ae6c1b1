"""HashiCorp Vault: the fields of one KV secret, over HTTPS only.

Other fields of that secret are left as they are. On a version 2 mount, a change that races another
is refused; version 1 has no such check.
"""

import os
import time
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from mqops.contexts.model import Context
from mqops.contexts.settings import COMMON_SETTINGS, non_secret_values
from mqops.support.caching import cached_property
from mqops.support.errors import CredentialStoreError, MqopsError, UsageError
from mqops.support.http import HttpClient, HttpReply, segment
from mqops.support.redaction import register_secret
from mqops.support.tls import TlsFiles

_REPLY_LIMIT = 4 * 1024 * 1024
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1.0
# Vault's mark of our last write. Sent back, it keeps a standby from answering with older data.
_INDEX = "X-Vault-Index"


class Vault:
    """The `vault` credential backend, for the secret whose API path is `name`."""

    def __init__(self, context: Context, name: str | None, timeout: float) -> None:
        values = non_secret_values(context, COMMON_SETTINGS)
        self._values = {key: str(value) for key, value in values.items()}
        self._timeout = timeout
        self._token = self._index = ""
        self._url = self._values.get("vaultAddr", "")
        if not (self._url.lower().startswith("https://") and name):
            raise UsageError(
                f"the context {context.name!r} needs an https:// address of Vault, and a path",
                suggestion="Give --vault-addr and --vault-path to: mqgov ctx set",
            )
        self._mount = self._values.get("vaultMount", "secret").strip("/")
        self._versioned_name = name
        self._name = f"{self._mount}/{name.removeprefix(f'{self._mount}/data/')}"

    def get(self, key: str) -> str | None:
        secret = self._read()[0].get(key)
        return None if secret is None else str(secret)

    def put(self, key: str, secret: str | None) -> None:
        fields, version = self._read()
        if fields.get(key) == secret:
            return
        fields = {name: value for name, value in fields.items() if name != key}
        fields |= {} if secret is None else {key: secret}
        body = {"options": {"cas": version}, "data": fields} if self._versioned else fields
        # Version 1 cannot hold a secret with no fields.
        reply = self._request("POST" if body else "DELETE", self._path, body or None, self._login())
        self._require_ok(reply, "write")

    @cached_property
    def _versioned(self) -> bool:
        """Whether the mount is KV version 2, which is assumed if Vault will not say."""
        path = _api_path(f"sys/internal/ui/mounts/{self._mount}")
        reply = self._request("GET", path, None, self._login())
        if reply.status not in (403, 404):
            self._require_ok(reply, "show the mount of")
        is_kv = _json_at(reply, "data", "type") in ("kv", "generic")
        return not is_kv or _json_at(reply, "data", "options", "version") == "2"

    @property
    def _path(self) -> str:
        return _api_path(self._versioned_name if self._versioned else self._name)

    def _read(self) -> tuple[dict[str, object], int]:
        """The secret's fields and its version; none and 0 if it does not exist."""
        reply = self._request("GET", self._path, None, self._login())
        if reply.status != 404:
            self._require_ok(reply, "read")
        fields, version = _json_at(reply, "data"), 0
        if self._versioned:
            # A secret whose newest version was deleted is a 404 that still has a version.
            fields = _json_at(reply, "data", "data")
            version = _json_at(reply, "data", "metadata", "version")
        if reply.ok and not (isinstance(fields, dict) and isinstance(version, int)):
            raise CredentialStoreError(
                f"{self._name} in Vault is not a secret of a KV mount",
                suggestion="Check --vault-addr and --vault-mount.",
            )
        return fields or {}, version or 0

    def _login(self) -> dict[str, str]:
        """The headers that carry our token, after an AppRole login if one is configured."""
        role, secret_id = self._values.get("vaultRoleID"), os.environ.get("VAULT_SECRET_ID")
        if not self._token and role and secret_id:
            body = {"role_id": role, "secret_id": register_secret(secret_id)}
            reply = self._request("POST", "/v1/auth/approle/login", body, {})
            self._require_ok(reply, "give its AppRole access to")
            self._token = str(_json_at(reply, "auth", "client_token") or "")
        self._token = register_secret(self._token or os.environ.get("VAULT_TOKEN", "").strip())
        if not self._token:
            raise CredentialStoreError(
                "there is no login for Vault",
                suggestion="Set VAULT_TOKEN, or VAULT_SECRET_ID for a context with a role id.",
            )
        return {"X-Vault-Token": self._token}

    def _request(self, method: str, path: str, body: object, login: Mapping[str, str]) -> HttpReply:
        """Sends a request, and again after 412: a standby that lags has then done nothing."""
        deadline, pause = time.monotonic() + self._timeout, _FIRST_PAUSE
        while (reply := self._send(method, path, body, login)).status == 412:
            if time.monotonic() + pause > deadline:
                raise CredentialStoreError(
                    f"a standby of Vault did not catch up within {self._timeout:g} seconds",
                    cause="HTTP 412",
                    suggestion="Try again, allow a longer --timeout, or name the active node.",
                )
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        self._index = reply.headers.get(_INDEX) or self._index
        return reply

    def _send(self, method: str, path: str, body: object, login: Mapping[str, str]) -> HttpReply:
        optional = {"X-Vault-Namespace": self._values.get("vaultNamespace"), _INDEX: self._index}
        headers = {**login, **{name: value for name, value in optional.items() if value}}
        tls = TlsFiles(self._values.get("vaultCaCertFile"))
        try:
            with closing(HttpClient(self._url, timeout=self._timeout, tls=tls)) as http:
                return http.request(method, path, json=body, headers=headers, limit=_REPLY_LIMIT)
        except MqopsError as error:
            raise CredentialStoreError(
                "cannot use Vault", cause=str(error), suggestion=error.suggestion
            ) from None

    def _require_ok(self, reply: HttpReply, doing: str) -> None:
        if not reply.ok:
            errors = _json_at(reply, "errors")
            said = " ".join(" ".join(map(str, errors)).split()) if isinstance(errors, list) else ""
            raise CredentialStoreError(
                f"Vault would not {doing} {self._name} (HTTP {reply.status})",
                cause=said[:300] or None,
                suggestion="Check the login and its policy, and that Vault is unsealed and active.",
            )


def _api_path(name: str) -> str:
    return "/v1/" + "/".join(map(segment, name.split("/")))


def _json_at(reply: HttpReply, *keys: str) -> Any:
    """The value at that path in a JSON reply, or None."""
    with suppress(MqopsError, KeyError, TypeError):
        value = reply.json()
        for key in keys:
            value = value[key]
        return value
    return None
