"""Appends to the audit log.

A record is synced before the head moves, so after a crash the head is behind the log and never
ahead. A new record follows the head, not the file's last line: a cut tail stays visible for good.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

from mqops.governance.audit import chain
from mqops.governance.audit.chain import ChainLink
from mqops.governance.audit.log_files import LogFiles, last_line, lines_of
from mqops.support import files, system, times
from mqops.support.errors import LocalIOError

DEFAULT_MAX_BYTES = 100 * 1024 * 1024
BREAK_EVENT = "audit.break"


def is_torn(line: bytes) -> bool:
    """Whether this is the start of a record whose writer died in the middle of it."""
    if line.endswith(b"\n") or not line or not line.startswith(b'{"v":'[: len(line)]):
        return False
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return True
    return False


class AuditLog:
    """The writer of one log, which rotates it at `max_bytes`."""

    def __init__(self, path: Path, max_bytes: int = 0) -> None:
        self._files = LogFiles(path)
        # A folder of its own, so that an append need not list the rotated files.
        self._spool = self._files.beside("spool")
        self._max_bytes = max_bytes if max_bytes > 0 else DEFAULT_MAX_BYTES

    def append(self, event: Mapping[str, object]) -> None:
        """Adds an event to the chain. It is on disk when this returns; LocalIOError if not."""
        path = self._files.active
        with files.locked(path), files.io_errors(f"write the audit log {path}"):
            key, link = self._resume()
            if not os.path.lexists(self._files.marker):
                os.close(files.open_private(self._files.marker, os.O_WRONLY | os.O_CREAT))
            for spooled in sorted(self._spool.glob("*.json")):
                if (late := chain.unseal(key, spooled.read_bytes())) and "spooled" in late:
                    link = self._write(key, link, {**late["spooled"], "late": True})
                spooled.unlink()
            self._write(key, link, event)

    def spool(self, event: Mapping[str, object]) -> None:
        """Tries to keep an event that `append` could not take, for the next append to add."""
        with contextlib.suppress(LocalIOError):
            if key := self._files.key():
                files.make_private_directory(self._spool)
                name = self._spool / f"{os.urandom(6).hex()}.json"
                files.write_bytes(name, chain.seal(key, {"spooled": event}))

    def _resume(self) -> tuple[bytes, ChainLink]:
        """The key, and the link that the next record follows."""
        key = self._files.key()
        newest = self._repair_tail()
        if key is None:
            return self._begin(lost_key=chain.looks_sealed(newest) or self._files.marker.exists())
        head = self._files.head(key)
        record = chain.unseal(key, newest)
        logged = ChainLink(record["seq"], record["mac"]) if record and "seq" in record else None
        if head is None:
            return key, self._record_break(key, logged or ChainLink(0, ""), "head")
        if logged and logged.seq > head.seq:
            self._move_head(key, logged)
            return key, logged
        return key, head

    def _begin(self, *, lost_key: bool) -> tuple[bytes, ChainLink]:
        """Starts a chain with a new key, after whatever plain lines the log has."""
        plain_lines = hashlib.sha256()
        for path in self._files.all():
            with path.open("rb") as stream:
                for line in lines_of(stream):
                    plain_lines.update(line.strip())
        key, link = os.urandom(32).hex().encode(), ChainLink(0, plain_lines.hexdigest())
        # The head goes first: a key without a head would look like tampering.
        files.write_bytes(self._files.beside("head"), chain.seal_head(key, link))
        files.write_bytes(self._files.beside("key"), key + b"\n")
        return key, self._record_break(key, link, "key") if lost_key else link

    def _record_break(self, key: bytes, link: ChainLink, lost: str) -> ChainLink:
        event = {"eventType": BREAK_EVENT, "operator": system.identity(), "status": "failed"}
        return self._write(key, link, {**event, "diff": f"the log's {lost} was missing or forged"})

    def _repair_tail(self) -> bytes:
        """Leaves the active file ending in a whole line, and returns that line."""
        descriptor = files.open_private(self._files.active, os.O_RDWR | os.O_CREAT | os.O_APPEND)
        try:
            line = last_line(descriptor)
            if is_torn(line):
                os.ftruncate(descriptor, os.fstat(descriptor).st_size - len(line))
                line = last_line(descriptor)
            elif line and not line.endswith(b"\n"):
                os.write(descriptor, b"\n")
            return line.rstrip()
        finally:
            os.close(descriptor)

    def _write(self, key: bytes, link: ChainLink, event: Mapping[str, object]) -> ChainLink:
        path, now = self._files.active, times.now()
        if path.stat().st_size >= self._max_bytes:
            path.rename(self._files.next_rotated(now))
        opening = {"v": chain.VERSION, "seq": link.seq + 1, "timestamp": times.format_instant(now)}
        line = chain.seal(key, {**opening, **event, "prev": link.mac})
        descriptor = files.open_private(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        try:
            _append_whole(descriptor, line + b"\n", path.parent)
        finally:
            os.close(descriptor)
        link = ChainLink(link.seq + 1, chain.mac_of(line))
        # The record is safe, and the next append catches the head up.
        with contextlib.suppress(OSError):
            self._move_head(key, link)
        return link

    def _move_head(self, key: bytes, link: ChainLink) -> None:
        descriptor = files.open_private(self._files.beside("head"), os.O_WRONLY | os.O_CREAT)
        try:
            os.ftruncate(descriptor, os.write(descriptor, chain.seal_head(key, link)))
        finally:
            os.close(descriptor)


def _append_whole(descriptor: int, data: bytes, directory: Path) -> None:
    size = os.fstat(descriptor).st_size
    try:
        while data:
            data = data[os.write(descriptor, data) :]
        os.fsync(descriptor)
        if size == 0:
            system.sync_directory(directory)
    except OSError:
        os.ftruncate(descriptor, size)
        raise
