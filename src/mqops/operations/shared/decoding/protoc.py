"""Compiles a Protobuf schema with the protoc that grpcio-tools holds.

It runs in a process of its own, because it writes its errors to stderr and may abort. It sees a
new folder, in which every file has a name of ours, and its own well-known types. So an import is
never looked for on the disk, and no name from a registry becomes a path.
"""

import functools
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from importlib import resources
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool

from mqops.operations.shared.decoding.proto_source import for_protoc
from mqops.support import files
from mqops.support.errors import ValidationError

MAIN = "0.proto"
_TIMEOUT = 60.0
_WELL_KNOWN = {
    f"google/protobuf/{file.name}"
    for file in resources.files("grpc_tools").joinpath("_proto/google/protobuf").iterdir()
}
# Confluent's registry supplies these two sets without a reference.
_GOOGLE_TYPES = {
    f"google/type/{file.name}": file
    for file in resources.files("google.type").iterdir()
    if file.name.endswith(".proto")
}
_CONFLUENT_TYPES = {
    "confluent/type/decimal.proto": "message Decimal "
    "{ bytes value = 1; uint32 precision = 2; int32 scale = 3; }",
    "confluent/type/variant.proto": "message Variant { bytes metadata = 1; bytes value = 2; }",
}


def compile_schema(text: str, imports: Mapping[str, str]) -> DescriptorPool:
    """The types of the schema, whose own file is `MAIN`, and of all that it imports."""
    pool = _compile_once(text, tuple(imports.items()))
    if isinstance(pool, str):
        raise ValidationError("the record's Protobuf schema cannot be read", cause=pool)
    return pool


@functools.lru_cache(maxsize=64)
def _compile_once(text: str, imports: tuple[tuple[str, str], ...]) -> DescriptorPool | str:
    """Runs protoc. A failure is returned as its text, so that it is cached too."""
    sources = _ProtoSources(text, dict(imports))
    with files.io_errors("compile a Protobuf schema"), tempfile.TemporaryDirectory() as folder:
        sources.write(Path(folder))
        command = [sys.executable, "-P", "-m", "grpc_tools.protoc", "-I.", "--include_imports"]
        try:
            done = subprocess.run(
                [*command, "--descriptor_set_out=compiled", MAIN],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_TIMEOUT,
            )
        except subprocess.TimeoutExpired:
            return f"protoc did not end within {_TIMEOUT:g} seconds"
        if done.returncode != 0:
            return sources.first_error(done.stderr.decode(errors="replace"))
        compiled = FileDescriptorSet.FromString(Path(folder, "compiled").read_bytes())
    pool = DescriptorPool()
    try:
        for file in compiled.file:
            pool.AddSerializedFile(file.SerializeToString())
    except (TypeError, ValueError) as error:
        return str(error)
    return pool


class _ProtoSources:
    """The schema and what it imports, as numbered files."""

    def __init__(self, text: str, registered: Mapping[str, str]) -> None:
        self._registered = registered
        self._texts = [text]
        self._names = ["the schema"]
        self._missing: list[str] = []

    def write(self, folder: Path) -> None:
        # The list grows as imports are met.
        for number, text in enumerate(self._texts):
            edited = for_protoc(text, self._file_for)
            (folder / f"{number}.proto").write_bytes(edited.encode(errors="replace"))

    def first_error(self, output: str) -> str:
        errors = (line for line in output.splitlines() if re.match(r"\d+\.proto:(?!.*warn)", line))
        error = re.sub(
            r"^(\d+)\.proto(?::(\d+):\d+)?",
            lambda at: self._names[int(at[1])] + (f", line {at[2]}" if at[2] else ""),
            next(errors, "protoc failed"),
        )
        lacking = f" The registry lacks {', '.join(self._missing)}." if self._missing else ""
        return (error + lacking)[:500]

    def _file_for(self, name: str) -> str | None:
        if name in _WELL_KNOWN:
            return name
        text = self._registered.get(name) or _built_in_import(name)
        if text is None:
            self._missing.append(name)
            return None
        if text not in self._texts:
            self._texts.append(text)
            self._names.append(name)
        return f"{self._texts.index(text)}.proto"


def _built_in_import(name: str) -> str | None:
    """The text of an import that Confluent's registry supplies without a reference."""
    if name in _CONFLUENT_TYPES:
        return f'syntax = "proto3"; package confluent.type; {_CONFLUENT_TYPES[name]}'
    file = _GOOGLE_TYPES.get(name)
    return file.read_text("utf-8") if file else None
