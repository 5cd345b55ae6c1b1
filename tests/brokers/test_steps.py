import pytest

from mqops.brokers.model import Message
from mqops.brokers.steps import SendTally, in_batches, run_steps, wait_for
from mqops.support.errors import AuthError, NetworkError, PartialFailureError, UnreachableError


def failing(error):
    def step():
        raise error

    return step


def test_a_refusal_of_the_first_step_is_no_partial_failure():
    with pytest.raises(AuthError):
        run_steps("reset", {"a": failing(AuthError("no")), "b": list})


@pytest.mark.parametrize(
    ("error", "uncertain", "failed"),
    [
        (AuthError("no"), [], ["b", "c"]),
        (NetworkError("stalled"), ["b"], ["c"]),
        (KeyboardInterrupt(), ["b"], ["c"]),
    ],
)
def test_a_later_failure_says_what_was_done(error, uncertain, failed):
    with pytest.raises(PartialFailureError) as raised:
        run_steps("reset", {"a": list, "b": failing(error), "c": list})
    assert raised.value.details == {"succeeded": ["a"], "uncertain": uncertain, "failed": failed}


@pytest.mark.parametrize("condition", [bool, failing(UnreachableError("gone"))])
def test_a_write_that_cannot_be_read_back_is_in_doubt(condition):
    with pytest.raises(NetworkError, match="accepted the change"):
        wait_for(condition, "the new state", 0)


def test_sends_are_accounted_for():
    with pytest.raises(PartialFailureError) as raised, SendTally("orders", 10) as tally:
        tally.sent, tally.stored = 7, 3
        raise NetworkError("stalled")
    counts = {kind: pieces[0].split()[0] for kind, pieces in raised.value.details.items()}
    assert counts == {"succeeded": "3", "uncertain": "4", "failed": "3"}


def test_large_bodies_shorten_a_batch():
    small, large = Message(body=b"x"), Message(body=bytes(20 << 20))
    batches = in_batches([large, large, *[small] * 4], 3, lambda message: message)
    assert list(map(len, batches)) == [2, 3, 1]
