"""Our locks beside those of an earlier release, which calls `flock` on the same file."""

import fcntl

import pytest

from mqops.support.errors import LocalIOError
from mqops.support.files import lock_path, locked


def test_a_plain_flock_and_ours_exclude_each_other(tmp_path):
    path = tmp_path / "audit.log"
    with locked(path), lock_path(path).open() as other, pytest.raises(BlockingIOError):
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
    assert lock_path(path).stat().st_mode & 0o777 == 0o600
    with lock_path(path).open() as other:
        fcntl.flock(other, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with pytest.raises(LocalIOError, match="another command has held"), locked(path, 0.02):
            pass


def test_a_lock_is_not_reentrant_and_ends_with_a_failed_block(tmp_path):
    path = tmp_path / "state"
    with pytest.raises(LocalIOError, match="has held"), locked(path), locked(path, 0):
        pass
    with locked(path, 0):
        pass


def test_a_lock_file_that_is_a_link_is_refused(tmp_path):
    lock_path(tmp_path / "state").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(LocalIOError, match="cannot lock"), locked(tmp_path / "state"):
        pass
    assert not (tmp_path / "elsewhere").exists()
