"""Each backend's table of features, against all that the real broker has."""

from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.capabilities import FeatureReader
from mqops.brokers.registry import backend_spec


def table_of(broker):
    spec = backend_spec(broker.name)
    return (
        spec.build(ConnectionSettings(spec.example))
        .require(FeatureReader, "name features")
        .features
    )


def test_the_table_lacks_nothing_that_the_broker_has(broker):
    table = table_of(broker)
    of_topics, of_groups = broker.driver.feature_names()
    assert of_topics
    assert sorted(of_topics - set(table.topics)) == []
    assert sorted(of_groups - set(table.groups)) == []


def test_an_ordinary_topic_on_a_tested_version_draws_no_warning_of_either(broker):
    topic, _ = broker.queue(3)
    preview = broker.preview("topic", "delete", topic)
    assert "with 3 messages" in preview["summary"]
    assert [line for line in preview["warnings"] if "mqgov" in line or "exact" in line] == []
