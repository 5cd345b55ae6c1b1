"""Reads the values of a Kafka `client.properties`, with their quotes and placeholders.

A value is taken out as it is used, so what is left at the end is what was not honoured. The
libraries load only where they are used, as they are slow to import.
"""

import json
import logging
import os
import re
from pathlib import Path

from mqops.support.errors import ValidationError
from mqops.support.files import with_unix_line_ends

_KEY = re.compile(r"[a-z_][a-z0-9_]*(\.[\w-]+)+|acks|debug|partitioner|retries")
_QUOTED = re.compile(r"""["'\u201c\u2018](.*)["'\u201d\u2019];?""", re.DOTALL)
_TRAILING_COMMENT = re.compile(r"\s+#.*")
_JAAS_OPTION = re.compile(
    r"""\b(\w+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s;]+))"""
)
# Event Hubs' user really is `$ConnectionString`.
_PLACEHOLDER = re.compile(r"\$\{[^}]+\}|\{\{.+?\}\}|^<[\w .-]+>$|^\$[A-Z]+_[A-Z0-9_]+$")
_VARIABLE = re.compile(r"\$\{env:(\w+)\}|\$\{([A-Z_][A-Z0-9_]*)(?::-?([^}]*))?\}|\$(\w+)")
# A file from someone else must not have these sent to its brokers.
_OWN_VARIABLES = ("MQGOV_", "VAULT_")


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


class ClientProperties:
    """The entries of one file. `unused` holds those that have not been taken yet."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.warnings: list[str] = []
        parsed = parse_properties(text, str(path))
        entries = {key.strip().lower(): value.strip() for key, value in parsed.items()}
        # A stray line may be a piece of a password, and ignored keys are printed.
        stray_lines = [key for key in entries if key and not _KEY.fullmatch(key)]
        if {"username", "password"} & set(stray_lines):
            raise ValidationError(
                f"{path}: a line of sasl.jaas.config stands alone",
                suggestion="End each line before it with a backslash, and no space after that.",
            )
        self.unused = {key: value for key, value in entries.items() if _KEY.fullmatch(key)}
        if stray_lines:
            self.warnings.append(f"Lines that hold no dotted key were ignored: {len(stray_lines)}.")

    def peek(self, key: str) -> str:
        """A value that is no secret, without the quotes or the comment that Java would keep."""
        value = self.unused.get(key, "")
        if not _QUOTED.fullmatch(value):
            value = _TRAILING_COMMENT.sub("", value)
        quoted = _QUOTED.fullmatch(value)
        return self._fill_placeholders(key, quoted[1].strip() if quoted else value)

    def take(self, *keys: str) -> str:
        """Takes the first of these keys that has a value. The others stay, as not honoured."""
        key = self._first(keys)
        value = self.peek(key)
        self.unused.pop(key, None)
        return value

    def take_secret(self, *keys: str) -> str:
        key = self._first(keys)
        value = self.unused.pop(key, "")
        quoted = _QUOTED.fullmatch(value)
        if quoted and _PLACEHOLDER.fullmatch(quoted[1]):
            value = quoted[1]
        elif quoted:
            self.warnings.append(f"The quotes around {key} are part of it, as they are for Kafka.")
        return self._fill_placeholders(key, value)

    def take_login(self, *keys: str) -> tuple[str, str]:
        """Takes a `user:password`. Quotes around it are dropped: no user's name starts with one."""
        key = self._first(keys)
        value = self.unused.pop(key, "")
        quoted = _QUOTED.fullmatch(value)
        login = self._fill_placeholders(key, quoted[1] if quoted else value)
        user, _, password = login.partition(":")
        return user, password

    def take_jaas_options(self, *wanted: str) -> dict[str, str]:
        key = "sasl.jaas.config"
        text = self.unused.pop(key, "")
        whole = _PLACEHOLDER.fullmatch(text)
        filled = self._fill_placeholders(key, text) if whole else text
        options = {}
        for name, double, single, bare in _JAAS_OPTION.findall(filled):
            if bare.startswith(("\u201c", "\u2018")):
                raise ValidationError(
                    f"{self.path}: {key} holds curly quotes", suggestion='Retype them as ".'
                )
            options[name.lower()] = re.sub(r"\\(.)", r"\1", double or single) or bare
        if options.keys() - wanted:
            self.warnings.append(f"Of {key}, only {' and '.join(wanted)} are used.")
        return {
            name: value if whole else self._fill_placeholders(key, value)
            for name, value in options.items()
            if name in wanted
        }

    def _first(self, keys: tuple[str, ...]) -> str:
        return next((key for key in keys if self.unused.get(key)), keys[0])

    def _fill_placeholders(self, key: str, value: str) -> str:
        return _PLACEHOLDER.sub(lambda found: self._placeholder_value(key, found), value)

    def _placeholder_value(self, key: str, placeholder: re.Match[str]) -> str:
        variable = _VARIABLE.fullmatch(placeholder[0])
        name = variable and (variable[1] or variable[2] or variable[4])
        if not (variable and name) or name.startswith(_OWN_VARIABLES):
            # Within a longer value, it may just be a piece of a password.
            shown = f" {placeholder[0][:100]}" if placeholder[0] == placeholder.string else ""
            raise ValidationError(
                f"{self.path}: {key} holds a placeholder{shown}, not a value",
                suggestion="Fill it in, or remove the line and give it with: mqgov ctx set",
            )
        if value := os.environ.get(name):
            if (notice := f"{key} was filled in from the variable {name}.") not in self.warnings:
                self.warnings.append(notice)
            return value
        if variable[3] is None:
            raise ValidationError(
                f"{self.path}: {key} holds a placeholder for the variable {name}, which is not set",
                suggestion="Set it for this command, or write the value in its place.",
            )
        return variable[3]
