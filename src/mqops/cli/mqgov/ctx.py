"""`mqgov ctx`, apart from `ctx set`."""

from typing import Literal

import click

from mqops.cli.common.flag_rules import never, not_with, same_as
from mqops.cli.common.parsing import Group, Lazy
from mqops.cli.common.values import COMMA_LIST
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.context_names import context_names
from mqops.cli.mqgov.verbs import verb, without_cluster
from mqops.contexts.credentials import PLAIN, STORES
from mqops.support.errors import UsageError

ctx = Group(
    "ctx",
    help="Manage contexts. Each says how to reach one cluster, and which policy guards it.",
    lazy={"set": Lazy("mqops.cli.mqgov.ctx_set:set_", "Create a context, or change one.")},
    aliases={"rm": "delete", "remove": "delete"},
)
role = Group("role", help="Say who may do what in a context. With no roles, anyone may.")
ctx.add_command(role)

_name = click.argument("name", shell_complete=context_names)
_optional_name = click.argument("name", required=False, shell_complete=context_names)
_no_backend = never("--backend", because="it works on stored contexts")
_operator = click.option(
    "--target-operator", required=True, metavar="USER@HOST", help="The OS user and host name."
)


@verb(ctx, "ctx use", "mqgov ctx use dev", writes=True)
@_name
@same_as("name", "--context")
@_no_backend
def use(app: App, name: str) -> None:
    """Choose the context for the commands that follow."""
    from mqops.operations.contexts.role import UseContext

    app.write(UseContext(name))


@verb(ctx, "ctx list", "mqgov ctx list")
@without_cluster("it lists every context")
def list_(app: App) -> None:
    """List the contexts."""
    from mqops.operations.contexts.list import list_contexts

    contexts = list_contexts(app.invocation)
    keys = ("name", "current", "backend", "cluster", "namespace", "protected", "credentialBackend")
    headers = [*map(str.upper, keys[:-1]), "CREDENTIAL"]
    rows = [[item[key] for key in keys] for item in contexts.items]
    app.show("ContextList", contexts, lambda: app.rows(headers, rows))


@verb(ctx, "ctx current", "mqgov ctx current")
@without_cluster("it shows the one that 'ctx use' chose")
def current(app: App) -> None:
    """Show the current context and its policy."""
    from mqops.contexts.credentials.keeper import usable_stores
    from mqops.contexts.showing import shown_cells
    from mqops.operations.contexts.list import context_item, current_context

    context = current_context(app.invocation)
    item = context_item(context, current=True)
    if app.format == "json":
        item["credentialBackends"] = usable_stores(app.invocation.options.timeout)
    pairs = [("name", context.name), *shown_cells(context).items()]
    app.show("ContextItem", item, lambda: app.fields(pairs))


@verb(ctx, "ctx test", "mqgov ctx test dev")
@_optional_name
@same_as("name", "--context")
def test(app: App, name: str | None) -> None:
    """Connect to a context's cluster, and log in."""
    from mqops.engine.names import check_name
    from mqops.operations.contexts.list import try_context

    if name is not None:
        check_name(name, "context")
        app.flags["context"] = name
    result = try_context(app.invocation)
    pairs = [
        ("Context", result.name),
        ("Backend", result.backend),
        ("Connected", result.latency),
        ("Cluster id", result.cluster_id),
        ("Version", result.version),
        ("Nodes", ", ".join(result.nodes)),
        ("Guarded by", ", ".join(result.guarded_by)),
    ]
    app.show("ContextTestResult", result, lambda: app.fields(pairs))


@verb(ctx, "ctx delete", "mqgov ctx delete dev", writes=True)
@_name
@same_as("name", "--context")
@_no_backend
def delete(app: App, name: str) -> None:
    """Delete a context, and its secrets outside Vault."""
    from mqops.operations.contexts.role import DeleteContext

    app.write(DeleteContext(name))


@verb(ctx, "ctx export", "mqgov ctx export dev --output dev.yaml")
@_optional_name
@click.option("--all", "everything", is_flag=True, help="Export every context.")
@click.option("--include-credentials", is_flag=True, help="Keep secrets that are in plain text.")
@click.option("--output", "file", metavar="FILE", help="Write to this new file.")
@same_as("name", "--context")
@_no_backend
@not_with("--all", "--context")
def export(
    app: App, name: str | None, everything: bool, include_credentials: bool, file: str | None
) -> None:
    """Print contexts as YAML for 'ctx import', without their secrets."""
    from mqops.operations.contexts.import_ import export_contexts

    if everything == (name is not None):
        raise UsageError("give a context's name or --all", suggestion="See: mqgov ctx list")
    path = None if file is None else app.invocation.user_file(file)
    into = None if app.dry_run else path
    text = export_contexts(app.invocation, name, with_secrets=include_credentials, into=into)
    if path is None:
        app.console.out(text.rstrip("\n"))
    elif app.dry_run:
        app.console.note(f"This is a preview: {path} was not written.")
    else:
        app.console.note(f"Exported to {path}")


@verb(ctx, "ctx import", "mqgov ctx import -f client.properties --rename prod", writes=True)
@click.option(
    "-f", "--file", "--input", "file", required=True, metavar="FILE", help="What to read."
)
@click.option("--rename", default="", metavar="NAME", help="The name to give the context.")
@click.option("--force", "--overwrite", "force", is_flag=True, help="Replace existing contexts.")
@click.option("--credential-backend", type=click.Choice(STORES), help="Where its secrets go.")
@click.option("--brokers", type=COMMA_LIST, help="In place of bootstrap.servers.")
@without_cluster("the file names its contexts, or --rename does")
def import_(
    app: App,
    file: str,
    rename: str,
    force: bool,
    credential_backend: str | None,
    brokers: list[str] | None,
) -> None:
    """Read an export, a Kafka client.properties or a NATS CLI context."""
    from mqops.operations.contexts.import_ import ImportContexts

    app.write(ImportContexts(file, rename, force, credential_backend or "", tuple(brokers or ())))


@verb(ctx, "ctx migrate-credentials", "mqgov ctx migrate-credentials --dry-run", writes=True)
@click.option(
    "--to", type=click.Choice(STORES), default="encrypted-file", show_default=True, help="Where to."
)
@click.option(
    "--from",
    "source",
    type=click.Choice((PLAIN, *STORES)),
    default=PLAIN,
    show_default=True,
    help="Where from.",
)
@_no_backend
def migrate_credentials(app: App, to: str, source: str) -> None:
    """Move secrets into a store: those of every context, or of --context."""
    from mqops.operations.contexts.migrate_credentials import MigrateCredentials

    app.write(MigrateCredentials(to, source, app.flags["context"]))


@verb(
    role,
    "ctx role set",
    "mqgov ctx role set prod --target-operator oncall@bastion --role writer --dry-run",
    writes=True,
)
@_name
@_operator
@click.option(
    "--role",
    "given",
    required=True,
    type=click.Choice(("reader", "writer", "admin"), case_sensitive=False),
    help="A reader may go up to R0, a writer to R2, and an admin to R3.",
)
@same_as("name", "--context")
@_no_backend
def set_role(
    app: App, name: str, target_operator: str, given: Literal["reader", "writer", "admin"]
) -> None:
    """Give someone a role. The first one shuts out everybody else, so begin with an admin."""
    from mqops.operations.contexts.role import SetRole

    app.write(SetRole(name, target_operator, given))


@verb(
    role,
    "ctx role unset",
    "mqgov ctx role unset prod --target-operator oncall@bastion --dry-run",
    writes=True,
)
@_name
@_operator
@same_as("name", "--context")
@_no_backend
def unset_role(app: App, name: str, target_operator: str) -> None:
    """Take someone's role away."""
    from mqops.operations.contexts.role import UnsetRole

    app.write(UnsetRole(name, target_operator))


@verb(role, "ctx role list", "mqgov ctx role list prod")
@_name
@same_as("name", "--context")
@_no_backend
def list_roles(app: App, name: str) -> None:
    """List a context's roles."""
    from mqops.operations.contexts import list as reading

    roles = reading.list_roles(app.invocation, name)
    rows = [(item.operator, item.role) for item in roles.items]
    app.show("RoleList", roles, lambda: app.rows(("OPERATOR", "ROLE"), rows))
