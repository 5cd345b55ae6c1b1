"""The parts of the NATS framer that the MQTT and AMQP packages use."""

from mqops.support.nats_protocol import Message, Position, decode_headers, encode_headers

__all__ = ["Message", "Position", "decode_headers", "encode_headers"]
