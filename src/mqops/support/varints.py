"""Writes unsigned numbers as Protobuf and Kafka do: seven bits a byte, the lowest first."""


def encode_varint(value: int) -> bytes:
    digits = bytearray()
    while value >= 0x80:
        digits.append(value & 0x7F | 0x80)
        value >>= 7
    digits.append(value)
    return bytes(digits)
