import functools
import hashlib
import http.server
import io
import tarfile
import threading

import pytest

from mqops.embedded import binary
from mqops.support.errors import UnreachableError, UsageError, ValidationError


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture(autouse=True)
def bare_machine(home, tmp_path, monkeypatch):
    monkeypatch.delenv("MQOPS_NATS_SERVER")
    monkeypatch.setenv("MQOPS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("MQGOV_DOWNLOAD_MIRROR", "http://127.0.0.1:1")


class Releases(http.server.SimpleHTTPRequestHandler):
    """Like the makers' site, it answers with a redirect to where the file really is."""

    def do_GET(self):
        if self.path.startswith("/download/"):
            self.send_response(302)
            self.send_header("Location", "/" + self.path.rpartition("/")[2] + "?signed=1")
            self.end_headers()
        else:
            super().do_GET()

    def log_message(self, *_):
        pass


@pytest.fixture
def release(tmp_path, monkeypatch):
    folder, name = tmp_path / "release", binary.archive_name()
    folder.mkdir()
    with tarfile.open(folder / name, "w:gz") as archive:
        member = tarfile.TarInfo(f"{name.removesuffix('.tar.gz')}/nats-server")
        member.size = len(b"the program")
        archive.addfile(member, io.BytesIO(b"the program"))
    digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    (folder / "SHA256SUMS").write_text(f"{'0' * 64}  other.zip\n{digest}  {name}\n")
    handler = functools.partial(Releases, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        monkeypatch.delenv("MQGOV_DOWNLOAD_MIRROR")
        url = f"http://127.0.0.1:{server.server_port}/download"
        monkeypatch.setenv("MQGOV_CLI_DOWNLOAD_MIRROR", url)
        yield folder / name
        server.shutdown()


def test_the_variable_wins_then_the_path(tmp_path, monkeypatch):
    on_path = script(tmp_path / "bin" / "nats-server", "echo nats-server: v2.10.1")
    assert binary.find_nats_server(print) == on_path
    chosen = script(tmp_path / "chosen", "echo nats-server: v2.9.25")
    monkeypatch.setenv("MQOPS_NATS_SERVER", str(chosen))
    with pytest.raises(UsageError, match=r"2\.10 or newer"):
        binary.find_nats_server(print)
    script(chosen, "echo nats-server: v2.12.0")
    assert binary.find_nats_server(print) == chosen


def test_go_builds_the_pinned_version_once(tmp_path):
    script(tmp_path / "bin" / "go", 'echo "$@" > "$GOBIN/nats-server"')
    notices = []
    found = [binary.find_nats_server(notices.append) for _ in range(2)]
    assert found[0].read_text().strip().endswith(f"nats-server/v2@v{binary.PINNED_VERSION}")
    assert (found[1], len(notices)) == (found[0], 1)


def test_a_release_is_downloaded_when_the_rest_is_too_old_or_fails(tmp_path, release):
    script(tmp_path / "bin" / "nats-server", "echo nats-server: v2.9.10")
    script(tmp_path / "bin" / "go", "echo 'go is too old' >&2; exit 1")
    notices = []
    found = binary.find_nats_server(notices.append)
    assert (found.read_bytes(), found.stat().st_mode & 0o100) == (b"the program", 0o100)
    assert any("go is too old" in notice for notice in notices)


def test_a_download_that_does_not_match_its_checksum_is_discarded(tmp_path, release):
    release.write_bytes(release.read_bytes() + b"\0")
    with pytest.raises(ValidationError, match="SHA-256"):
        binary.find_nats_server(print)
    assert not list((tmp_path / "cache").rglob("nats-server"))


def test_a_missing_release_says_how_to_bring_your_own(release):
    release.unlink()
    with pytest.raises(UnreachableError) as caught:
        binary.find_nats_server(print)
    assert "MQOPS_NATS_SERVER" in caught.value.suggestion
