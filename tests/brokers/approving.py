"""Runs mqgov against a driver's broker, as someone who has every approval."""

import os
import signal
import subprocess

from tests.commands import executable, mqgov_json
from tests.servers.processes import wait_until

APPROVALS = (
    *("--yes", "--ticket", "OPS-1", "--allow-offset-reset", "--allow-topic-purge"),
    *("--allow-topic-delete", "--allow-destructive-acl", "--allow-internal-produce"),
    *("--allow-schema-delete", "--allow-protected"),
)


class Operator:
    """A command line is split at its spaces; an argument that follows it is taken as it is."""

    def __init__(self, driver, monkeypatch):
        for name, value in driver.variables.items():
            monkeypatch.setenv(name, value)
        self.set_context("dev", *driver.context_flags, "--reveal-policy", "on")
        assert self.run("ctx use dev").status == 0

    def set_context(self, name, *flags):
        assert mqgov_json("ctx", "set", name, *flags).data["name"] == name

    def run(self, line, *more):
        words = [*line.split(), *more]
        return mqgov_json(*["--timeout", "60s"] * ("--timeout" not in words), *words)

    def read(self, line, *more):
        return self.run(line, *more).data

    def attempt(self, line, *more):
        return self.run(line, *more, *APPROVALS)

    def apply(self, line, *more):
        return self.attempt(line, *more).data

    def preview(self, line, *more):
        return self.read(line, *more, "--dry-run")

    def items(self, line, *more):
        return self.read(line, *more)["items"]

    def kill_when(self, line, condition):
        """Applies the command in a process of its own, and kills that once `condition()` holds."""
        command = [executable("mqgov"), *line.split(), *APPROVALS]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ) as process:
            try:
                wait_until(lambda: process.poll() is not None or condition(), "a first step", 120)
            finally:
                process.kill()
        assert process.returncode == -signal.SIGKILL


def bodies(records):
    return [record.body for record in records]
