"""Parses `.proto` text into a descriptor, as far as decoding needs: no protoc is at hand.

Options, services and extensions are skipped, and type names are left for the pool to resolve.
"""

import re

from google.protobuf import descriptor_pb2 as pb

from mqops.support.errors import ValidationError

_TOKEN = re.compile(
    r"""(?P<blank>\s+|//[^\n]*|/\*.*?(?:\*/|\Z))"""
    r"""|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?|\w+|.""",
    re.DOTALL,
)
_Field = pb.FieldDescriptorProto
_SCALARS = {
    name.removeprefix("TYPE_").lower(): number
    for name, number in _Field.Type.items()
    if name not in ("TYPE_GROUP", "TYPE_MESSAGE", "TYPE_ENUM")
}
_CLOSERS = {"{": "}", "[": "]", "(": ")"}


def parse(name: str, text: str) -> pb.FileDescriptorProto:
    return _Parser(name, text).file()


class _Parser:
    def __init__(self, name: str, text: str) -> None:
        self._text = text.removeprefix("\ufeff")
        self._tokens = [each for each in _TOKEN.finditer(self._text) if not each["blank"]]
        self._at = 0
        self._file = pb.FileDescriptorProto(name=name)
        self._delimited_by_default = False

    def _peek(self, ahead: int = 0) -> str:
        at = self._at + ahead
        return self._tokens[at][0] if at < len(self._tokens) else ""

    def _error(self, wanted: str) -> ValidationError:
        place = self._tokens[self._at].start() if self._peek() else len(self._text)
        line = self._text.count("\n", 0, place) + 1
        return ValidationError(
            f"the Protobuf schema {self._file.name} cannot be read",
            cause=f"expected {wanted} on line {line}",
        )

    def _next(self) -> str:
        if not self._peek():
            raise self._error("more")
        self._at += 1
        return self._tokens[self._at - 1][0]

    def _accept(self, token: str) -> bool:
        found = self._peek() == token
        self._at += found
        return found

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise self._error(repr(token))

    def _word(self) -> str:
        if not self._peek().isidentifier():
            raise self._error("a name")
        return self._next()

    def _dotted(self) -> str:
        name = ("." if self._accept(".") else "") + self._word()
        while self._accept("."):
            name += "." + self._word()
        return name

    def _string(self) -> str:
        if not self._peek().startswith(("'", '"')):
            raise self._error("a string")
        pieces = []
        while self._peek().startswith(("'", '"')):
            pieces.append(self._next()[1:-1])
        return "".join(pieces)

    def _number(self) -> int:
        sign = -1 if self._accept("-") else 1
        digits = self._peek()
        try:
            number = sign * int(digits, 8 if re.fullmatch(r"0[0-7]+", digits) else 0)
        except ValueError:
            raise self._error("a number") from None
        if not -(2**31) <= number < 2**31:
            raise self._error("a number of 32 bits")
        self._at += 1
        return number

    def _skip_to(self, last: str) -> str:
        """Passes over nested brackets, and returns the text of what it skipped."""
        start, closers = self._at, [last]
        while closers:
            token = self._next()
            if token == closers[-1]:
                closers.pop()
            elif token in _CLOSERS:
                closers.append(_CLOSERS[token])
        return "".join(each[0] for each in self._tokens[start : self._at])

    def _skip_block(self) -> None:
        self._dotted()
        self._expect("{")
        self._skip_to("}")

    def file(self) -> pb.FileDescriptorProto:
        file = self._file
        while self._peek():
            if self._accept("syntax"):
                self._expect("=")
                file.syntax = self._string()
            elif self._accept("edition"):
                self._expect("=")
                # Later editions have changed only what generated code looks like.
                self._string()
                file.syntax, file.edition = "editions", pb.EDITION_2023
            elif self._accept("package"):
                file.package = self._dotted()
            elif self._accept("import"):
                self._at += self._peek() in ("public", "weak", "option")
                file.dependency.append(self._string())
            elif self._accept("option"):
                self._delimited_by_default |= _says_delimited(self._skip_to(";"))
            elif self._accept("service"):
                self._skip_block()
            elif not (self._declaration(file) or self._accept(";")):
                raise self._error("a declaration")
        return file

    def _declaration(self, parent: pb.FileDescriptorProto | pb.DescriptorProto) -> bool:
        if self._peek() in ("export", "local") and self._peek(3) == "{":
            self._at += 1
        if self._accept("message"):
            siblings = (
                parent.nested_type
                if isinstance(parent, pb.DescriptorProto)
                else parent.message_type
            )
            self._message(siblings.add(name=self._word()))
        elif self._accept("enum"):
            self._enum(parent.enum_type.add(name=self._word()))
        elif self._accept("extend"):
            self._skip_block()
        else:
            return False
        return True

    def _enum(self, enum: pb.EnumDescriptorProto) -> None:
        self._expect("{")
        while not self._accept("}"):
            if self._peek() in ("option", "reserved", ";") and self._peek(1) != "=":
                self._skip_to(";")
                continue
            name = self._word()
            self._expect("=")
            enum.value.add(name=name, number=self._number())
            self._skip_to(";")
        if len({value.number for value in enum.value}) < len(enum.value):
            enum.options.allow_alias = True
        if self._file.syntax == "editions" and enum.value and enum.value[0].number:
            enum.options.features.enum_type = pb.FeatureSet.CLOSED

    def _message(self, message: pb.DescriptorProto) -> None:
        self._expect("{")
        entries = []
        while not self._accept("}"):
            if self._peek() in ("option", "reserved", "extensions", ";"):
                if "map_entry=true" in self._skip_to(";"):
                    message.options.map_entry = True
            elif self._accept("oneof"):
                self._oneof(message)
            elif (self._peek(), self._peek(1)) == ("map", "<"):
                entries.append(self._map(message))
            elif not self._declaration(message):
                self._field(message)
        # Made-up types come last, so that a record's path counts only the declared ones.
        message.nested_type.extend(entries)
        for field in message.field:
            if field.proto3_optional:
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"_optional_{field.number}")

    def _oneof(self, message: pb.DescriptorProto) -> None:
        index = len(message.oneof_decl)
        message.oneof_decl.add(name=self._word())
        self._expect("{")
        while not self._accept("}"):
            if self._peek() in ("option", ";"):
                self._skip_to(";")
            else:
                self._field(message).oneof_index = index

    def _map(self, message: pb.DescriptorProto) -> pb.DescriptorProto:
        self._at += 2
        entry = pb.DescriptorProto(options=pb.MessageOptions(map_entry=True))
        for number, (name, closer) in enumerate([("key", ","), ("value", ">")], 1):
            part = entry.field.add(name=name, number=number, label=_Field.LABEL_OPTIONAL)
            _set_type(part, self._dotted())
            self._expect(closer)
        field = message.field.add(label=_Field.LABEL_REPEATED, type=_Field.TYPE_MESSAGE)
        self._name_and_number(field)
        self._expect(";")
        words = field.name.split("_")
        entry.name = "".join(word[:1].upper() + word[1:] for word in words) + "Entry"
        field.type_name = entry.name
        return entry

    def _field(self, message: pb.DescriptorProto) -> pb.FieldDescriptorProto:
        # A required field is read as optional, so that a record that lacks it can be seen.
        label = self._next() if self._peek() in ("repeated", "optional", "required") else ""
        field = message.field.add(
            label=_Field.LABEL_REPEATED if label == "repeated" else _Field.LABEL_OPTIONAL
        )
        if label == "optional" and self._file.syntax == "proto3":
            field.proto3_optional = True
        kind = self._dotted()
        options = self._name_and_number(field)
        if kind == "group" and self._peek() == "{":
            field.type, field.type_name = _Field.TYPE_GROUP, field.name
            field.name = field.json_name = field.name.lower()
            self._message(message.nested_type.add(name=field.type_name))
            return field
        _set_type(field, kind)
        inherits = self._delimited_by_default and "message_encoding" not in options
        if field.type_name and (inherits or _says_delimited(options)):
            field.options.features.message_encoding = pb.FeatureSet.DELIMITED
        self._expect(";")
        return field

    def _name_and_number(self, field: pb.FieldDescriptorProto) -> str:
        """Returns the text of the field's options."""
        field.name = field.json_name = self._word()
        self._expect("=")
        field.number = self._number()
        return self._skip_to("]") if self._accept("[") else ""


def _set_type(field: pb.FieldDescriptorProto, kind: str) -> None:
    if kind in _SCALARS:
        field.type = _SCALARS[kind]
    else:
        field.type_name = kind


def _says_delimited(options: str) -> bool:
    return re.search(r"message_encoding[=:]DELIMITED", options) is not None
