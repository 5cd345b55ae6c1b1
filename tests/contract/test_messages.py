import hashlib
import json

import pytest

from tests.contract.driver import Record
from tests.contract.harness import APPROVED, bodies, body

needs = pytest.mark.needs


def digest(data):
    return hashlib.sha256(data).hexdigest()


def hashes(views):
    return [view["bodySha256"] for view in views]


def digests(records):
    return [digest(record.body) for record in records]


def varied_records(keeps):
    """One record for each awkward form that the broker can hold."""
    forms = {
        "keys": Record(body("key"), key="k\u00e9y".encode()),
        "headers": Record(body("headers"), headers=(("a", b"1"), ("b", b"2"))),
        "repeated headers": Record(body("twice"), headers=(("h", b"1"), ("h", b"2"))),
        "binary bodies": Record(b"\x00\xff\x1b[2J\r\n"),
        "null bodies": Record(None, key=b"gone" if "keys" in keeps else None),
        "empty bodies": Record(b""),
    }
    return [Record(body("plain")), *(record for form, record in forms.items() if form in keeps)]


def test_peek_gives_fingerprints_and_stops_at_the_end(broker):
    topic, sent = broker.topic(4)
    result = broker.run("message", "peek", topic, "--count", 10)
    assert hashes(result.data["messages"]) == digests(sent)
    assert '\\"n\\"' not in result.out
    assert "key-0" not in result.out
    third = result.data["messages"][2]
    place = ["--partition", third["partition"], "--offset", third.get("position", third["offset"])]
    assert hashes(broker.read("message", "peek", topic, *place)["messages"]) == digests(sent[2:3])
    assert hashes(broker.read("message", "peek", topic, "--last", 2)["messages"]) == digests(
        sent[2:]
    )


def test_peek_reads_every_partition_and_an_empty_topic(broker):
    topic, sent = broker.topic(6, broker.partitions)
    seen = broker.read("message", "peek", topic, "--count", 6)["messages"]
    assert sorted(hashes(seen)) == sorted(digests(sent))
    assert broker.read("message", "peek", broker.topic()[0])["messages"] == []


def test_tail_writes_one_envelope_a_line(broker):
    topic, sent = broker.topic(5)
    result = broker.run("message", "tail", topic, "--max-messages", 3)
    *messages, closing = map(json.loads, result.out.splitlines())
    assert hashes(message["data"] for message in messages) == digests(sent[:3])
    assert (closing["kind"], closing["data"]["count"]) == ("MessageTailResult", 3)


def test_produce_stores_one_message(broker, tmp_path):
    topic, _ = broker.topic()
    keeps = broker.driver.keeps
    key = ["--key", "k1"] if "keys" in keeps else []
    header = ["--header", "trace=abc"] if "headers" in keeps else []
    file = tmp_path / "body.json"
    file.write_bytes(body(2))
    produce = ["message", "produce", topic, "--yes"]

    result = broker.read(*produce, "--body", body(1).decode(), *key, *header)
    assert result["fingerprint"]["bodySha256"] == digest(body(1))
    broker.read(*produce, "--body-file", file)
    assert broker.run(*produce, "--body-file", "-", stdin=body(3)).status == 0

    stored = broker.driver.stored(topic)
    assert [record.body for record in stored] == [body(1), body(2), body(3)]
    assert stored[0].key == (b"k1" if key else None)
    assert (("trace", b"abc") in stored[0].headers) == bool(header)


@needs(where=lambda driver: "null bodies" in driver.keeps)
def test_a_tombstone_is_not_an_empty_body(broker):
    topic, _ = broker.topic()
    broker.write("message", "produce", topic, "--key", "a", "--tombstone")
    broker.write("message", "produce", topic, "--key", "b", "--body", "")
    assert [record.body for record in broker.driver.stored(topic)] == [None, b""]
    seen = broker.read("message", "peek", topic, "--count", 2)["messages"]
    assert hashes(seen) == [None, digest(b"")]


@needs(where=lambda driver: driver.max_partitions > 1)
def test_produce_honours_the_partition(broker):
    topic, _ = broker.topic(0, partitions=3)
    partition = broker.driver.partition_id(2)
    broker.write("message", "produce", topic, "--body", "{}", "--partition", partition)
    assert [record.partition for record in broker.driver.stored(topic)] == [2]


def test_search_finds_by_each_criterion_and_says_how_far_it_got(broker):
    topic, sent = broker.topic(8, broker.partitions)
    wanted = Record(
        body("needle"), headers=(("trace", b"x1"),) * ("headers" in broker.driver.keeps)
    )
    broker.driver.send(topic, [wanted])
    searches = [
        (["--body-sha256", digest(sent[5].body)], sent[5]),
        (["--contains", "needle", "--yes"], wanted),
        (["--regex", r'"n":\s?7\b', "--yes"], sent[7]),
        *([(["--key", "key-3"], sent[3])] if sent[3].key else []),
        *([(["--header", "trace=x1"], wanted)] if wanted.headers else []),
    ]
    for criteria, record in searches:
        found = broker.read("message", "search", topic, *criteria)
        assert hashes(found["messages"]) == [digest(record.body)], criteria
        assert (found["scanned"], found["reachedEnd"]) == (9, True)
        assert "body" not in found["messages"][0]
    for criteria in (["--body-sha256", "0" * 64], ["--key", "absent"]):
        cut = broker.read("message", "search", topic, *criteria, "--max-scan", 2)
        assert (cut["scanned"], cut["reachedEnd"], cut["stoppedBy"]) == (2, False, "max-scan")


def test_reveal_shows_content_only_when_confirmed(broker):
    topic, sent = broker.topic(1)
    assert broker.run("message", "peek", topic, "--reveal").status == 8
    shown = broker.read("message", "peek", topic, "--reveal", "--yes")["messages"][0]
    assert shown["body"]["text"].encode() == sent[0].body


def test_mirror_keeps_every_form_and_leaves_the_source(broker):
    (source, _), (target, _) = broker.topic(), broker.topic()
    records = varied_records(broker.driver.keeps)
    broker.driver.send(source, records)
    broker.add_context("other")
    mirror = ["message", "mirror", source, "--to-context", "other", "--to-topic", target]

    preview = broker.preview(*mirror)
    assert broker.driver.stored(target) == []
    done = broker.read(*mirror, "--yes")

    assert preview["count"] == done["count"] == len(records)
    assert preview["fingerprint"] == done["fingerprint"]
    assert done["destination"]["topic"] == target
    assert broker.driver.stored(target) == broker.driver.stored(source)
    assert len(broker.driver.stored(source)) == len(records)


def test_mirror_copies_to_and_from_another_kind_of_broker(broker, nats_server):
    (source, sent), (back, _) = broker.topic(5), broker.topic()
    assert broker.run("ctx", "set", "hub", *nats_server.context_flags).status == 0
    hub = ["--context", "hub"]
    broker.write(*hub, "topic", "create", f"hub-{source}")
    to_hub = ["--to-context", "hub", "--to-topic", f"hub-{source}", "--limit", 4]
    broker.write("message", "mirror", source, *to_hub)
    broker.write(
        *hub, "message", "mirror", f"hub-{source}", "--to-context", "test", "--to-topic", back
    )
    copied = broker.driver.stored(back)
    assert [(r.key, r.body) for r in copied] == [(r.key, r.body) for r in sent[:4]]


def test_export_then_import_loses_nothing(broker, tmp_path):
    (source, _), (target, _) = broker.topic(), broker.topic()
    broker.driver.send(source, varied_records(broker.driver.keeps))
    file = tmp_path / "export.jsonl"
    broker.read("message", "export", source, "--file", file, "--yes")
    assert file.stat().st_mode & 0o777 == 0o600
    broker.write("message", "import", target, "--file", file)
    assert broker.driver.stored(target) == broker.driver.stored(source) != []


def test_a_deleted_topic_comes_back_from_its_backup(broker, tmp_path):
    topic, sent = broker.topic(6)
    file = tmp_path / "backup.jsonl"
    broker.write("topic", "delete", topic, "--backup", file)
    broker.await_topic(topic, present=False)
    assert broker.run("message", "import", topic, "--file", file, *APPROVED).status == 4
    restored, _ = broker.topic()
    broker.write("message", "import", restored, "--file", file)
    assert bodies(broker.driver.stored(restored)) == bodies(sent)
