"""Which server a command talks to, and as whom: a flag, else a variable, else the context."""

import os
import ssl
import warnings
from dataclasses import dataclass, field

from urllib3.exceptions import InsecureRequestWarning

from mqops.brokers.queen.client import Client
from mqops.contexts import queenctl_tokens as tokens
from mqops.contexts.queenctl import QueenConfig, QueenContext
from mqops.support.errors import UsageError


@dataclass(frozen=True)
class Target:
    server: str
    insecure: bool
    context: QueenContext | None
    config: QueenConfig
    token_ref: str = field(repr=False)

    def connect(self, *, anonymous: bool = False) -> Client:
        token = "" if anonymous else tokens.resolve(self.token_ref)
        return Client(self.server, token, tls=_unverified() if self.insecure else None)


def chosen_context(config: QueenConfig, flag: str | None) -> QueenContext | None:
    name = flag or os.environ.get("QUEEN_CONTEXT") or config.current
    return config.named(name) if name else None


def resolve(
    config: QueenConfig,
    *,
    context: str | None = None,
    server: str | None = None,
    token: str | None = None,
    insecure: bool | None = None,
) -> Target:
    chosen = chosen_context(config, context)
    stored = chosen or QueenContext("")
    server = (server or os.environ.get("QUEEN_SERVER") or stored.server).strip()
    if not server:
        raise UsageError(
            "no server configured: set --server, QUEEN_SERVER, or run 'queenctl config set-context'"
        )
    token = token or os.environ.get("QUEEN_TOKEN", "").strip()
    return Target(
        server=server,
        insecure=stored.insecure if insecure is None else insecure,
        context=chosen,
        config=config,
        token_ref=tokens.LITERAL + token if token else stored.token_ref,
    )


def _unverified() -> ssl.SSLContext:
    # The user asked for this, so the library need not say it again on each run.
    warnings.simplefilter("ignore", InsecureRequestWarning)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context
