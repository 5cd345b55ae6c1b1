"""Puts a protocol's refusal into words, with the next step."""

import re

from mqops.support.errors import MqopsError

_PRIVATE = (
    "That address is reserved for NATS, for replies or for queues. "
    "Choose another, or read a queue over AMQP as /queues/NAME."
)
# The first pattern that the client's error matches decides.
_WORDS = {
    r"queue names that start": "Queue names that start with amq. are reserved. Choose another.",
    r"exchange .* is internal": "That exchange is internal to the broker. Choose another.",
    r"no exchange": "There is no such exchange. Declare it with an AMQP client, or use amq.topic.",
    r"exclusive": "Another client has that queue to itself. Close that client, or choose another.",
    r"no queue|deleted|cancelled the consumer": "The queue is gone. Subscribe to make it again.",
    r"NO_ROUTE|: released": (
        "No queue is bound to that exchange with this key, so nothing took the message. "
        "Subscribe to the same address over AMQP 0-9-1 first."
    ),
    r"exchange is no source": (
        "AMQP 1.0 cannot read from an exchange. Subscribe over AMQP 0-9-1, or to /queues/NAME."
    ),
    r"is not a subject, /queues": (
        "That is no AMQP 1.0 address. Write a subject such as demo.hello, or /queues/NAME."
    ),
    r"0x87|: 403 |unauthorized-access|Permissions Violation": _PRIVATE,
    r"0x8F|0x90|cannot publish to": (
        "That address cannot be used here. Shorten it, and leave wildcards to subscriptions."
    ),
    r"0x95|0x83|larger than|size-exceeded|over the limit|exceeds maximum|Maximum Payload": (
        "The message is too large. Shorten the payload or the properties."
    ),
    r"0x97|basic\.nack|stream is full|maximum (bytes|messages)": (
        "The stream is full, so it refused the message. "
        "Consume what waits in its queues, or restart the playground."
    ),
    r"no stream captures|not from a stream": (
        "No stream stores that subject, so none can acknowledge it. "
        "Choose core delivery, or one of the stored subjects below."
    ),
    r"cannot connect|lost the connection|0x8[89]|0x9C|: 320 |: 541 |forced|internal-error": (
        "The connection to the gateway or to NATS ended. See the terminal, and try again."
    ),
}
_OTHER = "The gateway refused that. Its log, in the playground's terminal, says why."

_FIELDS = {
    "topic": "An address has at most 250 characters, on one line. Change it.",
    "content_type": "A content type has at most 250 plain ASCII characters. Change it.",
    "properties": "There may be 32 properties, each of at most 250 characters. Shorten them.",
}


def explain(error: MqopsError) -> str:
    # Names are the user's own, and must not be taken for the error's words.
    text = re.sub(r"'[^']*'|subscription to .* was", "''", str(error))
    return next((words for sign, words in _WORDS.items() if re.search(sign, text)), _OTHER)


def explain_malformed(error: Exception) -> str:
    """The words for a request that does not decode."""
    fields = (words for field, words in _FIELDS.items() if f"`$.{field}" in str(error))
    return next(fields, "The page sent a request that cannot be read. Reload it.")
