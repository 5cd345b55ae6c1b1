from tests.contract.harness import APPROVED, bodies


def test_undo_is_a_governed_write_and_says_what_retention_took(broker):
    topic, sent = broker.topic(6)
    group = broker.group(topic, consumed=1)
    printed = broker.text("group", "reset-offset", group, topic, "--to", "latest", *APPROVED).out
    command = printed.splitlines()[-1].partition("mqgov ")[2].split()
    broker.write("topic", "purge", topic, "--before", "offset:4")

    preview = broker.preview(*command)
    assert preview["replayed"] == 3
    assert any("position 2 is no longer retained" in warning for warning in preview["warnings"])
    assert broker.preview("undo", "--last")["warnings"][1].endswith(f"stays: topic purge {topic}")
    assert broker.run(*command, "--yes").error["required"] == ["--ticket", "--allow-offset-reset"]
    broker.write(*command)
    assert broker.events()[-1]["undoes"] == command[-1]
    assert bodies(broker.driver.consume(group, topic)) == bodies(sent[3:])


def test_undo_can_be_saved_as_a_plan(broker, tmp_path):
    topic, sent = broker.topic(3)
    group = broker.group(topic)
    broker.write("group", "delete", group)
    broker.read("undo", "--last", "--plan-out", tmp_path / "undo.plan")
    broker.write("plan", "apply", tmp_path / "undo.plan")
    assert bodies(broker.driver.consume(group, topic)) == bodies(sent)
    assert broker.run("undo", "--last").status == 4


def test_undo_refuses_a_topic_that_was_made_anew(broker):
    topic, _ = broker.topic(3)
    group = broker.group(topic)
    done = broker.write("group", "reset-offset", group, topic, "--to", "latest")
    assert broker.preview("topic", "delete", topic)["undo"]["quality"] == "impossible"
    broker.write("topic", "delete", topic)
    broker.driver.create_topic(topic)
    broker.driver.create_group(group, topic)
    assert broker.run("undo", done["auditId"], *APPROVED).error["code"] == "CONFLICT"
    assert broker.run("undo", "../config").status == 4


def test_undo_counts_the_later_writes_that_it_does_not_name(broker):
    topic, _ = broker.topic(1)
    broker.write("group", "reset-offset", broker.group(topic), topic, "--to", "latest")
    for _ in range(5):
        broker.write("message", "produce", topic)
    warnings = broker.preview("undo", "--last")["warnings"]
    assert warnings[1].endswith(f"stays: message produce {topic}")
    assert warnings[2].startswith("4 more such writes")
