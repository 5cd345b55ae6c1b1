import io
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.queenctl import lines, pushing, values
from mqops.queenctl.manifests import parse_manifest
from mqops.queenctl.transactions import parse_bundle
from mqops.support import times
from mqops.support.errors import MqopsError, UsageError

PID = "c405533f-13fd-4aaf-a4d6-aab768bb7c08"


class Trickle(io.BytesIO):
    def __init__(self, data, size):
        super().__init__(data)
        self._size = size

    def read1(self, _):
        return super().read1(self._size)


@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"]),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.booleans(),
    st.integers(1, 12),
)
def test_lines_do_not_depend_on_encoding_line_ends_or_chunks(encoding, end, closed, size):
    text = end.join(['{"a":"é\u2028😀"}', "", "  2\t"]) + end * closed
    found = list(lines.read_lines(Trickle(text.encode(encoding), size)))
    assert found == [(1, '{"a":"é\u2028😀"}'.encode()), (3, b"2")]


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (b'1\n"caf\xe9"', "line 2: the text is not UTF-8"),
        (b'{\n  "a": 1\n}', "line 1: not valid JSON"),
        (b"1\n2 3", "line 2: not valid JSON"),
        (b"NaN", "line 1: not valid JSON"),
        (b"[" * 100000, "line 1: the JSON is nested too deeply"),
        (b"[" * 3000 + b"1 2" + b"]" * 3000, "line 1: not valid JSON"),
        (b"[" * 2999 + b"{[]:1}" + b"]" * 2999, "line 1: not valid JSON"),
        (b"1\n" + b"x" * (17 << 20), "line 2: longer than the limit"),
        ("1\n2\n".encode("utf-16")[:-1], "damaged"),
        (b'{"k":"a\\nb"}', "line 1: 'a\\nb' holds a control character"),
    ],
    ids=range(10),
)
def test_a_bad_line_is_named(data, complaint):
    request = pushing.PushRequest("q", partition_key="k")
    with pytest.raises(MqopsError) as refusal:
        pushing.count_by_partition(request, lines.read_lines(io.BytesIO(data)))
    assert complaint in str(refusal.value)


@pytest.mark.parametrize(
    "text",
    [
        "2026-01-31T14:30:00Z",
        "2026-01-31t15:30:00+01:00",
        "2026-01-31 14:30:00",
        "1769869800",
        "2026-01-31 14:30 UTC",
    ],
)
def test_spellings_of_one_time(text):
    assert values.seek_time(text) == datetime(2026, 1, 31, 14, 30, tzinfo=UTC)


@pytest.mark.parametrize(
    ("text", "seconds"), [("30s", 30), ("5m ago", 300), ("1.5H", 5400), ("2w", 1209600)]
)
def test_ages(monkeypatch, text, seconds):
    now = datetime(2026, 1, 31, tzinfo=UTC)
    monkeypatch.setattr(times, "now", lambda: now + timedelta(microseconds=7))
    assert values.seek_time(text) == now - timedelta(seconds=seconds)


@pytest.mark.parametrize(
    "text", ["", "5", "20260131", "01/02/2026", "1769869800000", "ago", "-5m", "²"]
)
def test_what_is_not_a_time(text):
    with pytest.raises(UsageError):
        values.seek_time(text)


def test_a_manifest_may_be_json_and_spell_its_keys_freely():
    clean = parse_manifest("name: q\nconfig: {leaseTime: 5}\n---\n---\nnamespace: x", "m")
    other = parse_manifest(
        '[{"Kind":\t"QUEUE", "Name": "q", "config": {"lease_time": 5}}, {}]', "m"
    )
    assert clean == other
    assert (len(clean.entries), len(clean.skipped)) == (1, 1)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("name: a\n---\nkind: Topic", "document 2: unknown kind"),
        ("nmae: a", "unknown key 'nmae'"),
        ("name: 1.10", "name must be text"),
        ("name: a\nconfig: {leaseTime: 60s}", "leaseTime must be a whole number"),
        ("name: a\nconfig: {leaseTime: -1}", "leaseTime must be a whole number"),
        ("name: a\nconfig: {leaseTime: true}", "leaseTime must be a whole number"),
        ("name: a\nconfig: {leaseTime: 1, lease-time: 2}", "appears twice"),
        ("name: a\nconfig: {deadLetterQueue: 0}", "true or false"),
        ("name: a\nconfig: [1]", "config must hold keys"),
        ("kind: cg\nname: g", "needs a queue"),
        ("kind: cg\nname: g\nqueue: q\nseek-to: 31/01/2026", "not a time"),
        ("just text", "has no keys"),
    ],
)
def test_a_bad_manifest(text, complaint):
    with pytest.raises(MqopsError, match=complaint):
        parse_manifest(text, "m")


@pytest.mark.parametrize(
    ("operation", "complaint"),
    [
        ("", "no operations"),
        ('{"type":"kv"}', "unknown operation type 'kv'"),
        ('{"type":"push","items":[]}', "needs items"),
        ('{"type":"push","items":[{"queue":"q"}]}', "item 1: it needs one payload"),
        ('{"type":"push","items":[{"payload":1}]}', "queue is missing"),
        ('{"type":"ack","transactionId":"t","partitionId":"p"}', "not a partition id"),
        (
            f'{{"type":"ack","transactionId":"t","partitionId":"{PID}","status":"done"}}',
            "unknown status",
        ),
        (f'{{"type":"ack","transactionId":"t","partitionId":"{PID}","lease":"l"}}', "unknown key"),
        ("\n\n1,", "line 3: not valid JSON"),
    ],
)
def test_a_bad_bundle(operation, complaint):
    with pytest.raises(MqopsError, match=complaint):
        parse_bundle(f'{{"operations":[{operation}]}}', "b")
