import pytest

from mqops.brokers.model import ClusterIdentity
from mqops.contexts import clusters
from mqops.contexts.model import Context
from mqops.support.errors import ConflictError, ValidationError
from tests.contexts.support import (
    KAFKA,
    SAMPLES,
    approved,
    set_context,
    write_config,
    write_private,
)

FIRST = ClusterIdentity("first", nodes=("127.0.0.1:9093",))


@pytest.fixture
def prod(store):
    set_context("prod", *KAFKA, "--protected")
    return store.get("prod")


def guards(store, address, cluster=None):
    context = Context("direct", "kafka", {"kafkaBrokers": [address]})
    return [guard.name for guard in clusters.guards_of(store, context, cluster)]


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1:9092", "LOCALHOST", "127.0.0.2:9092", "[::ffff:127.0.0.1]:9092", "2130706433"],
)
def test_every_spelling_of_the_address_is_guarded(store, prod, address):
    assert guards(store, address) == ["prod"]


def test_another_port_is_another_cluster(store, prod):
    assert guards(store, "127.0.0.1:9093") == []
    assert clusters.guards_of(store, prod, None) == [prod]


def test_a_cluster_is_known_by_what_it_advertises_and_by_its_id(store, prod):
    assert guards(store, "127.0.0.1:1", ClusterIdentity(nodes=("localhost:9092",))) == ["prod"]
    clusters.record_cluster(store, prod, FIRST)
    assert guards(store, "127.0.0.1:9093") == ["prod"]
    assert guards(store, "127.0.0.1:1", ClusterIdentity("first")) == ["prod"]


def test_another_id_outweighs_advertised_names_but_not_the_configured_address(store, prod):
    clusters.record_cluster(store, prod, FIRST)
    assert guards(store, "127.0.0.1:1", ClusterIdentity("second", nodes=FIRST.nodes)) == []
    assert guards(store, "127.0.0.1:9092", ClusterIdentity("second")) == ["prod"]


def test_a_node_that_joins_later_is_guarded(store, prod):
    clusters.record_cluster(store, prod, FIRST)
    clusters.record_cluster(store, prod, ClusterIdentity("first", nodes=("127.0.0.1:9094",)))
    assert guards(store, "127.0.0.1:9093") == guards(store, "127.0.0.1:9094") == ["prod"]


def test_an_id_that_was_hidden_at_first_contact_is_recorded_later(store, prod):
    assert "mqgov ctx test prod" in set_context("prod", *approved())["summary"]
    clusters.record_cluster(store, prod, ClusterIdentity(nodes=FIRST.nodes))
    clusters.record_cluster(store, prod, FIRST)
    assert guards(store, "127.0.0.1:1", ClusterIdentity("first")) == ["prod"]
    assert "ctx test" not in set_context("prod", *approved())["summary"]


def test_a_variable_cannot_move_a_guard_away(store, monkeypatch):
    write_config({"prod": {"backend": "rabbitmq", "rabbitmqPort": 5000, "protected": True}})
    monkeypatch.setenv("RABBITMQ_AMQP_URL", "amqp://127.0.0.1:6000")
    assert guards(store, "127.0.0.1:5000") == ["prod"]


def test_a_new_id_conflicts_until_it_is_accepted(store, prod):
    write_private(store.paths.known_clusters, (SAMPLES / "mqgov-clusters-v1.json").read_text())
    clusters.check_same_cluster(store, prod, FIRST)
    clusters.record_cluster(store, prod, ClusterIdentity("second"))
    set_context("prod", *KAFKA, "--env", "prod", *approved())
    with pytest.raises(ConflictError, match="first reached the cluster first, and now second"):
        clusters.check_same_cluster(store, prod, ClusterIdentity("second"))
    set_context("prod", "--forget-cluster", *approved())
    clusters.check_same_cluster(store, prod, ClusterIdentity("second"))


def test_a_context_that_moves_stops_guarding_its_old_cluster(store, prod):
    clusters.record_cluster(store, prod, FIRST)
    set_context("prod", "--brokers", "127.0.0.1:2", *approved())
    assert guards(store, "127.0.0.1:9093", FIRST) == []


def test_a_damaged_record_never_lifts_a_guard(store, prod):
    clusters.record_cluster(store, prod, FIRST)
    write_private(store.paths.known_clusters, store.paths.known_clusters.read_bytes()[:60])
    with pytest.raises(ValidationError, match="damaged"):
        guards(store, "127.0.0.1:9093")
