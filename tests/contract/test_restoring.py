"""The undo that a deletion prints, run as printed."""

import shlex

import pytest

from tests.commands import mqgov
from tests.contract.harness import bodies


def run_printed_undo(result):
    """`--yes` answers the question that each command would ask in a terminal."""
    printed = result["undo"]["note"].partition(": ")[2]
    for command in printed.split(" && "):
        program, *words = shlex.split(command)
        done = mqgov(*words, "--yes")
        assert (program, done.status) == ("mqgov", 0), (command, done)


@pytest.mark.needs("topic delete", "topic create", "message import")
def test_the_printed_undo_brings_a_deleted_topic_back(broker, tmp_path):
    name, sent = broker.queue(3)
    result = broker.write("topic", "delete", name, "--backup", tmp_path / "a backup.jsonl")
    broker.await_topic(name, False)
    run_printed_undo(result)
    assert bodies(broker.driver.stored(name)) == bodies(sent)
