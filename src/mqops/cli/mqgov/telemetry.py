"""Reports each command to an OpenTelemetry collector. With none named, nothing is imported.

A report holds names of commands and contexts and an error's code: no argument, and no message.
"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from mqops.cli.common.error_handling import as_mqops_error
from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.output import TOOL
from mqops.support.errors import missing_extra

if TYPE_CHECKING:
    from mqops.contexts.model import Context


@contextmanager
def reporting(app: App, path: Sequence[str]) -> Iterator[None]:
    started, code = time.time_ns(), None
    try:
        yield
    except BaseException as error:
        code = as_mqops_error(error).code
        raise
    finally:
        # Completion runs at each press of Tab. Ctrl-C here must not hide the command's result.
        if path[0] != "completion" and os.getenv("OTEL_SDK_DISABLED", "").lower() != "true":
            with suppress(KeyboardInterrupt):
                _report(app, path, started, code)


def _report(app: App, path: Sequence[str], started: int, code: str | None) -> None:
    ended = time.time_ns()
    context = app.invocation.chosen_context if "invocation" in vars(app) else None
    settings = context.settings if context else {}
    chosen = app.flags.get("otel_endpoint") or settings.get("otlpEndpoint")
    chosen_metrics = app.flags.get("otel_metrics_endpoint") or settings.get("otlpMetricsEndpoint")
    traces = chosen or _variable("TRACES_ENDPOINT") or _variable("ENDPOINT")
    metrics = chosen_metrics or chosen or _variable("METRICS_ENDPOINT") or _variable("ENDPOINT")
    if not (traces or metrics):
        return
    try:
        from mqops.support import telemetry
    except ImportError:
        # The variables may be meant for other programs, so they alone earn no warning.
        if chosen or chosen_metrics:
            missing = missing_extra("telemetry", "otel")
            app.warn([f"{missing}. {missing.suggestion}"])
        return
    except ValueError as error:  # the SDK reads some of its variables while it is imported
        app.warn([f"no telemetry was sent: {error}"])
        return
    labels = {"mqgov.command": " ".join(path), "mqgov.status": code or "success", **_place(context)}
    span = ".".join([TOOL, *path])
    report = telemetry.CommandTelemetry(
        TOOL, "mqgov_command", span, started, ended, code, labels, _attributes(app)
    )
    insecure = bool(app.flags.get("otel_insecure") or settings.get("otlpInsecure"))
    taken = telemetry.send(report, str(traces), str(metrics), insecure=insecure)
    if not taken and app.flags.get("debug"):
        app.console.note("debug: the collector did not take this command's telemetry")


def _variable(suffix: str) -> str:
    return os.getenv(f"OTEL_EXPORTER_OTLP_{suffix}", "")


def _place(context: "Context | None") -> dict[str, str | bool]:
    if context is None:
        return {}
    return {
        "mqgov.context": context.name,
        "mqgov.env": context.env,
        "mqgov.protected": context.policy.protected,
    }


def _attributes(app: App) -> dict[str, str | bool]:
    import hashlib

    from mqops.support.system import identity

    attributes: dict[str, str | bool] = {
        "mqgov.operator": hashlib.sha256(os.fsencode(identity())).hexdigest()[:12],
        "mqgov.dry_run": app.dry_run,
    }
    if ticket := app.flags.get("ticket"):
        project, dash, _ = ticket.partition("-")
        attributes["mqgov.ticket"] = f"{project}-***" if dash and project.isalnum() else "***"
    return attributes
