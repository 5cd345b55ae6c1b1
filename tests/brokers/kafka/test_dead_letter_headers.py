"""Reading a dead letter's origin from its headers."""

from mqops.brokers.kafka.dead_letter_headers import FailureHeaders, failure_headers_of
from mqops.brokers.model import Message


def test_a_header_without_a_name_is_not_the_group():
    letter = Message(headers=(("", b"billing"), ("__connect.errors.topic", b"orders")))
    assert failure_headers_of(letter) == FailureHeaders("orders")
