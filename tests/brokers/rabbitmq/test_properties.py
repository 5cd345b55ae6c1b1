from contextlib import suppress

import pika
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.brokers.backend import ConnectionSettings
from mqops.brokers.model import Message
from mqops.brokers.rabbitmq.endpoints import RabbitLogin, endpoints
from mqops.brokers.rabbitmq.properties import PREFIX, TYPES_HEADER, RawProperties
from mqops.support.errors import BackendError, UsageError

WORDS = st.text("abcé-", max_size=8)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | WORDS | st.binary(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(
    st.builds(
        pika.BasicProperties,
        headers=st.none() | st.dictionaries(WORDS, VALUES, min_size=1, max_size=4),
        content_type=st.none() | WORDS,
        message_id=st.none() | WORDS,
        priority=st.none() | st.integers(0, 255),
        timestamp=st.none() | st.integers(0, 2**64 - 1),
        delivery_mode=st.just(2),
    )
)
def test_properties_come_back_byte_for_byte(original):
    raw = b"".join(original.encode())
    assert RawProperties.parse(raw).encode() == raw
    assert RawProperties.of_message(RawProperties.parse(raw).to_message(b"", 0)).encode() == raw


@given(st.binary(max_size=40))
def test_any_bytes_are_read_or_refused(junk):
    with suppress(BackendError):
        table = b"\x20\x00" + len(junk).to_bytes(4) + junk
        assert RawProperties.parse(table).to_message(b"x", 0).body == b"x"


def test_an_edited_header_wins_over_its_recorded_type():
    headers = (
        ("n", b"8"),
        (f"{PREFIX}priority", b"300"),
        (TYPES_HEADER, b'{"n": "SQAAAAc=", "cut": "SQA="}'),
    )
    sent = pika.BasicProperties().decode(
        RawProperties.of_message(Message(headers=headers)).encode()
    )
    assert (sent.headers, sent.priority) == ({"n": "8", f"{PREFIX}priority": "300"}, None)


def test_settings_win_over_what_the_url_says():
    url = "amqps://svc:p%40ss@mq.example.com/shop%2Feu"
    found = endpoints(ConnectionSettings({"rabbitmqAmqpUrl": url}))
    assert (found.amqp.port, found.vhost) == (5671, "shop/eu")
    assert found.management_url == "https://mq.example.com:15671"
    assert found.amqp_login == found.management_login == RabbitLogin("svc", "p@ss")
    given_too = {
        "rabbitmqAmqpUrl": url,
        "username": "oncall",
        "password": "x",
        "rabbitmqVhost": "/",
    }
    found = endpoints(ConnectionSettings(given_too))
    assert (found.amqp_login, found.vhost) == (RabbitLogin("oncall", "x"), "/")


@pytest.mark.parametrize(
    "url", ["svc:hunter2@mq", "http://svc:hunter2@mq", "amqp://svc:hunter2@:x"]
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(UsageError) as caught:
        endpoints(ConnectionSettings({"rabbitmqAmqpUrl": url}))
    assert "hunter2" not in str(caught.value)
