import re
from datetime import UTC, datetime

import pytest

from mqops.brokers.kafka import log
from mqops.brokers.model import Count, Seek, SeekEffect
from mqops.support.errors import AlreadyExistsError, BackendError, NotFoundError, UsageError
from tests.brokers.kafka import parts
from tests.brokers.kafka.parts import numbered
from tests.commands import mqgov
from tests.contract.driver import unique

pytestmark = pytest.mark.broker("kafka")


@pytest.fixture
def group():
    return unique("group *?/ é")


def test_markers_and_aborted_records_are_not_lag(ours, kafka, new_topic, group):
    name = new_topic()
    parts.write_three_transactions(kafka, name)
    topic = ours.describe_topic(name)
    for offset, lag in [(8, 0), (2, 2), (1, 3)]:
        kafka.commit(group, name, {0: offset})
        (row,) = ours.progress(group, topic, False)
        assert (row.position.offset, row.lag) == (offset, Count(lag))
        assert (row.oldest_unread is None) == (lag == 0)
    for offset, skipped, replayed in [(9, 3, 0), (0, 0, 1), (1, 0, 0)]:
        preview = ours.preview_reset(group, topic, [Seek(0, offset)], False)
        assert preview.moves == (SeekEffect(0, Count(skipped), Count(replayed)),)


def test_commits_that_are_missing_expired_or_past_the_end(ours, kafka, new_topic, group):
    name = new_topic(4)
    kafka.send(name, [record for partition in range(3) for record in numbered(10, partition)])
    kafka.trim(name, 1, 6)
    kafka.commit(group, name, {1: 2, 2: 99, 3: 0})
    topic = ours.describe_topic(name)
    rows = ours.progress(group, topic, False)
    assert [row.lag for row in rows] == [Count.unknown(), Count(4), Count.unknown(), Count(0)]
    assert [row.expired for row in rows] == [0, 4, 0, 0]

    preview = ours.preview_reset(group, topic, [Seek(each, 8) for each in range(3)], False)
    assert preview.moves == (
        SeekEffect(0, Count.unknown(), Count.unknown()),
        SeekEffect(1, Count(2), Count(0)),
        SeekEffect(2, Count(0), Count(2)),
    )
    no_commit, expired, astray = preview.preflight.warnings
    assert "no commit on partition 0" in no_commit
    assert "before the retained range of partition 1" in expired
    assert "beyond the end of partition 2" in astray


def test_a_commit_made_after_the_describe_is_not_astray(ours, kafka, new_topic, group):
    name = new_topic()
    topic = ours.describe_topic(name)
    kafka.send(name, numbered(3))
    kafka.commit(group, name, {0: 3})
    assert ours.progress(group, topic, False)[0].lag == Count(0)
    assert ours.warnings == []


def test_a_lag_too_long_to_count_still_has_an_age(ours, kafka, new_topic, group, monkeypatch):
    name = new_topic()
    for second in (100, 200, 300):
        kafka.send(name, [parts.Record(bytes(20_000))] * 5, millis=second * 1000)
    kafka.commit(group, name, {0: 6})
    monkeypatch.setattr(log, "CHEAP_OFFSETS", 1)
    (row,) = ours.progress(group, ours.describe_topic(name), False)
    assert (row.lag.value, row.oldest_unread) == (9, datetime.fromtimestamp(200, UTC))


def test_seeking_back_restores_metadata_and_missing_commits(ours, kafka, new_topic, group):
    name = new_topic(2)
    kafka.send(name, numbered(5) + numbered(5, 1))
    kafka.commit(group, name, {0: 2}, metadata="streams-state")
    topic = ours.describe_topic(name)
    before = [row.position for row in ours.progress(group, topic, False)]
    ours.reset(group, topic, [Seek(0, 5), Seek(1, 5)])
    assert kafka.committed(group, name) == {0: 5, 1: 5}
    ours.reset(group, topic, before)
    restored = [(each.partition, each.offset, each.metadata) for each in kafka.commits(group)]
    assert restored == [(0, 2, "streams-state")]


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_live_member_is_named_and_stops_every_change(ours, kafka, new_topic, group, protocol):
    name = new_topic(2)
    kafka.send(name, numbered(3))
    kafka.commit(group, name, {0: 1})
    topic, seeks = ours.describe_topic(name), [Seek(0, 3)]
    assert ours.preview_reset(group, topic, seeks, False).preflight.blockers == ()
    with kafka.member(group, name, protocol):
        described = ours.describe_group(group, None)
        (member,) = described.members
        assert (member.host, member.assignments) == ("127.0.0.1", ((name, 0), (name, 1)))
        assert described in ours.list_groups()
        preview = ours.preview_reset(group, topic, seeks, False)
        assert preview.moves[0].skipped == Count(2)
        assert member.id.startswith("worker-")
        assert member.id in preview.preflight.blockers[0]
        for scope in (None, topic):
            assert ours.check_delete_group(described, scope).blockers
            with pytest.raises(BackendError, match=re.escape(member.id)):
                ours.delete_group(group, scope)
        with pytest.raises(BackendError, match=re.escape(member.id)):
            ours.reset(group, topic, seeks)
    assert kafka.committed(group, name) == {0: 1}
    ours.reset(group, topic, seeks)
    assert kafka.committed(group, name) == {0: 3}


def test_a_group_is_created_and_deleted_topic_by_topic(ours, kafka, new_topic, group):
    first, second = (ours.describe_topic(new_topic()) for _ in range(2))
    with pytest.raises(UsageError):
        ours.check_create_group(group, None)
    for topic in (first, second):
        ours.create_group(group, topic, [Seek(0, 0)], None)
    with pytest.raises(AlreadyExistsError):
        ours.create_group(group, first, [Seek(0, 0)], None)
    assert ours.groups_of(first) == [group]
    ours.delete_group(group, first)
    assert [each.topic for each in kafka.commits(group)] == [second.name]
    assert ours.groups_of(first) == []
    ours.delete_group(group, second)
    assert group not in kafka.group_names()


def test_asking_about_a_missing_group_does_not_create_it(ours, kafka, new_topic, group):
    topic = ours.describe_topic(new_topic())
    with pytest.raises(NotFoundError):
        ours.progress(group, topic, False)
    with pytest.raises(NotFoundError):
        ours.preview_reset(group, topic, [Seek(0, 0)], False)
    assert group not in kafka.group_names()


def test_a_watch_says_once_what_a_purge_took(context, kafka, new_topic, group):
    name = new_topic()
    kafka.send(name, numbered(5))
    kafka.commit(group, name, {0: 1})
    kafka.trim(name, 0, 3)
    watched = mqgov("group", "lag", group, "--watch", "--samples", 2, "--interval", "50ms")
    assert watched.out.count("lag 2") == 2
    assert watched.err.count("a purge removed 2 offsets") == 1
