"""Reads Java `.properties` files. The libraries load only here, as they are slow to import."""

import json
import logging

from mqops.support.errors import ValidationError
from mqops.support.files import with_unix_line_ends


def decode_properties(data: bytes) -> str:
    """The text of a file that an editor saved as Unicode, or that Java saved as ISO 8859-1."""
    from bs4.dammit import UnicodeDammit

    logging.getLogger("bs4.dammit").disabled = True  # it takes an empty file for damaged text
    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), "latin-1"])
    return with_unix_line_ends(decoded.unicode_markup or "")


def parse_properties(text: str, source: str) -> dict[str, str]:
    """The entries of a file. As in Java, the last of a repeated key wins."""
    import javaproperties

    entries, line = {}, 1
    try:
        for element in javaproperties.parse(text):
            if isinstance(element, javaproperties.KeyValue):
                element.value.encode()  # refuses half of a surrogate pair
                entries[element.key] = element.value
            line += element.source.count("\n")
    except (javaproperties.InvalidUEscapeError, UnicodeError):
        raise ValidationError(
            f"{source}, line {line}: a \\u escape is not a character",
            suggestion="Write each backslash of a path or password twice.",
        ) from None
    return entries
