"""What `serve` and `playground` share: flags that override keys of the config file."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from mqops.gateway.config.loader import read_settings
from mqops.gateway.config.settings import ConfigNode

_F = TypeVar("_F", bound=Callable[..., Any])

_FLAGS = {
    "config": ("FILE", "The config file."),
    "id": ("ID", "Gateway id, unique per gateway.  [default: random]"),
    "log.level": ("LEVEL", "debug, info, warn or error.  [default: info]"),
    "log.format": ("FORMAT", "text or json.  [default: text]"),
    "nats.url": (
        "URL",
        "NATS server URLs, comma-separated, without credentials.  [default: nats://localhost:4222]",
    ),
    "license.file": ("FILE", "Accepted and ignored: no license is needed."),
    "license.token": ("JWT", "Accepted and ignored."),
    "ui.addr": ("HOST:PORT", "Address of the web page, or empty.  [default: 127.0.0.1:8080]"),
    "nats.store-dir": ("DIR", "JetStream directory to keep across runs.  [default: temporary]"),
    "nats.port": ("PORT", "Port of the NATS server; 0 takes a free one.  [default: 4222]"),
    "mqtt.port": ("PORT", "Port of the one MQTT listener.  [default: 1883]"),
    "amqp.port": ("PORT", "Port of the one AMQP listener.  [default: 5672]"),
}


def parameter_of(key: str) -> str:
    return key.replace(".", "_").replace("-", "_")


def key_flags(*keys: str) -> Callable[[_F], _F]:
    def decorate(command: _F) -> _F:
        for key in reversed(keys):
            metavar, text = _FLAGS[key]
            add = click.option(f"--{key}", parameter_of(key), metavar=metavar, help=text)
            command = add(command)
        return command

    return decorate


def typed_flags(keys: tuple[str, ...], values: Mapping[str, object]) -> dict[str, ConfigNode]:
    return {
        key: ConfigNode(str(value), key, f"--{key}", from_flag=True)
        for key in keys
        if (value := values[parameter_of(key)]) is not None
    }


def overridden_settings(overrides: Mapping[str, ConfigNode]) -> ConfigNode:
    """The file that `config` names, if any, with every other override in its key's place."""
    file = overrides.get("config")
    root = read_settings(Path(file.text()) if file else None)
    for key, setting in overrides.items():
        if key != "config":
            root.put(key, setting)
    return root
