"""One random case: draw a topic, write to it, preview a destructive verb, apply it, and compare.

The maker's client says what was there before and after. Every message must be accounted for: still
in place, in the target or the backup, or among those that the preview said would go.
"""

import random
from collections import Counter

from tests.contract.driver import unique
from tests.contract.harness import APPROVED


def bag(records):
    return Counter(record.body for record in records)


def check_count(value, accuracy, truth):
    holds = {
        "exact": lambda: value == truth,
        "upper-bound": lambda: value >= truth,
        "lower-bound": lambda: value <= truth,
        "unknown": lambda: True,
    }
    assert holds[accuracy](), f"mqgov said {value} ({accuracy}), and the truth is {truth}"


class Case:
    """`run` returns the verb, and `exact`, `bounded` or `refused` for how mqgov answered."""

    def __init__(self, broker, seed, directory):
        self.broker, self.driver = broker, broker.driver
        self.rng = random.Random(f"{broker.name} {seed}")
        self.seed = seed
        self.file = directory / f"backup-{seed}.jsonl"
        self.drawn = []
        self.made = []

    def __str__(self):
        return f"seed {self.seed}, with {self.drawn}"

    def run(self):
        verbs = [
            verb
            for command, verb in {
                "dlq redrive": self.redrive,
                "topic delete": self.delete,
                "topic purge": self.purge,
                "group reset-offset": self.reset,
                "dlq purge": self.purge_dlq,
            }.items()
            if command in self.broker.commands
        ]
        verb = verbs[self.seed % len(verbs)]
        try:
            outcome = verb()
            # Failing closed must leave the tool useful.
            assert outcome != "refused" or any(each.may_refuse for each in self.drawn)
        except AssertionError as failure:
            failure.add_note(f"{verb.__name__}: {self}")
            raise
        for name in self.made:
            self.driver.discard(name)
        return verb.__name__, outcome

    def draw(self, draw, prefix, *more):
        name = unique(prefix)
        self.drawn.append(drawn := draw(name, self.rng, *more))
        self.made.append(name)
        return name, drawn

    def filled_topic(self, verb):
        """Its name, and a group that has read a part of it, where the broker has groups."""
        name, drawn = self.draw(self.driver.draw_topic, "drawn", verb)
        self.broker.send(name, drawn.partitions, drawn.partitions)
        group = self.broker.group(name) if "group lag" in self.broker.commands else None
        records = self.broker.records(self.rng.randint(1, 30), drawn.partitions)
        self.driver.draw_traffic(name, drawn, records, self.rng)
        if group:
            self.driver.consume(group, name, self.rng.randint(0, 1) and drawn.partitions)
        return name, group

    def dlq(self):
        letters = self.broker.records(self.rng.randint(1, 12))
        dlq, origin = self.driver.draw_dead_letters(letters, self.rng)
        self.made += dict.fromkeys([dlq, origin])
        return dlq, bag(letters)

    def attempt(self, *words):
        """The preview and the result, or None for both if the preview foresaw a refusal."""
        preview = self.broker.run(*words, "--dry-run")
        result = self.broker.run(*words, *APPROVED)
        if preview.status or preview.data["blockers"]:
            assert result.status, f"it went ahead after a preview that refused it: {preview}"
            return None, None
        return preview.data, result

    def backup_flags(self):
        return ["--backup", self.file] if self.rng.random() < 0.6 else []

    def restored(self):
        name, _ = self.broker.queue()
        self.made.append(name)
        self.broker.write("message", "import", name, "--file", self.file)
        return bag(self.driver.held(name))

    def removal(self, words, before, left, held=None):
        """Compares a purge, whose `left()` says what can still be had afterwards.

        A backup may also have what is `held` and stays, such as acknowledged messages.
        """
        backup = self.backup_flags()
        preview, result = self.attempt(*words, *backup)
        after = left()
        if preview is None or result.status:
            assert after == before, f"it failed, and yet removed messages: {result}"
            return "refused"
        assert after <= before
        for said in (preview, result.data):
            check_count(said["total"], said["accuracy"], (before - after).total())
        if backup:
            assert before - after <= self.restored() <= (held or before)
        return "exact" if preview["accuracy"] == "exact" else "bounded"

    def purge(self):
        name, _ = self.filled_topic("purge")
        before = bag(self.driver.purgeable(name))
        words, held = ["topic", "purge", name], before | bag(self.driver.held(name))
        return self.removal(words, before, lambda: bag(self.driver.purgeable(name)), held)

    def purge_dlq(self):
        dlq, letters = self.dlq()
        return self.removal(["dlq", "purge", dlq], letters, lambda: bag(self.driver.letters(dlq)))

    def delete(self):
        name, _ = self.filled_topic("delete")
        before = bag(self.driver.held(name))
        described = self.broker.read("topic", "describe", name)
        check_count(described.get("messages"), described["accuracy"], before.total())
        preview, result = self.attempt("topic", "delete", name, "--backup", self.file)
        if preview is None or result.status:
            assert bag(self.driver.held(name)) == before
            return "refused"
        self.made.remove(name)
        self.broker.await_topic(name, False)
        assert self.restored() == before
        return "exact" if described["accuracy"] == "exact" else "bounded"

    def redrive(self):
        dlq, letters = self.dlq()
        target, _ = self.draw(self.driver.draw_target, "target", self.broker)
        present = bag(self.driver.held(target))
        count = self.rng.choice([100, self.rng.randint(1, letters.total())])
        preview, result = self.attempt("dlq", "redrive", dlq, "--target", target, "--count", count)
        left, arrived = bag(self.driver.letters(dlq)), bag(self.driver.held(target))
        assert letters + present <= left + arrived, f"messages are gone: {result}"
        if preview is None or result.status:
            return "refused"
        assert letters + present == left + arrived
        for said in (preview, result.data):
            check_count(said["total"], said["accuracy"], (letters - left).total())
        return "exact"

    def reset(self):
        name, group = self.filled_topic("reset")
        lag = self.broker.read("group", "lag", group, name)
        to = self.rng.choice(["earliest", "latest", None])
        if to is None:  # the lag itself, which a reset to the end would skip
            check_count(lag["total"], lag["accuracy"], len(self.driver.consume(group, name)))
            return "exact" if lag["accuracy"] == "exact" else "bounded"
        before = bag(self.driver.held(name))
        preview, result = self.attempt("group", "reset-offset", group, name, "--to", to)
        if preview is None or result.status:
            assert bag(self.driver.held(name)) == before
            return "refused"
        delivered = len(self.driver.consume(group, name))
        if (lag["accuracy"], preview["accuracy"]) != ("exact", "exact"):
            return "bounded"
        assert delivered == lag["total"] - preview["skipped"] + preview["replayed"], preview
        return "exact"
