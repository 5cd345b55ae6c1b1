import pytest

from mqops.brokers.model import Count
from mqops.support import documents, times
from mqops.support.addresses import parse_address, resolve
from mqops.support.errors import LocalIOError, UsageError
from mqops.support.files import atomic_writer, decode_text, read_bytes
from mqops.support.redaction import redact, register_secret


@pytest.mark.parametrize(
    ("text", "seconds"), [("500ms", 0.5), ("1h30m", 5400), ("2D", 172800), ("1.5s", 1.5), ("0", 0)]
)
def test_durations(text, seconds):
    assert times.parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "5", "-1s", "1x", "s", "9" * 400 + "s", "99999w"])
def test_what_is_no_duration(text):
    with pytest.raises(UsageError):
        times.parse_duration(text)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-31T14:30:00Z",
        "2026-01-31 15:30:00+01:00",
        "2026-01-31t14:30z",
        "2026-01-31 14:30 UTC",
    ],
)
def test_spellings_of_one_instant(text):
    assert times.format_instant(times.parse_instant(text)) == "2026-01-31T14:30:00Z"


@pytest.mark.parametrize("text", ["2026-01-31", "2026-01-31 00:00"])
def test_a_time_without_a_zone_is_utc_only_where_that_is_asked_for(text):
    assert times.parse_instant(text, assume_utc=True) == times.parse_instant("2026-01-31T00:00Z")
    with pytest.raises(UsageError, match="names no zone"):
        times.parse_instant(text)


def test_an_age_is_cut_to_whole_seconds(monkeypatch):
    monkeypatch.setattr(times, "now", lambda: times.parse_instant("2026-01-31T14:30:00.9Z"))
    assert times.format_instant(times.ago("1h30m")) == "2026-01-31T13:00:00Z"


@pytest.mark.parametrize(
    ("parts", "total"),
    [
        ([], Count(0)),
        ([Count(1), Count(2)], Count(3)),
        ([Count(1), Count(2, "upper-bound")], Count(3, "upper-bound")),
        ([Count(10), Count.unknown()], Count(10, "lower-bound")),
        ([Count(1, "upper-bound"), Count.unknown()], Count(1, "unknown")),
        ([Count.unknown()], Count.unknown()),
    ],
)
def test_a_total_is_no_surer_than_its_parts(parts, total):
    assert Count.total(parts) == total


def test_spellings_of_one_listener_resolve_alike():
    spellings = ["localhost:9092", "127.0.0.2", "nats://u:p@[::1]:9092/x", "LOCALHOST"]
    assert all("127.0.0.1:9092" in resolve(parse_address(text, 9092)) for text in spellings)
    with pytest.raises(UsageError) as caught:
        parse_address("user:hunter22@host:port", 1)
    assert "hunter22" not in caught.value.message


def test_redaction():
    register_secret("known-s3cret")
    text = 'amqp://u:p@ss@h/ said known-s3cret; {"token": "abc"} password=x Bearer ' + "t" * 20
    assert redact(text) == (
        'amqp://[REDACTED]@h/ said [REDACTED]; {"token": [REDACTED]} password=[REDACTED] '
        "Bearer [REDACTED]"
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_text_as_editors_save_it(encoding):
    assert decode_text("a: é\r\nb: 2\r".encode(encoding), "file") == "a: é\nb: 2\n"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: 1\nb: 2\na: 3", "line 3: the key 'a' appears twice"),
        ("a:\n\tpassword: hunter22", "line 2"),
        pytest.param("[" * 100, "levels deep", id="deep"),
        pytest.param("[" * 100_000, "nest", id="deep enough to overflow the stack"),
        ("a: &a [*a]", "expands to over"),
        ("a: !!python/name:os.system x", "unknown tag"),
    ],
)
def test_yaml_that_is_refused(text, words):
    with pytest.raises(LocalIOError) as caught:
        documents.parse(text, "file")
    assert words in str(caught.value)
    assert "hunter22" not in str(caught.value)


def test_a_write_that_fails_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "state"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_writer(path) as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")


def test_private_state_is_read_neither_when_loose_nor_through_a_link(tmp_path):
    path, link = tmp_path / "state", tmp_path / "link"
    path.touch(0o600)
    link.symlink_to(path)
    with pytest.raises(LocalIOError):
        read_bytes(link, private=True)
    path.chmod(0o640)
    with pytest.raises(LocalIOError, match="open to other users"):
        read_bytes(path, private=True)
