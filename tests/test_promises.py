from scripts import promises


def test_what_was_promised_still_holds_and_what_is_new_is_recorded():
    present, recorded = promises.promises(), promises.recorded()
    assert sorted(recorded - present) == [], "programs rely on these: keep them working"
    assert sorted(present - recorded) == [], "these will be promises: record them with `make docs`"
