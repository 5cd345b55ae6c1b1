"""The keys that a context may hold beside its policy, and how their values are read."""

import os
from collections.abc import Iterable, Iterator

from mqops.brokers.backend import Setting, SettingKind, SettingValue
from mqops.brokers.registry import backend_spec
from mqops.contexts.model import Context
from mqops.support.errors import NotSupportedError, UsageError

PASSWORD = "password"
CREDENTIAL_BACKEND = "credentialBackend"

# Settings of mqgov itself, which mean the same on every backend.
COMMON_SETTINGS = (
    Setting(
        CREDENTIAL_BACKEND,
        "--credential-backend",
        "Where secrets are kept: keychain, encrypted-file or vault.",
    ),
    Setting("vaultAddr", "--vault-addr", "HTTPS URL of Vault.", "url", "VAULT_ADDR"),
    Setting("vaultPath", "--vault-path", "Path of the secret within its KV mount."),
    Setting("vaultMount", "--vault-mount", "Name of the KV mount. [default: secret]"),
    Setting("vaultRoleID", "--vault-role-id", "AppRole to log in as, with VAULT_SECRET_ID."),
    Setting("vaultNamespace", "--vault-namespace", "Vault namespace.", "text", "VAULT_NAMESPACE"),
    Setting(
        "vaultCaCertFile", "--vault-ca-cert", "PEM authorities of Vault.", "file", "VAULT_CACERT"
    ),
    Setting("otlpEndpoint", "--otlp-endpoint", "Collector for this context's telemetry.", "url"),
    Setting("otlpMetricsEndpoint", "--otlp-metrics-endpoint", "Another one for metrics.", "url"),
    Setting("otlpInsecure", "--otlp-insecure", "Use HTTP if they name no scheme.", "switch"),
)

_SWITCHES = {
    **dict.fromkeys(("true", "yes", "on", "1"), True),
    **dict.fromkeys(("false", "no", "off", "0"), False),
}


def connection_settings(backend: str) -> tuple[Setting, ...]:
    """A backend's own settings.

    Empty if it is missing or broken, so that its context does not spoil the rest of a file.
    """
    try:
        return tuple(backend_spec(backend).settings)
    except NotSupportedError:
        return ()


def settings_of(backend: str) -> tuple[Setting, ...]:
    """The backend's settings, and those that all contexts have."""
    return (*connection_settings(backend), *COMMON_SETTINGS)


def secret_settings(backend: str) -> dict[str, Setting]:
    return {each.key: each for each in connection_settings(backend) if each.kind == "secret"}


def values_of_kind(context: Context, *kinds: SettingKind) -> Iterator[tuple[Setting, str]]:
    """The settings of these kinds that the context has, with their text."""
    for setting in settings_of(context.backend):
        if setting.kind in kinds and (value := context.settings.get(setting.key)):
            yield setting, str(value)


def non_secret_values(
    context: Context, settings: Iterable[Setting], *, variables: bool = True
) -> dict[str, SettingValue]:
    """Each setting that is no secret, from the context or else from its variable."""
    values = {}
    for setting in settings:
        if setting.kind != "secret":
            value = context.settings.get(setting.key) or (variables and _variable(setting))
            if value:
                values[setting.key] = value
    return values


def _variable(setting: Setting) -> SettingValue:
    text = os.environ.get(setting.variable, "") if setting.variable else ""
    try:
        return text and parse_value(setting.kind, text)
    except ValueError as error:
        raise UsageError(
            f"the variable {setting.variable} {error}", suggestion="Correct it, or unset it."
        ) from None


def programs_of(context: Context) -> set[str]:
    """The programs that using the context may run."""
    commands = {command for _, command in values_of_kind(context, "command")}
    return (commands | {context.policy.ticket_validator}) - {""}


def parse_value(kind: SettingKind, value: object) -> SettingValue:
    """Converts a value from a file or a variable to its kind. A ValueError never quotes it."""
    if kind == "switch":
        return as_switch(value)
    if kind == "list":
        return as_list(value)
    if kind == "number":
        if not str(value).strip().isdecimal():
            raise ValueError("must be a whole number")
        return int(str(value))
    return as_text(value) if kind == "secret" else as_text(value).strip()


def as_text(value: object) -> str:
    # YAML has already turned a bare 0123, 1.10 or no into something else.
    if not isinstance(value, str):
        raise ValueError("must be text, in quotes")
    return value


def as_switch(value: object) -> bool:
    if (switch := _SWITCHES.get(str(value).strip().lower())) is None:
        raise ValueError("must be true or false")
    return switch


def as_list(value: object) -> list[str]:
    items = value.split(",") if isinstance(value, str) else value
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        raise ValueError("must be a list of text, each item in quotes")
    return [item.strip() for item in items if item.strip()]
