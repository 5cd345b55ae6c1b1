"""The `mq-gateway playground` command."""

import click

from mqops.cli.common.console import Console
from mqops.cli.gateway.config_flags import key_flags, overridden_settings, typed_flags
from mqops.gateway.config.loader import PROTOCOLS
from mqops.gateway.tools.playground.settings import playground_from

_KEYS = ("config", "ui.addr", "nats.store-dir", "id", "log.level", "log.format")
_PORTS = ("nats.port", "mqtt.port", "amqp.port")


@click.command()
@key_flags(*_KEYS, *_PORTS)
@click.pass_obj
def playground(console: Console, /, **flags: str | None) -> int:
    """Serve with a NATS server of its own and a web page, ready to try. Not for production.

    It creates the streams and buckets that the routing names, and listens on 127.0.0.1. A client
    needs no credentials. Each flag overrides its key in the config file.

    \b
    Examples:
      mq-gateway playground
      mq-gateway playground --mqtt.port 1884 --nats.store-dir ./data
    """
    overrides = typed_flags((*_KEYS, *_PORTS), flags)
    ports = {
        name: overrides.pop(f"{name}.port") for name in PROTOCOLS if f"{name}.port" in overrides
    }
    settings = playground_from(overridden_settings(overrides), ports)

    from mqops.gateway.server.logs import start_logging
    from mqops.gateway.tools.playground.launch import run_playground

    start_logging(settings.config.log)
    return run_playground(settings, console.out, console.note)
