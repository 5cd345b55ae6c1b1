"""The random topics, traffic and targets of the differential test on Pulsar."""

from datetime import timedelta

from tests.contract.driver import Drawn, Record, unique


class Draws:
    def draw_topic(self, name, rng, verb):
        partitions = rng.choice([1, 1, 2, 3])
        self.create_topic(name, partitions)
        chances = {"retention": 0.3, "trimmed": 0.25, "compacted": 0.15, "deduplication": 0.2}
        chances |= {"ttl": 0.15, "quota": 0.15, "rate": 0.1, "delays": 0.25, "ledgers": 0.2}
        chances |= {"chunks": 0.05, "transactions": 0.03, "keeper": 0.4}
        drawn = {feature for feature, chance in chances.items() if rng.random() < chance}
        if "chunks" in drawn:  # Pulsar's compaction breaks a chunked message up
            drawn -= {"compacted"}
        if "trimmed" in drawn:
            keys = range(rng.randint(partitions, 12))
            old = [Record(b"old %d" % n, b"k%d" % (n % 7), partition=n % partitions) for n in keys]
            self.send_awkwardly(name, old, rng)
            self.compact(name, trim=True)
        # Beside these cursors, when a ledger goes is the broker's choice.
        if drawn & {"keeper", "trimmed", "compacted", "deduplication", "ledgers"}:
            self.create_group("keeper", name)
        policies = {
            "deduplication": ("deduplicationEnabled", True),
            "ttl": ("messageTTL?messageTTL=864000",),
        }
        for feature in sorted(drawn & set(policies)):
            self.set_policy(name, *policies[feature])
        if "retention" in drawn:
            self.retain(name)
        if "rate" in drawn:
            self.limit_rate(name, 5000, 1)
        if "quota" in drawn:
            self.limit_backlog(name, 10**8)
        return Drawn(dict.fromkeys(sorted(drawn), True), partitions)

    def draw_traffic(self, topic, drawn, records, rng):
        first, cut = self.partitions(topic)[0], rng.randint(0, len(records))
        self.send_awkwardly(topic, records[:cut], rng)
        if "ledgers" in drawn.settings:
            self.on_topic("PUT", first, "unload")
        if "chunks" in drawn.settings:
            self.send(first, [Record(rng.randbytes(5_400_000))], chunking_enabled=True)
        if "compacted" in drawn.settings:
            self.compact(topic)
        if "transactions" in drawn.settings:
            self.transact({first: ",".join(rng.choices(["commit", "abort"], k=3))})
        delay = {"deliver_after": timedelta(days=1)} if "delays" in drawn.settings else None
        self.send(topic, records[cut:], each=delay)

    def draw_target(self, name, rng, broker):
        self.create_topic(name, rng.choice([1, 1, 2]))
        kind = rng.choice(["plain", "tight", "ample", "refusing", "ttl", "bare", "retained"])
        if kind not in ("bare", "retained"):
            self.create_group("keeper", name)
        broker.send(name, rng.randint(0, 4))
        if kind in ("tight", "ample"):
            self.limit_backlog(name, rng.randint(200, 2000) if kind == "tight" else 10**6)
        elif kind == "refusing":
            self.limit_backlog(name, rng.randint(50, 2000), "producer_exception")
        elif kind == "ttl":
            self.set_policy(name, "messageTTL?messageTTL=86400")
        elif kind == "retained":
            self.retain(name)
        return Drawn({"kind": kind}, may_refuse=kind in ("tight", "refusing", "bare"))

    def draw_dead_letters(self, records, rng):
        if rng.random() < 0.3:
            return self.dead_letter(records)
        self.create_queue(origin := unique("origin"))
        self.create_topic(dlq := f"{origin}-keeper-DLQ")
        self.send_awkwardly(dlq, records, rng)
        return dlq, origin
