"""Where mqgov keeps its state."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class StatePaths:
    """`chosen_config` is `--config`: it adds a file of contexts and of pins, and hides none."""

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
    def undo_records(self) -> Path:
        return self.directory / "undo"
