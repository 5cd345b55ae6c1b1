import pytest

pytestmark = pytest.mark.needs("acl grant")


def flag(flags, name):
    return flags[flags.index(name) + 1]


def test_a_change_touches_only_what_it_names_and_is_undone(broker):
    first, second = broker.driver.acl_flags
    one, other = flag(first, "--operation"), flag(second, "--operation")

    def held():
        listed = broker.read("acl", "list", "--principal", flag(first, "--principal"))["items"]
        name = flag(first, "--resource-name")
        return {item["operation"] for item in listed if item["resourceName"].endswith(name)}

    preview = broker.preview("acl", "grant", *first)
    assert preview["tier"] == "R2"
    assert len(preview["after"]) == len(preview["before"]) + 1
    assert held() == set()

    broker.write("acl", "grant", *first)
    broker.write("acl", "grant", *second)
    assert held() == {one, other}
    assert broker.write("acl", "grant", *second)["changed"] is False

    refused = broker.run("acl", "revoke", *first, "--yes", "--ticket", "OPS-1")
    assert refused.error["required"] == ["--allow-destructive-acl"]
    broker.write("acl", "revoke", *first)
    assert held() == {other}

    for expected in ({one, other}, {one}, set()):
        broker.write("undo", "--last")
        assert held() == expected
