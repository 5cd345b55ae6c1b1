import pytest

from mqops.support.errors import AuthError, NetworkError, PartialFailureError
from mqops.support.partial_writes import PartialWrite, counted


@pytest.mark.parametrize(
    ("error", "cause", "uncertain", "failed"),
    [
        (AuthError("no"), "no", [], ["b", "c"]),
        (NetworkError("stalled"), "stalled", ["b"], ["c"]),
        (KeyboardInterrupt(), "interrupted", ["b"], ["c"]),
        (ValueError("a message's body"), "ValueError", ["b"], ["c"]),
    ],
)
def test_the_error_decides_what_became_of_the_attempt(error, cause, uncertain, failed):
    write = PartialWrite("half", succeeded=["a"], attempted=["b"], failed=["c"], suggestion="Look.")
    with pytest.raises(PartialFailureError) as raised, write:
        raise error
    found = raised.value
    assert (found.message, found.cause, found.suggestion) == ("half", cause, "Look.")
    assert found.details == {"succeeded": ["a"], "uncertain": uncertain, "failed": failed}
    assert found.__cause__ is error


def test_a_refusal_before_anything_changed_stays_as_it_is():
    with pytest.raises(AuthError), PartialWrite("half", attempted=["a"], failed=["b"]):
        raise AuthError("no")


def test_a_generator_that_is_closed_has_not_failed():
    with pytest.raises(GeneratorExit), PartialWrite("half", succeeded=["a"]):
        raise GeneratorExit


def test_a_count_of_nothing_is_left_out():
    assert counted(0, "message", "stored") == []
    assert counted(1, "message") == ["1 message"]
    assert counted(1200, "message", "stored") == ["1,200 messages stored"]
