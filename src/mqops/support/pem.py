"""Reads and lays out PEM that is kept in a setting, where it may have lost its line breaks."""

import base64
import re

_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----([A-Za-z0-9+/=\s]+)-----END \1-----")


def _blocks(text: str) -> list[tuple[str, str]]:
    found = [(label, "".join(body.split())) for label, body in _BLOCK.findall(text)]
    if not found or len(found) != text.count("-----BEGIN "):
        raise ValueError("is not whole PEM")
    for _, body in found:
        try:
            base64.b64decode(body, validate=True)
        except ValueError:
            raise ValueError("is not whole PEM") from None
    return found


def on_one_line(text: str, label_ending: str) -> str:
    """The blocks of one kind, such as `CERTIFICATE`, on one line. No error quotes the text."""
    blocks = [(label, body) for label, body in _blocks(text) if label.endswith(label_ending)]
    if not blocks:
        raise ValueError(f"holds no PEM {label_ending.lower()}")
    return " ".join(f"-----BEGIN {kind}----- {body} -----END {kind}-----" for kind, body in blocks)


def as_file(text: str) -> str:
    """The blocks of `text`, laid out as OpenSSL reads them."""
    lines = []
    for label, body in _blocks(text):
        rows = (body[at : at + 64] for at in range(0, len(body), 64))
        lines += [f"-----BEGIN {label}-----", *rows, f"-----END {label}-----"]
    return "\n".join(lines) + "\n"
