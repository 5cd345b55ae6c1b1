"""The `mq-gateway playground` command."""

import click

from mqops.cli.common.console import Console
from mqops.cli.gateway.config_flags import key_flags, overridden_settings, typed_flags
from mqops.gateway.tools.playground.settings import playground_from

_KEYS = ("config", "ui.addr", "nats.store-dir", "id", "log.level", "log.format", "nats.port")
_PORTS = ("mqtt.port", "amqp.port")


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
    overrides = typed_flags(_KEYS, flags)
    settings = playground_from(overridden_settings(overrides), typed_flags(_PORTS, flags))

    from mqops.gateway.server.logs import start_logging
    from mqops.gateway.tools.playground.launch import run_playground

    start_logging(settings.config.log)
    return run_playground(settings, console.out, console.note)
