"""Refusals, each with its name in both protocols, so that shared code raises them once."""

from enum import Enum


class Fault(Enum):
    """An AMQP 0-9-1 reply code, and the AMQP 1.0 condition that means the same."""

    CONTENT_TOO_LARGE = 311, "amqp:link:message-size-exceeded"
    CONNECTION_FORCED = 320, "amqp:connection:forced"
    ACCESS_REFUSED = 403, "amqp:unauthorized-access"
    NOT_FOUND = 404, "amqp:not-found"
    RESOURCE_LOCKED = 405, "amqp:resource-locked"
    PRECONDITION_FAILED = 406, "amqp:precondition-failed"
    FRAME_ERROR = 501, "amqp:connection:framing-error"
    SYNTAX_ERROR = 502, "amqp:decode-error"
    COMMAND_INVALID = 503, "amqp:invalid-field"
    CHANNEL_ERROR = 504, "amqp:session:unattached-handle"
    UNEXPECTED_FRAME = 505, "amqp:illegal-state"
    RESOURCE_ERROR = 506, "amqp:resource-limit-exceeded"
    NOT_ALLOWED = 530, "amqp:not-allowed"
    NOT_IMPLEMENTED = 540, "amqp:not-implemented"
    INTERNAL_ERROR = 541, "amqp:internal-error"

    def __init__(self, code: int, condition: str) -> None:
        self.code = code
        self.condition = condition


class AmqpError(Exception):
    """Something that a peer sent or asked for is refused; the peer is told why."""

    def __init__(self, fault: Fault, text: str) -> None:
        super().__init__(text)
        self.fault = fault
        self.text = text


def malformed(text: str) -> AmqpError:
    return AmqpError(Fault.SYNTAX_ERROR, text)
