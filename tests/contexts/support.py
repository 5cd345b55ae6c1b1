"""What the tests of contexts share."""

from pathlib import Path

import yaml

from mqops.contexts.connections import connection_for
from mqops.contexts.paths import StatePaths
from mqops.contexts.store import ContextStore
from tests.commands import mqgov_json

SAMPLES = Path(__file__).parents[1] / "formats" / "samples"
PASSPHRASE = "MQGOV_CREDENTIAL_PASSPHRASE"
KAFKA = ("--backend", "kafka", "--brokers", "127.0.0.1:9092")
ENCRYPTED = ("--credential-backend", "encrypted-file")


def approved(flag="context-change"):
    return "--yes", "--ticket", "OPS-1", f"--allow-{flag}"


def write_private(path, content):
    path.parent.mkdir(mode=0o700, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    path.chmod(0o600)
    return path


def write_config(contexts, path=None, current=None):
    document = {"current-context": current, "contexts": contexts}
    return write_private(path or StatePaths().config, yaml.safe_dump(document))


def saved(name, path=None):
    """The context as its file has it, read without the product."""
    return yaml.safe_load((path or StatePaths().config).read_text())["contexts"].get(name)


def set_context(name, *flags, **options):
    return mqgov_json("ctx", "set", name, *flags, **options).data


def values_of(name, config=None):
    paths = StatePaths(config)
    return connection_for(ContextStore(paths).get(name), paths, timeout=30, pins=None).values


def state_files():
    """The bytes of the contexts and of the secrets."""
    paths = StatePaths()
    return [path.exists() and path.read_bytes() for path in (paths.config, paths.credentials)]


def audit_records():
    return [yaml.safe_load(line) for line in StatePaths().audit_log.read_text().splitlines()]
