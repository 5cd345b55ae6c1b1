"""The algebra of patterns, against the sets of subjects that they stand for."""

import itertools
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mqops.support import subjects

UNIVERSE = [
    ".".join(each) for size in range(1, 6) for each in itertools.product("abz", repeat=size)
]
patterns = st.builds(
    lambda head, last: ".".join([*head, last]),
    st.lists(st.sampled_from("ab*"), max_size=3),
    st.sampled_from("ab*>"),
)


def meaning(pattern):
    expression = pattern.replace(".", r"\.").replace("*", "[^.]+").replace(">", ".+")
    return {subject for subject in UNIVERSE if re.fullmatch(expression, subject)}


@given(patterns, patterns)
def test_covering_and_intersection(first, second):
    assert subjects.covers(first, second) == (meaning(second) <= meaning(first))
    shared = subjects.intersection(first, second)
    assert (meaning(shared) if shared else set()) == meaning(first) & meaning(second)


@given(st.lists(patterns, max_size=6))
def test_a_disjoint_cover_loses_nothing_and_never_overlaps(wanted):
    cover = [meaning(pattern) for pattern in subjects.disjoint_cover(wanted)]
    assert all(any(meaning(pattern) <= part for part in cover) for pattern in wanted)
    assert not any(one & other for one, other in itertools.combinations(cover, 2))


@pytest.mark.parametrize("text", ["", "a..b", "a b", "a\r\nPUB", ">.a", "a" * 4000, "\udc80"])
def test_what_would_break_a_protocol_line_is_not_valid(text):
    assert not subjects.is_valid(text)
