"""Versioned JSON files. Each names its format, so that the wrong file is refused by name."""

import json
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from mqops.support.errors import UnsupportedFormatError, ValidationError

_Content = TypeVar("_Content")


@dataclass(frozen=True)
class FileFormat:
    """Encodes and decodes one kind of file. It writes `version`, and reads up to that."""

    name: str
    version: int

    def encode(self, content: msgspec.Struct, indent: int | None = None) -> bytes:
        document = {"format": self.name, "version": self.version, **msgspec.to_builtins(content)}
        return json.dumps(document, indent=indent).encode() + b"\n"

    def decode(self, text: str, shape: type[_Content], source: str) -> _Content:
        try:
            document = json.loads(text)
        except (ValueError, RecursionError):
            if f'"{self.name}"' in text[:200]:
                raise self.damaged(source, "it is cut short, or is no longer JSON") from None
            document = None
        if not isinstance(document, dict) or document.get("format") != self.name:
            raise UnsupportedFormatError(
                f"{source} is not an {self.name} file", suggestion="Check the path."
            )
        version = document.get("version")
        if not isinstance(version, int):
            raise self.damaged(source, "its version is not a whole number")
        if not 1 <= version <= self.version:
            raise UnsupportedFormatError(
                f"{source} is an {self.name} file of version {version!r}, "
                f"and this program reads up to version {self.version}",
                suggestion="Upgrade mqops.",
            )
        try:
            return msgspec.convert(document, shape)
        except (msgspec.ValidationError, UnicodeError) as error:
            raise self.damaged(source, str(error)) from None

    def damaged(self, source: str, cause: str) -> ValidationError:
        return ValidationError(
            f"{source} is a damaged {self.name} file",
            cause=cause,
            suggestion="Get a whole copy, or make it again.",
        )
