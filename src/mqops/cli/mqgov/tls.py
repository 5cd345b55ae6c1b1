"""`mqgov tls`."""

import click

from mqops.cli.common.parsing import Group
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb, without_cluster

tls = Group("tls", help="List and forget the TLS keys that were pinned on first use.")


@verb(tls, "tls list", "mqgov tls list")
@without_cluster("pins go by address")
def list_(app: App) -> None:
    """List the pinned keys."""
    from mqops.operations.tls.forget import list_pins

    pins = list_pins(app.invocation)
    rows = [(pin.address, pin.fingerprint, pin.file) for pin in pins.items]
    app.show("PinList", pins, lambda: app.rows(("ADDRESS", "FINGERPRINT", "FILE"), rows))


@verb(tls, "tls forget", "mqgov tls forget broker.example.com:9093 --dry-run", writes=True)
@click.argument("address")
@without_cluster("pins go by address")
def forget(app: App, address: str) -> None:
    """Forget the keys of ADDRESS, after they were rotated on purpose."""
    from mqops.operations.tls.forget import ForgetPins

    app.write(ForgetPins(address))
