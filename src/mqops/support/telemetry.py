"""Sends one command's span and metrics to a collector, over OTLP/HTTP.

Nothing is sent while the command runs, and a collector can neither fail it nor hold it up for
more than a second.
"""

import logging
import os
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricExportResult
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExportResult
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mqops import __version__

SEND_TIMEOUT = 0.8
_BUCKET_SECONDS = (0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)

_logger = logging.getLogger("opentelemetry")
_logger.addHandler(logging.NullHandler())
_logger.propagate = False


@dataclass(frozen=True)
class CommandTelemetry:
    """One finished command. `labels` go on all signals; many-valued `attributes` on the span."""

    service: str
    metric_prefix: str
    span_name: str
    started_ns: int
    ended_ns: int
    error_code: str | None
    labels: Mapping[str, str | bool]
    attributes: Mapping[str, str | bool]


def send(report: CommandTelemetry, traces: str, metrics: str, *, insecure: bool) -> bool:
    """Exports a report, and says whether all was taken in time. An empty endpoint is left out."""
    service = {"service.name": report.service, "service.version": __version__}
    taken: list[bool] = []

    def attempt(
        export: Callable[[CommandTelemetry, Resource, str], bool], endpoint: str, signal: str
    ) -> None:
        try:
            taken.append(export(report, Resource.create(service), _url(endpoint, signal, insecure)))
        except Exception:  # a malformed URL or OTEL_ variable is no reason to fail a command
            taken.append(False)

    jobs = [job for job in ((_span, traces, "traces"), (_metrics, metrics, "metrics")) if job[1]]
    threads = [threading.Thread(target=attempt, args=job, daemon=True) for job in jobs]
    deadline = time.monotonic() + SEND_TIMEOUT
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0.0, deadline - time.monotonic()))
    return taken == [True] * len(jobs)


def _url(endpoint: str, signal: str, insecure: bool) -> str:
    """A signal's URL, from `host:port`, a collector's base URL, or the URL of either signal."""
    url = endpoint if "://" in endpoint else f"http{'' if insecure else 's'}://{endpoint}"
    return f"{url.rstrip('/').removesuffix('/v1/traces').removesuffix('/v1/metrics')}/v1/{signal}"


def _span(report: CommandTelemetry, resource: Resource, url: str) -> bool:
    spans = InMemorySpanExporter()
    provider = TracerProvider(resource=resource, shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(spans))
    carrier = {key: os.environ.get(key.upper(), "") for key in ("traceparent", "tracestate")}
    span = provider.get_tracer("mqops").start_span(
        report.span_name,
        TraceContextTextMapPropagator().extract(carrier),
        attributes={**report.labels, **report.attributes},
        start_time=report.started_ns,
    )
    if report.error_code:
        span.set_status(trace.StatusCode.ERROR, report.error_code)
    span.end(report.ended_ns)
    sampled = spans.get_finished_spans()
    exporter = OTLPSpanExporter(url, timeout=SEND_TIMEOUT)
    return not sampled or exporter.export(sampled) is SpanExportResult.SUCCESS


def _metrics(report: CommandTelemetry, resource: Resource, url: str) -> bool:
    reader = InMemoryMetricReader()
    provider = MeterProvider(metric_readers=[reader], resource=resource, shutdown_on_exit=False)
    meter = provider.get_meter("mqops")
    meter.create_counter(f"{report.metric_prefix}_total").add(1, report.labels)
    meter.create_histogram(
        f"{report.metric_prefix}_duration_seconds",
        unit="s",
        explicit_bucket_boundaries_advisory=_BUCKET_SECONDS,
    ).record((report.ended_ns - report.started_ns) / 1e9, report.labels)
    data = reader.get_metrics_data()
    exporter = OTLPMetricExporter(url, timeout=SEND_TIMEOUT)
    return data is None or exporter.export(data) is MetricExportResult.SUCCESS
