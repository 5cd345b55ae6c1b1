"""Previews against what the maker's client sees. `make soak` runs many more cases than CI does."""

import os
from collections import Counter

import pytest

from tests.contract.differential import Case

FIRST = int(os.environ.get("MQOPS_TEST_FIRST_SEED", 0))
CASES = int(os.environ.get("MQOPS_TEST_CASES", 10))


@pytest.mark.timeout(60 * CASES)
def test_every_message_is_accounted_for(broker, tmp_path):
    seeds = range(FIRST, FIRST + CASES)
    outcomes = Counter(Case(broker, seed, tmp_path).run() for seed in seeds)
    counts = ", ".join(f"{verb} {how} {n}" for (verb, how), n in sorted(outcomes.items()))
    print(f"\n{broker.name}, {CASES} cases from seed {FIRST}: {counts}")
