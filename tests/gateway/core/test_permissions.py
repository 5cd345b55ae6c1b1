import msgspec

from mqops.gateway.core.permissions import NatsPermissions


def test_a_rule_with_a_queue_name_holds_for_that_group_only():
    rules = {"subscribe": {"allow": ["a.>", "jobs workers.*"], "deny": ["a.secret", "a.b slow.>"]}}
    rights = msgspec.convert(rules, NatsPermissions)
    assert rights.may_subscribe("jobs", "workers.1")
    assert not rights.may_subscribe("jobs")
    assert rights.may_subscribe("a.b")
    assert not rights.may_subscribe("a.b", "slow.1")
    assert rights.may_subscribe("a.*")
    assert not rights.may_receive_all("a.*")
    assert not rights.may_subscribe(">")
