"""Kills gateways and stream leaders under traffic, and has the traffic judge what arrived.

A kind of traffic is a class with:
  bindings, protocol   what it needs in the config file; also `limits`, if it sets any
  start(ports)         begin; `ports` are its protocol's, one for each gateway
  progress()           a list of counts, one for each client, that grow while that client is served
  finish()             stop publishing, wait for the rest, assert the promise, and return figures
  stop()               end its threads, whatever state they are in
"""

import contextlib
import random
import time

import nats.errors

from tests.brokers.processes import wait_until
from tests.gateway.rig import Cluster, GatewayProcess, Observer

RECOVERY_DEADLINE = 120


def settings_for(url, traffic):
    settings = {"nats": {"url": url}, "bindings": []}
    for kind in traffic:
        settings["bindings"] += kind.bindings
        streams = settings.setdefault(kind.protocol, {"bindings": []})["bindings"]
        streams += [binding["stream"] for binding in kind.bindings]
        settings[kind.protocol]["limits"] = getattr(kind, "limits", {})
    return settings


def _leader_of(observer, stream):
    def healthy():
        cluster = observer.api(f"STREAM.INFO.{stream}", timeout=2)["cluster"]
        caught_up = [replica["current"] for replica in cluster["replicas"]] == [True, True]
        return caught_up and cluster["leader"]

    ignoring = (KeyError, nats.errors.Error)
    return wait_until(healthy, f"three replicas of {stream}", RECOVERY_DEADLINE, ignoring)


def _wait_for_progress(traffic, amount):
    """Every client must get ahead: one that stays silent is a fault as well."""

    def counts():
        return [count for kind in traffic for count in kind.progress()]

    before = counts()
    wait_until(
        lambda: all(now >= then + amount for now, then in zip(counts(), before, strict=True)),
        f"every client to get beyond {before}",
        RECOVERY_DEADLINE,
    )


def wait_for_the_rest(kind, missing):
    """`missing()` lists what has not arrived. A backlog may take any time, but must not stall."""

    def moved_or_done():
        return kind.progress() != before or not missing()

    while missing():
        before = kind.progress()
        try:
            wait_until(moved_or_done, "the last messages", RECOVERY_DEADLINE)
        except TimeoutError:
            raise AssertionError(f"nothing moves, and these are missing: {missing()}") from None
    kind.progress()  # raises a client's failure, even if nothing was missing


def run(directory, traffic, kills, seed):
    """Returns the figures of the run. Half of the kills are of a gateway, and half of a leader."""
    choose = random.Random(seed)
    victims = [("gateway", "leader")[number % 2] for number in range(kills)]
    choose.shuffle(victims)
    recoveries = {"gateway": [], "leader": []}
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(directory / "nats"))
        observer = stack.enter_context(Observer(cluster.url))
        settings = settings_for(cluster.url, traffic)
        observer.provision(settings, replicas=3)
        streams = [binding["stream"] for binding in settings["bindings"]]
        gateways = [
            stack.enter_context(GatewayProcess(directory / name, settings)) for name in "ab"
        ]
        for kind in traffic:
            stack.callback(kind.stop)
            kind.start([gateway.ports[kind.protocol] for gateway in gateways])
        for victim in victims:
            # A second server must not die before the first has caught up.
            leaders = [_leader_of(observer, each) for each in [*streams, "KV_mqgw_sessions"]]
            _wait_for_progress(traffic, choose.randrange(100, 300))
            gateway, leader = choose.choice(gateways), choose.choice(leaders[:-1])
            gateway.kill() if victim == "gateway" else cluster.kill(leader)
            killed_at = time.monotonic()
            _wait_for_progress(traffic, 100)
            recoveries[victim].append(time.monotonic() - killed_at)
            gateway.start() if victim == "gateway" else cluster.start(leader)
        figures = {type(kind).__name__: kind.finish() for kind in traffic}
        for gateway in gateways:
            assert "Traceback" not in gateway.server.output()
    for victim, seconds in recoveries.items():
        seconds.sort()
        figures[victim] = {
            "kills": len(seconds),
            "median_recovery_s": round(seconds[len(seconds) // 2], 2),
            "longest_recovery_s": round(seconds[-1], 2),
        }
    return figures
