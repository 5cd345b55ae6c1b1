"""`acl list`: lists access rights."""

from operator import attrgetter
from typing import Annotated

from msgspec import structs

from mqops.brokers.capabilities import AclManager
from mqops.brokers.model import AclBinding
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.results import JsonResult, Listing, listing
from mqops.engine.verbs import R0, Flag, Terminal, Verb

ACL_LIST = Verb("acl list", R0, needs=AclManager, example="--principal User:svc")
Principal = Annotated[str, Flag("--principal", "The user or role.")]
Vhost = Annotated[str, Flag("--vhost", "A RabbitMQ vhost (the context's).")]
ResourceType = Annotated[str, Flag("--resource-type", "Such as topic, group, vhost or namespace.")]
ResourceName = Annotated[str, Flag("--resource-name", "Its name; on RabbitMQ, a regex.")]


class AclView(JsonResult, frozen=True):
    """One access right, and in the result of a change, what was held before and after."""

    principal: str
    host: str
    resource_type: str
    resource_name: str
    pattern_type: str
    operation: str
    permission: str
    vhost: str = ""
    changed: bool | None = None
    before: list["AclView"] | None = None
    after: list["AclView"] | None = None
    # The other bindings that keep the change from having its effect.
    still_allowed_by: list["AclView"] | None = None
    still_denied_by: list["AclView"] | None = None


def view_of(binding: AclBinding) -> AclView:
    return AclView(**structs.asdict(binding))


def _text(result: Listing[AclView], terminal: Terminal) -> str:
    columns = {
        "PRINCIPAL": "principal",
        "HOST": "host",
        "VHOST": "vhost",
        "RESOURCE TYPE": "resource_type",
        "RESOURCE NAME": "resource_name",
        "PATTERN": "pattern_type",
        "OPERATION": "operation",
        "PERMISSION": "permission",
    }
    return terminal.rows(list(columns), map(attrgetter(*columns.values()), result.items))


@ACL_LIST.read("ACLList", _text, method="acls")
def list_acls(
    invocation: Invocation,
    principal: Principal = "",
    vhost: Vhost = "",
    resource_type: ResourceType = "",
    resource_name: ResourceName = "",
) -> Listing[AclView]:
    """List access rights."""
    wanted = AclBinding(principal, resource_type, resource_name, "", "", "", vhost=vhost)
    with audited_read(invocation, ACL_LIST):
        cluster = invocation.cluster
        bindings = cluster.use(AclManager, "list ACLs").list_acls(wanted)
        return listing(list(map(view_of, sorted(bindings))), **cluster.result_fields())
