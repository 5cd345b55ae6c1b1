"""A context: how to reach one cluster, and the policy that guards it."""

from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from mqops.brokers.backend import SettingValue

SANDBOX = "sandbox"
DIRECT = "direct"
ROLES = ("reader", "writer", "admin")


class ContextPolicy(Struct, frozen=True, rename="camel"):
    """The rules that guard a context's cluster: protection, tickets, roles and approvers."""

    protected: bool = False
    protected_topics: tuple[str, ...] = ()
    ticket_pattern: str = ""
    ticket_validator: str = ""
    roles: dict[str, str] = {}
    # The text of an OpenSSH `allowed_signers` file, copied in.
    approvers: str = ""
    require_approval: Literal["R2", "R3"] | None = None
    # A permission, not a guard: it alone does not make a context guarded.
    reveal: bool = field(default=False, name="revealPolicy")

    @property
    def guarded(self) -> bool:
        return self != ContextPolicy(reveal=self.reveal)


class Context(Struct, frozen=True):
    """A named way to reach a cluster. `settings` holds every other key, secret references too."""

    name: str
    backend: str
    settings: dict[str, SettingValue] = {}
    policy: ContextPolicy = ContextPolicy()
    cluster: str = ""
    namespace: str = ""
    env: str = ""
    # The file that it came from; None for the sandbox and for `--backend` with variables.
    source: Path | None = None
