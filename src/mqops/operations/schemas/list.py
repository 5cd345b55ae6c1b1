"""`schema list`: lists subjects."""

from mqops.brokers.capabilities import SchemaRegistry
from mqops.engine.audit import audited_read
from mqops.engine.invocation import Invocation
from mqops.engine.names import matches
from mqops.engine.results import JsonResult, Listing, listing
from mqops.engine.verbs import R0, Terminal, Verb
from mqops.operations.shared import flags

SCHEMA_LIST = Verb("schema list", R0, needs=SchemaRegistry, example="--pattern 'orders-*'")


class SubjectName(JsonResult, frozen=True):
    subject: str


def _text(result: Listing[SubjectName], terminal: Terminal) -> str:
    return terminal.rows(["SUBJECT"], ([each.subject] for each in result.items))


@SCHEMA_LIST.read("SchemaList", _text, method="schemas")
def list_schemas(
    invocation: Invocation, pattern: flags.Pattern = "", limit: flags.Limit = 0
) -> Listing[SubjectName]:
    """List schema subjects, by name."""
    with audited_read(invocation, SCHEMA_LIST):
        cluster = invocation.cluster
        subjects = sorted(cluster.use(SchemaRegistry, "work with schemas").list_subjects())
        items = [SubjectName(name) for name in subjects if matches(name, pattern)]
        return listing(items, **cluster.result_fields(), limit=limit)
