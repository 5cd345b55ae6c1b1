import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.brokers.queen.backlog import CountBounds, narrowed
from mqops.brokers.queen.options import shorter_expiry
from mqops.brokers.queen.versions import HealthAnswer, QueenVersion


@given(st.lists(st.lists(st.integers(0, 9), min_size=3, max_size=3).map(sorted), max_size=4))
def test_narrowing_never_excludes_the_truth(parts):
    bounds = {str(n): CountBounds(least, most) for n, (least, _, most) in enumerate(parts)}
    result = narrowed(bounds, sum(truth for _, truth, _ in parts))
    for found, (least, truth, most) in zip(result.values(), parts, strict=True):
        assert least <= found.least <= truth <= found.most <= most
    if sum(not one.exact for one in bounds.values()) == 1:
        assert all(one.exact for one in result.values())


@pytest.mark.parametrize(
    ("health", "number"),
    [
        ({"version": "1.0.0"}, (0, 15)),
        ({"version": "1.3.0", "engine": "segments-rust"}, (1, 3)),
        ({"version": "1.10.2-rc1", "engine": "segments-rust"}, (1, 10)),
        ({"version": "dev", "engine": "segments-rust"}, (1, 0)),
        ({"engine": "log", "raft": {}}, (2, 0)),
    ],
)
def test_the_release_is_read_from_the_whole_health_answer(health, number):
    assert QueenVersion.of(HealthAnswer("healthy", **health)).number == number


@pytest.mark.parametrize(
    ("before", "after", "age"),
    [
        ({}, {"retentionSeconds": 60}, None),
        ({}, {"retentionSeconds": 60, "retentionEnabled": True}, 60),
        ({"maxWaitTimeSeconds": 60}, {"maxWaitTimeSeconds": 90}, None),
        (
            {"retentionEnabled": True, "completedRetentionSeconds": 5},
            {"retentionEnabled": True, "completedRetentionSeconds": 5, "retentionSeconds": 90},
            90,
        ),
    ],
)
def test_which_changes_can_delete_messages(before, after, age):
    assert shorter_expiry(before, after) == age
