"""Where mqgov keeps its state."""

import hashlib
import os
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class StatePaths:
    """mqgov's own files. `chosen_config` (`--config`) adds contexts and pins, and hides none."""

    chosen_config: Path | None = None
    directory: Path = field(default_factory=lambda: Path.home() / ".mqgov-cli")

    @property
    def default_config(self) -> Path:
        return self.directory / "config.yaml"

    @property
    def config(self) -> Path:
        return self.chosen_config or self.default_config

    @property
    def pin_files(self) -> list[Path]:
        return [self.directory / "tls_known_hosts", self.config.parent / "tls_known_hosts"]

    @property
    def audit_log(self) -> Path:
        return self.directory / "audit.log"

    @property
    def sandbox(self) -> Path:
        return self.directory / "sandbox"

    @property
    def used_plans(self) -> Path:
        return self.directory / "used-plans"

    @property
    def import_journals(self) -> Path:
        return self.directory / "imports"

    @property
    def undo_records(self) -> Path:
        return self.directory / "undo"

    @property
    def credentials(self) -> Path:
        return self.directory / "credentials.enc"

    @property
    def known_clusters(self) -> Path:
        return self.directory / "clusters.json"

    @property
    def allowed_programs(self) -> Path:
        return self.directory / "allowed-programs"

    def is_default(self, config: Path) -> bool:
        return config.resolve() == self.default_config.resolve()

    def key_of(self, config: Path | None, name: str) -> str:
        """The key of what is stored for a context, which no other file's context can spell."""
        if config is not None and self.is_default(config):
            return name
        origin = os.fsencode(config.resolve()) if config else b""
        return f"{hashlib.sha256(origin).hexdigest()[:32]}:{name}"
