"""The few calls that differ between Unix and Windows."""

import os
import socket
import sys
from typing import Any

NO_FOLLOW: int = getattr(os, "O_NOFOLLOW", 0)
BINARY: int = getattr(os, "O_BINARY", 0)
# On Windows, a signal from another process ends its receiver at once.
SIGNALS_ARE_CAUGHT = sys.platform != "win32"

if sys.platform == "win32":
    import subprocess

    DETACHED: dict[str, Any] = {
        "creationflags": subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
    }

    def sync_directory(path: os.PathLike[str]) -> None:
        """Windows cannot open a directory; NTFS journals the rename."""

    def is_private(status: os.stat_result) -> bool:
        return True  # the profile folder's access list does this job

    def user_name() -> str:
        return os.getlogin()

else:
    import pwd

    DETACHED: dict[str, Any] = {"start_new_session": True}

    def sync_directory(path: os.PathLike[str]) -> None:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)

    def is_private(status: os.stat_result) -> bool:
        return status.st_uid == os.geteuid() and not status.st_mode & 0o077

    def user_name() -> str:
        try:
            return pwd.getpwuid(os.getuid()).pw_name
        except KeyError:
            return f"uid-{os.getuid()}"


def identity() -> str:
    """`user@host`, from the system and never from a variable."""
    return f"{user_name()}@{socket.gethostname()}"
