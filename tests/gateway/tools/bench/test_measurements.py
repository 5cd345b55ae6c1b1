import math

from hypothesis import given
from hypothesis import strategies as st

from mqops.gateway.tools.bench.measurements import (
    PERCENTILES,
    Latencies,
    Stamper,
    StampSet,
    read_stamp,
)

stamps = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2000)))


@given(st.lists(st.integers(0, 10**8), min_size=1))
def test_percentiles_are_never_low_and_at_most_a_little_high(micros):
    latencies = Latencies()
    for each in micros:
        latencies.add(each * 1000)
    for name, found in latencies.percentiles().items():
        exact = sorted(micros)[math.ceil(PERCENTILES[name] * len(micros)) - 1]
        assert exact <= found <= exact * 1.004


@given(stamps, stamps)
def test_a_ledger_is_a_set(sent, arrived):
    ours, theirs = StampSet(), StampSet()
    assert sum(ours.add(*stamp) for stamp in sent) == len(set(sent))
    for stamp in arrived:
        theirs.add(*stamp)
    assert ours.missing_from(theirs) == len(set(sent) - set(arrived))


@given(st.integers(0, 200))
def test_a_payload_has_its_size_and_a_stamp_if_that_fits(size):
    stamper = Stamper(size, timed=False)
    payload = stamper.payload(7)
    assert len(payload) == size
    assert read_stamp(payload) == ((stamper.publisher, 7, 0) if size >= 20 else None)
