"""`mqgov acl`."""

from collections.abc import Callable, Sequence

import click

from mqops.brokers.model import AclBinding
from mqops.cli.common.parsing import Group
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb
from mqops.operations.acls.change import ChangeAcls, list_acls

acl = Group("acl", help="List, grant and revoke access rights.")

Callback = Callable[..., None]
_EXAMPLE = (
    "--principal User:svc --resource-type topic --resource-name orders \\\n"
    "  --operation read --permission allow --dry-run"
)
_FILTERS = (
    click.option("--principal", default="", help="The user or role."),
    click.option("--vhost", default="", help="A RabbitMQ vhost (the context's)."),
    click.option("--resource-type", default="", help="Such as topic, group, vhost or namespace."),
    click.option("--resource-name", default="", help="Its name; on RabbitMQ, a regex."),
)
_RIGHT = (
    click.option(
        "--pattern", "pattern_type", default="literal", help="literal, prefixed or regex."
    ),
    click.option(
        "--operation", multiple=True, help="Such as read, write or consume; may be repeated."
    ),
    click.option("--permission", default="", help="allow or deny."),
    click.option("--host", default="*", help="The client's address (*)."),
)


def _with(*flags: Callable[[Callback], Callback]) -> Callable[[Callback], Callback]:
    def decorate(function: Callback) -> Callback:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return decorate


def _bindings(operations: Sequence[str], given: dict[str, str]) -> tuple[AclBinding, ...]:
    """With no operation, the backend says which there are."""
    return tuple(AclBinding(operation=each, **given) for each in operations or [""])


@verb(acl, "acl list", "mqgov acl list --principal User:svc")
@_with(*_FILTERS)
def list_bindings(app: App, **given: str) -> None:
    """List access rights."""
    result = list_acls(
        app.invocation, AclBinding(pattern_type="", operation="", permission="", **given)
    )
    headers = "PRINCIPAL,HOST,VHOST,RESOURCE TYPE,RESOURCE NAME,PATTERN,OPERATION,PERMISSION"
    rows = (
        (
            b.principal,
            b.host,
            b.vhost,
            b.resource_type,
            b.resource_name,
            b.pattern_type,
            b.operation,
            b.permission,
        )
        for b in result.items
    )
    app.show("ACLList", result, lambda: app.rows(headers.split(","), rows))


@verb(acl, "acl grant", f"mqgov acl grant {_EXAMPLE}", writes=True)
@_with(*_FILTERS, *_RIGHT)
def grant(app: App, operation: Sequence[str], **given: str) -> None:
    """Grant the named rights, and leave the others."""
    app.write(ChangeAcls(grant=_bindings(operation, given)))


@verb(acl, "acl revoke", f"mqgov acl revoke {_EXAMPLE}", writes=True)
@_with(*_FILTERS, *_RIGHT)
def revoke(app: App, operation: Sequence[str], **given: str) -> None:
    """Revoke the named rights, and leave the others."""
    app.write(ChangeAcls(revoke=_bindings(operation, given)))
