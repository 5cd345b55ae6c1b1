"""A context of the NATS CLI, from `~/.config/nats/context/NAME.json`, as one of ours."""

from collections.abc import Mapping
from pathlib import Path

from mqops.contexts.document import parse_context
from mqops.contexts.exchange.imported import Imported, beside
from mqops.support.errors import NotSupportedError
from mqops.support.spelling import fold

_VALUES = {
    "url": "natsServers",
    "user": "username",
    "password": "password",
    "token": "natsToken",
    "jetstreamdomain": "natsDomain",
    "tlsfirst": "natsTlsFirst",
}
_FILES = {
    "creds": "natsCredsFile",
    "nkey": "natsNkeyFile",
    "ca": "natsCaCertFile",
    "cert": "natsClientCertFile",
    "key": "natsClientKeyFile",
}


def is_nats_context(keys: Mapping[object, object]) -> bool:
    return "url" in map(fold, keys)


def read_nats_context(path: Path, keys: Mapping[object, object]) -> Imported:
    entry: dict[str, object] = {"backend": "nats"}
    ignored = []
    for key, value in keys.items():
        if value in (None, "", False):
            continue
        if fold(key) in _VALUES:
            entry[_VALUES[fold(key)]] = value
        elif fold(key) in _FILES and "://" not in (name := str(value).removeprefix("file://")):
            entry[_FILES[fold(key)]] = beside(path, name.strip())
        elif fold(key) == "jetstreamapiprefix" and value != "$JS.API":
            # Without the prefix, the same names would mean another account's streams.
            raise NotSupportedError(
                f"{path} reaches JetStream through an API prefix, which mqgov cannot",
                suggestion="Import a context of the account that owns the streams.",
            )
        else:
            ignored.append(str(key))
    entry.setdefault("natsServers", "nats://127.0.0.1:4222")
    entry["natsTls"] = bool(entry.keys() & {"natsCaCertFile", "natsClientCertFile"}) or None
    return Imported([parse_context(path.stem, entry, str(path), None)], sorted(ignored))
