"""A RocketMQ name server and its brokers, with ACL 2.0, optional TLS and auto-creation left on."""

import hashlib
import json
import socket
import struct
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace

from tests.brokers import toolchains
from tests.brokers.certificates import Authority
from tests.brokers.processes import free_port, is_listening, running

VERSION = "5.5.0"
USER, PASSWORD = "operator", "test-secret-key"
_SOURCES = sorted((Path(__file__).parent / "java").glob("*.java"))
_OPENED = ("java.nio", "jdk.internal.ref", "sun.nio.ch")
_AUTH = "org.apache.rocketmq.auth"
_BROKER_CONFIG = f"""
brokerClusterName=test bindAddress=127.0.0.1 brokerIP1=127.0.0.1 brokerIP2=127.0.0.1
mappedFileSizeCommitLog=16777216 mappedFileSizeConsumeQueue=200000 mappedFileSizeTimerLog=1048576
maxHashSlotNum=10000 maxIndexNum=40000 diskMaxUsedSpaceRatio=95
transactionMetricFlushInterval=500 timerFlushIntervalMs=60000
brokerFastFailureEnable=false osPageCacheBusyTimeOutMills=60000
authenticationEnabled=true authorizationEnabled=true
initAuthenticationUser={{"username":"{USER}","password":"{PASSWORD}"}}
innerClientAuthenticationCredentials={{"accessKey":"{USER}","secretKey":"{PASSWORD}"}}
authenticationMetadataProvider={_AUTH}.authentication.provider.LocalAuthenticationMetadataProvider
authorizationMetadataProvider={_AUTH}.authorization.provider.LocalAuthorizationMetadataProvider
"""


def _class_path():
    parts = [f"org.apache.rocketmq:rocketmq-{p}:{VERSION}" for p in ("broker", "namesrv", "tools")]
    jars = toolchains.maven_jars("rocketmq", parts) / "*"

    def fill(folder):
        javac = [toolchains.program("javac"), "-proc:none", "-cp", jars, "-d", folder]
        toolchains.run([*javac, *_SOURCES])
        services = folder / "META-INF" / "service"
        services.mkdir(parents=True, exist_ok=True)
        (services / "org.apache.rocketmq.store.ha.HAService").write_text("NoReplication\n")

    digest = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:8]
    return f"{toolchains.cached(f'rocketmq-{VERSION}-classes-{digest}', fill)}:{jars}"


def java(directory, name_server, *flags):
    """A Java command that keeps its logs in `directory` and looks nothing up on the web."""
    return [
        toolchains.program("java"),
        *toolchains.JAVA_FLAGS,
        "-Djava.net.preferIPv4Stack=true",
        *(f"-D{key}={directory}" for key in ("user.home", "java.io.tmpdir", "rocketmq.home.dir")),
        *(f"-Drocketmq.namesrv.{key}={name_server}" for key in ("addr", "domain")),
        *(f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _OPENED),
        *("-cp", _class_path(), *flags),
    ]


def registered(name_server):
    """The name server's table of brokers, as text."""
    header = json.dumps({"code": 106, "language": "JAVA", "opaque": 1}).encode()
    host, port = name_server.split(":")
    with socket.create_connection((host, int(port)), 30) as peer, peer.makefile("rb") as replies:
        peer.sendall(struct.pack(">II", len(header) + 4, len(header)) + header)
        return replies.read(int.from_bytes(replies.read(4))).decode(errors="replace")


@contextmanager
def _node(directory, name_server, main, settings, identity):
    directory.mkdir(parents=True)
    (directory / "node.conf").write_text("\n".join(settings) + "\n")
    flags = [
        "-Xmx320m",
        "-Drocketmq.broker.diskSpaceWarningLevelRatio=0.99",
        "-Drocketmq.broker.diskSpaceCleanForciblyRatio=0.99",
        "-Dtls.test.mode.enable=false",
        f"-Dtls.server.certPath={identity.cert}",
        f"-Dtls.server.keyPath={identity.key}",
        *(f"org.apache.rocketmq.{main}", "-c", directory / "node.conf"),
    ]
    with running(java(directory, name_server, *flags), directory / "node.log") as server:
        yield server


@contextmanager
def serve(directory, brokers):
    """`brokers` has each one's own settings. Yields how to reach them, and their `Server`s."""
    port = free_port()
    name_server = f"127.0.0.1:{port}"
    authority = Authority(directory)
    identity = authority.issue("node")
    with ExitStack() as stack:

        def launch(name, main, settings):
            node = _node(directory / name, name_server, main, settings, identity)
            return stack.enter_context(node)

        settings = ["bindAddress=127.0.0.1", f"listenPort={port}"]
        server = launch("namesrv", "namesrv.NamesrvStartup", settings)
        server.wait_until(lambda: is_listening(port), "the name server")
        servers, addresses = {}, {}
        for name, own_settings in brokers.items():
            # A broker also listens two ports below its own.
            broker_port = free_port(3) + 2
            addresses[name] = f"127.0.0.1:{broker_port}"
            settings = [
                *_BROKER_CONFIG.split(),
                *own_settings,
                f"brokerName={name}",
                f"namesrvAddr={name_server}",
                f"listenPort={broker_port}",
                f"storePathRootDir={directory / name / 'store'}",
            ]
            servers[name] = launch(name, "broker.BrokerStartup", settings)
        for name, server in servers.items():
            server.wait_until(lambda n=name: addresses[n] in registered(name_server), name)
        reach = SimpleNamespace(
            name_server=name_server,
            brokers=addresses,
            user=USER,
            password=PASSWORD,
            ca=authority.cert,
            context_flags=[
                *("--backend", "rocketmq", "--nameservers", name_server, "--access-key", USER)
            ],
        )
        yield reach, servers


@contextmanager
def start(directory):
    with serve(directory, {"broker-a": []}) as (reach, _):
        yield reach
