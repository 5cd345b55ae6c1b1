"""The command lines that users of mqgov-cli know, each as it is typed, on one real cluster."""

import json
import shlex
from datetime import UTC, datetime

import pytest

from tests.brokers.kafka.parts import numbered
from tests.commands import mqgov
from tests.contract.driver import unique

pytestmark = pytest.mark.broker("kafka")

QUICK_START = """
ctx set dev --backend kafka --brokers {brokers}
ctx use dev
ctx test
topic list -o json
topic describe {orders} -o json
message peek {orders} --count 5 -o json
message tail {orders} --max-messages 10 -o json
group reset-offset {billing} {orders} --to latest --dry-run -o json
group reset-offset {billing} {orders} --to latest --yes --ticket OPS-123 --allow-offset-reset
audit query --since 1h -o json
"""
READS = """
ctx set dev --backend kafka --brokers {brokers} --schema-registry-url {registry}
ctx use dev
doctor -o json
capabilities -o json
topic list --pattern 'orders-*' -o json
group list --pattern {billing} -o json
group lag {billing} {orders} -o json
message peek {orders} --partition 0 --offset 2 --count 3 -o json
message tail {orders} --partition 0 --from offset:2 --max-messages 3 --timeout 30s -o json
message tail {orders} --from latest --follow --timeout 1s -o json
message mirror {orders} --to-context dev --to-topic {dlq} --limit 100 --dry-run -o json
topic purge {orders} --dry-run
topic purge {dlq} --dlq --dry-run
dlq peek {dlq} --topic {orders} --group {billing} --count 2 -o json
dlq redrive {dlq} --target {orders} --count 2 --dry-run -o json
dlq purge {dlq} --dry-run -o json
acl list --principal User:svc --resource-type topic --resource-name {orders} -o json
fleet status --all -o json
fleet topics --contexts dev --pattern {orders} -o json
"""
ACL = (
    "--principal User:svc --resource-type topic --resource-name {orders} --pattern literal "
    "--operation read --permission allow --yes --ticket T"
)


@pytest.fixture
def typed(kafka, kafka_server, apicurio_server, tmp_path):
    """Runs lines that must succeed, and returns the last one's output."""
    names = {name: unique(name) for name in ("orders", "dlq", "billing", "new")}
    for topic in (names["orders"], names["dlq"]):
        kafka.create_topic(topic)
        kafka.send(topic, numbered(12))
    kafka.commit(names["billing"], names["orders"], {0: 4})
    schema = tmp_path / "next.avsc"
    schema.write_text('{"type": "record", "name": "Order", "fields": []}')
    values = {"brokers": kafka_server.bootstrap, "registry": apicurio_server.url, "file": schema}

    def run(lines):
        for line in lines.strip().splitlines():
            result = mqgov(*shlex.split(line.format(**names, **values)))
            assert result.status == 0, (line, result)
        return result.out

    vars(run).update(names)
    return run


def test_the_quick_start(typed, kafka):
    events = json.loads(typed(QUICK_START))["data"]["events"]
    assert kafka.committed(typed.billing, typed.orders) == {0: 12}
    assert "OPS-123" in [event.get("ticket") for event in events]


def test_the_rest(typed, kafka):
    typed(READS)
    assert kafka.bounds(typed.orders) == kafka.bounds(typed.dlq) == [(0, 12)]
    assert mqgov("dlq", "list").status == 12

    moment = f"datetime:{datetime.now(UTC).isoformat()}"
    for to, offset in [("shift:-1", 3), ("offset:7", 7), ("earliest", 0), (moment, 12)]:
        approvals = "--yes --ticket T --allow-offset-reset"
        typed(f"group reset-offset {{billing}} {{orders}} --to {to} {approvals}")
        assert kafka.committed(typed.billing, typed.orders) == {0: offset}

    typed("""
        topic create {new} --partitions 1 --yes
        message produce {new} --key k --body text --yes
        message mirror {orders} --to-context dev --to-topic {new} --limit 100 --yes -o json
        dlq redrive {dlq} --target {new} --count 2 --yes --ticket T --allow-internal-produce
        topic alter {new} --partitions 2 --yes --ticket T
        dlq purge {dlq} --yes --ticket T --allow-topic-purge
        topic purge {orders} --yes --ticket T --allow-topic-purge
        topic purge {dlq} --dlq --yes --ticket T --allow-topic-purge
    """)
    assert kafka.bounds(typed.new) == [(0, 15), (0, 0)]
    assert kafka.bounds(typed.orders) == kafka.bounds(typed.dlq) == [(12, 12)]
    typed("topic delete {new} --yes --ticket T --allow-topic-delete")
    assert typed.new not in kafka.topic_names()

    listing = "acl list --resource-name {orders} -o json"
    assert "User:svc" in typed(f"acl grant {ACL}\n{listing}")
    assert "User:svc" not in typed(f"acl revoke {ACL} --allow-destructive-acl\n{listing}")

    assert typed.orders in typed("""
        schema register {orders} --schema-file {file} --schema-type AVRO --yes -o json
        schema register {orders} --schema-file {file} --schema-type AVRO --yes --ticket T -o json
        schema describe {orders} --version latest -o json
        schema check {orders} --schema-file {file} --schema-type AVRO --version latest -o json
        schema list --pattern {orders} -o json
    """)
    assert typed.orders not in typed("""
        schema delete {orders} --permanent --yes --ticket T --allow-schema-delete -o json
        schema list -o json
    """)
