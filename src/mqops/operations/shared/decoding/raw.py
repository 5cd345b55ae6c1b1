"""Shows a string field that is not UTF-8 as marked bytes."""

BYTES = "@bytes"


def text_or_bytes(data: bytes) -> object:
    """A string field's text; if it is not UTF-8, its bytes, marked as such."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {BYTES: data}
