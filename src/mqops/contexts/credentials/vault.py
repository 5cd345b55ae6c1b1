"""HashiCorp Vault: the fields of one KV version 2 secret, over HTTPS only.

Other fields of that secret are left as they are, and a change that races another is refused.
"""

import os
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

from mqops.contexts.model import Context
from mqops.contexts.settings import COMMON, plain_values
from mqops.support.errors import CredentialStoreError, MqopsError, UsageError
from mqops.support.http import HttpClient, Reply, segment
from mqops.support.redaction import remember
from mqops.support.tls import TlsFiles

_MAX_REPLY_BYTES = 4 * 1024 * 1024


class Vault:
    def __init__(self, context: Context, name: str | None, timeout: float) -> None:
        self._values = {key: str(value) for key, value in plain_values(context, COMMON).items()}
        self._timeout = timeout
        self._token = ""
        self._url = self._values.get("vaultAddr", "")
        if not (self._url.lower().startswith("https://") and name):
            raise UsageError(
                f"the context {context.name!r} needs an https:// address of Vault, and a path",
                suggestion="Give --vault-addr and --vault-path to: mqgov ctx set",
            )
        self._name = name
        self._path = "/v1/" + "/".join(map(segment, self._name.split("/")))

    def get(self, key: str) -> str | None:
        secret = self._read()[0].get(key)
        return None if secret is None else str(secret)

    def put(self, key: str, secret: str | None) -> None:
        fields, version = self._read()
        if fields.get(key) != secret:
            fields = {name: value for name, value in fields.items() if name != key}
            fields |= {} if secret is None else {key: secret}
            body = {"options": {"cas": version}, "data": fields}
            self._accepted(self._request("POST", self._path, body, self._login()), "write")

    def _read(self) -> tuple[dict[str, object], int]:
        reply = self._request("GET", self._path, None, self._login())
        if reply.status != 404:
            self._accepted(reply, "read")
        # A secret whose newest version was deleted is a 404 that still has a version.
        fields, version = _dig(reply, "data", "data"), _dig(reply, "data", "metadata", "version")
        if reply.ok and not (isinstance(fields, dict) and isinstance(version, int)):
            raise CredentialStoreError(
                f"{self._name} in Vault is not a secret of a KV version 2 mount",
                suggestion="Check --vault-addr and --vault-mount.",
            )
        return fields or {}, version or 0

    def _login(self) -> dict[str, str]:
        role, secret_id = self._values.get("vaultRoleID"), os.environ.get("VAULT_SECRET_ID")
        if not self._token and role and secret_id:
            body = {"role_id": role, "secret_id": remember(secret_id)}
            reply = self._request("POST", "/v1/auth/approle/login", body, {})
            self._accepted(reply, "give its AppRole access to")
            self._token = str(_dig(reply, "auth", "client_token") or "")
        self._token = remember(self._token or os.environ.get("VAULT_TOKEN", "").strip())
        if not self._token:
            raise CredentialStoreError(
                "there is no login for Vault",
                suggestion="Set VAULT_TOKEN, or VAULT_SECRET_ID for a context with a role id.",
            )
        return {"X-Vault-Token": self._token}

    def _request(self, method: str, path: str, body: object, login: Mapping[str, str]) -> Reply:
        namespace = self._values.get("vaultNamespace")
        headers = {**login, **({"X-Vault-Namespace": namespace} if namespace else {})}
        tls = TlsFiles(self._values.get("vaultCaCertFile"))
        try:
            with closing(HttpClient(self._url, timeout=self._timeout, tls=tls)) as http:
                return http.request(
                    method, path, json=body, headers=headers, limit=_MAX_REPLY_BYTES
                )
        except MqopsError as error:
            raise CredentialStoreError(
                "cannot use Vault", cause=str(error), suggestion=error.suggestion
            ) from None

    def _accepted(self, reply: Reply, doing: str) -> None:
        if not reply.ok:
            errors = _dig(reply, "errors")
            said = " ".join(" ".join(map(str, errors)).split()) if isinstance(errors, list) else ""
            raise CredentialStoreError(
                f"Vault would not {doing} {self._name} (HTTP {reply.status})",
                cause=said[:300] or None,
                suggestion="Check the login and its policy, and that Vault is unsealed and active.",
            )


def _dig(reply: Reply, *keys: str) -> Any:
    with suppress(MqopsError, KeyError, TypeError):
        value = reply.json()
        for key in keys:
            value = value[key]
        return value
    return None
