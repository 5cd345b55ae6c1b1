"""`mqgov doctor`."""

from mqops.cli.mqgov.app import App
from mqops.cli.mqgov.verbs import verb

_HEADERS = ("CHECK", "STATUS", "BACKEND", "CONTEXT", "LATENCY", "MESSAGE")


@verb(None, "doctor", "mqgov --context sandbox doctor")
def doctor(app: App) -> None:
    """Check the context, its secrets, every broker, certificates, pins and the audit log."""
    from mqops.brokers.registry import plugin_problems
    from mqops.operations.cluster.doctor import diagnose

    diagnosis = diagnose(app.invocation)
    checks = diagnosis.checks
    rows = [(c.name, c.status, c.backend, c.context, c.latency, c.message) for c in checks]
    steps = dict.fromkeys(f"{c.name}: {c.suggestion}" for c in checks if c.suggestion)
    app.show("DoctorResult", diagnosis, lambda: app.rows(_HEADERS, rows))
    app.warn(plugin_problems())
    if steps and app.format != "json":
        app.console.note("\nNext steps:\n  " + "\n".join(steps).replace("\n", "\n  "))
    if failure := diagnosis.failure:
        raise failure
