"""Every mode, against the gateway and against other brokers; and counts that must not flatter."""

import io
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from secrets import token_hex
from types import SimpleNamespace

import pika
import pytest
from paho.mqtt import publish, subscribe

from mqops.cli.common.console import Console
from mqops.cli.gateway import run
from mqops.cli.gateway.bench import bench
from mqops.gateway.tools.bench.measurements import Stamper
from tests.commands import Result, executable
from tests.gateway.rig import LOOPBACK, GatewayProcess, Observer, gateway_thread
from tests.servers import nats
from tests.servers.certificates import Authority
from tests.servers.processes import free_port, running, wait_until

pytestmark = pytest.mark.filterwarnings("ignore:BlockingConnection is deprecated")


@contextmanager
def started(line, notice=""):
    """Runs a bench beside the test. Yields, once it has said `notice`, a call for its result."""
    console = Console(io.StringIO(), io.StringIO(), io.StringIO())
    mode, *flags = line.split()
    timeout = [] if "-timeout" in flags else ["-timeout=60s"]
    with ThreadPoolExecutor(1) as pool:
        status = pool.submit(run, ["bench", mode, *timeout, *flags], console)
        wait_until(lambda: notice in console.stderr.getvalue() or status.done(), notice)
        yield lambda: Result(status.result(), console.stdout.getvalue(), console.stderr.getvalue())


def finished(line):
    with started(line) as result:
        return result()


def counts(result, status=0):
    assert result.status == status, result
    word, *pairs = result.out.splitlines()[-1].split()
    fields = dict(pair.split("=") for pair in pairs)
    assert (word, fields["ok"]) == ("result", str(1 - status))
    return SimpleNamespace(**{k: int(v) if v.isdigit() else v for k, v in fields.items()})


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    directory = tmp_path_factory.mktemp("nats")
    authority = Authority(directory)
    identity = authority.issue("gateway")
    with nats.serve(directory) as server, Observer(server.url) as observer:
        settings = {
            "tls": {"cert": identity.cert, "key": identity.key},
            "nats": {"url": server.url},
            "bindings": [
                {"subjects": ["kept.>"], "stream": "KEPT"},
                {"subjects": ["amqp.>"], "stream": "AMQP"},
            ],
            "mqtt": {"listeners": [LOOPBACK, LOOPBACK | {"tls": True}]},
            "amqp": {"listeners": [LOOPBACK]},
        }
        observer.provision(settings)
        with gateway_thread(settings) as served:
            ports = {name: found[0] for name, found in served.ports.items()} | {"nats": server.port}
            flags = {name: f"-s 127.0.0.1:{port}" for name, port in ports.items()}
            flags |= {
                "tls": f"-s mqtts://127.0.0.1:{served.ports['mqtt'][1]}",
                "ca": authority.cert,
            }
            yield SimpleNamespace(**flags, ports=ports, observer=observer, settings=settings)


@pytest.fixture(params=["gateway", pytest.param("mosquitto", marks=pytest.mark.broker("gateway"))])
def mqtt(request):
    if request.param == "gateway":
        return request.getfixturevalue("gateway").mqtt
    return f"-s 127.0.0.1:{request.getfixturevalue('mosquitto_server').port}"


@pytest.fixture(params=["gateway", pytest.param("rabbitmq", marks=pytest.mark.broker("rabbitmq"))])
def amqp(request):
    """The flags that reach it, a queue of this test's own, and pika's channel to it."""
    if request.param == "gateway":
        port, user, password = request.getfixturevalue("gateway").ports["amqp"], "guest", "guest"
    else:
        server = request.getfixturevalue("rabbitmq_server")
        port, user, password = server.port, server.user, server.password
    queue = f"bench-{token_hex(4)}"
    login = pika.PlainCredentials(user, password)
    with pika.BlockingConnection(pika.ConnectionParameters("127.0.0.1", port, "/", login)) as peer:
        channel = peer.channel()
        flags = f"-s 127.0.0.1:{port} -user {user} -password {password}"
        yield SimpleNamespace(flags=flags, queue=queue, channel=channel)
        channel.queue_delete(queue)


@pytest.fixture
def topic():
    return f"kept/{token_hex(4)}"


def test_there_are_sixteen_modes():
    assert " ".join(bench.commands) == (
        "pub sub natssub request churn idle retained resume js failover "
        "amqp-pub amqp-sub amqp-request amqp-reply amqp-churn amqp-idle"
    )


@pytest.mark.parametrize(("protocol", "qos"), [("3.1.1", 0), ("3.1.1", 1), ("5", 2)])
def test_pub_and_sub(mqtt, topic, protocol, qos):
    shared = f"{mqtt} -protocol {protocol} -qos {qos} -latency {topic}"
    with started(f"sub -clients 2 -msgs 602 {shared}", "subscribed") as subscribers:
        assert counts(finished(f"pub -clients 3 -msgs 301 {shared}")).msgs == 301
        got = counts(subscribers())
    assert (got.msgs, got.duplicates, got.qos) == (602, 0, qos)
    assert 0 < got.p50_us <= got.p99_us <= got.max_us


def test_request(mqtt):
    assert counts(finished(f"request {mqtt} -clients 2 -msgs 21 -responders 2")).requests == 21


def test_churn_and_idle(mqtt):
    assert counts(finished(f"churn {mqtt} -clients 3 -msgs 10")).connections == 10
    assert counts(finished(f"idle {mqtt} -clients 20 -duration 10ms")).connections == 20


def test_retained_counts_every_client_and_leaves_nothing(mqtt, topic):
    got = counts(finished(f"retained {mqtt} -clients 2 -msgs 50 {topic}"))
    assert (got.published, got.msgs) == (50, 100)
    port = int(mqtt.rpartition(":")[2])
    publish.single(f"{topic}/last", "x", qos=1, retain=True, hostname="127.0.0.1", port=port)
    assert subscribe.simple(f"{topic}/#", hostname="127.0.0.1", port=port).topic == f"{topic}/last"


def test_resume(mqtt, topic):
    got = counts(finished(f"resume {mqtt} -clients 3 -msgs 100 {topic}"))
    assert (got.published, got.msgs, got.duplicates) == (100, 300, 0)


def test_failover_without_a_death_reports_no_loss(mqtt, topic):
    got = counts(finished(f"failover {mqtt} -rate 500 -duration 100ms {topic}"))
    assert (got.msgs, got.lost, got.duplicates, got.reconnects) == (50, 0, 0, 0)


def test_tls(gateway):
    assert counts(finished(f"pub {gateway.tls} -ca {gateway.ca} -msgs 5 -qos 1")).msgs == 5


def test_a_signal_ends_a_run_with_its_report(gateway, tmp_path):
    command = [executable("mq-gateway"), "bench", "sub", "-timeout=60s", *gateway.mqtt.split()]
    with running(command, tmp_path / "log") as bench:
        bench.wait_until(lambda: "subscribed" in bench.output(), "the subscription")
        bench.send(signal.SIGTERM)
        assert bench.process.wait(60) == 1
        assert "result mode=sub ok=0" in bench.output()


def test_js_counts_what_the_stream_holds_and_natssub_sees_it(gateway, topic):
    with started(f"natssub {gateway.nats} -msgs 250 {topic}", "subscribed") as subscriber:
        assert counts(finished(f"js {gateway.nats} -clients 2 -msgs 250 {topic}")).msgs == 250
        assert counts(subscriber()).msgs == 250
    subject = topic.replace("/", ".")
    state = gateway.observer.api("STREAM.INFO.KEPT", {"subjects_filter": subject})["state"]
    assert state["subjects"] == {subject: 250}


@pytest.mark.parametrize("protocol", ["0-9-1", "1.0"])
def test_amqp_pub_fills_a_queue_and_sub_empties_it(amqp, protocol):
    def depth():
        return amqp.channel.queue_declare(amqp.queue, passive=True).method.message_count

    shared = f"{amqp.flags} -protocol {protocol} -clients 2 /queues/{amqp.queue}"
    assert counts(finished(f"amqp-pub -msgs 1200 {shared}")).msgs == 1200
    assert counts(finished(f"amqp-pub -msgs 2 -size 300000 {shared}")).msgs == 2
    wait_until(lambda: depth() == 1202, "a full queue")
    got = counts(finished(f"amqp-sub -msgs 1202 {shared}"))
    assert (got.msgs, got.duplicates) == (1202, 0)
    wait_until(lambda: depth() == 0, "an empty queue")


@pytest.mark.parametrize("protocol", ["0-9-1", "1.0"])
def test_amqp_request_reply_churn_and_idle(amqp, protocol):
    flags, queue = f"{amqp.flags} -protocol {protocol}", f"/queues/{amqp.queue}"
    with started(f"amqp-reply {flags} -msgs 20 {queue}", "subscribed") as responder:
        assert counts(finished(f"amqp-request {flags} -clients 2 -msgs 20 {queue}")).requests == 20
        assert counts(responder()).requests == 20
    assert counts(finished(f"amqp-churn {flags} -clients 2 -msgs 5")).connections == 5
    assert counts(finished(f"amqp-idle {flags} -clients 5 -duration 10ms")).connections == 5


@pytest.mark.parametrize("protocol", ["0-9-1", "1.0"])
def test_an_unrouted_amqp_publish_is_not_counted(amqp, protocol):
    result = finished(f"amqp-pub {amqp.flags} -protocol {protocol} /exchanges/amq.direct/nowhere")
    assert counts(result, status=1).msgs == 0


def test_a_duplicate_is_counted_apart(gateway, topic):
    stamper = Stamper(32, timed=False)
    with started(f"natssub {gateway.nats} -msgs 3 {topic}", "subscribed") as result:
        gateway.observer.publish(topic.replace("/", "."), *map(stamper.payload, (0, 0, 1, 2)))
        got = counts(result())
    assert (got.msgs, got.duplicates) == (3, 1)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("js {nats} unbound.x", "no stream captures"),
        ("resume {mqtt} unbound/x", "granted only QoS 0"),
        ("pub {mqtt} -protocol 5 -qos 1 $SYS/x", "reason code 0x87 (not authorized)"),
        ("request {mqtt} -responders 0 -timeout 300ms", "add -responders 1"),
        ("sub {mqtt} -msgs 3 -wait 10ms", "only 0 of 3 msgs arrived"),
        ("pub {tls}", "certificate verify failed"),
        ("pub {nats}", "does not speak this protocol"),
    ],
)
def test_what_fails_exits_1_and_counts_nothing(gateway, line, reason):
    result = finished(line.format(**vars(gateway)))
    got = counts(result, status=1)
    assert getattr(got, "msgs", None) == 0 or got.requests == 0
    assert reason in result.err


def test_a_server_that_is_absent_or_silent_exits_1():
    assert "Connection refused" in finished(f"pub -s 127.0.0.1:{free_port()}").err
    with socket.create_server(("127.0.0.1", 0)) as silent:
        result = finished(f"amqp-pub -s 127.0.0.1:{silent.getsockname()[1]} -timeout 100ms")
    assert counts(result, status=1).msgs == 0


@pytest.mark.broker("gateway")
def test_failover_loses_nothing_when_a_gateway_is_killed(gateway, topic, tmp_path):
    def stored():
        query = {"subjects_filter": topic.replace("/", ".")}
        return gateway.observer.api("STREAM.INFO.KEPT", query)["state"].get("subjects")

    with GatewayProcess(tmp_path, gateway.settings) as doomed:
        servers = f"127.0.0.1:{doomed.ports['mqtt']},127.0.0.1:{gateway.ports['mqtt']}"
        with started(f"failover -s {servers} -rate 200 -duration 5s {topic}", "running") as result:
            wait_until(stored, "traffic")
            doomed.kill()
            got = counts(result())
    assert (got.msgs, got.lost) == (1000, 0)
    assert got.reconnects >= 1


def test_failover_reports_what_was_acknowledged_and_never_arrived():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=forgetful_broker, args=[listener], daemon=True).start()
        line = f"failover -s 127.0.0.1:{listener.getsockname()[1]} -rate 100 -duration 50ms"
        got = counts(finished(f"{line} -size 20 -wait 10ms a"), status=1)
    assert (got.msgs, got.lost) == (0, 5)


def forgetful_broker(listener):
    """Acknowledges everything and delivers nothing, which no real broker can be told to do."""

    def serve(peer):
        with peer, peer.makefile("rb") as stream, suppress(OSError):
            while (head := stream.read(2)) and head[0] != 0xE0:
                body = stream.read(head[1])
                answers = {0x10: b" \2\0\0", 0x82: b"\x90\3" + body[:2] + b"\1"}
                peer.sendall(answers.get(head[0], b"\x40\2" + body[3:5]))

    with suppress(OSError):
        for _ in range(3):  # the subscriber, the publisher, and the client that ends the session
            threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()
