"""The modes of `mq-gateway bench`, each with its own single-dash flags."""

import asyncio
import contextlib
import os
import re
import signal
from dataclasses import dataclass, field
from typing import Any

import click

from mqops.cli.common.console import Console
from mqops.cli.common.flag_types import DURATION
from mqops.cli.common.parsing import CommandGroup
from mqops.cli.gateway import print_diagnostic
from mqops.gateway.common.topics import filter_to_subjects, split_share, valid_filter, valid_topic
from mqops.gateway.server.process import raise_file_limit, run_loop
from mqops.gateway.tools.bench import modes
from mqops.gateway.tools.bench.failover import failover
from mqops.gateway.tools.bench.measurements import STAMP_BYTES, BenchReport
from mqops.gateway.tools.bench.run import BenchOptions, BenchRun, Mode
from mqops.support.addresses import parse_address
from mqops.support.errors import UsageError
from mqops.support.tls import TlsFiles, client_context

PASSWORD_VARIABLE = "MQGW_BENCH_PASSWORD"

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_COUNT = click.IntRange(1, 2**32 - 1)
_ZERO_UP = click.IntRange(0, 2**32 - 1)
_FLAGS: dict[str, tuple[click.ParamType[Any], object, str]] = {
    "clients": (click.IntRange(1, 10**6), 1, "Connections."),
    "msgs": (_COUNT, 10_000, "Messages, over all clients together."),
    "size": (click.IntRange(0, 64 << 20), 128, "Bytes in a payload."),
    "qos": (click.IntRange(0, 2), 0, "MQTT QoS. For AMQP, 1 is confirmed and acknowledged."),
    "inflight": (click.IntRange(1, 65535), 100, "Unacknowledged publishes per client."),
    "rate": (_ZERO_UP, 0, "Publishes a second, over all clients; 0 is no limit."),
    "latency": (click.BOOL, False, "Time each message from publisher to subscriber; set on both."),
    "duration": (DURATION, "10s", "How long to go on."),
    "wait": (DURATION, "1m", "How long to wait for the first message; in failover, for the last."),
    "responders": (click.IntRange(0, 1000), 1, "Clients that answer; 0 if something else does."),
    "timeout": (DURATION, "10s", "How long a client waits for an answer or the next message."),
    "user": (click.STRING, "", "User name."),
    "password": (click.STRING, "", f"Password or token; also ${PASSWORD_VARIABLE}."),
    "tls": (click.BOOL, False, "Use TLS."),
    "ca": (click.STRING, "", "Use TLS, and trust this PEM file."),
}
_EVERY_MODE = "timeout user password tls ca"
_PUBLISHING = "clients msgs size qos inflight rate latency"
_SUBSCRIBING = "clients msgs qos latency wait"


@dataclass(frozen=True)
class _Family:
    port: int
    versions: tuple[str, ...]
    topic: str
    defaults: dict[str, object] = field(default_factory=dict)


_MQTT = _Family(1883, ("3.1.1", "5"), "bench/x")
_MQTT5 = _Family(1883, ("5",), "bench/x")
_NATS = _Family(4222, ("nats",), "bench/x")
_AMQP = _Family(5672, ("0-9-1", "1.0"), "/queues/bench", {"qos": 1})

bench = CommandGroup(
    "bench",
    help="""Drive a gateway or another broker with clients; report throughput and latency.

    The last line is `result key=value ...`. The exit status is 1 when a client fails or fewer
    messages arrive than expected. `mq-gateway bench MODE -h` lists a mode's flags.

    \b
    Example:
      mq-gateway bench sub -s localhost:1883 -clients 2 -msgs 200000 -latency bench/x &
      mq-gateway bench pub -s localhost:1883 -clients 4 -msgs 100000 -latency bench/x
    """,
)


class _ModeCommand(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Refuses an unknown `-sizes`, which click would read as `-s izes`."""
        flags = {name: p for p in self.params if isinstance(p, click.Option) for name in p.opts}
        words = iter(args)
        for word in words:
            if word in flags and not flags[word].is_flag:
                next(words, None)
            elif word not in flags and re.fullmatch("-[^-].*", word):
                raise click.NoSuchOption(word.partition("=")[0], ctx=ctx)
        return super().parse_args(ctx, args)


def _add(
    name: str, summary: str, mode: Mode, family: _Family, flags: str, **defaults: object
) -> None:
    servers = "Servers as host:port, comma-separated; clients take them in turn."
    params: list[click.Parameter] = [_Flag("s", click.STRING, f"localhost:{family.port}", servers)]
    if len(family.versions) > 1:
        versions = click.Choice(family.versions)
        params.append(_Flag("protocol", versions, family.versions[0], "Protocol version."))
    for flag in f"{flags} {_EVERY_MODE}".split():
        kind, default, text = _FLAGS[flag]
        default = {**family.defaults, **defaults}.get(flag, default)
        if (flag, default) == ("msgs", 0):
            kind = _ZERO_UP
        params.append(_Flag(flag, kind, default, text))
    if mode not in (modes.churn, modes.idle):
        params.append(click.Argument(["topic"], default=family.topic, required=False))
        summary += f"\n\nTOPIC defaults to {family.topic}."

    @click.pass_obj
    def callback(console: Console, /, **values: Any) -> int:
        values.setdefault("protocol", family.versions[0])
        options = _options(mode, family, {**defaults, **values})
        raise_file_limit()
        return _show(console, run_loop(_perform(name, mode, options, console)))

    bench.add_command(_ModeCommand(name, params=params, help=summary, callback=callback))


class _Flag(click.Option):
    """An option that takes one dash or two, and shows one."""

    def __init__(self, name: str, kind: click.ParamType[Any], default: object, text: str) -> None:
        names = [f"-{name}", f"--{name}"]
        if kind is click.BOOL:
            super().__init__(names, is_flag=True, help=text)
        else:
            metavar = "N" if isinstance(kind, click.IntRange) else None
            super().__init__(names, type=kind, default=default, metavar=metavar, help=text)

    def get_help_record(self, ctx: click.Context) -> tuple[str, str]:
        if self.is_flag:
            return self.opts[0], str(self.help)
        default = f"  [default: {self.default}]" if self.default != "" else ""
        return f"{self.opts[0]} {self.make_metavar(ctx)}", f"{self.help}{default}"


def _options(mode: Mode, family: _Family, values: dict[str, Any]) -> BenchOptions:
    named, tls, ca = values.pop("s"), values.pop("tls"), values.pop("ca")
    if re.search(r"@|\bwss?://", named):
        fix = "Give host:port, with -user and -password."
        raise UsageError("-s takes neither credentials nor WebSocket URLs", suggestion=fix)
    tls = tls or re.search(r"\b(mqtts|amqps|tls|ssl)://", named)
    servers = tuple(parse_address(each, family.port) for each in named.split(","))
    values["password"] = values["password"] or os.environ.get(PASSWORD_VARIABLE, "")
    if family is _NATS and re.search("[/#+]", values["topic"]):
        _check_mqtt_topic(values["topic"], is_filter=mode is modes.subscribe)
        values["topic"] = filter_to_subjects(values["topic"])[-1]
    elif family in (_MQTT, _MQTT5) and "topic" in values:
        _check_mqtt_topic(values["topic"], is_filter=mode is modes.subscribe)
    context = client_context(TlsFiles(ca or None)) if tls or ca else None
    options = BenchOptions(servers=servers, tls=context, **values)
    if options.size < STAMP_BYTES and (options.latency or mode in _STAMPED):
        raise UsageError(f"-size must be at least {STAMP_BYTES} here, to hold a message's stamp")
    if mode in (modes.resume, failover) and not options.qos:
        raise UsageError("-qos must be 1 or 2 here, because a session stores nothing at QoS 0")
    if options.timeout <= 0 or options.wait <= 0 or (mode is failover and not options.rate):
        raise UsageError("-timeout, -wait and failover's -rate must be above zero")
    return options


def _check_mqtt_topic(topic: str, *, is_filter: bool) -> None:
    valid = valid_filter(split_share(topic)[1]) if is_filter else valid_topic(topic)
    if not valid or len(topic.encode()) > 60_000:
        raise UsageError(f"{topic!r} is not an MQTT {'filter' if is_filter else 'topic'}")


async def _perform(name: str, mode: Mode, options: BenchOptions, console: Console) -> BenchReport:
    """Run a mode. The first Ctrl-C or SIGTERM ends it with a report, and a second the clean-up."""
    loop, task = asyncio.get_running_loop(), asyncio.current_task()

    def end_early() -> None:
        assert task
        task.cancel()
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)

    # Windows and threads have no such handlers; on Windows asyncio itself cancels on Ctrl-C.
    with contextlib.suppress(NotImplementedError, ValueError):
        for number in _STOP_SIGNALS:
            loop.add_signal_handler(number, end_early)
    return await BenchRun(name, options, console.note).perform(mode)


def _show(console: Console, report: BenchReport) -> int:
    result = report.result()
    line = f"{report.mode}: {report.done:,} of {report.expected or report.done:,} {report.unit}"
    if rate := result.get(f"{report.unit}_per_s"):
        line += f" in {report.seconds:.3f}s, {rate:,} a second"
    console.out(line + (f", {result['mb_per_s']} MB/s" if "mb_per_s" in result else ""))
    if percentiles := report.latencies.percentiles():
        figures = (f"{name} {micros / 1000:.3f}" for name, micros in percentiles.items())
        console.out(f"latency in ms: {', '.join(figures)}")
    console.out("result " + " ".join(f"{key}={value}" for key, value in result.items()))
    if not report.ok:
        missing = f"only {report.done} of {report.expected} {report.unit} arrived"
        print_diagnostic(console, "error", "; ".join(report.failures) or missing)
    return 0 if report.ok else 1


_STAMPED = (modes.retained, modes.resume, failover)
_REQUESTING = "clients msgs size responders"
_STORED = "clients msgs size qos inflight"
_IDLING = "clients duration"
_FAILING_OVER = "size qos inflight rate duration wait"
_LONG_WAITS = {"duration": "30s", "timeout": "30s", "wait": "30s"}
_JS_HELP = "Publish over NATS; a stream acknowledges each message."
_FAILOVER_HELP = "Count loss, duplicates and the gap while you stop the first server."
_REPLY_HELP = "Answer amqp-request; with -msgs 0, until Ctrl-C."

_add("pub", "Publish over MQTT.", modes.publish, _MQTT, _PUBLISHING)
_add("sub", "Receive over MQTT.", modes.subscribe, _MQTT, _SUBSCRIBING)
_add("natssub", "Receive over core NATS.", modes.subscribe, _NATS, "clients msgs latency wait")
_add("request", "Time MQTT 5 requests, one at a time.", modes.request, _MQTT5, _REQUESTING)
_add("churn", "Connect and disconnect -msgs times.", modes.churn, _MQTT, "clients msgs", msgs=1000)
_add("idle", "Hold MQTT connections open.", modes.idle, _MQTT, _IDLING, clients=1000)
_add("retained", "Retain -msgs messages; each client reads all.", modes.retained, _MQTT, _STORED)
_add("resume", "Store -msgs for each session; drain them.", modes.resume, _MQTT, _STORED, qos=1)
_add("js", _JS_HELP, modes.publish, _NATS, "clients msgs size inflight rate latency", qos=1)
_add("failover", _FAILOVER_HELP, failover, _MQTT, _FAILING_OVER, qos=1, rate=1000, **_LONG_WAITS)
_add("amqp-pub", "Publish over AMQP.", modes.publish, _AMQP, _PUBLISHING)
_add("amqp-sub", "Receive over AMQP.", modes.subscribe, _AMQP, _SUBSCRIBING)
_add("amqp-request", "Time AMQP requests.", modes.request, _AMQP, _REQUESTING, responders=0)
_add("amqp-reply", _REPLY_HELP, modes.reply, _AMQP, "clients msgs wait", msgs=0)
_add("amqp-churn", "Connect and close -msgs times.", modes.churn, _AMQP, "clients msgs", msgs=1000)
_add("amqp-idle", "Hold AMQP connections open.", modes.idle, _AMQP, _IDLING, clients=1000)
