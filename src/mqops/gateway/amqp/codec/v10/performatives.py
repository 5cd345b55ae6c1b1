"""The described lists of AMQP 1.0: performatives, termini, outcomes and two message sections.

A layout has a letter per field: b for a boolean; B, H, I and L for unsigned integers of 1, 2, 4 and
8 bytes; t timestamp, s string, y symbol, Y symbols, x binary, m map, E error, * anything.
Trailing fields that the gateway has no use for are left out, and skipped when they arrive.
"""

from collections.abc import Callable
from typing import ClassVar, Final, TypeVar

from msgspec import Struct

# Sender settle modes.
UNSETTLED: Final = 0
SETTLED: Final = 1
MIXED: Final = 2


class Composite(Struct):
    """A described list. Each subclass has the name and the fields that the standard gives it."""

    code: ClassVar[int]
    layout: ClassVar[str]


BY_DESCRIPTOR: dict[int | str, type[Composite]] = {}
_C = TypeVar("_C", bound=Composite)


def _composite(code: int, name: str, layout: str = "") -> Callable[[type[_C]], type[_C]]:
    def register(composite: type[_C]) -> type[_C]:
        composite.code = code
        composite.layout = layout
        BY_DESCRIPTOR[code] = BY_DESCRIPTOR[f"amqp:{name}:list"] = composite
        return composite

    return register


@_composite(0x1D, "error", "ysm")
class Error(Composite):
    condition: str
    description: str | None = None
    info: dict[object, object] | None = None


@_composite(0x10, "open", "ssIHIYYYYm")
class Open(Composite):
    container_id: str
    hostname: str | None = None
    max_frame_size: int = 0xFFFFFFFF
    channel_max: int = 0xFFFF
    idle_time_out: int | None = None
    outgoing_locales: list[str] | None = None
    incoming_locales: list[str] | None = None
    offered_capabilities: list[str] | None = None
    desired_capabilities: list[str] | None = None
    properties: dict[object, object] | None = None


@_composite(0x11, "begin", "HIIII")
class Begin(Composite, kw_only=True):
    remote_channel: int | None = None
    next_outgoing_id: int
    incoming_window: int
    outgoing_window: int
    handle_max: int = 0xFFFFFFFF


@_composite(0x28, "source", "sIyIbmym*YY")
class Source(Composite):
    address: str | None = None
    durable: int = 0
    expiry_policy: str | None = None
    timeout: int = 0
    dynamic: bool = False
    dynamic_node_properties: dict[object, object] | None = None
    distribution_mode: str | None = None
    filter: dict[object, object] | None = None
    default_outcome: object = None
    outcomes: list[str] | None = None
    capabilities: list[str] | None = None


@_composite(0x29, "target", "sIyIbmY")
class Target(Composite):
    address: str | None = None
    durable: int = 0
    expiry_policy: str | None = None
    timeout: int = 0
    dynamic: bool = False
    dynamic_node_properties: dict[object, object] | None = None
    capabilities: list[str] | None = None


@_composite(0x30, "coordinator", "Y")
class Coordinator(Composite):
    capabilities: list[str] | None = None


@_composite(0x12, "attach", "sIbBB**mbILYYm")
class Attach(Composite):
    name: str
    handle: int
    is_receiver: bool
    snd_settle_mode: int = MIXED
    rcv_settle_mode: int = 0
    source: object = None
    target: object = None
    unsettled: dict[object, object] | None = None
    incomplete_unsettled: bool = False
    initial_delivery_count: int | None = None
    max_message_size: int | None = None
    offered_capabilities: list[str] | None = None
    desired_capabilities: list[str] | None = None
    properties: dict[object, object] | None = None


@_composite(0x13, "flow", "IIIIIIIIbb")
class Flow(Composite, kw_only=True):
    next_incoming_id: int | None = None
    incoming_window: int
    next_outgoing_id: int
    outgoing_window: int
    handle: int | None = None
    delivery_count: int | None = None
    link_credit: int | None = None
    available: int | None = None
    drain: bool = False
    echo: bool = False


@_composite(0x14, "transfer", "IIxIbbB*bb")
class Transfer(Composite):
    handle: int
    delivery_id: int | None = None
    delivery_tag: bytes | None = None
    message_format: int | None = None
    settled: bool = False
    more: bool = False
    rcv_settle_mode: int | None = None
    state: object = None
    resume: bool = False
    aborted: bool = False


@_composite(0x15, "disposition", "bIIb*")
class Disposition(Composite):
    is_receiver: bool
    first: int
    last: int | None = None
    settled: bool = False
    state: object = None


@_composite(0x16, "detach", "IbE")
class Detach(Composite):
    handle: int
    closed: bool = False
    error: Error | None = None


@_composite(0x17, "end", "E")
class End(Composite):
    error: Error | None = None


@_composite(0x18, "close", "E")
class Close(Composite):
    error: Error | None = None


@_composite(0x23, "received", "IL")
class Received(Composite):
    section_number: int
    section_offset: int


@_composite(0x24, "accepted")
class Accepted(Composite):
    pass


@_composite(0x25, "rejected", "E")
class Rejected(Composite):
    error: Error | None = None


@_composite(0x26, "released")
class Released(Composite):
    pass


@_composite(0x27, "modified", "bbm")
class Modified(Composite):
    delivery_failed: bool = False
    undeliverable_here: bool = False
    message_annotations: dict[object, object] | None = None


@_composite(0x40, "sasl-mechanisms", "Y")
class SaslMechanisms(Composite):
    mechanisms: list[str]


@_composite(0x41, "sasl-init", "yxs")
class SaslInit(Composite):
    mechanism: str
    initial_response: bytes | None = None
    hostname: str | None = None


@_composite(0x42, "sasl-challenge", "x")
class SaslChallenge(Composite):
    challenge: bytes


@_composite(0x43, "sasl-response", "x")
class SaslResponse(Composite):
    response: bytes


@_composite(0x44, "sasl-outcome", "B")
class SaslOutcome(Composite):
    outcome: int


@_composite(0x70, "header", "bBIbI")
class Header(Composite):
    durable: bool = False
    priority: int | None = None
    ttl: int | None = None
    first_acquirer: bool = False
    delivery_count: int = 0


@_composite(0x73, "properties", "*xsss*yyttsIs")
class Properties(Composite):
    message_id: object = None
    user_id: bytes | None = None
    to: str | None = None
    subject: str | None = None
    reply_to: str | None = None
    correlation_id: object = None
    content_type: str | None = None
    content_encoding: str | None = None
    absolute_expiry_time: int | None = None
    creation_time: int | None = None
    group_id: str | None = None
    group_sequence: int | None = None
    reply_to_group_id: str | None = None
