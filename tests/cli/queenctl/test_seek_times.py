"""A seek to a time that has not come would skip everything."""

import pytest

from tests.brokers.queen.stand_in import health, stand_in
from tests.cli.queenctl.running import fails


@pytest.mark.parametrize(
    "words", [("cg", "seek", "billing", "orders"), ("replay", "orders", "--cg", "billing")]
)
def test_a_seek_to_the_future_is_refused_before_any_write(words):
    with stand_in(health("1.3.0")) as server:
        error = fails(1, *words, "--to", "2099-01-01T00:00:00Z", "--server", server.url)
    assert "is in the future" in error
    assert {request.method for request in server.requests} <= {"GET"}
